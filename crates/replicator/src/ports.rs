//! The two databases that a peer stands between.

use std::time::Duration;

use async_trait::async_trait;
use datastructure::{Chunk, ChunkId, DocId, Entry, Fields, LocalDoc, RemoteDoc, Rev, RevTree, Seq};

use crate::{Membership, RemoteError, StorageError};

/// One CouchDB database. Every call is safe to repeat.
#[async_trait]
pub trait Remote: Send + Sync {
    /// What the database says of itself.
    async fn info(&self) -> Result<DatabaseInfo, RemoteError>;

    /// Up to `limit` rows after `since`, without bodies. With `wait` it waits that long for the first.
    async fn changes(
        &self,
        since: &Seq,
        limit: usize,
        wait: Option<Duration>,
    ) -> Result<Changes, RemoteError>;

    /// Up to `limit` live documents with their winners, from `start` up to but not including `end`, in byte order.
    async fn list(
        &self,
        start: &str,
        end: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(DocId, Rev)>, RemoteError>;

    /// What the server holds under each id, in order.
    async fn lookup(&self, ids: &[DocId]) -> Result<Vec<Presence>, RemoteError>;

    /// The bodies asked for, in any order, less those that the server does not have.
    async fn fetch(&self, wanted: &[(DocId, Wanted)], ancestry: bool) -> Result<Vec<RemoteDoc>, RemoteError>;

    /// Stores revisions under their own ids, in order. What is not returned as rejected is durable.
    async fn store(&self, docs: &[RemoteDoc]) -> Result<Vec<Rejection>, RemoteError>;

    /// A `_local` document, or the winner of another, with its `_rev`.
    async fn get(&self, id: &str) -> Result<Option<Fields>, RemoteError>;

    /// An ordinary write on the `_rev` in `doc`. `false` means a conflict, which a `_local` document never has.
    async fn put(&self, id: &str, doc: &Fields) -> Result<bool, RemoteError>;
}

/// The answer to [`Remote::info`].
#[derive(Clone, Debug, Default)]
pub struct DatabaseInfo {
    /// Documents with a live leaf.
    pub documents: u64,
    /// Documents whose every leaf is a tombstone.
    pub tombstones: u64,
    /// The latest sequence, as text for the milestone.
    pub update_seq: String,
    /// `instance_start_time`: when the database was created, from CouchDB 3.3 on.
    pub started: Option<String>,
    /// Whether there is only one copy, so that no read can come from a replica that lags.
    pub is_single_copy: bool,
    /// The size of its files.
    pub file_bytes: u64,
    /// The part of that which a compaction would keep.
    pub active_bytes: u64,
    /// Whether a compaction is running.
    pub is_compacting: bool,
}

/// A page of the feed.
#[derive(Clone, Debug)]
pub struct Changes {
    /// The documents that changed.
    pub rows: Vec<Change>,
    /// Where the next page starts.
    pub last_seq: Seq,
    /// Whether rows may follow.
    pub has_more: bool,
}

/// A row of the feed.
#[derive(Clone, Debug)]
pub struct Change {
    /// The document.
    pub id: DocId,
    /// All its leaves, tombstones included.
    pub leaves: Vec<Rev>,
    /// Whether they are all tombstones.
    pub deleted: bool,
}

/// What the server holds under an id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Presence {
    /// A live leaf.
    Live,
    /// Only tombstones, of which this is the winner.
    Dead(Rev),
    /// Nothing.
    Absent,
}

/// Which revisions of a document to fetch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Every leaf, tombstones included.
    Leaves,
    /// This one, if the server still has its body.
    Revision(Rev),
}

/// A revision that the server would not store.
#[derive(Clone, Debug)]
pub struct Rejection {
    /// Its document.
    pub id: DocId,
    /// Why, in the server's words.
    pub reason: String,
}

/// This device's decoded copy of the database. Calls may block on the disk.
///
/// A crash keeps a prefix of the writes, and at least those before the last [`Self::flush`].
pub trait Replica: Send + Sync {
    /// Stores revisions as `new_edits: false` does.
    fn put(&self, docs: &[LocalDoc]) -> Result<(), StorageError>;

    /// Those of `revs` whose body is not held.
    fn unknown(&self, id: &DocId, revs: Vec<Rev>) -> Result<Vec<Rev>, StorageError>;

    /// A document's revisions, with the bodies of its leaves only. Empty if it is unknown.
    fn tree(&self, id: &DocId) -> Result<RevTree<Entry>, StorageError>;

    /// The body of any revision that has one.
    fn entry(&self, id: &DocId, rev: &Rev) -> Result<Option<Entry>, StorageError>;

    /// The content of a chunk, from any revision that has it.
    fn chunk(&self, id: &ChunkId) -> Result<Option<Chunk>, StorageError>;

    /// The documents other than chunks that changed after `mark`, and the mark to go on from. 0 gives all.
    fn changed_since(&self, mark: u64) -> Result<(Vec<DocId>, u64), StorageError>;

    /// Where the next pull starts.
    fn checkpoint(&self) -> Result<Seq, StorageError>;

    /// Records that everything before `seq` has been put.
    fn set_checkpoint(&self, seq: &Seq) -> Result<(), StorageError>;

    /// What this device knows of its remote.
    fn membership(&self) -> Result<Option<Membership>, StorageError>;

    /// Replaces that.
    fn set_membership(&self, membership: &Membership) -> Result<(), StorageError>;

    /// Makes every earlier write durable.
    fn flush(&self) -> Result<(), StorageError>;
}
