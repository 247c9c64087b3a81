//! Reads chunks, and waits for a missing one only while something can still deliver it.
//!
//! This crate owns the waiting rules, the claims of on-demand requests, their queue, throttle and leak fuse, and
//! the two [`Activity`] counts. It knows no transport, cipher, store or file, and it caches nothing. It follows
//! upstream's *Chunk Arrival Quiescence*.
//!
//! ```
//! use std::sync::Arc;
//!
//! use chunk_delivery::{ports::*, *};
//! use datastructure::{Chunk, ChunkId, History};
//!
//! struct Server;
//!
//! #[async_trait::async_trait]
//! impl RemoteSource for Server {
//!     async fn fetch(&self, ids: &[ChunkId]) -> Result<Vec<Verdict>, BoxError> {
//!         let verdict = |id: &ChunkId| match id.as_str() {
//!             "h:1" => Verdict::Found { history: History::root([1; 16]), chunk: Chunk { data: "hello".into() } },
//!             _ => Verdict::Absent,
//!         };
//!         Ok(ids.iter().map(verdict).collect())
//!     }
//! }
//!
//! struct NoStore;
//!
//! #[async_trait::async_trait]
//! impl ChunkStore for NoStore {
//!     async fn read(&self, ids: &[ChunkId]) -> Result<Vec<Option<Arc<Chunk>>>, BoxError> {
//!         Ok(vec![None; ids.len()])
//!     }
//!
//!     async fn persist(&self, _: &[Fetched]) -> Result<(), BoxError> {
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let delivery = ChunkDelivery::new(Arc::new(NoStore), Some(Arc::new(Server)), Activity::default(), Config::default());
//! let outcomes = delivery.read(&[ChunkId::new("h:1"), ChunkId::new("h:2")], ReadOptions::default()).await;
//! assert!(matches!(&outcomes[..], [Outcome::Found(chunk), Outcome::Absent] if chunk.data == "hello"));
//! # }
//! ```

mod activity;
mod board;
mod claim;
mod delivery;
mod outcome;
pub mod ports;

pub use activity::{Activity, ActivityGuard};
pub use claim::FUSE;
pub use delivery::{ChunkDelivery, Config, ReadOptions, Wait};
pub use outcome::{Outcome, SharedError, Unavailable};
