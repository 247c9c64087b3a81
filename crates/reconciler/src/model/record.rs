use datastructure::{DocId, Rev, VaultPath};
use serde::{Deserialize, Serialize};

use super::digest::Digest;

/// What this device remembers of one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The revision that the file was last in step with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synced: Option<Synced>,
    /// A change that was begun, and may or may not have happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent: Option<Intent>,
    /// Whether a filter or the size limit has left it out since it was last in step. If it is then missing, that does
    /// not count as a deletion. Each full scan looks at it again, since filters change.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
    /// Where the file was moved. This is recorded first, since after the upload the new path no longer looks new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<Destination>,
}

/// Where a file was moved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    /// To this document.
    Document(DocId),
    /// To one of several documents, and it is not known which.
    Unclear,
}

/// A file and a revision that had the same bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Synced {
    /// The file's spelling on this disk.
    pub path: VaultPath,
    /// The revision that had the file's bytes.
    pub rev: Rev,
    /// The digest of those bytes.
    pub digest: Digest,
    /// Their length.
    pub size: u64,
    /// While the file has this state it need not be read. Absent if the state was too recent to trust.
    pub stat: Option<Stat>,
    /// See [`Found::identity`]. Release 0.1.0 recorded none.
    #[serde(default)]
    pub identity: Option<u64>,
}

/// Recorded before a change, so that after a crash this device's own work is not taken for someone's edit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// An upload. It happened if the tree has the revision.
    Upload(Synced),
    /// A deletion on the server. It happened if the tree has the revision.
    Delete(Rev),
    /// A download. It happened if the file has the bytes, or if the file that it replaces was set aside.
    Write(Synced),
    /// The removal of the file that had this revision. It happened if that file was set aside.
    Remove(Rev),
}

/// A file that was replaced or removed, and that a program may still have open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replaced {
    /// Its document.
    pub id: DocId,
    /// Where it was.
    pub path: VaultPath,
    /// The revision that it held, which becomes the parent of anything that is still written to it.
    pub rev: Option<Rev>,
    /// What it held when it was last read, if it ever was.
    pub digest: Option<Digest>,
    /// The change that displaced it, if a round made that change.
    pub intent: Option<Intent>,
    /// While it has this size and mtime it need not be read.
    pub stat: Option<Stat>,
}

impl From<Option<Synced>> for Record {
    fn from(synced: Option<Synced>) -> Self {
        Self { synced, ..Self::default() }
    }
}

/// The deletions of the last day that passed the gate without the user's consent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentDeletions {
    pub(crate) outgoing: Vec<Deletion>,
    pub(crate) incoming: Vec<Deletion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Deletion {
    pub id: DocId,
    pub at_ms: i64,
    /// The digest of the file, if this device had it.
    pub digest: Option<Digest>,
}

/// A file's state on the disk. An unchanged state saves reading the file, and decides nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    /// The length in bytes.
    pub size: u64,
    /// Unix nanoseconds of the last write. Any program can set it.
    pub mtime: i64,
    /// Unix nanoseconds of the last change of any kind. No program can set it.
    pub ctime: i64,
    /// The file's number in its file system.
    pub inode: u64,
}

/// A file as it is now.
#[derive(Clone, Copy, Debug)]
pub struct Found {
    /// Its size, times and inode.
    pub stat: Stat,
    /// Derived from its inode and time of birth. It survives a move or a write in place, and a new file has another.
    pub identity: u64,
    /// When it was created, in Unix milliseconds, if the file system records that.
    pub born_ms: Option<i64>,
    /// Whether it changed so recently that another change might leave the same [`Stat`].
    pub is_recent: bool,
}

impl Intent {
    /// The version that it writes, if it is a download.
    pub(crate) fn written(&self) -> Option<&Synced> {
        if let Self::Write(synced) = self { Some(synced) } else { None }
    }
}

impl Stat {
    pub(crate) fn mtime_ms(self) -> i64 {
        self.mtime / 1_000_000
    }
}

impl Found {
    /// Its state, unless that is too recent to prove later that the file is unchanged.
    pub(crate) fn trusted(self) -> Option<Stat> {
        (!self.is_recent).then_some(self.stat)
    }
}
