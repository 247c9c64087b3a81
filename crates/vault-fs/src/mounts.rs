//! `.livesync/mounts` lists the folders that were seen to be mounts of their own, one to a line.
//!
//! When it is not mounted, such a folder looks empty, and its files would be deleted on every device.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use datastructure::VaultPath;
use reconciler::Cause;

use crate::{Folder, STATE_DIR, platform};

impl Folder {
    pub(crate) fn read_mounts(&self) -> io::Result<()> {
        let text = match std::fs::read_to_string(self.mounts_file()) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text?,
        };
        let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.is_empty());
        *self.mounts.write() = lines.map(str::to_owned).collect();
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

    /// Fails if a path is at or below a listed folder that is not mounted now.
    pub(crate) fn check_mounted(&self, path: &VaultPath) -> Result<(), Cause> {
        let is_missing =
            |mount: &String| path.is_within(mount) && !platform::is_mount(&self.root.join(mount));
        if self.mounts.read().iter().any(is_missing) { Err(Cause::NotMounted) } else { Ok(()) }
    }

    fn mounts_file(&self) -> PathBuf {
        self.root.join(STATE_DIR).join("mounts")
    }
}
