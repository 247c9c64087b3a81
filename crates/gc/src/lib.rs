//! Garbage collection of the chunks that no file needs.
//!
//! This crate owns [`reachability`], the [`Devices`] check and the order of the workflow. It knows no transport,
//! cipher, store or terminal, and it repairs nothing. It follows upstream's *Garbage Collection V3*, and also keeps
//! what it collects and revives what another device starts to use meanwhile.
//!
//! Implement the [`ports`], then call [`Gc::plan`] and [`Gc::apply`]. Reachability needs none of them:
//!
//! ```
//! use datastructure::{ChunkId, Entry, History, Metadata, RevTree};
//! use gc::{Retention, reachability};
//!
//! let file = |chunk| Some(Entry::File(Metadata { children: vec![ChunkId::new(chunk)], ..Metadata::default() }));
//! let first = History::root([1; 16]);
//! let mut tree = RevTree::default();
//! tree.insert(&first, false, file("h:old"));
//! tree.insert(&first.child([2; 16]), false, file("h:new"));
//!
//! let needed = reachability(&tree, Retention::default())?;
//! assert_eq!(Vec::from_iter(needed.chunks), ["h:new"]);
//! # Ok::<(), gc::UnreadableRevision>(())
//! ```

mod compaction;
mod devices;
mod error;
mod garbage;
mod plan;
pub mod ports;
mod reachability;
mod sweep;
mod workflow;

pub use compaction::Compaction;
pub use devices::{Device, DeviceError, Devices, Unattended};
pub use error::{GcError, Step};
pub use plan::{Plan, Summary};
pub use reachability::{Reachable, Retention, UnreadableRevision, reachability};
pub use workflow::{Gc, Options, Report};
