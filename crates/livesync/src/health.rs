//! What a running daemon knows of itself.

use std::sync::Arc;

use datastructure::VaultPath;
use parking_lot::{Mutex, RwLock};
use reconciler::{ActionKind, Cause, Problem, Report};
use replicator::peers::Roster;
use serde::{Deserialize, Serialize};
use vault_fs::Watcher;

use crate::{Error, ErrorKind, now_ms};

/// A daemon's state and totals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// Its process.
    pub pid: u32,
    /// Whether it is syncing.
    pub state: SyncState,
    /// Why not, if it is not.
    pub reason: Option<String>,
    /// The kind of that failure.
    pub kind: Option<ErrorKind>,
    /// When it last knew itself to be in step with the server, in Unix milliseconds.
    pub in_step_at: Option<i64>,
    /// Paths that need attention now.
    pub problems: usize,
    /// Files sent or deleted on the server since it started.
    pub sent: u64,
    /// Files written or removed here since it started.
    pub received: u64,
    /// Rounds that failed since it started.
    pub failures: u64,
    /// How the last run of its hook failed, if it did.
    #[serde(default)]
    pub hook_failure: Option<String>,
    /// Runs of its hook that failed since it started.
    #[serde(default)]
    pub hook_failures: u64,
    /// Its peers, if the remote is other devices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub room: Option<Roster>,
}

/// Whether a daemon is syncing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncState {
    /// Its first round has not ended.
    #[default]
    Starting,
    /// It is syncing.
    Online,
    /// The server cannot be reached.
    Offline,
    /// A safety check or a local failure stops it. It keeps trying.
    Stopped,
}

/// Something that a daemon has done or noticed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// It is in step with the server, or can be reached by peers, for the first time or again.
    Online,
    /// A peer has come or gone, or the exchange with it has begun to succeed or to fail.
    Peers(Roster),
    /// It is not syncing, for a new reason.
    Interrupted {
        /// Offline or stopped.
        state: SyncState,
        /// The kind of failure.
        kind: ErrorKind,
        /// Its message.
        reason: String,
    },
    /// A round has changed something or found a problem. Its report holds only the problems that are new.
    Synced(Report),
}

/// A daemon's own state, shared with the requests that it serves.
pub struct Live {
    health: Mutex<Health>,
    problems: Mutex<Vec<Problem>>,
    pub(crate) watcher: RwLock<Option<Arc<Watcher>>>,
    listener: Box<dyn Fn(Event) + Send + Sync>,
}

impl Live {
    /// `listener` is told of each event, and must not block.
    pub fn new(listener: impl Fn(Event) + Send + Sync + 'static) -> Arc<Self> {
        let health = Mutex::new(Health { pid: std::process::id(), ..Health::default() });
        Arc::new(Self {
            health,
            problems: Mutex::default(),
            watcher: RwLock::default(),
            listener: Box::new(listener),
        })
    }

    /// Its state now.
    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Records a run of the command that the caller runs after changes, and how it failed if it did.
    pub fn note_hook(&self, failure: Option<String>) {
        let mut health = self.health.lock();
        health.hook_failures += u64::from(failure.is_some());
        health.hook_failure = failure;
    }

    pub(crate) fn is_busy(&self, path: &VaultPath) -> bool {
        self.watcher.read().as_ref().is_some_and(|watcher| watcher.is_busy(path))
    }

    /// The server has just confirmed that there is nothing to do.
    pub(crate) fn note_in_step(&self) {
        let mut health = self.health.lock();
        if let Some(room) = health.room.clone().filter(|room| room.is_cut_off) {
            if health.kind != Some(ErrorKind::NoPeer) {
                drop(health);
                self.note_failure(&replicator::RemoteError::NoPeer(room.troubles).into());
            }
            return;
        }
        (health.reason, health.kind) = (None, None);
        if health.room.as_ref().is_none_or(|room| room.peers.iter().any(|peer| peer.syncing)) {
            health.in_step_at = Some(now_ms());
        }
        let was_online = std::mem::replace(&mut health.state, SyncState::Online) == SyncState::Online;
        drop(health);
        if !was_online {
            (self.listener)(Event::Online);
        }
    }

    pub(crate) fn note_roster(&self, roster: Roster) {
        let mut health = self.health.lock();
        let is_news = health.room.replace(roster.clone()).unwrap_or_default() != roster;
        let is_running = health.state == SyncState::Online || health.kind == Some(ErrorKind::NoPeer);
        drop(health);
        if is_news {
            (self.listener)(Event::Peers(roster));
        }
        if is_running {
            self.note_in_step();
        }
    }

    pub(crate) fn note_report(&self, report: &Report) {
        let lasting: Vec<_> =
            report.problems.iter().filter(|problem| problem.cause != Cause::Changing).cloned().collect();
        let known = std::mem::replace(&mut *self.problems.lock(), lasting.clone());
        self.health.lock().problems = lasting.len();
        // Both are in order of path.
        let is_new = |problem: &Problem| {
            let same_path = known[known.partition_point(|old| old.path < problem.path)..]
                .iter()
                .take_while(|old| old.path == problem.path);
            same_path.into_iter().all(|old| old.cause != problem.cause)
        };
        self.note_changes(Report {
            problems: lasting.into_iter().filter(is_new).collect(),
            ..report.clone()
        });
        self.note_in_step();
    }

    pub(crate) fn note_changes(&self, news: Report) {
        let mut health = self.health.lock();
        for action in &news.actions {
            let is_received = matches!(action.kind, ActionKind::Download | ActionKind::DeleteLocal);
            *(if is_received { &mut health.received } else { &mut health.sent }) += 1;
        }
        drop(health);
        if news != Report::default() {
            (self.listener)(Event::Synced(news));
        }
    }

    pub(crate) fn note_failure(&self, error: &Error) {
        let (kind, reason) = (error.kind(), error.describe());
        let state = if matches!(kind, ErrorKind::Unreachable | ErrorKind::NotCouchDb | ErrorKind::NoPeer) {
            SyncState::Offline
        } else {
            SyncState::Stopped
        };
        let mut health = self.health.lock();
        let is_news = health.kind.replace(kind) != Some(kind);
        (health.state, health.reason, health.failures) = (state, Some(reason.clone()), health.failures + 1);
        drop(health);
        if is_news {
            (self.listener)(Event::Interrupted { state, kind, reason });
        }
    }
}
