#![doc = include_str!("../README.md")]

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
