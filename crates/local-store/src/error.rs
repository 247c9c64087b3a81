use std::io;

use datastructure::DocId;

use crate::Gap;

/// Why the store could not be opened, read or written.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The store admits one process at a time.
    #[error("another process is using the local database")]
    InUse,
    /// The system cannot tell whether another process is using the store.
    #[error("could not lock the local database: {0}")]
    Unlockable(io::Error),
    /// A later release wrote it.
    #[error("the local database has format {found}, and this release reads up to {}", crate::FORMAT_VERSION)]
    NewerFormat {
        /// What its format file says.
        found: u32,
    },
    /// A record does not read back as it was written.
    #[error("the local database is damaged: {0}")]
    Damaged(&'static str),
    /// A body of each of these documents fails its checksum. Other documents can still be read.
    #[error("the local database is damaged: it cannot read {}", list(.0))]
    DamagedDocuments(Vec<DocId>),
    /// Writes are missing, for a caller that cannot go on without them. See [`Store::gaps`](crate::Store::gaps).
    #[error("the local database is damaged: it has lost {}", list(.0))]
    Gaps(Vec<Gap>),
    /// The file system failed.
    #[error("could not read or write the local database: {0}")]
    Io(#[from] io::Error),
}

impl StoreError {
    /// Whether stored data is at fault, so that trying again cannot help.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged(_) | Self::DamagedDocuments(_) | Self::Gaps(_))
    }
}

impl From<postcard::Error> for StoreError {
    fn from(_: postcard::Error) -> Self {
        Self::Damaged("a record is malformed")
    }
}

fn list(items: &[impl ToString]) -> String {
    const SHOWN: usize = 20;
    let shown = items.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
