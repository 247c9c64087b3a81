#![doc = include_str!("../README.md")]

mod batch;
mod failure;
mod fetch;
mod framing;
mod listing;
mod page;
pub mod ports;
mod request;

pub use failure::{Failure, Stage};
pub use fetch::{Fetched, Options, PAGE_ROWS, Progress, StreamingFetch};
pub use listing::feed_start;
pub use request::{FeedRequest, PageStyle};
