#![doc = include_str!("../README.md")]

mod append;
mod control;
mod memory;
mod name;
pub mod pack;
pub mod ports;
mod survey;

use std::sync::Arc;

pub use memory::MemoryBucket;
pub use survey::{Position, Survey};

use crate::ports::{BoxError, Bucket};

/// The objects of one vault. Clones share the bucket.
#[derive(Clone)]
pub struct Journal {
    bucket: Arc<dyn Bucket>,
}

impl Journal {
    /// Nothing is sent yet.
    pub fn new(bucket: Arc<dyn Bucket>) -> Self {
        Self { bucket }
    }
}

/// Why the journal could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The bucket's own error.
    #[error(transparent)]
    Bucket(#[from] BoxError),
    /// The prefix holds `a1~manifest.json`.
    #[error("the bucket holds an Adaptive Journal, an experimental format that this release does not read")]
    Adaptive,
    /// A control object is not a JSON object.
    #[error("the object {0} is not a JSON object")]
    Malformed(String),
    /// The listing repeats itself, or is too long.
    #[error("the bucket's listing does not end within {} objects", survey::OBJECTS)]
    EndlessListing,
    /// An object can be read, and the listing lacks it.
    #[error(
        "the bucket's listing leaves out objects that are there, so devices would miss each other's changes; \
         some servers do that for a prefix that begins with a slash, or has two in a row"
    )]
    Unlisted,
    /// No name of thirteen digits sorts above this pack's.
    #[error("no pack can follow {0}, whose time is the last that a name can hold")]
    NoLaterName(String),
    /// A new salt was offered for a bucket that has packs.
    #[error("the bucket has packs but no salt, and a new salt would not open them")]
    SaltLost,
}
