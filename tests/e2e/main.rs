//! The real binary against a real server, with one database for each test.
//!
//! The server is the one in `LIVESYNC_E2E_URL`, which `cargo xtask e2e` provides, or else the embedded one. With
//! `LIVESYNC_E2E_S3`, a bucket on that server takes the database's place.
#![cfg(test)]

mod bases;
mod bucket;
mod bytes;
mod care;
#[cfg(feature = "real-couchdb")]
mod cluster;
mod commands;
mod crashes;
mod daemon;
mod deletions;
#[cfg(unix)]
mod editor;
mod edits;
mod examples;
mod fast_fetch;
#[cfg(target_os = "linux")]
mod folders;
mod gate;
mod golden;
mod harness;
mod hostile;
mod identity;
mod joining;
mod keys;
mod large;
mod links;
mod markdown;
mod mirror;
mod mistakes;
mod moves;
mod names;
mod network;
#[cfg(all(feature = "p2p", target_os = "linux"))]
mod peers;
mod plugin;
#[cfg(all(feature = "p2p", target_os = "linux"))]
mod relay;
mod scripts;
mod six_crates;
mod stale;
mod store;
mod tls;
#[cfg(feature = "real-couchdb")]
mod with_couchdb;
