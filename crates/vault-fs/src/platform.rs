//! What differs between operating systems.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use cap_std::fs::Metadata;
use reconciler::ports::{Found, Stat};

use crate::location::Location;

/// Whether the watcher is told when a writer closes a file.
pub(crate) const REPORTS_CLOSE: bool = cfg!(target_os = "linux");

/// Up to this many files are flushed one by one, so as not to wait for other programs' pending writes.
const FEW: usize = 8;
/// The coarsest tick of any file system's clock, FAT's.
const TICK_NS: u64 = 2_000_000_000;

pub(crate) fn stat(metadata: &Metadata) -> Stat {
    let mtime = metadata.modified().map_or(0, |time| nanoseconds(time.into_std()));
    #[cfg(unix)]
    let (ctime, inode) = {
        use cap_std::fs::MetadataExt;
        (metadata.ctime().saturating_mul(1_000_000_000).saturating_add(metadata.ctime_nsec()), metadata.ino())
    };
    // The standard library has neither here, but the time of creation does tell one file from its replacement.
    #[cfg(not(unix))]
    let (ctime, inode) = (mtime, birth(metadata));
    Stat { size: metadata.len(), mtime, ctime, inode }
}

/// The file counts as recent if `changed_ns` is within a tick of now.
pub(crate) fn found(metadata: &Metadata, changed_ns: i64) -> Found {
    let is_recent = nanoseconds(SystemTime::now()).abs_diff(changed_ns) < TICK_NS;
    let born_ms =
        metadata.created().ok().map(|time| nanoseconds(time.into_std()) / 1_000_000).filter(|ms| *ms > 0);
    Found { stat: stat(metadata), identity: identity(metadata), born_ms, is_recent }
}

/// See [`Found::identity`].
pub(crate) fn identity(metadata: &Metadata) -> u64 {
    stat(metadata).inode.rotate_left(32) ^ birth(metadata)
}

/// Some file systems record none. With musl, `cap-std` can read it and the standard library cannot, and they must agree.
fn birth(metadata: &Metadata) -> u64 {
    let time = metadata.created().ok().filter(|_| !cfg!(target_env = "musl"));
    time.map_or(0, |time| nanoseconds(time.into_std()) as u64)
}

pub(crate) fn nanoseconds(time: SystemTime) -> i64 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos().try_into().unwrap_or(i64::MAX),
        Err(before) => i64::try_from(before.duration().as_nanos()).map_or(i64::MIN, |before| -before),
    }
}

/// Makes these files or folders durable. They are relative to `root`.
pub(crate) fn make_durable(root: &Path, paths: impl IntoIterator<Item: AsRef<Path>>) -> io::Result<()> {
    let paths: Vec<_> = paths.into_iter().map(|path| root.join(path)).collect();
    if paths.len() > FEW && sync_together(root, &paths)? {
        return Ok(());
    }
    for path in &paths {
        if path.is_file() {
            durable::sync_all(&open_to_sync(path)?)?;
        } else if path.is_dir() {
            durable::sync_dir(path)?;
        }
    }
    Ok(())
}

/// Windows syncs only a file that is open for writing. So a read-only one is made writable while it is being opened.
fn open_to_sync(path: &Path) -> io::Result<File> {
    let open = || File::options().read(true).write(cfg!(windows)).open(path);
    #[cfg(windows)]
    if let Some(before) = Some(fs::metadata(path)?.permissions()).filter(fs::Permissions::readonly) {
        let mut writable = before.clone();
        #[allow(clippy::permissions_set_readonly_false, reason = "on Windows it lets nobody else in")]
        writable.set_readonly(false);
        fs::set_permissions(path, writable)?;
        let file = open();
        return fs::set_permissions(path, before).and(file);
    }
    open()
}

#[cfg(target_os = "linux")]
fn sync_together(_: &Path, paths: &[PathBuf]) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;
    let mut devices = std::collections::HashSet::new();
    for path in paths {
        if fs::metadata(path).is_ok_and(|found| devices.insert(found.dev())) {
            rustix::fs::syncfs(File::open(path)?)?;
        }
    }
    Ok(true)
}

/// Here `sync_all` empties the drive's whole cache each time, and once at the end is enough.
#[cfg(target_os = "macos")]
fn sync_together(root: &Path, paths: &[PathBuf]) -> io::Result<bool> {
    for path in paths.iter().filter(|path| path.is_file() || path.is_dir()) {
        rustix::fs::fsync(File::open(path)?)?;
    }
    durable::sync_dir(root).map(|()| true)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn sync_together(_: &Path, _: &[PathBuf]) -> io::Result<bool> {
    Ok(false)
}

/// Whether a folder is the root of a mount.
pub(crate) fn is_mount(folder: &Path) -> bool {
    // This also detects a bind mount, which may be on the same device as its parent.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
        if let Ok(found) = statx(CWD, folder, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
            && found.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT)
        {
            return found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
        }
    }
    #[cfg(unix)]
    {
        let device = |path: &Path| Some(std::os::unix::fs::MetadataExt::dev(&fs::metadata(path).ok()?));
        device(folder).zip(folder.parent().and_then(device)).is_some_and(|(own, parent)| own != parent)
    }
    // On Windows a mounted folder is a link, and links are never followed.
    #[cfg(not(unix))]
    {
        let _ = folder;
        false
    }
}

pub(crate) enum Rename {
    /// The two files swap their names.
    Exchange,
    /// It fails if the new name is taken.
    NoReplace,
}

/// Renames in one step, where the system can.
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub(crate) fn rename(from: &Location, to: &Location, how: Rename) -> io::Result<()> {
    use rustix::fs::{RenameFlags, renameat_with};
    let flags = if matches!(how, Rename::Exchange) { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
    Ok(renameat_with(&from.dir, &from.name, &to.dir, &to.name, flags)?)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub(crate) fn rename(_: &Location, _: &Location, _: Rename) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Whether any process has this file open for writing, if the system tells. Linux refuses a read lease on such a file.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "no maintained crate wraps leases")]
pub(crate) fn is_open_for_writing(path: &Path) -> Option<bool> {
    use std::os::fd::AsRawFd;
    const F_SETSIG: libc::c_int = 10;
    // NFS and SMB refuse a lease whenever their server has not granted one.
    const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
    let file = File::open(path).ok()?;
    if NETWORK_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(&file).ok()?.f_type as u32)) {
        return None;
    }
    // SAFETY: both calls take only integers, and `file` keeps the descriptor open. Closing it ends the lease.
    let result = unsafe {
        // A writer that opens the file during the lease raises a signal. SIGIO would end us; SIGURG is ignored.
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK)
    };
    match result {
        0 => Some(false),
        _ => (io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_open_for_writing(_: &Path) -> Option<bool> {
    None
}

/// Lets only its owner into a file or folder, if the file system has modes.
///
/// On Windows it inherits the access list of the user's profile.
pub fn make_private(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let mode = fs::Permissions::from_mode(if path.is_dir() { 0o700 } else { 0o600 });
        fs::set_permissions(path, mode)
            .or_else(|error| if crate::private::is_possible_in(path) { Err(error) } else { Ok(()) })
    }
    #[cfg(not(unix))]
    fs::metadata(path).map(drop)
}

/// Replaces a small private file, atomically and durably.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    io::Write::write_all(&mut file, content)?;
    durable::sync_all(file.as_file())?;
    file.persist(path)?;
    sync_parent(path)
}

/// Makes the name of a file durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |dir| make_durable(dir, [""]))
}

/// The address of a local socket. It is valid until this is dropped.
pub struct SocketAddress {
    /// What to bind or connect to.
    pub path: PathBuf,
    _shortcut: Option<Box<dyn Send + Sync>>,
}

/// The address of a local socket in `dir`.
pub fn socket_address(dir: &Path, name: &str) -> io::Result<SocketAddress> {
    // An address has room for about 100 bytes, which a vault's path can exceed.
    #[cfg(unix)]
    if dir.as_os_str().len() + name.len() > 100 {
        return if cfg!(target_os = "linux") { through_handle(dir, name) } else { through_link(dir, name) };
    }
    let path = if cfg!(windows) {
        // A pipe's name has room for 256 characters.
        let place = xxhash_rust::xxh3::xxh3_128(fs::canonicalize(dir)?.as_os_str().as_encoded_bytes());
        format!(r"\\.\pipe\livesync-{place:032x}-{name}").into()
    } else {
        dir.join(name)
    };
    Ok(SocketAddress { path, _shortcut: None })
}

#[cfg(unix)]
fn through_handle(dir: &Path, name: &str) -> io::Result<SocketAddress> {
    let handle = File::open(dir)?;
    let path = format!("/proc/self/fd/{}/{name}", std::os::fd::AsRawFd::as_raw_fd(&handle)).into();
    Ok(SocketAddress { path, _shortcut: Some(Box::new(handle)) })
}

#[cfg(unix)]
fn through_link(dir: &Path, name: &str) -> io::Result<SocketAddress> {
    let scratch = tempfile::tempdir()?;
    let link = scratch.path().join("d");
    std::os::unix::fs::symlink(fs::canonicalize(dir)?, &link)?;
    Ok(SocketAddress { path: link.join(name), _shortcut: Some(Box::new(scratch)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn row_84_a_read_only_file_is_made_durable_and_stays_read_only() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("a.md");
        let mut permissions = File::create(&path).unwrap().metadata().unwrap().permissions();
        permissions.set_readonly(true);
        fs::set_permissions(&path, permissions).unwrap();
        make_durable(root.path(), ["a.md"]).unwrap();
        assert!(path.metadata().unwrap().permissions().readonly());
    }

    #[cfg(windows)]
    #[test]
    fn row_84_each_folder_has_a_pipe_of_its_own_with_a_short_name() {
        let root = tempfile::tempdir().unwrap();
        let address = |dir: &str| {
            fs::create_dir_all(root.path().join(dir)).unwrap();
            socket_address(&root.path().join(dir), "socket").unwrap().path
        };
        let long = "d".repeat(245 - root.path().as_os_str().len());
        assert!(address(&long).as_os_str().len() <= 256);
        assert_ne!(address("a/b"), address("a-b"));
        assert_eq!(address("a/b"), address("A/B"));
    }

    #[cfg(unix)]
    #[test]
    fn a_socket_in_a_deep_folder_is_reached_and_stays_there() {
        use std::os::unix::net::{UnixListener, UnixStream};

        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("deep".repeat(40));
        fs::create_dir(&dir).unwrap();
        let _listener = UnixListener::bind(&through_link(&dir, "socket").unwrap().path).unwrap();
        UnixStream::connect(&socket_address(&dir, "socket").unwrap().path).unwrap();
        assert!(dir.join("socket").exists());
    }
}
