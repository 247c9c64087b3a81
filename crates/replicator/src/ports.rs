//! The databases that a device stands between: its [`Replica`], and what a remote may offer beside replication.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chunk_delivery::ports::Verdict;
use codec::Codec;
use datastructure::{Chunk, ChunkId, DocId, Entry, Fields, LocalDoc, RemoteDoc, Rev, RevTree, Seq};
use futures_util::stream::BoxStream;
use serde_json::Value;
use streaming_fetch::PageStyle;
use streaming_fetch::ports::ChangesFeed;
use tokio::time::Instant;

use crate::{Error, Membership, RemoteError, StorageError};

/// A remote that can be asked for documents by id. It only reads.
#[async_trait]
pub trait Lookup: Send + Sync {
    /// What the remote holds under each of any number of ids, in order.
    async fn presence(&self, ids: &[DocId]) -> Result<Vec<Presence>, RemoteError>;

    /// Up to `limit` live chunks with their winners, from the id `start` on, in byte order.
    async fn live_chunks(&self, start: &str, limit: usize) -> Result<Vec<(DocId, Rev)>, RemoteError>;

    /// Those of the revisions that it has, with their ancestry, in batches of bounded size. The leaves of one document
    /// come in one batch. What does not decode is an [`Entry::Unreadable`].
    fn read(
        &self,
        wanted: Vec<(DocId, Wanted)>,
        codec: Arc<Codec>,
    ) -> BoxStream<'static, Result<Vec<LocalDoc>, RemoteError>>;

    /// One verdict for each chunk, in order. The caller has chosen as many as suit one request.
    async fn chunks(
        &self,
        ids: &[ChunkId],
        codec: &Codec,
        ancestry: bool,
    ) -> Result<Vec<Verdict>, RemoteError>;

    /// When bytes of an answer to [`Self::read`] or [`Self::chunks`] last arrived.
    fn last_received(&self) -> Option<Instant>;
}

/// A remote that all devices share, and that can be created and replaced as a whole. Every call is safe to repeat.
#[async_trait]
pub trait Central: Send + Sync {
    /// What the database says of itself.
    async fn info(&self) -> Result<DatabaseInfo, RemoteError>;

    /// How many of its live documents belong to the server and not to any vault, as CouchDB's design documents do.
    async fn own_documents(&self) -> Result<u64, RemoteError> {
        Ok(0)
    }

    /// A control document, with its `_rev`.
    async fn get(&self, id: &str) -> Result<Option<Fields>, RemoteError>;

    /// Writes a control document on the `_rev` in `doc`. `false` means a conflict, which a `_local` one never has.
    async fn put(&self, id: &str, doc: &Fields) -> Result<bool, RemoteError>;

    /// Stores revisions in the form that a backup has them, in order. What is not returned as rejected is durable.
    async fn store(&self, docs: &[RemoteDoc]) -> Result<Vec<Rejection>, RemoteError>;

    /// As [`Self::store`], with the codec that wrote them. A bucket needs it, since it encrypts packs and not documents.
    async fn import(&self, docs: Vec<RemoteDoc>, _: &Arc<Codec>) -> Result<Vec<Rejection>, Error> {
        Ok(self.store(&docs).await?)
    }

    /// The bytes of the object that a [`Flaw`](crate::Flaw) names.
    async fn object(&self, _: &str) -> Result<Option<Vec<u8>>, RemoteError> {
        Ok(None)
    }

    /// Whether the account may create and delete the database.
    async fn is_admin(&self) -> Result<bool, RemoteError>;

    /// Creates the database, and tells whether it was this call that did.
    async fn create(&self) -> Result<bool, RemoteError>;

    /// Deletes the database.
    async fn delete(&self) -> Result<(), RemoteError>;

    /// Who may use the database, in the remote's own form.
    async fn security(&self) -> Result<Value, RemoteError>;

    /// Replaces what [`Self::security`] gives.
    async fn set_security(&self, security: &Value) -> Result<(), RemoteError>;

    /// Asks the server to give unused space back, and returns once it has begun.
    async fn compact(&self) -> Result<(), RemoteError>;
}

/// The requests of CouchDB's replication, from which [`Couch`](crate::Couch) makes a remote. Every call is safe to
/// repeat.
#[async_trait]
pub trait CouchDb: Central {
    /// The database's URL, without credentials.
    fn url(&self) -> &str;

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

    /// When bytes of an answer to [`Self::fetch`] last arrived.
    fn last_received(&self) -> Option<Instant> {
        None
    }

    /// The feed as Fast Fetch reads it.
    fn feed(&self) -> &dyn ChangesFeed;

    /// The kind of Fast Fetch page that ends promptly on this server.
    async fn page_style(&self) -> PageStyle;
}

/// The answer to [`Central::info`].
#[derive(Clone, Debug, Default)]
pub struct DatabaseInfo {
    /// Documents with a live leaf. In a bucket, the packs that are not empty.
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
    /// Whether it is Object Storage. Its milestone tells its format, and it has no garbage collection.
    pub is_bucket: bool,
    /// An object under a bucket's prefix that is no part of a vault.
    pub stray: Option<String>,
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

    /// A document's winner, and whether that is a tombstone. It reads no body.
    fn winner(&self, id: &DocId) -> Result<Option<(Rev, bool)>, StorageError>;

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

    /// The packs that it has applied, if the remote is a bucket, each with its note.
    fn packs(&self) -> Result<BTreeMap<String, String>, StorageError>;

    /// Records that a pack's documents have been put.
    fn add_pack(&self, name: &str, note: &str) -> Result<(), StorageError>;

    /// Tells it that a compaction will free this much more, since these chunks can be fetched again.
    fn add_spare_bytes(&self, bytes: u64) -> Result<(), StorageError>;

    /// What this device knows of its remote.
    fn membership(&self) -> Result<Option<Membership>, StorageError>;

    /// Replaces what [`Self::membership`] gives.
    fn set_membership(&self, membership: &Membership) -> Result<(), StorageError>;

    /// Makes every earlier write durable.
    fn flush(&self) -> Result<(), StorageError>;
}
