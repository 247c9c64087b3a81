//! The two places that a chunk can be.

use std::sync::Arc;

use async_trait::async_trait;
use datastructure::{Chunk, ChunkId, History};
use tokio::time::Instant;

/// A collaborator's own error. Readers get it unchanged, as a [`SharedError`](crate::SharedError).
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The local database.
#[async_trait]
pub trait ChunkStore: Send + Sync {
    /// One answer for each id, in order. It must see every completed write, so it must not cache misses.
    async fn read(&self, ids: &[ChunkId]) -> Result<Vec<Option<Arc<Chunk>>>, BoxError>;

    /// Keeps fetched chunks, or does nothing. Repeats must be harmless. Readers get the chunks even if it fails.
    async fn persist(&self, chunks: &[Fetched]) -> Result<(), BoxError>;
}

/// A remote that can be asked for chunks by id.
#[async_trait]
pub trait RemoteSource: Send + Sync {
    /// One verdict for each id, in order; the ids are distinct. An error says nothing about any of them.
    async fn fetch(&self, ids: &[ChunkId]) -> Result<Vec<Verdict>, BoxError>;

    /// When bytes of any answer last arrived. They refresh the [`FUSE`](crate::FUSE), so that a request on a slow link
    /// may take as long as it needs.
    fn last_progress(&self) -> Option<Instant> {
        None
    }
}

/// The remote's answer for one id.
#[derive(Debug)]
pub enum Verdict {
    /// The remote has the chunk, and it was decoded.
    Found {
        /// The server's revision, with whatever ancestry is known.
        history: History,
        /// The content.
        chunk: Chunk,
    },
    /// The server has no such document, or only its tombstone.
    Absent,
    /// The remote has the chunk, but it cannot be decoded.
    Invalid(BoxError),
}

/// A fetched chunk, to be stored.
#[derive(Clone, Debug)]
pub struct Fetched {
    /// Its id.
    pub id: ChunkId,
    /// The server's revision.
    pub history: History,
    /// The content.
    pub chunk: Arc<Chunk>,
}
