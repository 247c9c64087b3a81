//! Syncing files and folders, for the vault, the store and backups alike. What to sync, and when, is left to them.
//!
//! On Apple's systems the standard library syncs with `F_FULLFSYNC`, and fails where a file system refuses that, as SMB
//! does. These functions then use plain `fsync`, which hands the data to the server or the drive.
//!
//! ```
//! let dir = tempfile::tempdir()?;
//! let file = std::fs::File::create(dir.path().join("a.md"))?;
//! durable::sync_all(&file)?;
//! durable::sync_dir(dir.path())?;
//! # Ok::<(), std::io::Error>(())
//! ```

use std::fs::File;
use std::io;
use std::path::Path;

/// Makes a file's content and metadata durable.
pub fn sync_all(file: &File) -> io::Result<()> {
    sync(file, File::sync_all)
}

/// Makes a file's content and size durable.
pub fn sync_data(file: &File) -> io::Result<()> {
    sync(file, File::sync_data)
}

/// Makes the names in a folder durable. Windows cannot open a folder, and NTFS journals names by itself.
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { sync_all(&File::open(dir)?) } else { Ok(()) }
}

/// Whether the standard library's own sync is refused for this file, so that code which calls it cannot work here.
pub fn needs_fallback(file: &File) -> bool {
    cfg!(target_vendor = "apple") && file.sync_all().is_err_and(|error| is_refusal(&error))
}

fn sync(file: &File, fully: fn(&File) -> io::Result<()>) -> io::Result<()> {
    // Linux reports a lost write only once, so there a second attempt would succeed and prove nothing.
    if cfg!(target_vendor = "apple") { or_plainly(file, fully(file)) } else { fully(file) }
}

fn or_plainly(file: &File, outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        #[cfg(unix)]
        Err(error) if is_refusal(&error) => Ok(rustix::io::retry_on_intr(|| rustix::fs::fsync(file))?),
        outcome => {
            let _ = file;
            outcome
        }
    }
}

/// Whether the file system does not know the request, as opposed to having failed at it.
fn is_refusal(error: &io::Error) -> bool {
    #[cfg(unix)]
    {
        use rustix::io::Errno;
        // The first two are different numbers on macOS.
        let refusals = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL];
        Errno::from_io_error(error).is_some_and(|errno| refusals.contains(&errno))
    }
    #[cfg(not(unix))]
    {
        error.kind() == io::ErrorKind::Unsupported
    }
}

#[cfg(all(test, unix))]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn row_84_a_refused_full_sync_becomes_a_plain_one() {
        let refused = || Err(Errno::NOTSUP.into());
        or_plainly(&tempfile::tempfile().unwrap(), refused()).unwrap();
        // A pipe cannot be synced, so this shows that the plain sync is really made.
        let pipe = File::from(std::os::fd::OwnedFd::from(io::pipe().unwrap().1));
        or_plainly(&pipe, refused()).unwrap_err();
    }

    #[test]
    fn a_failed_sync_is_not_tried_again() {
        for errno in [Errno::IO, Errno::NOSPC] {
            let error = or_plainly(&tempfile::tempfile().unwrap(), Err(errno.into())).unwrap_err();
            assert_eq!(Errno::from_io_error(&error), Some(errno));
        }
    }
}
