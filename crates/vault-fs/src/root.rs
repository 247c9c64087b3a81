//! Leaving a user's state folder usable after root has worked in it.

use std::io;
use std::path::Path;

/// Under root, gives whatever root owns in a vault's state folder to the owner of that folder.
#[cfg(unix)]
pub fn hand_back(vault: &Path) -> io::Result<()> {
    use cap_fs_ext::DirExt;
    use cap_std::fs::{Dir, MetadataExt};
    use rustix::fs::{AtFlags, Gid, Uid, chownat};

    fn give_all(dir: &Dir, user: Uid, group: Gid) -> io::Result<()> {
        for entry in dir.entries()? {
            // A daemon may be removing files meanwhile.
            let Ok((found, name)) = entry.and_then(|entry| Ok((entry.metadata()?, entry.file_name()))) else {
                continue;
            };
            // A file with a second link could be any file of this disk.
            if found.uid() == 0 && (found.is_dir() || found.nlink() == 1) {
                let _ = chownat(dir, &name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
            }
            if found.is_dir() {
                give_all(&dir.open_dir_nofollow(&name)?, user, group)?;
            }
        }
        Ok(())
    }

    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let state = crate::location::open_root(vault)?.open_dir_nofollow(crate::STATE_DIR)?;
    match state.dir_metadata()? {
        found if found.uid() == 0 => Ok(()),
        found => give_all(&state, Uid::from_raw(found.uid()), Gid::from_raw(found.gid())),
    }
}

/// Windows has no owners of this kind.
#[cfg(not(unix))]
pub fn hand_back(_: &Path) -> io::Result<()> {
    Ok(())
}
