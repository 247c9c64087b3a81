//! `.livesync/replaced` holds each file that was replaced or removed, until no program can write to it any more.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use cap_std::fs::Metadata;
use datastructure::VaultPath;
use reconciler::ports::SetAside;

use crate::location::{Location, open_root};
use crate::{Folder, Trash, platform, transit};

pub(crate) const DIR: &str = ".livesync/replaced";
/// Where the system cannot tell whether a file is open, one that is unchanged for this long counts as closed.
const QUIET: Duration = Duration::from_secs(24 * 60 * 60);

impl Folder {
    pub(crate) fn set_aside_dir(&self) -> PathBuf {
        self.root.join(DIR)
    }

    pub(crate) fn list_set_aside(&self) -> io::Result<Vec<SetAside>> {
        let mut files = Vec::new();
        let transits = self.open_transits().into_iter().map(|transit| self.root.join(transit.path));
        let listings: Vec<_> =
            transits.chain([self.set_aside_dir()]).map(fs::read_dir).collect::<io::Result<_>>()?;
        for entry in listings.into_iter().flatten() {
            let entry = entry?;
            let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with(transit::STAGED));
            let (true, Some(name)) = (entry.file_type()?.is_file(), name) else { continue };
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
        let (file, mut kept_as) = (self.find_set_aside(name)?, None);
        if let Some(path) = keep {
            let (place, kept) = Trash::new(&self.root).place(path, true)?;
            file.rename(&kept).or_else(|_| file.copy(&kept))?;
            platform::make_durable(&self.root, Path::new(&place).ancestors())?;
            kept_as = Some(place);
        }
        if kept_as.is_none() || !file.is_free()? {
            file.remove()?;
        }
        drop(file);
        self.remove_empty_transits();
        Ok(kept_as)
    }

    pub(crate) fn find_set_aside(&self, name: &str) -> io::Result<Location> {
        let elsewhere =
            self.open_transits().into_iter().map(|transit| transit.dir).find(|dir| dir.exists(name));
        Ok(Location {
            dir: elsewhere.map_or_else(|| open_root(&self.set_aside_dir()), Ok)?,
            name: name.to_owned(),
        })
    }
}
