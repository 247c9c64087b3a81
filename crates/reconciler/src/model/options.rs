use std::sync::Arc;

use datastructure::VaultPath;
use setup_orchestrator::Choices;

use super::report::{Cause, Phase, Progress};

/// Where a round looks for changes.
#[derive(Clone, Debug)]
pub enum Scope {
    /// The whole vault, and everything on the remote.
    Everything,
    /// These files and folders, as a watcher names them, and everything on the remote.
    Paths(Vec<VaultPath>),
    /// This file on both sides. Every other file is left as it is.
    Only(VaultPath),
}

/// The user's standing choices.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// Larger files are neither uploaded nor downloaded.
    pub max_file_bytes: Option<u64>,
    /// Whether a conflict that cannot be merged ends by itself, with each losing side as a file of its own.
    pub keep_both: bool,
    /// Whether hidden files may be uploaded to an obfuscated database that would show their names.
    pub expose_hidden_names: bool,
}

impl Settings {
    /// Refuses a file that is too large.
    pub fn check_size(&self, size: u64) -> Result<(), Cause> {
        self.max_file_bytes.filter(|limit| size > *limit).map_or(Ok(()), |limit| Err(Cause::TooLarge(limit)))
    }
}

/// Which way changes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Both ways.
    TwoWay,
    /// Only to the vault. An edit made here stays on the disk, and is reported.
    PullOnly,
    /// Only to the vault, right after a fetch, with the user's choices for files that were already there.
    Joining(Choices),
}

/// How one round runs.
#[derive(Clone)]
pub struct RoundOptions {
    /// Which way changes go.
    pub mode: Mode,
    /// Whether the ledger has a record of every file that was ever synced here, so that any other file is a new one.
    /// That is not so in a first clone, or after the store was lost.
    pub ledger_is_complete: bool,
    /// Whether the round only plans, and changes neither the vault nor the server.
    pub dry_run: bool,
    /// Whether the user has agreed to the deletion of a path, so that it is never held.
    pub is_deletion_allowed: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    /// Whether a change made here to a path gives way to the server's state. Its bytes are kept in `trash/kept`.
    pub server_wins: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    /// Whether a watcher knows a file to be half written. It is then left for later.
    pub being_written: Arc<dyn Fn(&VaultPath) -> bool + Send + Sync>,
    /// The time in Unix milliseconds. It dates deletions, and never chooses between contents.
    pub now_ms: i64,
    /// Fresh randomness, from which this round's revision ids are made.
    pub random: u128,
    /// Called with the progress of long steps.
    pub progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl RoundOptions {
    /// An ordinary round.
    pub fn new(now_ms: i64, random: u128) -> Self {
        Self {
            mode: Mode::TwoWay,
            ledger_is_complete: true,
            dry_run: false,
            is_deletion_allowed: Arc::new(|_| false),
            server_wins: Arc::new(|_| false),
            being_written: Arc::new(|_| false),
            now_ms,
            random,
            progress: Arc::new(drop),
        }
    }

    pub(crate) fn report_progress(&self, phase: Phase, done: u64, total: u64) {
        (self.progress)(Progress { phase, done, total });
    }
}
