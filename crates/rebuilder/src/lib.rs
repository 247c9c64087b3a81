//! The life cycle of a database that is replaced as a whole: the local one by [`Fetch`], the remote one by
//! [`Rebuild`].
//!
//! This crate owns the reset of the local database, the [`Checkpoint`] and its tie to one remote, the retry policy,
//! and the order of the closing steps. It parses no rows, touches no files and asks no questions. It follows
//! upstream's *Fast Fetch Persistence and Completion Semantics*.
//!
//! ```
//! use std::sync::Mutex;
//!
//! use rebuilder::{ports::*, *};
//!
//! #[derive(Default)]
//! struct Device(Mutex<Option<Checkpoint>>);
//!
//! #[async_trait::async_trait]
//! impl LocalDatabase for Device {
//!     async fn checkpoint(&self) -> Result<Option<Checkpoint>, BoxError> { Ok(self.0.lock().unwrap().clone()) }
//!     async fn save_checkpoint(&self, at: &Checkpoint) -> Result<(), BoxError> {
//!         Ok(*self.0.lock().unwrap() = Some(at.clone()))
//!     }
//!     async fn clear_checkpoint(&self) -> Result<(), BoxError> { Ok(*self.0.lock().unwrap() = None) }
//!     async fn reset(&self) -> Result<(), BoxError> { Ok(()) }
//!     async fn resume_reflection(&self) -> Result<(), BoxError> { Ok(()) }
//! }
//!
//! struct EmptyServer;
//!
//! #[async_trait::async_trait]
//! impl Source for EmptyServer {
//!     async fn identity(&self) -> Result<String, Failure> { Ok("notes, created at noon".into()) }
//!     async fn transfer(&self, _: &Checkpoint) -> Result<(), Failure> { Ok(()) }
//!     async fn mark_resolved(&self) -> Result<(), BoxError> { Ok(()) }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), FetchError> {
//! let device = Device::default();
//! let fetch = Fetch { local: &device, source: &EmptyServer };
//! fetch.download(FetchMethod::Fast).await?;
//! assert!(device.0.lock().unwrap().as_ref().is_some_and(|checkpoint| checkpoint.complete));
//! fetch.finalise(Reflection::Resume).await?;
//! assert!(device.0.lock().unwrap().is_none());
//! # Ok(()) }
//! ```

mod fetch;
pub mod ports;
mod rebuild;

pub use datastructure::FetchMethod;
pub use fetch::{Checkpoint, Failure, Fetch, FetchError, Reflection};
pub use rebuild::{Rebuild, RebuildError, Step};
