//! The server as its clients see it. `differential.rs` compares its answers with CouchDB's.
#![allow(clippy::unwrap_used)]

mod access;
mod accounts;
mod crash;
mod documents;
mod feeds;
mod folder;
mod limits;
#[path = "../support/mod.rs"]
mod support;
