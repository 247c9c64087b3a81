//! Reading the vault.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cap_std::fs::{Dir, Metadata};
use datastructure::VaultPath;
use parking_lot::RwLock;
use reconciler::Cause;
use reconciler::ports::{Applied, Change, Found, Scan, Scratch, SetAside, Staging, Vault};

use crate::location::{Location, explain, open_root};
use crate::selection::Rules;
use crate::spelling::{Spellings, is_spelt_as};
use crate::{STATE_DIR, Selection, platform};

/// A vault in a folder.
pub struct Folder {
    pub(crate) root: PathBuf,
    pub(crate) dir: Arc<Dir>,
    /// The inode of the state folder. If its path leads to another inode, the vault was unmounted or replaced.
    marker: u64,
    selection: Selection,
    rules: RwLock<Arc<Rules>>,
    pub(crate) mounts: RwLock<BTreeSet<String>>,
    pub(crate) spellings: Spellings,
    /// The folders that have held a [`transit::DIR`](crate::transit::DIR). Each is empty or ends in a slash.
    pub(crate) transits: RwLock<BTreeSet<String>>,
    pub(crate) staged: AtomicU64,
}

impl Folder {
    /// `root` must hold a [`STATE_DIR`], and no other process may be changing the vault through this crate.
    pub fn open(root: &Path, selection: Selection) -> io::Result<Self> {
        let folder = Self {
            root: root.to_owned(),
            dir: open_root(root)?,
            marker: marker(root)?,
            rules: RwLock::new(Arc::new(Rules::read(root, &selection)?)),
            selection,
            mounts: RwLock::default(),
            spellings: Spellings::default(),
            transits: RwLock::new(crate::transit::read_list(root)?),
            staged: AtomicU64::new(0),
        };
        folder.read_mounts()?;
        fs::create_dir_all(folder.staging_dir())?;
        fs::create_dir_all(folder.set_aside_dir())?;
        folder.clear_staged()?;
        Ok(folder)
    }

    pub(crate) fn staging_dir(&self) -> PathBuf {
        self.root.join(crate::changes::STAGING)
    }

    /// What is at a path, if anything is. A symbolic link anywhere along it is an error.
    pub(crate) fn find(&self, path: &VaultPath) -> Result<Option<(Location, Metadata)>, Cause> {
        let look = |path: &str| Location::new(&self.dir, path, false).and_then(|at| Ok((at.metadata()?, at)));
        let found = look(path.as_str()).map(|found| {
            let listed = self.spellings.listed(&self.root, path.as_str());
            (listed != path.as_str()).then(|| look(&listed).ok()).flatten().unwrap_or(found)
        });
        // In this order, an unmount at any moment cannot make a file seem absent.
        self.check_mounted(path)?;
        match found {
            Ok((metadata, _)) if metadata.is_symlink() => Err(Cause::Symlink),
            Ok((metadata, location)) => Ok(Some((location, metadata))),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(explain(error, Cause::unreadable)),
        }
    }

    /// Adds one entry to `scan`, and tells whether it is a folder to descend into.
    fn visit(&self, rules: &Rules, path: &VaultPath, metadata: &Metadata, scan: &mut Scan) -> bool {
        // A link is left out by a rule for either a file or a folder of its name.
        let as_folder = || rules.exclusion(path, true).filter(|_| metadata.is_symlink());
        let is_ours_or_gits =
            path.as_str().rsplit('/').next().is_some_and(|name| name == STATE_DIR || name == ".git");
        match rules.exclusion(path, metadata.is_dir()).or_else(as_folder) {
            Some(Cause::LeftOut(_)) => {}
            Some(_) if is_ours_or_gits => {}
            Some(cause) => scan.skipped.push(cause.at(path)),
            None if self.check_mounted(path).is_err() => scan.skipped.push(Cause::NotMounted.at(path)),
            None if metadata.is_dir() => return true,
            None if metadata.is_file() => scan.files.push((path.clone(), platform::stat(metadata))),
            None => scan
                .skipped
                .push(if metadata.is_symlink() { Cause::Symlink } else { Cause::Special }.at(path)),
        }
        false
    }

    /// Lists one folder, and returns the folders in it. `prefix` is empty or ends in a slash.
    fn list(&self, rules: &Rules, prefix: &str, scan: &mut Scan) -> io::Result<Vec<VaultPath>> {
        let mut folders = Vec::new();
        for entry in Location::new(&self.dir, prefix, false)?.dir.entries()? {
            let entry = entry?;
            let name = entry.file_name();
            let shown = format!("{prefix}{}", name.to_string_lossy());
            let path = VaultPath::new(&shown).map_err(|error| error.to_string());
            let path =
                path.and_then(|path| name.to_str().and(Some(path)).ok_or("the name is not UTF-8".into()));
            match (path, entry.metadata()) {
                (Ok(path), Ok(metadata)) => {
                    self.spellings.note(&path);
                    folders.extend(self.visit(rules, &path, &metadata, scan).then_some(path))
                }
                (_, Err(error)) if error.kind() == ErrorKind::NotFound => {}
                (Ok(_), Err(error)) => scan.skipped.push(Cause::unreadable(error).at(shown)),
                (Err(reason), _) => {
                    // So that an ignore rule can silence it, as for the `Icon\r` of macOS.
                    let stand_in =
                        VaultPath::new(&shown.replace(|c: char| c == '\\' || c.is_control(), "?")).ok();
                    if stand_in.is_none_or(|path| rules.exclusion(&path, false).is_none()) {
                        scan.skipped.push(Cause::BadPath(reason).at(shown));
                    }
                }
            }
        }
        Ok(folders)
    }
}

impl Vault for Folder {
    fn is_mounted(&self) -> bool {
        marker(&self.root).is_ok_and(|inode| inode == self.marker)
    }

    fn scan(&self, within: Option<&VaultPath>) -> io::Result<Scan> {
        self.spellings.forget_listings();
        within.into_iter().for_each(|path| self.spellings.note(path));
        if within.is_none() {
            *self.rules.write() = Arc::new(Rules::read(&self.root, &self.selection)?);
            self.read_mounts()?;
        }
        let (rules, mut scan) = (self.rules.read().clone(), Scan::default());
        let mut folders = match within.map(|path| (path, self.find(path))) {
            None => self.list(&rules, "", &mut scan)?,
            Some((path, Ok(Some((_, metadata))))) if self.visit(&rules, path, &metadata, &mut scan) => {
                vec![path.clone()]
            }
            Some(_) => Vec::new(),
        };
        while let Some(folder) = folders.pop() {
            self.note_if_mount(&folder)?;
            match self.list(&rules, &format!("{folder}/"), &mut scan) {
                Ok(inner) => folders.extend(inner),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => scan.skipped.push(explain(error, Cause::unreadable).at(folder)),
            }
        }
        scan.skipped.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(scan)
    }

    fn exclusion(&self, path: &VaultPath) -> Option<Cause> {
        self.rules.read().exclusion(path, false)
    }

    fn mount_of(&self, path: &VaultPath) -> Option<String> {
        let is_mount = |folder: &&str| platform::is_mount(&self.root.join(folder));
        path.folders().rev().find(is_mount).map(str::to_owned)
    }

    fn local_spelling(&self, path: VaultPath) -> VaultPath {
        self.spellings.local(&self.root, path)
    }

    fn probe(&self, path: &VaultPath) -> Result<Option<Found>, Cause> {
        match self.find(path)? {
            Some((at, file)) if file.is_file() => {
                Ok(is_spelt_as(&at.name, path).then(|| platform::found(&file, platform::stat(&file).ctime)))
            }
            Some((_, other)) if !other.is_dir() => Err(Cause::Special),
            _ => Ok(None),
        }
    }

    fn open(&self, path: &VaultPath) -> io::Result<Box<dyn Read + Send>> {
        let listed = self.spellings.listed(&self.root, path.as_str());
        Ok(Box::new(Location::new(&self.dir, &listed, false)?.open()?))
    }

    fn stage(&self) -> io::Result<Box<dyn Staging>> {
        self.new_staging()
    }

    fn scratch(&self, memory_bytes: usize) -> io::Result<Box<dyn Scratch>> {
        Ok(Box::new(tempfile::spooled_tempfile_in(memory_bytes, self.root.join(STATE_DIR))))
    }

    fn clear_staged(&self) -> io::Result<()> {
        self.clear_transits();
        fs::read_dir(self.staging_dir())?.try_for_each(|entry| fs::remove_file(entry?.path()))
    }

    fn apply(&self, changes: Vec<Change>) -> io::Result<Vec<Result<Applied, Cause>>> {
        self.apply_all(changes)
    }

    fn remove_from_trash(&self, place: &str) {
        let _ = crate::Trash::new(&self.root).remove(place);
    }

    fn set_aside(&self) -> io::Result<Vec<SetAside>> {
        self.list_set_aside()
    }

    fn open_set_aside(&self, name: &str) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(self.find_set_aside(name)?.open()?))
    }

    fn release(&self, name: &str, keep_as: Option<&VaultPath>) -> io::Result<Option<String>> {
        self.release_set_aside(name, keep_as)
    }
}

fn marker(root: &Path) -> io::Result<u64> {
    // Windows tells a folder's number only through a handle. Its time of creation is not kept by every file system.
    Ok(cap_fs_ext::MetadataExt::ino(&open_root(&root.join(STATE_DIR))?.dir_metadata()?))
}
