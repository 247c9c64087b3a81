//! `.livesync/mounts` lists the folders that were seen to be mounts of their own, one to a line.
//!
//! Unmounted, such a folder looks empty, and its files would be deleted on every device.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use datastructure::VaultPath;

use crate::{Folder, STATE_DIR, platform};

impl Folder {
    pub(crate) fn read_mounts(&self) -> io::Result<()> {
        let text = match std::fs::read_to_string(self.mounts_file()) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text?,
        };
        *self.mounts.write() = text
            .trim_start_matches('\u{feff}')
            .lines()
            .filter(|line| !line.is_empty())
            .map(str::to_owned)
            .collect();
        Ok(())
    }

    /// Adds a folder to the list if it is a mount.
    pub(crate) fn note_if_mount(&self, folder: &VaultPath) -> io::Result<()> {
        if platform::is_mount(&self.root.join(folder.as_str()))
            && !self.mounts.read().contains(folder.as_str())
        {
            let mut mounts = self.mounts.write();
            mounts.insert(folder.to_string());
            let text: String = mounts.iter().flat_map(|mount| [mount, "\n"]).collect();
            platform::write_private(&self.mounts_file(), text.as_bytes())?;
        }
        Ok(())
    }

    /// Whether a path is at or below a listed folder that is no mount now.
    pub(crate) fn is_unmounted(&self, path: &VaultPath) -> bool {
        self.mounts
            .read()
            .iter()
            .any(|mount| path.is_within(mount) && !platform::is_mount(&self.root.join(mount)))
    }

    fn mounts_file(&self) -> PathBuf {
        self.root.join(STATE_DIR).join("mounts")
    }
}
