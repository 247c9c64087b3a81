//! Keeping other processes out of a store. The system ends each kind of lock when its process dies.

use std::fs::File;
use std::io::{self, ErrorKind};

use crate::StoreError;

pub(crate) struct Lock {
    file: File,
    /// What stands in for the lock on a file system that has none.
    substitute: Option<Box<dyn Send + Sync>>,
}

impl Lock {
    pub fn take(file: File) -> Result<Self, StoreError> {
        let substitute = match try_lock(&file) {
            Ok(()) => Ok(None),
            // Any other failure may pass, as when NFS's lock manager is down, so another process could hold the lock.
            Err(error) if error.kind() == ErrorKind::Unsupported => claim_name(&file).map(Some),
            Err(error) => Err(error),
        };
        let substitute = substitute.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::AddrInUse => StoreError::InUse,
            _ => StoreError::Unlockable(error),
        })?;
        Ok(Self { file, substitute })
    }

    /// Whether sled can work beside this file. It takes a lock of its own, and syncs through the standard library.
    pub fn suits_sled(&self) -> bool {
        self.substitute.is_none() && !durable::needs_fallback(&self.file)
    }
}

/// On Android, the standard library of the Rust releases that we support fails without asking the system.
#[cfg(unix)]
fn try_lock(file: &File) -> io::Result<()> {
    Ok(rustix::fs::flock(file, rustix::fs::FlockOperation::NonBlockingLockExclusive)?)
}

#[cfg(not(unix))]
fn try_lock(file: &File) -> io::Result<()> {
    Ok(file.try_lock()?)
}

/// Binds an abstract socket that is named after the file. It keeps out only the processes that share our network
/// namespace, so not those of another machine or container.
#[cfg(any(target_os = "linux", target_os = "android"))]
fn claim_name(file: &File) -> io::Result<Box<dyn Send + Sync>> {
    #[cfg(target_os = "android")]
    use std::os::android::net::SocketAddrExt;
    #[cfg(target_os = "linux")]
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::fs::MetadataExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    let found = file.metadata()?;
    let name = SocketAddr::from_abstract_name(format!("livesync-store-{}-{}", found.dev(), found.ino()))?;
    Ok(Box::new(UnixDatagram::bind_addr(&name)?))
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn claim_name(_: &File) -> io::Result<Box<dyn Send + Sync>> {
    Err(io::Error::new(ErrorKind::Unsupported, "its file system has no locks"))
}
