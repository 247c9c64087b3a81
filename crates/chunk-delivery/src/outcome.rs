use std::sync::Arc;

use datastructure::Chunk;

/// A collaborator's error, shared by every id and reader that it affects. It can be downcast.
pub type SharedError = Arc<dyn std::error::Error + Send + Sync>;

/// The result of reading one id.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The chunk.
    Found(Arc<Chunk>),
    /// The remote said that it does not have it.
    Absent,
    /// The remote has it, but it cannot be decoded.
    Invalid(SharedError),
    /// It could not be had this time. The remote may still have it.
    Unavailable(Unavailable),
}

/// Why a chunk was not delivered.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    /// No request or replication was under way, or each ended without this chunk.
    #[error("the chunk is not stored here, and nothing is delivering it")]
    NoProducer,
    /// The request to the remote failed.
    #[error("could not fetch the chunk")]
    Request(#[source] SharedError),
    /// The local store failed.
    #[error("could not read the chunk from the local store")]
    Store(#[source] SharedError),
    /// The request made no progress for the length of the [`FUSE`](crate::FUSE).
    #[error("the request for the chunk made no progress for five minutes")]
    Stalled,
    /// Delivery was shut down, or the task behind the request ended early.
    #[error("the request for the chunk was cancelled")]
    Cancelled,
}

/// Answers are matched to ids by position, so a list of the wrong length answers nothing.
pub(crate) fn one_each<T>(answers: Vec<T>, ids: usize) -> Result<Vec<T>, crate::ports::BoxError> {
    match answers.len() {
        count if count == ids => Ok(answers),
        count => Err(format!("asked for {ids} chunks and got {count} answers").into()),
    }
}
