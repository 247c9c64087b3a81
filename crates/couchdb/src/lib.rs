//! A CouchDB client on hyper, with the requests that a LiveSync peer makes.
//!
//! This crate owns TLS, proxies, authentication, deadlines, the size of requests and the classification of
//! failures. [`Database`] implements `replicator`'s [`CouchDb`](replicator::ports::CouchDb) and `streaming-fetch`'s
//! [`ChangesFeed`](streaming_fetch::ports::ChangesFeed). It repeats a request a few times after a transient failure,
//! and it never interprets a body. [`http`] is the part that serves other kinds of server too.
//!
//! ```
//! use codec::settings::RemoteSettings;
//! use couchdb::{Database, Options};
//! use replicator::ports::CouchDb;
//!
//! let remote = RemoteSettings::at("https://ann:secret@couch.example.com/base", "my/notes")?;
//! let database = Database::new(remote, Options::default())?;
//! assert_eq!(database.url(), "https://couch.example.com/base/my%2Fnotes");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod auth;
mod central;
mod connect;
mod database;
mod feed;
pub mod http;
mod jwt;
mod link;
mod lookup;
mod preconnect;
mod replication;
mod response;
mod retry;
mod tls;

pub use connect::Proxy;
pub use database::{Database, Options, OptionsError};
pub use tls::config as tls_config;
