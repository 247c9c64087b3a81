//! A LiveSync device's dealings with a remote of any kind: the handshake, pulling revisions and publishing them.
//!
//! This crate owns admission (version, features, salt, milestone, lock, settings, proof of the secrets), the
//! remote's identity, and the rule that chunks are live before the metadata that names them. It knows no HTTP
//! client, store or vault, and it never decides what happens to a file.
//!
//! A kind of remote implements [`Remote`] and [`Connection`], and offers [`Lookup`] and [`Central`] if it can.
//! [`Couch`] does so for CouchDB, [`ObjectStorage`] for a bucket, and [`Peers`] for other devices.
//! [`verify`] or [`establish`] yields a [`Membership`] once. After that, each
//! [`Peer::connect`] checks that the remote is still the same database and gives a [`Session`].
//!
//! ```
//! use replicator::{Access, Peer};
//!
//! async fn catch_up(peer: &Peer, now_ms: i64) -> Result<(), replicator::Error> {
//!     let session = peer.connect(Access::Read, now_ms).await?;
//!     let pulled = session.pull().await?;
//!     session.commit(pulled)
//! }
//! ```

mod admission;
mod bucket;
mod chunks;
mod control;
mod couch;
mod error;
mod limit;
mod member;
mod membership;
mod milestone;
mod peer;
pub mod peers;
pub mod ports;
mod proof;
mod remote;
mod rollback;
mod session;
pub mod task;

pub use admission::{VerifiedRemote, establish, new_salt, verify};
pub use bucket::milestone::adapt_milestone;
pub use bucket::{Flaw, ObjectStorage};
pub use chunks::{ChunkFault, Chunks};
pub use control::ControlDocs;
pub use couch::{Couch, leaves_of};
pub use error::{Error, Refusal, RemoteError, StorageError};
pub use limit::Limit;
pub use member::{Member, PeerOptions};
pub use membership::{Device, Identity, Membership};
pub use milestone::LockChange;
pub use peer::Peer;
pub use peers::Peers;
pub use ports::{Central, Lookup};
pub use proof::{Sample, fingerprint};
pub use remote::{Exported, Remote};
pub use session::{Access, Connection, FullCopy, Pulled, Session, forgotten_leaf_tombstone};
