//! What the end-to-end tests and the benchmarks share: a plain CouchDB client, a proxy that counts, delays and
//! breaks requests, synthetic vaults, CouchDB nodes, S3 servers, and child processes that clean up after themselves.
//!
//! It uses none of the product's code, so that it can judge it. Scenarios and measurements are its callers'.
//!
//! ```
//! let note = testkit::vault::Prose::new(1).note(500);
//! assert!(note.starts_with("---\ntags: [") && note.len() >= 500);
//! ```

mod couch;
mod isolation;
mod node;
mod process;
pub mod proxy;
mod s3;
mod s3_double;
pub mod vault;

pub use couch::{Couch, escaped};
pub use isolation::{loopback_only, ran_in_loopback_only};
pub use node::{Cluster, Node};
pub use process::{Running, free_port, livesync, wait_until};
pub use s3::{Bucket, S3Server};
