use std::io;

use codec::SplitError;
use datastructure::{ChunkId, VaultPath};
use replicator::{RemoteError, StorageError};
use serde::{Deserialize, Serialize};

/// What a round did, or in a dry run what it would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// One entry for each path that something happened to, in order of path.
    pub actions: Vec<Action>,
    /// Every path that is not in step, in order of path.
    pub problems: Vec<Problem>,
    /// The discarded versions that were kept in `trash/kept`.
    pub kept: Vec<Kept>,
    /// Where the remote is other devices, those with which the replica is in step. There may be none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peers: Option<Vec<String>>,
}

impl Report {
    /// Adds a later run of the same round.
    pub fn extend(&mut self, later: Self) {
        self.actions.extend(later.actions);
        self.actions.sort_by(|one, other| one.path.cmp(&other.path));
        self.actions.dedup_by(|later, earlier| {
            let is_repeat = later.path == earlier.path;
            if is_repeat && later.kind == ActionKind::Reconcile {
                earlier.kind = later.kind;
            }
            is_repeat
        });
        (self.problems, self.peers) = (later.problems, later.peers);
        self.kept.extend(later.kept);
    }
}

/// Something that happens to a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    /// The file.
    pub path: VaultPath,
    /// What happens to it.
    #[serde(rename = "action")]
    pub kind: ActionKind,
}

/// What can happen to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActionKind {
    /// This device's version goes to the server.
    Upload,
    /// The server's version comes here.
    Download,
    /// A deletion made here goes to the server.
    DeleteRemote,
    /// A deletion made elsewhere moves the file to the trash.
    DeleteLocal,
    /// Two sides changed. They are merged, or else both stay as a conflict.
    Reconcile,
}

/// A discarded version, kept in `trash/kept`, where nothing expires.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    /// The file that it was a version of.
    pub path: VaultPath,
    /// Where it is now, relative to the vault.
    pub kept_as: String,
}

/// A path that is not in step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// The path as it was found, or a document id where that is all there is. It may hold any character.
    pub path: String,
    /// What is wrong with it.
    #[serde(flatten)]
    pub cause: Cause,
}

/// Why a path is not in step. No message quotes a file's content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "cause", content = "detail", rename_all = "snake_case")]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Cause {
    #[error("changed on more than one device, and the changes cannot be merged")]
    Conflict,
    #[error("gone from this folder with many others, so its deletion is held")]
    DeletionHeld,
    #[error("deleted by another device with many others, so it is kept here for now")]
    RemovalHeld,
    #[error("changed here, and not sent because this folder only pulls")]
    NotSent,
    #[error("still being written")]
    Changing,
    #[error("not UTF-8, which LiveSync requires of a text file; save it as UTF-8 or give it another suffix")]
    NotUtf8,
    #[error("larger than the limit of {0} bytes")]
    TooLarge(u64),
    #[error("differs from {0} only in case or Unicode form, so the database has one name for both")]
    NameClash(String),
    #[error("a file is in the place of its folder, or a folder or another file is in its place")]
    Obstructed,
    #[error("a symbolic link, or below one; links are never followed")]
    Symlink,
    #[error("in a folder that was a mount of its own, and is not mounted now")]
    NotMounted,
    #[error("not a regular file")]
    Special,
    #[error("refused: {0}")]
    BadPath(String),
    #[error("could not be read: {0}")]
    Unreadable(String),
    #[error("could not be written: {0}")]
    Unwritable(String),
    #[error("its document on the server cannot be read: {0}")]
    Undecodable(String),
    #[error("its document's id does not match its path")]
    Misaddressed,
    #[error("its chunk {0} is missing on the server")]
    MissingChunk(ChunkId),
    #[error("its content on the server is damaged: {0}")]
    Damaged(String),
    #[error("an object in the bucket that cannot be read: {0}")]
    BadObject(String),
    #[error("the server no longer has its document")]
    Vanished,
    #[error("its bytes on this disk are not those of its revision, although nothing edited it")]
    #[serde(rename = "decayed")]
    Corrupted,
    #[error("that revision is no longer available: the server has compacted it away, or was rebuilt")]
    Compacted,
    #[error("the database was made or rebuilt after that time, and does not tell what the file was then")]
    BeforeDatabase,
    #[error("the server refused it: {0}")]
    Rejected(String),
    #[error("not sent, because the server would see the name of a hidden file in this obfuscated database")]
    NameWouldShow,
    /// This one needs no attention, and no [`Report`] lists it.
    #[error("left out: {0}")]
    LeftOut(String),
}

impl Cause {
    /// The problem of `path` having this cause.
    pub fn at(self, path: impl ToString) -> Problem {
        Problem { path: path.to_string(), cause: self }
    }

    /// The cause for a failed read. A file that has vanished counts as changing, not as unreadable.
    pub fn unreadable(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Changing,
            _ => Self::Unreadable(error.to_string()),
        }
    }

    /// The cause for a failed write.
    pub fn unwritable(error: io::Error) -> Self {
        Self::Unwritable(error.to_string())
    }
}

impl From<SplitError> for Cause {
    fn from(error: SplitError) -> Self {
        match error {
            SplitError::NotUtf8 => Self::NotUtf8,
            SplitError::Io(error) => Self::unreadable(error),
        }
    }
}

/// How far a long step has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Which step is running.
    pub phase: Phase,
    /// Bytes when downloading or uploading, and otherwise documents.
    pub done: u64,
    /// The estimated total in the same unit, or 0 if it is unknown.
    pub total: u64,
}

/// The long steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Copying documents.
    Fetching,
    /// Writing files.
    Downloading,
    /// Uploading files.
    Uploading,
    /// Deleting unused chunks.
    Collecting,
    /// Reading files to check them.
    Checking,
    /// Uploading a backup's documents.
    Restoring,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
/// The result of work on one file. A [`Cause`] stops only that file, and an [`Error`] ends the round.
pub(crate) type Attempt<T> = Result<Result<T, Cause>>;
/// The same for several files, in order.
pub(crate) type Attempts<T> = Result<Vec<Result<T, Cause>>>;

/// Why a whole round stopped. What it had finished stays finished.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The handshake, the server or the local database failed.
    #[error(transparent)]
    Replication(#[from] replicator::Error),
    /// The vault's state folder is gone.
    #[error("the vault is not there: it was moved, emptied or unmounted")]
    Unmounted,
    /// The vault as a whole could not be scanned or changed.
    #[error(transparent)]
    Vault(#[from] io::Error),
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        Self::Replication(error.into())
    }
}

impl From<RemoteError> for Error {
    fn from(error: RemoteError) -> Self {
        Self::Replication(error.into())
    }
}
