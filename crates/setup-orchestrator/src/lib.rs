//! The order of steps when a device joins a database: fetch, scan, finalise, clean up.
//!
//! This crate owns the user's [`Choices`], the flag that marks a setup as unfinished, the suspension [`Policy`], and
//! the rule that nothing follows a failed step. It knows no documents, files or network, and never reads a failure
//! as success. It follows upstream's *Fast Fetch Persistence and Completion Semantics*.
//!
//! ```
//! use std::sync::Mutex;
//!
//! use setup_orchestrator::{ports::*, *};
//!
//! #[derive(Default)]
//! struct Device { flag: Mutex<bool>, choices: Mutex<Option<Choices>> }
//!
//! impl SetupState for Device {
//!     fn is_paused(&self) -> Result<bool, BoxError> { Ok(false) }
//!     fn flag(&self) -> Result<bool, BoxError> { Ok(*self.flag.lock().unwrap()) }
//!     fn set_flag(&self, up: bool) -> Result<(), BoxError> { Ok(*self.flag.lock().unwrap() = up) }
//!     fn choices(&self) -> Result<Option<Choices>, BoxError> { Ok(*self.choices.lock().unwrap()) }
//!     fn set_choices(&self, to: Option<Choices>) -> Result<(), BoxError> { Ok(*self.choices.lock().unwrap() = to) }
//!     fn suspend(&self, _: Suspension) {}
//! }
//!
//! struct Offline;
//!
//! #[async_trait::async_trait]
//! impl Steps for Offline {
//!     type Report = ();
//!     async fn fetch(&self, _: FetchMethod) -> Result<(), BoxError> { Err("no network".into()) }
//!     async fn scan(&self, _: Choices) -> Result<(), BoxError> { unreachable!("the fetch failed") }
//!     async fn finalise(&self) -> Result<(), BoxError> { unreachable!("the fetch failed") }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let device = Device::default();
//! let setup = Setup { state: &device };
//! assert!(matches!(setup.run(&Offline, None).await, Err(SetupError::Fetch(_))));
//! assert!(matches!(setup.may_sync(), Err(SetupError::Unfinished)));
//! # }
//! ```

mod choices;
pub mod ports;
mod setup;
mod suspension;

pub use choices::{Choices, Prefer};
pub use datastructure::FetchMethod;
pub use setup::{PAUSE_FILE, Setup, SetupError};
pub use suspension::{Policy, Suspension};
