//! `.livesync/replaced` holds each file that was replaced or removed, until no program can write to it any more.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use datastructure::VaultPath;
use reconciler::ports::{Found, SetAside};

use crate::folder::is_recent;
use crate::trash::Trash;
use crate::{Folder, STATE_DIR, platform};

/// Where the system does not tell whether a file is open, one that stays unchanged for this long is at rest.
const QUIET: Duration = Duration::from_secs(24 * 60 * 60);

impl Folder {
    pub(crate) fn set_aside_dir(&self) -> PathBuf {
        self.root.join(STATE_DIR).join("replaced")
    }

    pub(crate) fn list_set_aside(&self) -> io::Result<Vec<SetAside>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.set_aside_dir())? {
            let entry = entry?;
            let (true, Ok(name)) = (entry.file_type()?.is_file(), entry.file_name().into_string()) else {
                continue;
            };
            let is_open = platform::is_open_for_writing(&entry.path());
            let metadata = entry.metadata()?;
            let stat = platform::stat(&metadata);
            let is_quiet = || stat.ctime < platform::nanoseconds(SystemTime::now() - QUIET);
            let is_at_rest = is_open.map_or_else(is_quiet, |is_open| !is_open);
            files.push(SetAside {
                name,
                is_at_rest,
                found: Found {
                    stat,
                    identity: platform::identity(&metadata),
                    is_recent: is_recent(stat.ctime),
                },
            });
        }
        Ok(files)
    }

    pub(crate) fn release_set_aside(
        &self,
        name: &str,
        keep_as: Option<&VaultPath>,
    ) -> io::Result<Option<String>> {
        let file = self.set_aside_dir().join(name);
        let Some(path) = keep_as else { return fs::remove_file(file).map(|()| None) };
        let place = Trash::new(&self.root).place(path, true)?;
        fs::rename(file, self.root.join(&place))?;
        let durable: Vec<_> = Path::new(&place).ancestors().map(|part| self.root.join(part)).collect();
        platform::make_durable(&self.root, &durable).map(|()| Some(place))
    }
}
