//! Fast Fetch: copies a CouchDB database by reading its changes feed in finite pages.
//!
//! This crate owns response validation, row parsing, the order *decrypt, persist, inspect, checkpoint*, page
//! completion and the classification of failures. It knows no HTTP client, cipher, store or vault, and it never
//! retries. It follows upstream's *Fast Fetch Persistence and Completion Semantics*.
//!
//! Implement the [`ports`], then call [`StreamingFetch::run`] inside a tokio runtime.
//!
//! ```
//! use std::sync::{Arc, Mutex};
//!
//! use datastructure::{DocId, Entry, LocalDoc, RemoteDoc, Rev, Seq};
//! use streaming_fetch::{ports::*, *};
//!
//! struct Server;
//!
//! #[async_trait::async_trait]
//! impl ChangesFeed for Server {
//!     async fn changes(&self, request: &FeedRequest) -> Result<Response, Failure> {
//!         let body = match request.since.as_since() {
//!             "0" => r#"{"results": [{"id": "a.md", "changes": [{"rev": "1-a"}]}], "last_seq": "1-x", "pending": 0}"#,
//!             _ => r#"{"results": [], "last_seq": "1-x", "pending": 0}"#,
//!         };
//!         let body = Box::pin(futures_util::stream::iter([Ok(body.into())]));
//!         Ok(Response { status: 200, retry_after: None, body })
//!     }
//!
//!     async fn revisions(&self, _: &[(DocId, Rev)]) -> Result<Vec<RemoteDoc>, Failure> {
//!         Ok(vec![serde_json::from_str(r#"{"_id": "a.md", "_rev": "1-a"}"#).unwrap()])
//!     }
//! }
//!
//! impl Decoder for Server {
//!     fn decode(&self, doc: RemoteDoc) -> Result<LocalDoc, BoxError> {
//!         doc.try_map(|_, body| Ok(Entry::Other(body.0)))
//!     }
//! }
//!
//! #[derive(Default)]
//! struct Memory(Mutex<Vec<LocalDoc>>);
//!
//! #[async_trait::async_trait]
//! impl BatchWriter for Memory {
//!     async fn write(&self, docs: Vec<LocalDoc>) -> Result<Vec<WriteResult>, BoxError> {
//!         self.0.lock().unwrap().extend(docs);
//!         Ok(Vec::new())
//!     }
//!
//!     async fn checkpoint(&self, _: &Seq) -> Result<(), BoxError> {
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Failure> {
//! let memory = Memory::default();
//! let options = Options { page_style: PageStyle::Normal, ..Options::default() };
//! let fetch = StreamingFetch { feed: &Server, decoder: Arc::new(Server), writer: &memory, options };
//! let fetched = fetch.run(Seq::start(), |progress| println!("{} rows", progress.rows)).await?;
//! assert_eq!(fetched.checkpoint.as_since(), "1-x");
//! assert_eq!(memory.0.lock().unwrap()[0].id.as_str(), "a.md");
//! # Ok(()) }
//! ```

mod batch;
mod failure;
mod fetch;
mod framing;
mod page;
pub mod ports;
mod request;

pub use failure::{Failure, Stage};
pub use fetch::{Fetched, Options, PAGE_ROWS, Progress, StreamingFetch};
pub use request::{FeedRequest, PageStyle};
