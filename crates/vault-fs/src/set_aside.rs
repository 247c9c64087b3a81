//! `.livesync/replaced` holds each file that was replaced or removed, until no program can write to it any more.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use cap_std::fs::Metadata;
use datastructure::VaultPath;
use reconciler::ports::SetAside;

use crate::location::open_root;
use crate::{Folder, Trash, platform};

pub(crate) const DIR: &str = ".livesync/replaced";
/// Where the system cannot tell whether a file is open, one that is unchanged for this long counts as closed.
const QUIET: Duration = Duration::from_secs(24 * 60 * 60);

impl Folder {
    pub(crate) fn set_aside_dir(&self) -> PathBuf {
        self.root.join(DIR)
    }

    pub(crate) fn list_set_aside(&self) -> io::Result<Vec<SetAside>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.set_aside_dir())? {
            let entry = entry?;
            let (true, Ok(name)) = (entry.file_type()?.is_file(), entry.file_name().into_string()) else {
                continue;
            };
            let is_open = platform::is_open_for_writing(&entry.path());
            let metadata = Metadata::from_just_metadata(entry.metadata()?);
            let changed = platform::stat(&metadata).ctime;
            let is_quiet = || changed < platform::nanoseconds(SystemTime::now() - QUIET);
            let is_at_rest = is_open.map_or_else(is_quiet, |is_open| !is_open);
            files.push(SetAside { name, is_at_rest, found: platform::found(&metadata, changed) });
        }
        Ok(files)
    }

    pub(crate) fn release_set_aside(
        &self,
        name: &str,
        keep: Option<&VaultPath>,
    ) -> io::Result<Option<String>> {
        let dir = open_root(&self.set_aside_dir())?;
        let Some(path) = keep else { return dir.remove_file(name).map(|()| None) };
        let (place, kept) = Trash::new(&self.root).place(path, true)?;
        dir.rename(name, &kept.dir, &kept.name)?;
        platform::make_durable(&self.root, Path::new(&place).ancestors())?;
        Ok(Some(place))
    }
}
