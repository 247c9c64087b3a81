//! The documents of a Self-hosted LiveSync database, as plain values.
//!
//! This crate owns ids, paths, revisions, revision trees and the shape of every document family. It does no
//! I/O and knows no cipher, hash or splitter. It follows upstream's *Database Data Structures*.
//!
//! A document has three representations, and each is its own type:
//!
//! | Type | Representation |
//! |---|---|
//! | [`Entry`] | what the application sees: decoded, with no revision |
//! | [`LocalDoc`] | an [`Entry`] with its id and ancestry, as a local database holds it |
//! | [`RemoteDoc`] | what the server holds: perhaps compressed, encrypted and obfuscated |
//!
//! ```
//! use datastructure::{History, RevTree};
//!
//! let root = History::root([1; 16]);
//! let (mine, theirs) = (root.child([2; 16]), root.child([3; 16]));
//!
//! let mut tree = RevTree::default();
//! tree.insert(&mine, false, Some("my edit"));
//! tree.insert(&theirs, false, Some("their edit"));
//! assert_eq!(tree.winner().and_then(|leaf| leaf.body), Some("their edit"));
//! assert!(tree.is_conflicted());
//! ```

mod control;
mod document;
mod entry;
mod fetch_method;
mod id;
pub mod limits;
mod path;
mod rev;
mod rev_tree;
mod seq;

pub use control::{ChunkVersions, Milestone, NodeInfo, SyncParameters, VersionInfo, feature};
pub use document::{Document, LocalDoc, RemoteBody, RemoteDoc};
pub use entry::{Chunk, ContentKind, EdenPiece, Entry, Metadata};
pub use fetch_method::FetchMethod;
pub use id::{ChunkId, DocId, Family, Namespace};
pub use path::{PathError, VaultPath};
pub use rev::{History, InvalidRev, Rev};
pub use rev_tree::{Node, RevTree};
pub use seq::Seq;

/// The fields of a JSON object.
pub type Fields = serde_json::Map<String, serde_json::Value>;
