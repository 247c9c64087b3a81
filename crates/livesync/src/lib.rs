//! A headless Self-hosted LiveSync client: the other crates, put together.
//!
//! [`ConnectionSettings`] starts or joins a database. After that a [`Client`] does everything, one [`Request`] at a time,
//! and [`daemon`] keeps it doing so. [`Handle`] sends a request to the vault's daemon if one is running, and
//! otherwise serves it in this process. Nothing here prints, prompts or reads a secret from the environment.
//!
//! Each module uses only those below it in this table:
//!
//! | Module | Job |
//! |---|---|
//! | `client` | puts the parts together, and hands each operation those that it needs; the daemon; `init` and `clone` |
//! | `operations` | one module for each thing that can be asked of an open vault |
//! | `rounds`, `catalog` | syncing, one operation at a time; reading the replica by path |
//! | `timeline` | the past of files: what this device saw, and when, and which files were moved |
//! | `guards`, `attempt`, `health` | what stops a sync; an unfinished rebuild; what a daemon knows of itself |
//! | `remote`, `room`, `backup` | the kinds of remote: a CouchDB, a bucket, peers, and a backup file |
//! | `config`, `state`, `environment` | settings and secrets; the local store; the clock and randomness |
//!
//! ```no_run
//! use livesync::{Credentials, ConnectionSettings, RemoteSettings, SyncRequest};
//!
//! # async fn example() -> Result<(), livesync::Error> {
//! let remote = RemoteSettings::from_url("https://ann:secret@couch.example.com/notes")?;
//! let secrets = Credentials { passphrase: Some("correct horse".into()), ..Credentials::default() };
//! let quiet = livesync::quiet();
//! let (client, _) = ConnectionSettings::new(remote, secrets)?.clone_into("notes".as_ref(), None, &quiet).await?;
//!
//! let report = client.call(SyncRequest::default(), &quiet).await?;
//! println!("{} paths changed", report.actions.len());
//! # Ok(()) }
//! ```

mod attempt;
mod backup;
mod catalog;
mod client;
mod config;
mod environment;
mod error;
mod guards;
mod health;
mod operations;
mod remote;
#[cfg(feature = "p2p")]
mod room;
mod rounds;
mod state;
mod timeline;

pub use backup::BackupFile;
pub use client::{
    Call, Client, ConnectionSettings, Handle, Parts, Request, Unpacking, daemon, find_vault,
    restore_to_folder,
};
pub use codec::is_unencrypted;
pub use codec::settings::{BucketSettings, Expiry, RemoteSettings, RoomSettings, SettingsError};
pub use config::{Auth, Chunks, Config, Conflicts, Credentials, EnabledPlugin};
pub use datastructure::{Rev, VaultPath};
pub use environment::{Environment, Observer, now_ms, quiet};
pub use error::{Error, ErrorKind};
pub use operations::exports::*;
pub use reconciler::{Action, ActionKind, Cause, Kept, Phase, Problem, Progress, Report, Scope, is_within};
pub use replicator::LockChange;
pub use replicator::peers::{PeerEntry, Roster};
pub use setup_orchestrator::{Choices, FetchMethod, Prefer};
pub use state::State;
pub use vault_fs::{STATE_DIR, hand_back};
