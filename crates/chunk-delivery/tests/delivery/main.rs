//! Chunk delivery against scripted collaborators, on a paused clock.

mod claims;
mod script;
mod waiting;
