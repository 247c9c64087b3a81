//! Changing the vault, one whole file at a time.

use std::collections::BTreeSet;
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

use crate::location::{Location, explain, open_root};
use crate::platform::{self, Rename};
use crate::{Folder, Trash};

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
        let contents = changes.iter().filter_map(|change| match change {
            Change::Put { staged, .. } | Change::Keep { staged, .. } => Some(staged.number.to_string()),
            Change::Remove(_) => None,
        });
        // Otherwise a power cut could leave the new name on a file with no bytes.
        platform::make_durable(&self.staging_dir(), contents)?;

        let (staging, set_aside) = (open_root(&self.staging_dir())?, open_root(&self.set_aside_dir())?);
        let mut batch = Batch {
            folder: self,
            staging,
            set_aside,
            trash: Trash::new(&self.root),
            touched: BTreeSet::new(),
        };
        let results = changes.into_iter().map(|change| batch.apply(change)).collect();
        platform::make_durable(&self.root, batch.touched).map(|()| results)
    }
}

struct Batch<'a> {
    folder: &'a Folder,
    staging: Arc<Dir>,
    set_aside: Arc<Dir>,
    trash: Trash,
    /// The folders whose entries have changed, relative to the vault.
    touched: BTreeSet<PathBuf>,
}

impl Batch<'_> {
    fn apply(&mut self, change: Change) -> Result<Applied, Cause> {
        match change {
            Change::Put { staged, path, replacing } => self.put(&staged, &path, replacing),
            Change::Remove(old) => {
                let (place, trashed) = self.trash_place(&old.path, old.keep)?;
                self.expect(&old)?.0.rename(&trashed).map_err(Cause::unwritable)?;
                // Without hard links, whatever is still written to it reaches only the trash.
                let _ = trashed.hard_link(&self.set_aside(&old));
                self.remove_empty_folders(&old.path);
                Ok(Applied { found: None, kept_as: old.keep.then_some(place) })
            }
            Change::Keep { staged, path } => {
                let (place, kept) = self.trash_place(&path, true)?;
                self.staged(&staged).rename(&kept).map_err(Cause::unwritable)?;
                Ok(Applied { found: None, kept_as: Some(place) })
            }
        }
    }

    fn put(&mut self, staged: &Staged, path: &VaultPath, old: Option<Displaced>) -> Result<Applied, Cause> {
        let staged = self.staged(staged);
        let written = platform::stat(&staged.metadata().map_err(Cause::unwritable)?);
        let kept_as = old.as_ref().filter(|old| old.keep).map(|old| self.keep_copy(old)).transpose()?;
        let target = match &old {
            Some(old) => self.replace(&staged, path, old)?,
            None => {
                let target = self.make_room(path, None)?;
                rename_to_free_name(&staged, &target).map_err(|error| explain(error, Cause::unwritable))?;
                target
            }
        };
        self.touch(path.as_str());
        // The file has the revision's mtime, so unless that is now, any later write changes the mtime.
        let found = target.metadata().ok().map(|metadata| platform::found(&metadata, written.mtime));
        Ok(Applied {
            found: found.filter(|now| Stat { ctime: written.ctime, ..now.stat } == written),
            kept_as,
        })
    }

    /// Copies a file durably to `trash/kept`, and returns the copy's path.
    fn keep_copy(&mut self, old: &Displaced) -> Result<String, Cause> {
        let mut source = self.expect(old)?.0.open().map_err(Cause::unreadable)?;
        let (place, copy) = self.trash_place(&old.path, true)?;
        copy.dir
            .create(&copy.name)
            .and_then(|copy| io::copy(&mut source, &mut copy.into_std()))
            .and_then(|_| platform::make_durable(&self.folder.root, Path::new(&place).ancestors()))
            .map_err(Cause::unwritable)?;
        Ok(place)
    }

    fn replace(&mut self, staged: &Location, path: &VaultPath, old: &Displaced) -> Result<Location, Cause> {
        // File systems without permissions refuse this.
        let _ = staged.dir.set_permissions(&staged.name, self.expect(old)?.1.permissions());
        let renamed = (old.path != *path).then(|| self.make_room(path, Some(old.stat))).transpose()?;
        let (mut target, _) = self.expect(old)?;
        if let Some(renamed) = renamed {
            target.rename(&renamed).map_err(Cause::unwritable)?;
            target = renamed;
            self.remove_empty_folders(&old.path);
        }
        swap_in(staged, &target, &self.set_aside(old)).map(|()| target).map_err(Cause::unwritable)
    }

    fn staged(&self, staged: &Staged) -> Location {
        Location { dir: self.staging.clone(), name: staged.number.to_string() }
    }

    fn set_aside(&mut self, old: &Displaced) -> Location {
        self.touched.insert(crate::set_aside::DIR.into());
        Location { dir: self.set_aside.clone(), name: old.set_aside_as.clone() }
    }

    /// Creates the folders of `path`, and checks that no file is there, except one with the state `own`.
    fn make_room(&self, path: &VaultPath, own: Option<Stat>) -> Result<Location, Cause> {
        self.folder.check_mounted(path)?;
        let unwritable = |error| explain(error, Cause::unwritable);
        let target = Location::new(&self.folder.dir, path.as_str(), true).map_err(unwritable)?;
        match target.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(unwritable(error)),
            Ok(found) if found.is_symlink() => return Err(Cause::Symlink),
            Ok(found) if found.is_dir() && remove_empty_tree(&target.dir, target.name.as_ref()).is_ok() => {}
            Ok(found) if Some(platform::stat(&found)) == own => {}
            Ok(found) if !found.is_dir() && self.folder.is_spelt_as(path) => return Err(Cause::Changing),
            Ok(_) => return Err(Cause::Obstructed),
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

/// Puts `staged` at `target`, and whatever is there at that moment at `aside`.
fn swap_in(staged: &Location, target: &Location, aside: &Location) -> io::Result<()> {
    staged.rename(aside)?;
    // Windows and many network file systems cannot exchange two files, and FAT has no hard links either.
    platform::rename(aside, target, Rename::Exchange).or_else(|_| {
        aside.rename(staged)?;
        target.hard_link(aside).or_else(|_| target.rename(aside))?;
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
