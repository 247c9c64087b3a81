//! The collaborators of a fetch. Their futures share one task with the feed reader, so they must not block.

use std::pin::Pin;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use datastructure::{DocId, LocalDoc, RemoteDoc, Rev, Seq};
use futures_util::Stream;

use crate::{Failure, FeedRequest};

/// A collaborator's own error. It comes back unchanged in [`Failure::source`].
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A response body. Dropping it must cancel the request. An error counts as an interrupted connection.
pub type ByteStream = Pin<Box<dyn Stream<Item = Result<Bytes, BoxError>> + Send>>;

/// An HTTP response, whatever its status.
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The `Retry-After` header.
    pub retry_after: Option<Duration>,
    /// The body, cut anywhere.
    pub body: ByteStream,
}

/// The remote database. Both calls only read, so either may repeat its request before it returns. Deadlines are the
/// implementation's.
#[async_trait]
pub trait ChangesFeed: Send + Sync {
    /// Sends `request` to `_changes` and returns once the headers are in. The caller judges the status.
    async fn changes(&self, request: &FeedRequest) -> Result<Response, Failure>;

    /// Fetches revisions with their ancestry, in any order, as `_bulk_get?revs=true` does.
    ///
    /// A descendant may stand in for a revision (`latest=true`). Leave out what the server does not have.
    async fn revisions(&self, wanted: &[(DocId, Rev)]) -> Result<Vec<RemoteDoc>, Failure>;
}

/// The remote database by id, for [`StreamingFetch::list`](crate::StreamingFetch::list). Both calls only read.
#[async_trait]
pub trait Listing: Send + Sync {
    /// Up to `limit` ids of live documents, from `start` up to but not including `end`, in byte order.
    async fn ids(&self, start: &str, end: Option<&str>, limit: usize) -> Result<Vec<DocId>, Failure>;

    /// Every leaf of these documents with its ancestry, tombstones included, in any order.
    async fn leaves(&self, ids: &[DocId]) -> Result<Vec<RemoteDoc>, Failure>;
}

/// Decrypts, decompresses and validates.
pub trait Decoder: Send + Sync {
    /// Runs on blocking threads, several at once. An error stops the fetch and must not quote the document.
    fn decode(&self, doc: RemoteDoc) -> Result<LocalDoc, BoxError>;
}

/// What became of one document in a batch.
#[derive(Debug)]
pub struct WriteResult {
    /// The document.
    pub id: DocId,
    /// Why it was not stored, if it was not.
    pub outcome: Result<(), BoxError>,
}

/// The local database. Calls come one at a time, in feed order.
#[async_trait]
pub trait BatchWriter: Send + Sync {
    /// Stores revisions as `new_edits: false` does, so that repeating a batch is harmless.
    ///
    /// Results that succeeded may be left out. What is accepted must be durable on return, or else be made so by
    /// the next [`Self::checkpoint`] before that records anything.
    async fn write(&self, docs: Vec<LocalDoc>) -> Result<Vec<WriteResult>, BoxError>;

    /// Durably records the position to resume from. Every row before it has been accepted.
    async fn checkpoint(&self, seq: &Seq) -> Result<(), BoxError>;
}
