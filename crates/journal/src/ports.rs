//! What a journal needs of a bucket.

use async_trait::async_trait;

/// A collaborator's own error. It comes back unchanged, in [`Error::Bucket`](crate::Error::Bucket).
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The objects under one prefix. Names do not include it. Every call is safe to repeat.
#[async_trait]
pub trait Bucket: Send + Sync {
    /// One page of the objects whose names sort above `after`. `token` is the previous page's [`Page::next`].
    ///
    /// It must show every write that has finished.
    async fn list(&self, after: &str, token: Option<String>) -> Result<Page, BoxError>;

    /// An object of at most `limit` bytes. `None` only if the server says that there is no such key.
    async fn get(&self, name: &str, limit: usize) -> Result<Option<Content>, BoxError>;

    /// Stores an object whole, and durably. A server may ignore the condition.
    async fn put(&self, name: &str, bytes: &[u8], condition: Condition) -> Result<Put, BoxError>;

    /// Removes an object, if it is there.
    async fn delete(&self, name: &str) -> Result<(), BoxError>;
}

/// Part of a listing.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// The objects, in any order.
    pub objects: Vec<Object>,
    /// The token for the next page, unless this is the last.
    pub next: Option<String>,
}

/// An entry of a listing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object {
    /// Its name.
    pub name: String,
    /// Changes when its bytes do.
    pub etag: String,
    /// Its length in bytes.
    pub size: u64,
    /// When it was stored, in Unix milliseconds by the server's clock.
    pub modified: i64,
}

/// What an object holds.
#[derive(Clone, Debug, Default)]
pub struct Content {
    /// Its bytes.
    pub bytes: Vec<u8>,
    /// As [`Object::etag`].
    pub etag: String,
}

/// When a write may go ahead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Always.
    None,
    /// If there is no such object.
    Absent,
    /// If the object still has this ETag.
    Unchanged(String),
}

/// What became of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    /// The object is stored.
    Stored,
    /// Nothing was written: the condition does not hold, or the server takes no conditions.
    Declined,
}
