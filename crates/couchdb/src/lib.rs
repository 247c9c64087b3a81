//! A CouchDB client on hyper, with the requests that a LiveSync peer makes.
//!
//! This crate owns TLS, proxies, authentication, deadlines, the size of requests and the classification of
//! failures. [`Database`] implements `replicator`'s [`Remote`](replicator::ports::Remote) and `streaming-fetch`'s
//! [`ChangesFeed`](streaming_fetch::ports::ChangesFeed). It never retries, and it never interprets a body.
//!
//! ```
//! use couchdb::{Authentication, Database, Options};
//!
//! let options = Options {
//!     authentication: Authentication::Basic { user: "ann".into(), password: "secret".into() },
//!     ..Options::default()
//! };
//! let database = Database::new("https://couch.example.com/base", "my/notes", options)?;
//! assert_eq!(database.url(), "https://couch.example.com/base/my%2Fnotes");
//! # Ok::<(), couchdb::OptionsError>(())
//! ```

mod admin;
mod auth;
mod connect;
mod database;
mod feed;
mod jwt;
mod lookup;
mod preconnect;
mod remote;
mod response;
mod tls;

pub use auth::Authentication;
pub use connect::Proxy;
pub use database::{Database, Options, OptionsError};
