//! Fast Fetch against scripted collaborators.

mod failures;
mod framing;
mod paging;
mod persistence;
mod script;
