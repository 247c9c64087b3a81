//! Changing the server. Chunks are pushed first, and a revision is published once every chunk that it lists is live.

mod publisher;
mod splitter;
mod upload;

pub(crate) use publisher::Publisher;
pub(crate) use upload::Uploader;
