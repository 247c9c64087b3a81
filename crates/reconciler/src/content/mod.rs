//! The bytes of files: downloading and assembling chunks, comparing contents, and reviving dead chunks.

mod batching;
mod download;
mod pipeline;
mod reader;
mod revive;
mod sink;
mod spool;

pub(crate) use batching::{BASE_BATCH_BYTES, REQUEST_BYTES, REQUEST_CHUNKS, SMALL_BYTES, weight};
pub(crate) use reader::Reader;
pub(crate) use revive::Reviver;
pub use sink::{Checked, Sink, Unchecked};
pub(crate) use sink::{Collecting, Finished, Stager};
pub(crate) use spool::{Place, Spool, WORTH_SORTING, sort_key};
