use datastructure::{DocId, Rev, VaultPath};
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::ports::{Found, Stat};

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
    /// Whether a filter or the size limit has left it out since it was last in step. Its absence is then no deletion,
    /// and each full scan looks at it again, since filters change.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
    /// Where the file was moved. It is recorded before the new name is published, which hides that it is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<Destination>,
}

/// Where a file was moved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    /// To this document.
    Document(DocId),
    /// To one of several.
    Unclear,
}

/// A file and a revision that had the same bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Synced {
    /// The file's spelling on this disk.
    pub path: VaultPath,
    /// The revision.
    pub rev: Rev,
    /// The bytes.
    pub digest: Digest,
    /// How many.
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
    /// It happened if the tree has the revision.
    Upload(Synced),
    /// It happened if the tree has the revision.
    Delete(Rev),
    /// It happened if the file has the bytes, or if the file that it replaces was set aside.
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
    /// The revision that a later write to it is an edit of.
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

impl Found {
    /// The state to remember, if it can vouch for the bytes later.
    pub(crate) fn trusted(self) -> Option<Stat> {
        (!self.is_recent).then_some(self.stat)
    }
}
