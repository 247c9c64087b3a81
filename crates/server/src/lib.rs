//! A single-node server for the part of the CouchDB API that LiveSync peers use.
//!
//! This crate owns HTTP, the accounts, and CouchDB's requests and answers. Revision trees belong to
//! `datastructure`, and storage to `local-store`. It keeps what it is sent, and knows no passphrase.
//!
//! A write is acknowledged only when durable, and no request sees it earlier.
//!
//! ```
//! use server::{Options, Server};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let dir = tempfile::tempdir()?;
//! let server = Server::bind(Options { listen: "127.0.0.1:0".parse()?, ..Options::new(dir.path()) }).await?;
//! assert!(server.url().starts_with("http://127.0.0.1:"));
//! assert!(server.generated_password().is_some());
//!
//! // It serves until this future ends.
//! server.run(async {}).await;
//! # Ok(())
//! # }
//! ```

mod accounts;
mod admin;
mod api;
mod app;
mod catalogue;
mod document;
mod folder;
mod group_lock;
mod http;
mod listener;
mod members;
mod options;
mod port;
mod selector;
mod workers;

pub use accounts::{AccountError, Accounts, Member};
pub use folder::FORMAT_VERSION;
pub use listener::Server;
pub use options::{Account, Limits, Options, StartError, Tls};
pub use port::{Incoming, Port};
