//! What replication between peers needs: a room to meet in, and a replica that others can read.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datastructure::{DocId, LocalDoc, Rev};
use serde_json::value::RawValue;
use tokio::sync::watch;

pub use super::serve::Host;
use crate::{RemoteError, StorageError};

/// Where peers find each other.
#[async_trait]
pub trait Room: Send + Sync {
    /// Enters it and returns at once. From then on every request goes to `host`, several at a time.
    fn join(&self, host: Host) -> Result<watch::Receiver<Attendance>, RemoteError>;

    /// Says goodbye, and ends the requests that are being served.
    async fn leave(&self);
}

/// Who is in a [`Room`] now.
#[derive(Clone, Default)]
pub struct Attendance {
    /// The peers that can be called, accepted or not.
    pub links: Vec<Arc<dyn Link>>,
    /// How many more are being connected to.
    pub connecting: usize,
    /// Whether newcomers cannot find this device, since every relay has failed.
    pub is_cut_off: bool,
    /// What keeps peers away, in words that say what to do.
    pub troubles: Vec<String>,
}

/// The way to one peer.
#[async_trait]
pub trait Link: Send + Sync {
    /// The id of the peer's process.
    fn id(&self) -> &str;

    /// What the peer calls itself. It may hold any character.
    fn name(&self) -> &str;

    /// What the peer says that it runs on.
    fn platform(&self) -> &str;

    /// The id under which the peer knows this process.
    fn own_id(&self) -> &str;

    /// Calls a method, and waits up to `limit` for the answer.
    async fn call(
        &self,
        method: &str,
        args: Vec<Box<RawValue>>,
        limit: Option<Duration>,
    ) -> Result<Option<Box<RawValue>>, CallError>;
}

/// Why a call has no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The method failed, with this message.
    #[error("it answered: {0:.200}")]
    Remote(String),
    /// The peer is silent.
    #[error("it did not answer in time")]
    TimedOut,
    /// The link has ended.
    #[error("the connection was closed")]
    Closed,
    /// The request or its answer exceeds the link's limit.
    #[error("a message is too large")]
    TooLarge,
}

/// What a request gets.
#[derive(Debug)]
pub enum Answer {
    /// Success, with or without a value.
    Data(Option<Box<RawValue>>),
    /// A failure, with its message.
    Error(String),
    /// No response at all.
    Silence,
}

/// The replica as others read it. Its writes are ordered with those of the [`Replica`](crate::ports::Replica), whose
/// flush makes them durable too. Calls may block on the disk.
pub trait Feed: Send + Sync {
    /// The number of the latest change in one part.
    fn end(&self, part: Part) -> u64;

    /// Up to `limit` documents whose latest change is after `since` and not after `until`, oldest change first.
    fn rows(&self, part: Part, since: u64, until: u64, limit: usize) -> Result<Vec<Row>, StorageError>;

    /// Moves a document to the end of its part, as if it had changed.
    fn list_again(&self, id: &DocId) -> Result<(), StorageError>;

    /// A revision with its ancestry, if its body is held.
    fn revision(&self, id: &DocId, rev: &Rev) -> Result<Option<LocalDoc>, StorageError>;

    /// What follows `prefix` in the name of each note that has it. Notes last as long as the documents.
    fn notes(&self, prefix: &str) -> Result<Vec<String>, StorageError>;

    /// One note.
    fn note(&self, name: &str) -> Result<Option<Vec<u8>>, StorageError>;

    /// Replaces a note, or removes it.
    fn set_note(&self, name: &str, note: Option<&[u8]>) -> Result<(), StorageError>;
}

/// The two parts of a replica, each of which numbers its own changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The chunks.
    Chunks,
    /// Every other document.
    Metadata,
}

/// A document in a [`Feed`].
#[derive(Clone, Debug)]
pub struct Row {
    /// The document.
    pub id: DocId,
    /// The number of its latest change.
    pub seq: u64,
    /// The leaves whose bodies are held, the winner first.
    pub leaves: Vec<Rev>,
    /// Whether they are all tombstones.
    pub deleted: bool,
    /// The size of their bodies.
    pub bytes: u64,
}
