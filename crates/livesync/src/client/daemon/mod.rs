//! Keeping a vault in step: a finite catch-up, then the feed and a watcher, all through the planner of `sync`.

pub(super) mod socket;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use crate::health::{Event, Health, Live, SyncState};
use backon::{BackoffBuilder, ExponentialBuilder};
use datastructure::VaultPath;
use reconciler::{Cause, Report, Scope};
use replicator::ports::Replica;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use vault_fs::{Due, Watcher};

use self::socket::Socket;
use super::{Client, Handle};
use crate::{Credentials, Error, ErrorKind, StatusRequest, config, quiet};

/// Below the idle limit of common proxies. A server that is silent for this and the timeout counts as gone.
const FEED_WAIT: Duration = Duration::from_secs(25);
/// The pauses between failed rounds. The jitter can double each, and keeps many devices from returning at once.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(400))
    .with_max_delay(Duration::from_secs(8))
    .without_max_times()
    .with_jitter();
/// For causes that can be checked without the server, and for a file that was being written.
const SOON: Duration = Duration::from_secs(1);
/// How often the files that were replaced while a program had them open are looked at. No watcher names them.
const REPLACED_FILES: Duration = Duration::from_secs(3);
/// A file that could not be written, as on a full disk, is tried again after this, and then after ever longer.
const FIRST_WRITE_RETRY: Duration = Duration::from_secs(5);
/// How often the vault is scanned when it cannot be watched.
const WITHOUT_WATCHER: Duration = Duration::from_secs(10);
/// Each attempt takes up, for a moment, every watch that the system has left for other programs.
const WATCH_RETRY: Duration = Duration::from_secs(300);
/// After a failure that only opening the vault afresh can end.
const BEFORE_REOPENING: Duration = Duration::from_secs(5);
/// How long a round under way may go on after the signal to stop. Cutting it short loses nothing.
const GRACE: Duration = Duration::from_secs(3);

/// How a daemon finds changes.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Runs a whole round this often, in place of the feed and the watcher.
    pub interval: Option<Duration>,
    /// Scans the whole vault this often, for whatever the watcher missed.
    pub rescan: Duration,
}

/// Syncs the vault at `root` until `stop` completes, and serves other processes' requests meanwhile.
///
/// It outlasts every failure but a refused account, which is never tried again by itself, and a setup that has
/// not finished.
pub async fn run(
    root: &Path,
    overrides: Credentials,
    options: Options,
    live: Arc<Live>,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut stop = std::pin::pin!(stop);
    let mut client = open(root, &overrides).await?;
    client.guards.ensure_complete()?;
    loop {
        client.rounds.live.get_or_init(|| live.clone());
        if client.peer.remote().peers().is_some() {
            // Nobody is there yet, even if the first round ends before the room is joined.
            live.note_roster(Default::default());
        }
        {
            let (socket, settings) = (Socket::bind(root)?, settings_state(root));
            let mut syncing =
                std::pin::pin!(Daemon { client: &client, live: &live, options }.run(settings.clone()));
            tokio::select! {
                never = socket.serve(&client, &settings) => match never {},
                result = &mut syncing => result?,
                error = stay_among_peers(&client, &live) => return Err(error),
                () = &mut stop => {
                    // A `cat` or a backup holds no lock, but counts as remote activity.
                    let idle = async { drop(tokio::join!(client.rounds.lock(), client.peer.activity().idle())) };
                    tokio::select! { () = idle => {}, _ = syncing => {}, () = sleep(GRACE) => {} }
                    client.leave().await;
                    return Ok(client.state.flush()?);
                }
            }
        }
        // The settings have changed, another copy of the vault has taken this one's place, or the client is spent.
        client.leave().await;
        drop(client);
        client = loop {
            match open(root, &overrides).await {
                Ok(client) => break client,
                Err(error @ Error::DaemonRunning(_)) => return Err(error),
                Err(error) => live.note_failure(&error),
            }
            tokio::select! { () = sleep(SOON) => {}, () = &mut stop => return Ok(()) }
        };
    }
}

/// Keeps the replica in step with each peer that is there, whatever the rounds are doing. It ends only by a failure.
async fn stay_among_peers(client: &Client, live: &Live) -> Error {
    let Some(peers) = client.peer.remote().peers() else { return std::future::pending().await };
    peers.stay(client.rounds.access(), |roster| live.note_roster(roster)).await.into()
}

async fn open(root: &Path, overrides: &Credentials) -> Result<Arc<Client>, Error> {
    match Handle::open(root, overrides.clone()).await? {
        Handle::Local(client) => Ok(client.into()),
        other => Err(Error::DaemonRunning(
            other.call(StatusRequest, &quiet()).await?.daemon.map_or(0, |health| health.pid),
        )),
    }
}

/// The bytes of the files that hold the settings and the secrets.
type SettingsState = [Option<Vec<u8>>; 2];

fn settings_state(root: &Path) -> SettingsState {
    [config::FILE, config::SECRETS_FILE]
        .map(|file| std::fs::read(root.join(vault_fs::STATE_DIR).join(file)).ok())
}

#[derive(Clone, Copy)]
struct Daemon<'a> {
    client: &'a Client,
    live: &'a Live,
    options: Options,
}

impl Daemon<'_> {
    /// Returns when the vault must be opened afresh.
    async fn run(self, settings: SettingsState) -> Result<(), Error> {
        let (mut scope, mut backoff, mut rescan_at) = (Scope::Everything, BACKOFF.build(), Instant::now());
        let (mut watch_at, mut is_spent) = (Instant::now(), false);
        let mut write_retry = FIRST_WRITE_RETRY;
        *self.live.watcher.write() = None;
        loop {
            if is_spent || self.must_reopen(&settings) {
                // A request under way finishes first.
                drop(self.client.rounds.lock().await);
                return Ok(());
            }
            if matches!(scope, Scope::Everything) {
                rescan_at = Instant::now() + self.watch(&mut watch_at);
            }
            let next = match self.client.round(scope).await {
                Ok(Report { problems, .. }) => {
                    backoff = BACKOFF.build();
                    if !problems.iter().any(|problem| matches!(problem.cause, Cause::Unwritable(_))) {
                        write_retry = FIRST_WRITE_RETRY;
                    } else if rescan_at > Instant::now() + write_retry {
                        (rescan_at, write_retry) = (Instant::now() + write_retry, write_retry * 2);
                    }
                    self.wait(rescan_at, problems.iter().all(|problem| problem.cause != Cause::Changing))
                        .await
                }
                Err(error) => Err(error),
            };
            scope = match next {
                Ok(scope) => scope,
                Err(error) if error.kind() == ErrorKind::Denied => return Err(error),
                Err(error) => {
                    self.live.note_failure(&error);
                    // A watch does not outlive an unmount, and the full scan that follows needs no events.
                    *self.live.watcher.write() = None;
                    let is_local = matches!(
                        error.kind(),
                        ErrorKind::Paused | ErrorKind::Unmounted | ErrorKind::Unfinished
                    );
                    // A connection remembers its first refusal, and the store its first failed flush.
                    is_spent = match error.kind() {
                        ErrorKind::TooManyLogins => true,
                        ErrorKind::Other => {
                            self.client.vault.is_mounted() && self.client.state.flush().is_err()
                        }
                        _ => false,
                    };
                    tokio::select! {
                        () = sleep(match () {
                            () if is_spent => BEFORE_REOPENING,
                            () if is_local => SOON,
                            () => backoff.next().unwrap_or(SOON),
                        }) => {}
                        () = self.settings_change(&settings) => {}
                    }
                    Scope::Everything
                }
            };
        }
    }

    /// Starts or renews the watcher, and gives the time until the next full scan.
    fn watch(self, retry_at: &mut Instant) -> Duration {
        if let Some(interval) = self.options.interval {
            return interval;
        }
        let mut watcher = self.live.watcher.write();
        watcher.take_if(|watcher| watcher.renew().is_err());
        if watcher.is_none() && *retry_at <= Instant::now() && self.client.vault.is_mounted() {
            match Watcher::new(&self.client.root, self.client.config.ignore_files.clone()) {
                Ok(started) => *watcher = Some(Arc::new(started)),
                Err(error) => {
                    let seconds = WITHOUT_WATCHER.as_secs();
                    tracing::warn!("could not watch the vault, so it is scanned every {seconds} s: {error}");
                    *retry_at = Instant::now() + WATCH_RETRY;
                }
            }
        }
        if watcher.is_some() { self.options.rescan } else { self.options.rescan.min(WITHOUT_WATCHER) }
    }

    /// Waits for something to do.
    async fn wait(self, rescan_at: Instant, is_settled: bool) -> Result<Scope, Error> {
        let nothing_local = Scope::Paths(Vec::new());
        tokio::select! {
            // A steady stream of changes must not put the scan off.
            biased;
            () = sleep_until(rescan_at) => Ok(Scope::Everything),
            scope = self.local_change() => self.gather(scope?).await,
            changed = self.remote_change(), if self.options.interval.is_none() => changed.map(|()| nothing_local),
            news = self.replaced_file_change(), if self.options.interval.is_none() => news.map(|()| nothing_local),
            () = sleep(SOON), if !is_settled => Ok(nothing_local),
        }
    }

    /// Adds the changes that follow `scope` closely, where the remote prefers one write to many.
    async fn gather(self, mut scope: Scope) -> Result<Scope, Error> {
        let end = Instant::now() + self.client.peer.remote().gathering();
        while let Scope::Paths(paths) = &mut scope
            && Instant::now() < end
            && let Ok(more) = timeout_at(end, self.local_change()).await
        {
            match more? {
                Scope::Paths(more) => paths.extend(more),
                other => return Ok(other),
            }
        }
        Ok(scope)
    }

    async fn replaced_file_change(self) -> Result<(), Error> {
        loop {
            sleep(REPLACED_FILES).await;
            if self.client.reconciler.replaced_files_need_attention()? {
                return Ok(());
            }
        }
    }

    async fn remote_change(self) -> Result<(), Error> {
        let wait = FEED_WAIT.min(Duration::from_secs(self.client.config.timeout.max(1)));
        let mut since = self.client.state.checkpoint()?;
        loop {
            let asked_at = Instant::now();
            let Some(next) = self.client.peer.remote().quiet_until(&since, Some(wait)).await? else {
                return Ok(());
            };
            // A feed also ends early, and without an error, when its database is deleted.
            if asked_at.elapsed() < wait / 2 {
                sleep(SOON).await;
                return Ok(());
            }
            self.client.reconciler.ensure_mounted()?;
            self.live.note_in_step();
            since = next;
        }
    }

    async fn local_change(self) -> Result<Scope, Error> {
        let Some(watcher) = self.live.watcher.read().clone() else { return std::future::pending().await };
        loop {
            match watcher.next().await {
                Due::Everything => return Ok(Scope::Everything),
                Due::State(file) if [config::FILE, config::SECRETS_FILE].contains(&file.as_str()) => {
                    return Ok(Scope::Everything);
                }
                Due::State(_) => {}
                Due::Paths(paths) => {
                    self.client.reconciler.ensure_mounted()?;
                    self.client.guards.setup().check_pause()?;
                    let paths = self.real_changes(paths)?;
                    if self.client.guards.suspension().watching {
                        // Events mean little while a fetch rewrites the folder, so the round after it scans.
                        return Ok(Scope::Everything);
                    } else if !paths.is_empty() {
                        return Ok(Scope::Paths(paths));
                    }
                }
            }
        }
    }

    fn real_changes(self, paths: Vec<VaultPath>) -> Result<Vec<VaultPath>, Error> {
        let (codec, mut changed) = (self.client.peer.codec()?, Vec::new());
        for path in paths {
            if self.client.reconciler.scanner(&codec, &*self.client.state).may_have_changed(&path)? {
                changed.push(path);
            }
        }
        Ok(changed)
    }

    /// A new secret may be the cure for the last failure, and the user's next command is likely to need it.
    async fn settings_change(self, opened_with: &SettingsState) {
        while !self.must_reopen(opened_with) || !self.client.vault.is_mounted() {
            sleep(SOON / 4).await;
        }
    }

    fn must_reopen(self, opened_with: &SettingsState) -> bool {
        let now = settings_state(&self.client.root);
        now[0].is_some() && (now != *opened_with || !self.client.vault.is_mounted())
    }
}
