//! One open vault. Only this module and those in it see all of its parts.

pub mod daemon;
mod handle;
mod joining;
mod requests;
mod unpack;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use codec::Secrets;
use datastructure::Seq;
use local_store::Store;
use reconciler::ports::Vault;
use reconciler::{Reconciler, Report, Scope, Settings};
use replicator::ports::Replica;
use replicator::{Device, Peer, PeerOptions, Remote};
use vault_fs::{Folder, STATE_DIR, Trash};

pub use self::handle::Handle;
pub use self::joining::ConnectionSettings;
pub use self::requests::{Call, Request};
pub use self::unpack::{Unpacking, restore_to_folder};
use crate::catalog::Catalog;
use crate::environment::System;
use crate::guards::Guards;
use crate::rounds::Rounds;
use crate::state::Retention;
use crate::{Chunks, Config, Credentials, Environment, Error, State, config, quiet, remote};

/// The vault that holds `start`, looking upwards as Git does.
pub fn find_vault(start: &Path) -> Result<PathBuf, Error> {
    let start = start.canonicalize().map_err(|_| Error::NoVault(start.to_owned()))?;
    for dir in start.ancestors() {
        match dir.join(STATE_DIR).join(config::FILE).try_exists() {
            Ok(true) => return Ok(dir.to_owned()),
            Err(error)
                if error.kind() == std::io::ErrorKind::PermissionDenied && dir.join(STATE_DIR).exists() =>
            {
                let state = dir.join(STATE_DIR);
                return Err(Error::Config(format!(
                    "{} belongs to another account; run livesync as the account that cloned this vault",
                    state.display()
                )));
            }
            _ => {}
        }
    }
    Err(Error::NoVault(start))
}

/// A vault, its local state and its remote. While it lives, no other process can open the vault.
pub struct Client {
    root: PathBuf,
    config: Config,
    settings: Settings,
    state: Arc<State>,
    vault: Arc<dyn Vault>,
    trash: Arc<Trash>,
    peer: Arc<Peer>,
    reconciler: Reconciler,
    guards: Arc<Guards>,
    rounds: Rounds,
    catalog: Catalog,
}

/// What a [`Client`] is made of, for a caller that brings its own.
pub struct Parts {
    /// The folder in which the pause file, the trash and an unfinished rebuild are looked for.
    pub root: PathBuf,
    /// The settings. Those of the connection and the filters are already part of `remote` and `vault`.
    pub config: Config,
    /// What opens the database.
    pub secrets: Secrets,
    /// The replica and the ledger.
    pub state: State,
    /// The user's files.
    pub vault: Arc<dyn Vault>,
    /// What it syncs with.
    pub remote: Arc<dyn Remote>,
    /// The clock and randomness.
    pub environment: Arc<dyn Environment>,
}

impl Client {
    /// Opens the vault at `root`. What `overrides` holds takes the place of the stored secrets, for this client only.
    pub fn open(root: &Path, overrides: Credentials) -> Result<Self, Error> {
        let (config, credentials) = (Config::load(root)?, overrides.or(Credentials::load(root)?));
        let state = State::new(Store::open(&root.join(STATE_DIR).join("store"))?)?;
        let case_sensitive = state.membership()?.is_some_and(|membership| membership.format.case_sensitive);
        let vault =
            Arc::new(Folder::open(root, config.selection(case_sensitive)).map_err(reconciler::Error::from)?);
        let (remote, secrets) = (remote::open(&config, &credentials)?, credentials.secrets());
        Self::assemble(Parts {
            root: root.to_owned(),
            config,
            secrets,
            state,
            vault,
            remote,
            environment: Arc::new(System),
        })
    }

    /// Puts a client together. It sends nothing.
    pub fn assemble(
        Parts { root, config, secrets, state, vault, remote, environment }: Parts,
    ) -> Result<Self, Error> {
        let (state, all_chunks) = (Arc::new(state), config.chunks == Chunks::All);
        if state.value("all-chunks")? != Some(all_chunks) {
            if all_chunks {
                // The next pull must bring the chunks that earlier ones passed over.
                state.set_checkpoint(&Seq::start())?;
            }
            state.set_value("all-chunks", Some(&all_chunks))?;
        }
        let (days, attachment_bytes) = (config.history_days, config.history_size_mb.saturating_mul(1 << 20));
        state.keep_history(Retention { days, attachment_bytes, clock: environment.clone() })?;
        let name = root.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let device = Device { node: config.node_id.clone(), name: config.device_name.clone(), vault: name };
        let options =
            PeerOptions { device, secrets, all_chunks, accepts_unencrypted: config.accept_unencrypted };
        let (peer, settings) =
            (Arc::new(Peer::new(remote, state.clone(), options)), config.reconciler_settings());
        if let Some(peers) = peer.remote().peers() {
            peers.attach(&peer, state.clone());
        }
        let reconciler = Reconciler::new(vault.clone(), state.clone(), settings);
        let (guards, trash) =
            (Arc::new(Guards::new(root.clone(), state.clone())), Arc::new(Trash::new(&root)));
        let catalog =
            Catalog::new(state.clone(), peer.clone(), reconciler.clone(), guards.clone(), config.hidden);
        let rounds = Rounds::new(
            peer.clone(),
            reconciler.clone(),
            guards.clone(),
            state.clone(),
            trash.clone(),
            environment,
            config.pull_only,
        )
        .mirroring(config.mirror);
        Ok(Self { root, config, settings, state, vault, trash, peer, reconciler, guards, rounds, catalog })
    }

    /// The vault's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether it syncs with peers, and has a change that none of them has.
    pub fn has_unsent_changes(&self) -> Result<bool, Error> {
        Ok(!self.rounds.unsent()?.is_empty())
    }

    /// Says goodbye to any peers, who would otherwise wait for this device for some seconds.
    pub async fn leave(&self) {
        remote::leave(&**self.peer.remote()).await;
    }

    /// One round, as the daemon runs it when a watcher or the feed has news.
    pub async fn round(&self, scope: Scope) -> Result<Report, Error> {
        let _lock = self.rounds.lock().await;
        self.rounds.run(&self.rounds.begin(&quiet()).await?, scope).await
    }
}
