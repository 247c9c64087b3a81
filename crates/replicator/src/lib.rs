//! A LiveSync peer's dealings with its remote: the handshake, pulling revisions and publishing them.
//!
//! This crate owns admission (version, features, salt, milestone, lock, settings, proof of the secrets), the
//! remote's identity, and the rule that chunks are live before the metadata that names them. It knows no HTTP
//! client, store or vault, and it never decides what happens to a file.
//!
//! [`examine`] or [`establish`] yields a [`Membership`] once. After that, each [`Peer::connect`] checks that the
//! remote is still the same database and gives a [`Session`].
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
mod bulk;
mod chunks;
mod error;
mod membership;
mod milestone;
mod peer;
pub mod ports;
mod proof;
mod pull;
mod push;
mod retry;
mod survey;
pub mod task;
mod witness;

pub use admission::{Examined, establish, examine, new_salt};
pub use error::{Error, Refusal, RemoteError, StorageError};
pub use membership::{Device, Identity, Membership};
pub use milestone::LockChange;
pub use peer::{Access, Peer, PeerOptions, Session};
pub use proof::fingerprint;
pub use pull::{Pulled, forgotten_leaf_tombstone};
pub use retry::{Retrying, retry};
pub use survey::Survey;
