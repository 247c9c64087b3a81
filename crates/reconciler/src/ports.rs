//! The vault, and this device's memory of it. Every call may block on the disk.

use std::io::{self, Read, Seek, Write};

use codec::Piece;
use datastructure::{ChunkId, DocId, VaultPath};
use replicator::StorageError;

use crate::model::*;
pub use crate::model::{Found, Stat};

/// The user's files.
pub trait Vault: Send + Sync {
    /// Whether the folder is really there. An unmounted one looks empty, which must not be taken for a deletion.
    fn is_mounted(&self) -> bool;

    /// The files that are not excluded, in the whole vault or at and below one path. No link is followed.
    fn scan(&self, within: Option<&VaultPath>) -> io::Result<Scan>;

    /// Why a path is not synced, whether or not it exists.
    fn exclusion(&self, path: &VaultPath) -> Option<Cause>;

    /// The subfolder that holds a path and is a mount of its own, if there is one.
    fn mount_of(&self, path: &VaultPath) -> Option<String>;

    /// A path from the server, with the spelling that the last scan found for the file or for its folders.
    /// See [`plain_spelling`].
    fn local_spelling(&self, path: VaultPath) -> VaultPath {
        path
    }

    /// The file at a path, or `None` if there is certainly none. A folder is no file.
    fn probe(&self, path: &VaultPath) -> Result<Option<Found>, Cause>;

    /// Opens a file.
    fn open(&self, path: &VaultPath) -> io::Result<Box<dyn Read + Send>>;

    /// Reads a file, and returns the digest of its bytes.
    fn digest(&self, path: &VaultPath) -> io::Result<Digest> {
        self.open(path).and_then(Digest::of)
    }

    /// Begins a file outside the notes, for [`Self::apply`] to move into place.
    fn stage(&self) -> io::Result<Box<dyn Staging>>;

    /// Opens an empty file outside the notes, which is gone once it is dropped.
    /// Up to `memory_bytes`, it may stay in memory.
    fn scratch(&self, memory_bytes: usize) -> io::Result<Box<dyn Scratch>>;

    /// Deletes every staged file that was not applied.
    fn clear_staged(&self) -> io::Result<()>;

    /// Makes each change whole or not at all, in order. All are durable on return.
    fn apply(&self, changes: Vec<Change>) -> io::Result<Vec<Result<Applied, Cause>>>;

    /// Deletes a file from the trash, by its [`Applied::trashed_as`]. If that fails, it expires like the others.
    fn remove_from_trash(&self, _place: &str) {}

    /// The files that changes have displaced, and that have not been released.
    fn set_aside(&self) -> io::Result<Vec<SetAside>>;

    /// Opens a file that was set aside.
    fn open_set_aside(&self, name: &str) -> io::Result<Box<dyn Read + Send>>;

    /// Deletes a file that was set aside. With `keep_as`, keeps it in `trash/kept` under that path and returns where.
    fn release(&self, name: &str, keep_as: Option<&VaultPath>) -> io::Result<Option<String>>;
}

impl dyn Vault {
    pub(crate) fn ensure_mounted(&self) -> Result<(), Error> {
        if self.is_mounted() { Ok(()) } else { Err(Error::Unmounted) }
    }

    /// Fails if a file has changed since it was seen, or if a watcher knows it to be half written.
    pub(crate) fn ensure_unchanged(&self, file: &Seen, options: &RoundOptions) -> Result<(), Cause> {
        let is_same = self.probe(&file.path)?.is_some_and(|now| now.stat == file.found.stat);
        if is_same && !(options.being_written)(&file.path) { Ok(()) } else { Err(Cause::Changing) }
    }
}

/// A file being written.
pub trait Staging: Write + Send {
    /// Closes it, with this modification time in Unix milliseconds.
    fn finish(self: Box<Self>, mtime_ms: i64) -> io::Result<Staged>;
}

/// Room on the disk for what is too large for memory.
pub trait Scratch: Read + Write + Seek + Send {}

impl<T: Read + Write + Seek + Send> Scratch for T {}

/// A finished [`Staging`].
#[derive(Debug)]
pub struct Staged {
    /// The number by which the vault finds it again.
    pub number: u64,
    /// The [`Found::identity`] that it will have in the vault, unless it goes to another mount.
    pub identity: u64,
}

/// The answer to [`Vault::scan`].
#[derive(Debug, Default)]
pub struct Scan {
    /// Regular files.
    pub files: Vec<(VaultPath, Stat)>,
    /// Everything else that is not excluded, and folders that could not be listed.
    pub skipped: Vec<Problem>,
}

/// One change to the vault.
#[derive(Debug)]
pub enum Change {
    /// Puts a staged file at `path`, where there must be nothing but the file that it replaces.
    Put {
        /// The content.
        staged: Staged,
        /// Where it goes. It may differ in case from the replaced file's path.
        path: VaultPath,
        /// The file that it replaces.
        replacing: Option<Displaced>,
    },
    /// Moves a file to the trash, and removes the folders that this leaves empty.
    Remove(Displaced),
    /// Puts a staged file straight into `trash/kept`.
    Keep {
        /// The content.
        staged: Staged,
        /// The file that it is a version of.
        path: VaultPath,
    },
}

/// A file that a change takes away. If it no longer has this `stat`, the change fails with [`Cause::Changing`].
#[derive(Debug)]
pub struct Displaced {
    /// Where it is.
    pub path: VaultPath,
    /// Its state when the change was planned.
    pub stat: Stat,
    /// Whether it is a discarded version, which is kept in `trash/kept`.
    pub keep: bool,
    /// The name under which the file itself is set aside, so that what a program still writes to it is not lost.
    pub set_aside_as: String,
}

/// A file that a change has displaced.
#[derive(Debug)]
pub struct SetAside {
    /// See [`Displaced::set_aside_as`].
    pub name: String,
    /// Whether no program can write to it any more. This is checked before `found` is read.
    pub is_at_rest: bool,
    /// The file as it is now.
    pub found: Found,
}

/// A change that was made.
#[derive(Debug, Default)]
pub struct Applied {
    /// The file that was put, unless it has already changed again.
    pub found: Option<Found>,
    /// The path in `trash/kept` of a version that was kept, relative to the vault.
    pub kept_as: Option<String>,
    /// The same for a file that was removed to the trash that expires.
    pub trashed_as: Option<String>,
}

/// What this device remembers of its vault. Its writes are ordered with those of the
/// [`Replica`](replicator::ports::Replica), and a flush of the replica makes them durable too.
pub trait Ledger: Send + Sync {
    /// One file's record, or an empty one.
    fn record(&self, id: &DocId) -> Result<Record, StorageError>;

    /// Every record that is not empty.
    fn records(&self) -> Result<Vec<(DocId, Record)>, StorageError>;

    /// Replaces a record.
    fn set_record(&self, id: &DocId, record: &Record) -> Result<(), StorageError>;

    /// What is known of each file that the vault has set aside, by its name there.
    fn replaced(&self) -> Result<Vec<(String, Replaced)>, StorageError>;

    /// Records a file that is set aside, or with `None` forgets it.
    fn set_replaced(&self, name: &str, replaced: Option<&Replaced>) -> Result<(), StorageError>;

    /// The documents that need attention or another try.
    fn pending(&self) -> Result<Vec<(DocId, Vec<Problem>)>, StorageError>;

    /// Whether [`Self::pending`] lists a document.
    fn is_pending(&self, id: &DocId) -> Result<bool, StorageError>;

    /// Replaces a document's problems. With none it is no longer pending.
    fn set_pending(&self, id: &DocId, problems: &[Problem]) -> Result<(), StorageError>;

    /// The deletions that count towards a mass deletion.
    fn recent_deletions(&self) -> Result<RecentDeletions, StorageError>;

    /// Replaces [`Self::recent_deletions`].
    fn set_recent_deletions(&self, deletions: &RecentDeletions) -> Result<(), StorageError>;

    /// The position in the replica's changes up to which the vault has been reconciled.
    fn reconciled_up_to(&self) -> Result<u64, StorageError>;

    /// Advances [`Self::reconciled_up_to`].
    fn set_reconciled_up_to(&self, mark: u64) -> Result<(), StorageError>;

    /// Whether [`Self::base`] has this content.
    fn has_base(&self, key: ContentKey) -> Result<bool, StorageError>;

    /// The saved content of a merge base. It is saved because the server may collect its chunks.
    fn base(&self, key: ContentKey) -> Result<Option<Vec<u8>>, StorageError>;

    /// Calls `found` with each wanted chunk of which this device's garbage collection has saved a copy.
    fn search_collected(
        &self,
        is_wanted: &dyn Fn(&ChunkId) -> bool,
        found: &mut dyn FnMut(Piece),
    ) -> Result<(), StorageError>;

    /// How many bytes of replaced attachments this device's history holds at most. 0 while it keeps none.
    fn attachment_history_bytes(&self) -> u64;

    /// Saves pieces of attachments that are about to be replaced or removed.
    fn keep_pieces(&self, pieces: &[Piece]) -> Result<(), StorageError>;

    /// Saves the content of merge bases.
    fn save_bases(&self, bases: &[(ContentKey, Vec<u8>)]) -> Result<(), StorageError>;
}
