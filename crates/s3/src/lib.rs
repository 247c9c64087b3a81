//! An S3 client with the four requests that a LiveSync journal makes.
//!
//! [`S3`] implements `journal`'s [`Bucket`](journal::ports::Bucket). `rusty-s3` signs each request, and
//! [`couchdb::http`] sends it, so TLS, proxies, custom headers, deadlines and retries are those of CouchDB. It uses
//! only the keys that it is given, and talks only to the endpoint: it follows no redirect.
//!
//! ```
//! use codec::settings::RemoteSettings;
//!
//! let remote = RemoteSettings::from_connection_string("sls+s3://key:secret@s3.example.com/?bucket=notes&prefix=work/")?;
//! let bucket = s3::S3::new(remote, &couchdb::Options::default())?;
//! assert_eq!(bucket.address(), "https://s3.example.com/notes/work/");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod answer;
mod bucket;
mod client;

pub use client::{S3, SetupError};
