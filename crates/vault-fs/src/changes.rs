//! Changing the vault, one whole file at a time.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, UNIX_EPOCH};

use datastructure::VaultPath;
use reconciler::Cause;
use reconciler::ports::{Applied, Change, Displaced, Found, Staged, Staging, Stat};
use tempfile::TempPath;

use crate::folder::is_recent;
use crate::trash::Trash;
use crate::{Folder, platform};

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
        Ok(Staged { number: self.number, identity: platform::identity(&self.file.metadata()?) })
    }
}

impl Folder {
    pub(crate) fn new_staging(&self) -> io::Result<Box<dyn Staging>> {
        let number = self.staged.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(StagedFile { file: File::create(self.staging_dir().join(number.to_string()))?, number }))
    }

    pub(crate) fn apply_all(&self, changes: Vec<Change>) -> io::Result<Vec<Result<Applied, Cause>>> {
        let contents = changes.iter().filter_map(|change| match change {
            Change::Put { staged, .. } | Change::Keep { staged, .. } => Some(self.staged_path(staged)),
            Change::Remove(_) => None,
        });
        // Otherwise a power cut could leave the new name on a file with no bytes.
        platform::make_durable(&self.root, &contents.collect::<Vec<_>>())?;

        let mut batch = Batch { folder: self, trash: Trash::new(&self.root), touched: BTreeSet::new() };
        let results = changes.into_iter().map(|change| batch.apply(change)).collect();
        platform::make_durable(&self.root, &batch.touched.into_iter().collect::<Vec<_>>())?;
        Ok(results)
    }

    fn staged_path(&self, staged: &Staged) -> PathBuf {
        self.staging_dir().join(staged.number.to_string())
    }
}

struct Batch<'a> {
    folder: &'a Folder,
    trash: Trash,
    /// The folders whose entries have changed.
    touched: BTreeSet<PathBuf>,
}

impl Batch<'_> {
    fn apply(&mut self, change: Change) -> Result<Applied, Cause> {
        match change {
            Change::Put { staged, path, replacing } => self.put(&staged, &path, replacing),
            Change::Remove(old) => {
                let place = self.trash_place(&old.path, old.keep)?;
                self.expect(&old)?;
                let trashed = self.folder.root.join(&place);
                fs::rename(self.absolute(&old.path), &trashed).map_err(Cause::unwritable)?;
                // Without hard links, whatever is still written to it reaches only the trash.
                let _ = fs::hard_link(trashed, self.set_aside_path(&old));
                self.leave(&old.path);
                Ok(Applied { found: None, kept_as: old.keep.then_some(place) })
            }
            Change::Keep { staged, path } => {
                let place = self.trash_place(&path, true)?;
                fs::rename(self.folder.staged_path(&staged), self.folder.root.join(&place))
                    .map_err(Cause::unwritable)?;
                Ok(Applied { found: None, kept_as: Some(place) })
            }
        }
    }

    fn put(
        &mut self,
        staged: &Staged,
        path: &VaultPath,
        replacing: Option<Displaced>,
    ) -> Result<Applied, Cause> {
        let (identity, staged, target) =
            (staged.identity, &self.folder.staged_path(staged), self.absolute(path));
        let written = platform::stat(&fs::metadata(staged).map_err(Cause::unwritable)?);
        let kept_as = match &replacing {
            Some(old) => self.replace(staged, path, old)?,
            None => {
                self.make_room(path, None)?;
                rename_to_free_name(staged, &target)?;
                None
            }
        };
        self.touch(path);
        // Its time is the revision's, so unless that is now, any later write will show.
        let stat = fs::symlink_metadata(target).ok().map(|metadata| platform::stat(&metadata));
        let stat = stat.filter(|stat| Stat { ctime: written.ctime, ..*stat } == written);
        Ok(Applied {
            found: stat.map(|stat| Found { stat, identity, is_recent: is_recent(stat.mtime) }),
            kept_as,
        })
    }

    fn replace(&mut self, staged: &Path, path: &VaultPath, old: &Displaced) -> Result<Option<String>, Cause> {
        let (source, target) = (self.absolute(&old.path), self.absolute(path));
        let permissions = self.expect(old)?.permissions();
        // File systems without permissions refuse this.
        let _ = fs::set_permissions(staged, permissions);
        let kept_as = old.keep.then(|| self.trash_place(&old.path, true)).transpose()?;
        if let Some(place) = &kept_as {
            let copy = self.folder.root.join(place);
            fs::copy(&source, &copy).map_err(Cause::unwritable)?;
            let durable = copy.ancestors().take_while(|path| *path != self.folder.root).map(Path::to_owned);
            platform::make_durable(&self.folder.root, &durable.collect::<Vec<_>>())
                .map_err(Cause::unwritable)?;
        }
        if old.path != *path {
            self.make_room(path, Some(old.stat))?;
        }
        self.expect(old)?;
        if old.path != *path {
            fs::rename(source, &target).map_err(Cause::unwritable)?;
            self.leave(&old.path);
        }
        swap_in(staged, &target, &self.set_aside_path(old)).map_err(Cause::unwritable)?;
        Ok(kept_as)
    }

    fn set_aside_path(&mut self, old: &Displaced) -> PathBuf {
        self.touched.insert(self.folder.set_aside_dir());
        self.folder.set_aside_dir().join(&old.set_aside_as)
    }

    /// Sees to it that `path` has its folders, and holds nothing but perhaps the file with `own` state.
    fn make_room(&mut self, path: &VaultPath, own: Option<Stat>) -> Result<(), Cause> {
        let target = self.absolute(path);
        match self.folder.metadata(path)? {
            Some(metadata) if metadata.is_dir() => remove_empty_tree(&target).map_err(|_| Cause::Obstructed),
            Some(metadata) if Some(platform::stat(&metadata)) == own => Ok(()),
            Some(_) if platform::is_spelt_as(&target) => Err(Cause::Changing),
            Some(_) => Err(Cause::Obstructed),
            None => {
                match target.parent().filter(|parent| !parent.is_dir()).map_or(Ok(()), fs::create_dir_all) {
                    Err(error)
                        if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotADirectory) =>
                    {
                        Err(Cause::Obstructed)
                    }
                    created => created.map_err(Cause::unwritable),
                }
            }
        }
    }

    fn expect(&self, old: &Displaced) -> Result<Metadata, Cause> {
        self.folder.metadata(&old.path)?.filter(|now| platform::stat(now) == old.stat).ok_or(Cause::Changing)
    }

    /// Removes the folders that a file has left empty.
    fn leave(&mut self, path: &VaultPath) {
        self.touch(path);
        let _ = path.folders().rev().try_for_each(|folder| fs::remove_dir(self.folder.root.join(folder)));
    }

    fn touch(&mut self, path: &VaultPath) {
        for folder in path.folders().rev().chain([""]) {
            if !self.touched.insert(self.folder.root.join(folder)) {
                break;
            }
        }
    }

    fn trash_place(&mut self, path: &VaultPath, for_good: bool) -> Result<String, Cause> {
        let place = self.trash.place(path, for_good).map_err(Cause::unwritable)?;
        self.touched
            .extend(Path::new(&place).ancestors().skip(1).map(|folder| self.folder.root.join(folder)));
        Ok(place)
    }

    fn absolute(&self, path: &VaultPath) -> PathBuf {
        self.folder.root.join(path.as_str())
    }
}

/// Puts `staged` at `target`, and whatever is there at that moment at `aside`.
fn swap_in(staged: &Path, target: &Path, aside: &Path) -> io::Result<()> {
    fs::rename(staged, aside)?;
    if platform::exchange(aside, target).is_ok() {
        return Ok(());
    }
    // Windows and many network file systems cannot exchange two files, and FAT has no hard links either.
    fs::rename(aside, staged)?;
    fs::hard_link(target, aside).or_else(|_| fs::rename(target, aside))?;
    fs::rename(staged, target)
}

fn rename_to_free_name(staged: &Path, target: &Path) -> Result<(), Cause> {
    let staged = TempPath::try_from_path(staged).map_err(Cause::unwritable)?;
    match staged.persist_noclobber(target) {
        Ok(()) => Ok(()),
        Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Err(Cause::Changing),
        // FAT and some network file systems can do neither a guarded rename nor a link.
        Err(failed) => failed.path.persist(target).map_err(|failed| Cause::unwritable(failed.error)),
    }
}

/// Fails at the first thing that is no folder.
fn remove_empty_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        remove_empty_tree(&entry.path())?;
    }
    fs::remove_dir(folder)
}
