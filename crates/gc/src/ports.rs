//! The collaborators of a collection.
//!
//! [`Inventory`] and [`Sweeper`] work on one complete database: a full local replica, or else the server. A store
//! that fetches chunks on demand is not complete.

use async_trait::async_trait;
use datastructure::{ChunkId, DocId, Entry, History, Milestone, Rev, RevTree, Seq};

use crate::Devices;

/// A collaborator's own error. It comes back unchanged, as the source of a [`GcError`](crate::GcError).
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The direction of a one-shot replication.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// An ordinary sync.
    Both,
    /// Sends the tombstones.
    Push,
    /// Brings the inventory up to date with the server.
    Pull,
}

/// The server, and this device's connection to it.
#[async_trait]
pub trait Remote: Send + Sync {
    /// Replicates to the end. `Push` and `Pull` may do nothing where the inventory is the server itself.
    async fn replicate(&self, direction: Direction) -> Result<(), BoxError>;

    /// The milestone as the server has it now.
    async fn milestone(&self) -> Result<Option<Milestone>, BoxError>;

    /// Asks for compaction, and returns once the request is accepted.
    async fn compact(&self) -> Result<(), BoxError>;

    /// The database's `compact_running`.
    async fn is_compacting(&self) -> Result<bool, BoxError>;
}

/// Decides whether a collection goes on. [`Unattended`](crate::Unattended) does so without a person.
#[async_trait]
pub trait Confirmation: Send + Sync {
    /// Whether to go on. A person should be warned unless [`Devices::agree`].
    async fn confirm(&self, devices: &Devices) -> Result<bool, BoxError>;
}

/// A live chunk.
#[derive(Clone, Debug)]
pub struct StoredChunk {
    /// Its id.
    pub id: ChunkId,
    /// Its winning revision.
    pub rev: Rev,
    /// Its size, or 0 if that is not known. It is only reported.
    pub bytes: u64,
}

/// A page of the changes feed, without chunks.
#[derive(Clone, Debug)]
pub struct DocumentPage {
    /// Each document with all its leaves, their ancestry, and the bodies that can still be had. A body that does not
    /// decode must be [`Entry::Unreadable`], never left out. Ancestors' bodies matter only in a conflicted document,
    /// or when history is kept.
    pub documents: Vec<(DocId, RevTree<Entry>)>,
    /// Where the next page starts.
    pub next: Seq,
    /// Whether this page reached the end of the feed.
    pub last: bool,
}

/// What the database holds, in pages of the implementation's size. It only reads.
#[async_trait]
pub trait Inventory: Send + Sync {
    /// The live chunks whose ids follow `after`, in id order. An empty page is the end.
    async fn chunks(&self, after: Option<ChunkId>) -> Result<Vec<StoredChunk>, BoxError>;

    /// The documents other than chunks that changed after `since`, in every namespace.
    async fn documents(&self, since: &Seq) -> Result<DocumentPage, BoxError>;
}

/// The changes that a collection makes. Each is durable on return and safe to repeat. Calls of `keep` and
/// `tombstone` for different chunks overlap.
#[async_trait]
pub trait Sweeper: Send + Sync {
    /// Gives each of these soft-deleted revisions a tombstone child that keeps its whole body.
    async fn expire(&self, files: &[(DocId, Rev)]) -> Result<(), BoxError>;

    /// Copies chunks to a place from which [`Self::revive`] can restore them, and returns the current revision tree of
    /// each one copied. A chunk that is left out is not collected.
    async fn keep(&self, ids: &[ChunkId]) -> Result<Vec<(ChunkId, RevTree<()>)>, BoxError>;

    /// Gives each of these leaves a bare tombstone child. It fails if any is refused.
    async fn tombstone(&self, leaves: &[(ChunkId, History)]) -> Result<(), BoxError>;

    /// Makes these chunks live on the server, from the kept copies, as children of their tombstones. Some may be
    /// live already. It fails if any stays dead.
    async fn revive(&self, ids: &[ChunkId]) -> Result<(), BoxError>;

    /// Forgets cached chunks, and any record that the server has a chunk.
    async fn clear_caches(&self) -> Result<(), BoxError>;
}
