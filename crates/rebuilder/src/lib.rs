#![doc = include_str!("../README.md")]

mod fetch;
pub mod ports;
mod rebuild;

pub use datastructure::FetchMethod;
pub use fetch::{Checkpoint, Failure, Fetch, FetchError, Reflection};
pub use rebuild::{Rebuild, RebuildError, Step};
