//! One open vault.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use couchdb::Database;
use datastructure::{Seq, VaultPath};
use local_store::Store;
use reconciler::{Mode, Progress, Reconciler, Report, Round, RoundOptions, Scope};
use replicator::ports::Replica;
use replicator::task::blocking;
use replicator::{Access, Device, Peer, PeerOptions, Retrying};
use setup_orchestrator::ports::{BoxError, SetupState};
use setup_orchestrator::{Choices, PAUSE_FILE, Setup, Suspension};
use vault_fs::{Folder, STATE_DIR};

use crate::daemon::Live;
use crate::{Cause, Chunks, Config, Credentials, Error, State, config};

/// A file that is still being written gets this many more looks, this far apart.
const SETTLE_LOOKS: usize = 12;
const SETTLE_PAUSE: Duration = Duration::from_millis(250);

/// Is told how far long steps have come.
pub type Observer = Arc<dyn Fn(Progress) + Send + Sync>;

/// An [`Observer`] that does nothing.
pub fn quiet() -> Observer {
    Arc::new(drop)
}

/// The time in Unix milliseconds.
pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// The vault that holds `start`, looking upwards as Git does.
pub fn find_vault(start: &Path) -> Result<PathBuf, Error> {
    let start = start.canonicalize().map_err(|_| Error::NoVault(start.to_owned()))?;
    let root = start.ancestors().find(|dir| dir.join(STATE_DIR).join(config::FILE).exists());
    root.map(Path::to_owned).ok_or(Error::NoVault(start.clone()))
}

/// A vault, its local state and its remote. While it lives, no other process can open the vault.
pub struct Client {
    pub(crate) root: PathBuf,
    pub(crate) config: Config,
    pub(crate) credentials: Credentials,
    /// The remote without retries.
    pub(crate) database: Database,
    pub(crate) state: Arc<State>,
    pub(crate) folder: Arc<Folder>,
    pub(crate) peer: Peer,
    pub(crate) reconciler: Reconciler,
    /// Held by whatever changes the vault, the replica or the server.
    pub(crate) turn: tokio::sync::Mutex<()>,
    /// Set while a fetch or a rebuild makes the watcher's events meaningless.
    pub(crate) is_watching_suspended: AtomicBool,
    /// Whether this client is the last step of a `rekey`, which has therefore not been interrupted.
    pub(crate) is_rekeying: bool,
    /// Set while a daemon runs this client.
    pub(crate) live: OnceLock<Arc<Live>>,
}

impl Client {
    /// Opens the vault at `root`. What `overrides` holds takes the place of the stored secrets, for this client only.
    pub fn open(root: &Path, overrides: Credentials) -> Result<Self, Error> {
        let (config, credentials) = (Config::load(root)?, overrides.or(Credentials::load(root)?));
        let state = Arc::new(State::new(Store::open(&root.join(STATE_DIR).join("store"))?)?);
        let all_chunks = config.chunks == Chunks::All;
        if state.value("all-chunks")? != Some(all_chunks) {
            if all_chunks {
                // The chunks that earlier pulls passed over.
                state.set_checkpoint(&Seq::start())?;
            }
            state.set_value("all-chunks", Some(&all_chunks))?;
        }
        let case_sensitive = state.membership()?.is_some_and(|membership| membership.format.case_sensitive);
        let folder =
            Arc::new(Folder::open(root, config.selection(case_sensitive)).map_err(reconciler::Error::from)?);

        let database = credentials.database(&config)?;
        Ok(Self {
            root: root.to_owned(),
            peer: peer(root, &config, &credentials, &database, &state),
            reconciler: Reconciler::new(folder.clone(), state.clone(), config.reconciler_settings()),
            config,
            credentials,
            database,
            state,
            folder,
            turn: Default::default(),
            is_watching_suspended: false.into(),
            is_rekeying: false,
            live: OnceLock::new(),
        })
    }

    /// The same vault under the keys of a `rekey`. The caller holds this client's turn for as long as that one lives.
    pub(crate) fn rekeyed(&self, credentials: Credentials) -> Self {
        Self {
            peer: peer(&self.root, &self.config, &credentials, &self.database, &self.state),
            root: self.root.clone(),
            config: self.config.clone(),
            credentials,
            database: self.database.clone(),
            state: self.state.clone(),
            folder: self.folder.clone(),
            reconciler: self.reconciler.clone(),
            turn: Default::default(),
            is_watching_suspended: false.into(),
            is_rekeying: true,
            live: self.live.clone(),
        }
    }

    /// The vault's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn setup(&self) -> Setup<'_> {
        Setup { state: self }
    }

    pub(crate) fn remote(&self) -> Retrying<Database> {
        Retrying(self.database.clone())
    }

    pub(crate) fn ensure_writable(&self) -> Result<(), Error> {
        if self.config.pull_only { Err(Error::PullOnly) } else { Ok(()) }
    }

    pub(crate) fn round_options(&self, observer: &Observer) -> Result<RoundOptions, Error> {
        let random =
            ring::rand::generate(&ring::rand::SystemRandom::new()).map_err(|_| replicator::Error::Random)?;
        let live = self.live.get().cloned();
        Ok(RoundOptions {
            mode: if self.config.pull_only { Mode::PullOnly } else { Mode::TwoWay },
            being_written: Arc::new(move |path| live.as_ref().is_some_and(|live| live.is_busy(path))),
            progress: observer.clone(),
            ..RoundOptions::new(now_ms(), u128::from_le_bytes(random.expose()))
        })
    }

    /// The handshake for an ordinary round. The caller holds the turn.
    pub(crate) async fn begin(&self, options: RoundOptions) -> Result<Round, Error> {
        Ok(self.reconciler.round(self.peer.connect(self.admit(&options)?, options.now_ms).await?, options))
    }

    /// The checks before a handshake, and the access to ask for.
    pub(crate) fn admit(&self, options: &RoundOptions) -> Result<Access, Error> {
        self.reconciler.ensure_mounted()?;
        self.ensure_no_attempt()?;
        self.state.ensure_no_gaps()?;
        self.setup().may_sync()?;
        self.suspend(Suspension::NONE);
        Ok(if self.config.pull_only || options.dry_run { Access::Read } else { Access::Write })
    }

    /// A round that can only read content, and needs no handshake.
    pub(crate) fn reader(&self) -> Result<Round, Error> {
        Ok(self.reconciler.round(self.peer.reader()?, self.round_options(&quiet())?))
    }

    /// Refuses while the local database may be partial.
    pub(crate) fn ensure_complete(&self) -> Result<(), Error> {
        if self.setup().unfinished()?.is_some() {
            return Err(setup_orchestrator::SetupError::Unfinished.into());
        }
        self.state.membership()?.ok_or(replicator::Refusal::NotJoined)?;
        Ok(())
    }

    /// Runs a round, and records and announces its outcome.
    pub(crate) async fn run(&self, round: &Round, scope: Scope) -> Result<Report, Error> {
        let is_everything = matches!(scope, Scope::Everything);
        let takes_all_changes = !matches!(scope, Scope::Only(_));
        let report = round.run(scope).await?;
        if is_everything && (!report.actions.is_empty() || self.is_progress_stale(round)) {
            self.announce_progress(round).await?;
        }
        let (state, trash) = (self.state.clone(), vault_fs::Trash::new(&self.root));
        blocking(move || {
            state.tidy(now_ms())?;
            if is_everything {
                trash.expire(jiff::Timestamp::now()).map_err(Error::at(&trash.dir()))?;
            }
            if takes_all_changes {
                state.set_value("synced-at", Some(&now_ms()))?;
            }
            // Only the time is at stake, so a watcher's round leaves it to the next flush.
            if is_everything { Ok(state.flush()?) } else { Ok::<_, Error>(()) }
        })
        .await?;
        if let Some(live) = self.live.get() {
            live.note_report(&report);
        }
        Ok(report)
    }

    /// Garbage collection, here and in the plug-in, compares the devices' progress.
    pub(crate) async fn announce_progress(&self, round: &Round) -> Result<(), Error> {
        if round.session().access == Access::Write {
            self.peer.announce(None, now_ms()).await?;
        }
        Ok(())
    }

    fn is_progress_stale(&self, round: &Round) -> bool {
        let survey = &round.session().survey;
        let entry =
            survey.milestone.as_ref().and_then(|milestone| milestone.node_info.get(&self.peer.device().node));
        entry.and_then(|entry| entry.progress.as_str()?.split('-').next())
            != survey.info.update_seq.split('-').next()
    }

    /// As [`Self::run`], but gives files that are being written a few seconds to come to rest.
    pub(crate) async fn run_until_settled(&self, round: &Round, scope: Scope) -> Result<Report, Error> {
        let again = if let Scope::Only(_) = scope { scope.clone() } else { Scope::Paths(Vec::new()) };
        let mut report = self.run(round, scope).await?;
        for _ in 0..SETTLE_LOOKS {
            if !report.problems.iter().any(|problem| problem.cause == Cause::Changing) {
                break;
            }
            tokio::time::sleep(SETTLE_PAUSE).await;
            report.extend(self.run(round, again.clone()).await?);
        }
        Ok(report)
    }

    /// The document that a vault path belongs to.
    pub(crate) fn id_of(&self, path: &VaultPath) -> Result<datastructure::DocId, Error> {
        Ok(self.reconciler.id_for(&*self.peer.codec()?, &*self.state, path)?)
    }
}

fn peer(
    root: &Path,
    config: &Config,
    credentials: &Credentials,
    database: &Database,
    state: &Arc<State>,
) -> Peer {
    let all_chunks = config.chunks == Chunks::All;
    let options = PeerOptions { device: device(config, root), secrets: credentials.secrets(), all_chunks };
    Peer::new(Arc::new(Retrying(database.clone())), state.clone(), options)
        .accepting_unencrypted(config.accept_unencrypted)
}

pub(crate) fn device(config: &Config, root: &Path) -> Device {
    let vault = root.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Device { node: config.node_id.clone(), name: config.device_name.clone(), vault }
}

impl SetupState for Client {
    fn is_paused(&self) -> Result<bool, BoxError> {
        Ok(self.root.join(PAUSE_FILE).try_exists()?)
    }

    fn flag(&self) -> Result<bool, BoxError> {
        Ok(self.state.value("setup-flag")?.unwrap_or(false))
    }

    fn set_flag(&self, up: bool) -> Result<(), BoxError> {
        self.state.set_value("setup-flag", up.then_some(&true))?;
        Ok(self.state.flush()?)
    }

    fn choices(&self) -> Result<Option<Choices>, BoxError> {
        Ok(self.state.value("setup-choices")?)
    }

    fn set_choices(&self, choices: Option<Choices>) -> Result<(), BoxError> {
        self.state.set_value("setup-choices", choices.as_ref())?;
        Ok(self.state.flush()?)
    }

    /// Reflection needs no switch: no round begins without the turn, nor while the flag is up or the vault is paused.
    fn suspend(&self, suspension: Suspension) {
        self.is_watching_suspended.store(suspension.watching, Ordering::Relaxed);
    }
}
