//! Fast Fetch against scripted collaborators.

mod failures;
mod framing;
mod listing;
mod paging;
mod persistence;
mod script;
