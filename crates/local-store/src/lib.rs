//! A CouchDB-style document store: revision trees, a by-sequence index, `_local` documents and opaque bodies.
//!
//! The client keeps decoded documents here, and the server keeps what its clients send. The store knows
//! nothing of LiveSync. sled holds the index; bodies go into append-only packs, because sled's memory grows
//! with the size of its values.
//!
//! Writes are ordered: after a crash the store holds some prefix of them, and at least everything before the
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

mod compaction;
mod database;
mod disk;
mod error;
mod index;
mod keys;
mod medium;
mod memory;
mod pack;
mod platform;
mod put;
mod sequence;
mod store;

pub use database::{Counts, Database, Stored};
pub use disk::FORMAT_VERSION;
pub use error::StoreError;
pub use medium::{Medium, PackId, Pair};
pub use memory::Memory;
pub use pack::Body;
pub use platform::sync_dir;
pub use store::Store;
