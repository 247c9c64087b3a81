use std::io;

/// Why the store could not be opened, read or written.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// sled admits one process at a time.
    #[error("another process is using the local database")]
    InUse,
    /// A later release wrote it.
    #[error("the local database has format {found}, and this release reads only {}", crate::FORMAT_VERSION)]
    NewerFormat {
        /// What its format file says.
        found: u32,
    },
    /// A record or a body does not read back as it was written.
    #[error("the local database is damaged: {0}")]
    Damaged(&'static str),
    /// The file system failed.
    #[error("could not read or write the local database: {0}")]
    Io(#[from] io::Error),
}

impl From<postcard::Error> for StoreError {
    fn from(_: postcard::Error) -> Self {
        Self::Damaged("an index record is malformed")
    }
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        // sled gives up its own lock a moment after it is dropped, and has no error kind for meeting it.
        if error.to_string().contains("could not acquire lock") {
            Self::InUse
        } else {
            Self::Io(error.into())
        }
    }
}
