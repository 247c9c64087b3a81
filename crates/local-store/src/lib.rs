//! A CouchDB-style document store: revision trees, a by-sequence index, `_local` documents and opaque bodies.
//!
//! The client keeps decoded documents here, and the server keeps what its clients send. The store knows
//! nothing of LiveSync.
//!
//! Everything goes into one log. sled holds only an index of it, which is rebuilt whenever there is doubt.
//! `docs/local-state.md` describes the files.
//!
//! Writes are ordered: after a crash or a power cut the store holds some prefix of them, and at least everything before the
//! last [`Store::flush`].
//!
//! ```
//! use datastructure::{DocId, Document, History};
//!
//! let dir = tempfile::tempdir()?;
//! let store = local_store::Store::open(dir.path())?;
//! let notes = store.database("notes")?;
//!
//! let id = DocId::new("a.md");
//! notes.put(&[Document { id: id.clone(), history: History::root([1; 16]), tombstone: false, body: b"hello" }])?;
//! store.flush()?;
//!
//! let stored = notes.get(&id)?.ok_or("missing")?;
//! let winner = stored.tree.winner().ok_or("empty")?;
//! assert_eq!(notes.body(&id, winner)?.as_deref(), Some(&b"hello"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod base;
mod batch;
mod catalogue;
mod compaction;
mod database;
mod disk;
mod engine;
mod error;
mod format;
mod format1;
mod frame;
mod index;
mod keys;
mod lock;
mod log;
mod medium;
mod memory;
mod pages;
mod platform;
mod put;
mod record;
mod replay;
mod seal;
mod sequence;
mod store;
mod tail;

pub use catalogue::Counts;
pub use database::{Database, Stored};
pub use error::StoreError;
pub use format::FORMAT_VERSION;
pub use medium::{Medium, MediumFile};
pub use memory::Memory;
pub use record::{Body, Gap};
pub use store::Store;
