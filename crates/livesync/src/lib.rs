//! A headless Self-hosted LiveSync client: the other crates, put together.
//!
//! [`Invitation`] starts or joins a database. After that a [`Client`] does everything, one [`Request`] at a time,
//! and [`daemon`] keeps it doing so. [`Handle`] sends a request to the vault's daemon if one is running, and
//! otherwise serves it in this process. Nothing here prints, prompts or reads a secret from the environment.
//!
//! ```no_run
//! use livesync::{Credentials, Invitation, RemoteSettings, SyncRequest};
//!
//! # async fn example() -> Result<(), livesync::Error> {
//! let remote = RemoteSettings::from_url("https://ann:secret@couch.example.com/notes")?;
//! let secrets = Credentials { passphrase: Some("correct horse".into()), ..Credentials::default() };
//! let quiet = livesync::quiet();
//! let (client, _) = Invitation::new(remote, secrets)?.clone_into("notes".as_ref(), None, &quiet).await?;
//!
//! let report = client.sync(SyncRequest::default(), &quiet).await?;
//! println!("{} paths changed", report.actions.len());
//! # Ok(()) }
//! ```

mod backup;
mod client;
mod collection;
mod config;
mod credentials;
pub mod daemon;
mod error;
mod fetch;
mod handle;
mod history;
mod invitation;
mod operations;
mod rebuild;
mod rekey;
mod request;
mod state;

pub use backup::restore_to_folder;
pub use client::{Client, Observer, find_vault, now_ms, quiet};
pub use codec::is_unencrypted;
pub use codec::settings::{Expiry, RemoteSettings, SettingsError};
pub use collection::Collection;
pub use config::{Auth, Chunks, Config, Conflicts};
pub use credentials::Credentials;
pub use datastructure::{Rev, VaultPath};
pub use error::{Error, ErrorKind};
pub use handle::Handle;
pub use invitation::Invitation;
pub use operations::*;
pub use reconciler::{Action, ActionKind, Cause, Kept, Phase, Problem, Progress, Report};
pub use replicator::LockChange;
pub use request::{Call, Request};
pub use setup_orchestrator::{Choices, FetchMethod, Prefer};
pub use state::State;
pub use vault_fs::STATE_DIR;
