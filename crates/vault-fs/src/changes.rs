//! Changing the vault, one whole file at a time.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, UNIX_EPOCH};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use datastructure::VaultPath;
use reconciler::Cause;
use reconciler::ports::{Applied, Change, Displaced, Staged, Staging, Stat};

use crate::access::{self, Inheritance};
use crate::location::{Location, explain, open_root};
use crate::platform::{self, Rename};
use crate::spelling::is_spelt_as;
use crate::transit::{self, Transit};
use crate::{Folder, Trash, names};

/// Where new content waits, relative to the vault.
pub(crate) const STAGING: &str = ".livesync/staging";

struct StagedFile {
    file: File,
    number: u64,
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Staging for StagedFile {
    fn finish(self: Box<Self>, mtime_ms: i64) -> io::Result<Staged> {
        let mtime = UNIX_EPOCH.checked_add(Duration::from_millis(mtime_ms.try_into().unwrap_or(0)));
        // Some network file systems refuse this, and the content matters more than its time.
        let _ = self.file.set_modified(mtime.unwrap_or(UNIX_EPOCH));
        Ok(Staged { number: self.number, identity: platform::identity(&Metadata::from_file(&self.file)?) })
    }
}

impl Folder {
    pub(crate) fn new_staging(&self) -> io::Result<Box<dyn Staging>> {
        let number = self.staged.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(StagedFile { file: File::create(self.staging_dir().join(number.to_string()))?, number }))
    }

    pub(crate) fn apply_all(&self, changes: Vec<Change>) -> io::Result<Vec<Result<Applied, Cause>>> {
        let (staging, set_aside) = (open_root(&self.staging_dir())?, open_root(&self.set_aside_dir())?);
        let mut batch = Batch {
            folder: self,
            staging,
            set_aside,
            trash: Trash::new(&self.root),
            transits: HashMap::new(),
            inheritances: HashMap::new(),
            touched: BTreeSet::new(),
        };
        let contents: Vec<_> = changes.iter().map(|change| batch.bring_near(change)).collect();
        // Otherwise a power cut could leave the new name on a file with no bytes.
        platform::make_durable(&self.root, contents.iter().flatten().flatten())?;

        let results = changes
            .into_iter()
            .zip(contents)
            .map(|(change, near)| near.and_then(|_| batch.apply(change)))
            .collect();
        self.spellings.forget_listings();
        platform::make_durable(&self.root, batch.touched).map(|()| results)
    }
}

struct Batch<'a> {
    folder: &'a Folder,
    staging: Arc<Dir>,
    set_aside: Arc<Dir>,
    trash: Trash,
    /// By folder: the way there, if it is on another mount.
    transits: HashMap<String, Option<Transit>>,
    /// By folder: what it gives to a new file.
    inheritances: HashMap<String, Option<Inheritance>>,
    /// The folders whose entries have changed, relative to the vault.
    touched: BTreeSet<PathBuf>,
}

impl Batch<'_> {
    /// Brings the new content of a change to the mount that it is meant for, and returns its path there.
    fn bring_near(&mut self, change: &Change) -> Result<Option<PathBuf>, Cause> {
        let (staged, transit) = match change {
            Change::Put { staged, path, .. } => (staged, self.transit(path)?),
            Change::Keep { staged, .. } => (staged, None),
            Change::Remove(_) => return Ok(None),
        };
        let here = self.staged(staged, None);
        let Some(transit) = transit else { return Ok(Some(Path::new(STAGING).join(here.name))) };
        let there = self.staged(staged, Some(&transit));
        here.copy(&there).and_then(|()| here.dir.remove_file(&here.name)).map_err(Cause::unwritable)?;
        Ok(Some(Path::new(&transit.path).join(there.name)))
    }

    fn apply(&mut self, change: Change) -> Result<Applied, Cause> {
        match change {
            Change::Put { staged, path, replacing } => self.put(&staged, &path, replacing),
            Change::Remove(old) => self.remove(&old),
            Change::Keep { staged, path } => {
                let (place, kept) = self.trash_place(&path, true)?;
                self.staged(&staged, None).rename(&kept).map_err(Cause::unwritable)?;
                Ok(Applied { kept_as: Some(place), ..Applied::default() })
            }
        }
    }

    fn remove(&mut self, old: &Displaced) -> Result<Applied, Cause> {
        let aside = self.set_aside(old)?;
        let place = if self.transit(&old.path)?.is_some() {
            let place = self.copy_to_trash(old)?;
            self.expect(old)?.0.rename(&aside).map_err(Cause::unwritable)?;
            place
        } else {
            let (place, trashed) = self.trash_place(&old.path, old.keep)?;
            self.expect(old)?.0.rename(&trashed).map_err(Cause::unwritable)?;
            // Without hard links, whatever is still written to it reaches only the trash.
            let _ = trashed.hard_link(&aside);
            place
        };
        self.remove_empty_folders(&old.path);
        let (kept_as, trashed_as) = if old.keep { (Some(place), None) } else { (None, Some(place)) };
        Ok(Applied { found: None, kept_as, trashed_as })
    }

    fn put(&mut self, staged: &Staged, path: &VaultPath, old: Option<Displaced>) -> Result<Applied, Cause> {
        let transit = self.transit(path)?;
        let staged = self.staged(staged, transit.as_ref());
        let metadata = staged.metadata().map_err(Cause::unwritable)?;
        let written = platform::stat(&metadata);
        let kept_as = old.as_ref().filter(|old| old.keep).map(|old| self.copy_to_trash(old)).transpose()?;
        let target = match &old {
            Some(old) => self.replace(&staged, path, old)?,
            None => {
                let target = self.make_room(path, None)?;
                let inheritance = self.inheritances.entry(folder_of(path).to_owned());
                if let Some(inheritance) = inheritance.or_insert_with(|| Inheritance::of(&target.dir).ok()) {
                    let _ = inheritance.give_to(&staged, &metadata);
                }
                rename_to_free_name(&staged, &target).map_err(|error| explain_refusal(error, path))?;
                target
            }
        };
        self.touch(path.as_str());
        // The file has the revision's mtime, so unless that is now, any later write changes the mtime.
        let found = target.metadata().ok().map(|metadata| platform::found(&metadata, written.mtime));
        Ok(Applied {
            found: found.filter(|now| Stat { ctime: written.ctime, ..now.stat } == written),
            kept_as,
            trashed_as: None,
        })
    }

    /// Copies a file durably to the trash, and returns the copy's path.
    fn copy_to_trash(&mut self, old: &Displaced) -> Result<String, Cause> {
        let (source, _) = self.expect(old)?;
        let (place, copy) = self.trash_place(&old.path, old.keep)?;
        source
            .copy(&copy)
            .and_then(|()| platform::make_durable(&self.folder.root, Path::new(&place).ancestors()))
            .map_err(Cause::unwritable)?;
        Ok(place)
    }

    fn replace(&mut self, staged: &Location, path: &VaultPath, old: &Displaced) -> Result<Location, Cause> {
        let (source, metadata) = self.expect(old)?;
        let _ = access::take_over(staged, &source, &metadata);
        let aside = self.set_aside(old)?;
        let renamed = (old.path != *path).then(|| self.make_room(path, Some(old.stat))).transpose()?;
        let (mut target, _) = self.expect(old)?;
        if let Some(renamed) = renamed {
            target.rename(&renamed).map_err(Cause::unwritable)?;
            target = renamed;
            self.remove_empty_folders(&old.path);
        }
        swap_in(staged, &target, &aside).map(|()| target).map_err(Cause::unwritable)
    }

    fn transit(&mut self, path: &VaultPath) -> Result<Option<Transit>, Cause> {
        if let Some(known) = self.transits.get(folder_of(path)) {
            return Ok(known.clone());
        }
        self.folder.check_mounted(path)?;
        let transit = self
            .folder
            .transit_for(path, &self.staging)
            .map_err(|error| explain(error, Cause::unwritable))?;
        self.transits.insert(folder_of(path).to_owned(), transit.clone());
        Ok(transit)
    }

    fn staged(&self, staged: &Staged, transit: Option<&Transit>) -> Location {
        let (dir, prefix) = transit.map_or((&self.staging, ""), |transit| (&transit.dir, transit::STAGED));
        Location { dir: dir.clone(), name: format!("{prefix}{}", staged.number) }
    }

    fn set_aside(&mut self, old: &Displaced) -> Result<Location, Cause> {
        let own = Transit { dir: self.set_aside.clone(), path: crate::set_aside::DIR.to_owned() };
        let Transit { dir, path } = self.transit(&old.path)?.unwrap_or(own);
        self.touched.insert(path.into());
        Ok(Location { dir, name: old.set_aside_as.clone() })
    }

    /// Creates the folders of `path`, and checks that no file is there, except one with the state `own`.
    fn make_room(&self, path: &VaultPath, own: Option<Stat>) -> Result<Location, Cause> {
        self.folder.check_mounted(path)?;
        let unwritable = |error| explain_refusal(error, path);
        let (folder, name) = path.as_str().split_at(folder_of(path).len());
        let listed = self.folder.spellings.listed(&self.folder.root, folder) + name;
        let target = Location::new(&self.folder.dir, &listed, true).map_err(unwritable)?;
        match target.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(unwritable(error)),
            Ok(found) if found.is_symlink() => return Err(Cause::Symlink),
            Ok(found) if found.is_dir() => {
                remove_empty_tree(&target.dir, target.name.as_ref()).map_err(|_| Cause::Obstructed)?
            }
            Ok(_) => match self.folder.find(path)? {
                Some((_, found)) if Some(platform::stat(&found)) == own => {}
                Some((at, _)) if !is_spelt_as(&at.name, path) => return Err(Cause::Obstructed),
                _ => return Err(Cause::Changing),
            },
        }
        Ok(target)
    }

    /// Finds a file, and checks that it is still as the plan saw it.
    fn expect(&self, old: &Displaced) -> Result<(Location, Metadata), Cause> {
        self.folder.find(&old.path)?.filter(|(_, now)| platform::stat(now) == old.stat).ok_or(Cause::Changing)
    }

    fn remove_empty_folders(&mut self, removed: &VaultPath) {
        self.touch(removed.as_str());
        let _ = removed.folders().rev().try_for_each(|folder| {
            Location::new(&self.folder.dir, folder, false)
                .and_then(|folder| folder.dir.remove_dir(&folder.name))
        });
    }

    fn touch(&mut self, file: &str) {
        self.touched.extend(Path::new(file).ancestors().skip(1).map(Path::to_owned));
    }

    fn trash_place(&mut self, path: &VaultPath, keep: bool) -> Result<(String, Location), Cause> {
        self.trash.place(path, keep).inspect(|(place, _)| self.touch(place)).map_err(Cause::unwritable)
    }
}

fn folder_of(path: &VaultPath) -> &str {
    path.folders().next_back().unwrap_or_default()
}

/// Why `path` could not be created. File systems refuse a name with various errors, even "not found".
fn explain_refusal(error: io::Error, path: &VaultPath) -> Cause {
    let may_be_the_name = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidInput);
    match path.as_str().split('/').find(|name| may_be_the_name && names::windows_forbids(name)) {
        Some(name) => Cause::BadPath(format!(
            "this file system does not allow the name `{name}`; rename it on another device"
        )),
        None => explain(error, Cause::unwritable),
    }
}

/// Puts `staged` at `target`, and whatever is there at that moment at `aside`.
fn swap_in(staged: &Location, target: &Location, aside: &Location) -> io::Result<()> {
    staged.rename(aside)?;
    // Windows and many network file systems cannot exchange two files, and FAT has no hard links either.
    platform::rename(aside, target, Rename::Exchange).or_else(|_| {
        aside.rename(staged)?;
        if target.is_protected() || target.hard_link(aside).is_err() {
            target.rename(aside)?;
        }
        staged.rename(target)
    })
}

/// Tries the ways that fail if the name is taken. Some network file systems have neither.
fn rename_to_free_name(staged: &Location, target: &Location) -> io::Result<()> {
    let linked = |_| staged.hard_link(target).and_then(|()| staged.dir.remove_file(&staged.name));
    match platform::rename(staged, target, Rename::NoReplace).or_else(linked) {
        Err(_) if target.metadata().is_ok() => Err(ErrorKind::AlreadyExists.into()),
        renamed => renamed.or_else(|_| staged.rename(target)),
    }
}

/// Fails at the first entry that is not a folder.
fn remove_empty_tree(parent: &Dir, name: &Path) -> io::Result<()> {
    parent.open_dir_nofollow(name).and_then(|dir| {
        dir.entries()?.try_for_each(|entry| remove_empty_tree(&dir, entry?.file_name().as_ref()))
    })?;
    parent.remove_dir(name)
}
