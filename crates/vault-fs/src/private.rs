//! Places that only the user can read, for a vault whose file system has no modes, such as exFAT or an SMB share.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::platform::make_private;

/// Whether a file in `dir` can be closed to other accounts. If that cannot be tried, it is assumed.
pub fn is_possible_in(dir: &Path) -> bool {
    #[cfg(unix)]
    if let Ok(found) = tempfile::tempfile_in(dir).and_then(|file| {
        // With `O_TMPFILE` the file starts with the ordinary mode.
        let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600));
        file.metadata()
    }) {
        return std::os::unix::fs::MetadataExt::mode(&found) & 0o077 == 0;
    }
    let _ = dir;
    true
}

/// This program's folder in the user's configuration folder. It need not exist.
pub fn config_dir() -> io::Result<PathBuf> {
    let base = named_by("XDG_CONFIG_HOME").or_else(|| Some(env::home_dir()?.join(".config")));
    let missing =
        || io::Error::other("there is no home folder to keep private files in; set XDG_CONFIG_HOME");
    Ok(base.ok_or_else(missing)?.join("livesync"))
}

/// The folders that may hold a socket, the best first. They need not exist.
pub fn runtime_dirs() -> impl Iterator<Item = PathBuf> {
    named_by("XDG_RUNTIME_DIR").map(|dir| dir.join("livesync")).into_iter().chain(config_dir())
}

/// Creates one of those folders, and lets only the user in.
pub fn create_dir(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir).and_then(|()| make_private(dir))
}

fn named_by(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}
