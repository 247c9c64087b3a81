//! The commands that a device's user runs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use livesync::{Cause, CollectRequest, Consent, FetchRequest, Report, Scope, StatusRequest};

use crate::device::{Outcome, Process};
use crate::outline::{NOTES, note_of, places_of};
use crate::world::World;

#[derive(Clone, Copy)]
pub enum Command {
    Sync {
        allows_deletions: bool,
    },
    /// A round for a watcher that has heard of only some of the changes.
    SyncSome,
    Fetch,
    Collect {
        expires_deletions: bool,
    },
    Resolve {
        copies_others: bool,
    },
    /// Sets or lifts a filter, syncs, and deletes what the filter leaves out.
    Filter,
    /// Syncs, and then loses the store.
    LoseStore,
}

impl World {
    pub fn choose_command(&self, index: usize) -> Command {
        let device = &self.devices[index];
        // These write missing files again, so they would bring back the old path of a move that was not sent yet.
        let never_moves_lists = index >= NOTES;
        match self.below(24) {
            _ if device.must_fetch.load(Ordering::Relaxed) => Command::Fetch,
            0 => Command::Fetch,
            // What a program writes to a replaced file that is left out goes to the trash.
            2 | 3 if never_moves_lists && device.files.lock().is_at_rest() => Command::Filter,
            4 | 5 if never_moves_lists => Command::LoseStore,
            6 | 7 if self.forgets && !device.config.pull_only => {
                Command::Collect { expires_deletions: self.below(4) == 0 }
            }
            8 | 9 if !device.config.pull_only => Command::Resolve { copies_others: self.below(2) == 0 },
            10..=13 => Command::SyncSome,
            choice => Command::Sync { allows_deletions: choice > 20 },
        }
    }

    /// Runs a command, and says what it did.
    pub async fn perform(self: &Arc<Self>, index: usize, command: Command) -> Outcome<String> {
        let (device, process) = (&self.devices[index], Process::start(self, index)?);
        Ok(match command {
            Command::Sync { allows_deletions } => {
                format!("syncs: {}", describe(&process.sync(allows_deletions).await?))
            }
            Command::SyncSome => {
                let paths: Vec<_> = device.files.lock().files.keys().cloned().collect();
                // Both ends of a move come in one event.
                let heard = paths.into_iter().filter(|_| self.below(2) == 0);
                let scope =
                    Scope::Paths(heard.flat_map(|path| places_of(&path).unwrap_or(vec![path])).collect());
                format!("syncs: {}", describe(&process.client.round(scope).await?))
            }
            Command::Fetch => {
                device.must_fetch.store(true, Ordering::Relaxed);
                let report = process.call(FetchRequest::default()).await?;
                device.has_lost_store.store(false, Ordering::Relaxed);
                device.must_fetch.store(false, Ordering::Relaxed);
                format!("fetches: {}", describe(&report))
            }
            Command::Collect { expires_deletions } => {
                self.has_expired_deletions.fetch_or(expires_deletions, Ordering::Relaxed);
                // The simulated server compacts at moments of its own.
                let (consent, skip_compaction) = (Consent::Given, true);
                let expire_deleted_before = expires_deletions.then_some(i64::MAX);
                let request = CollectRequest {
                    consent,
                    history_since: None,
                    expire_deleted_before,
                    skip_compaction,
                    plan_file: None,
                };
                format!("collects {} chunks", process.call(request).await?.collected)
            }
            Command::Resolve { copies_others } => {
                format!(
                    "resolves {:?}",
                    process.resolve(|path| note_of(path).is_none(), copies_others).await?
                )
            }
            Command::Filter => {
                let filter = [None, None, Some("lists/"), Some("d/")][self.below(4)];
                device.files.lock().filter = filter;
                let report = process.sync(false).await?;
                drop(process);
                device.free_space()?;
                Process::start(self, index)?.sync(false).await?;
                format!("filters: {filter:?}, {}", describe(&report))
            }
            Command::LoseStore => {
                device.files.lock().filter = None;
                let report = process.sync(false).await?;
                let is_in_step = report.problems.iter().all(|problem| problem.cause == Cause::Conflict);
                // It may fetch from any one peer, so each must have all that it has.
                let is_shared =
                    report.peers.as_ref().is_none_or(|peers| peers.len() + 1 == self.devices.len());
                if is_in_step
                    && is_shared
                    && device.files.lock().is_at_rest()
                    && process.call(StatusRequest).await?.changes.is_empty()
                {
                    device.has_lost_store.store(true, Ordering::Relaxed);
                    device.must_fetch.store(true, Ordering::Relaxed);
                    device.disk.wipe();
                    return Ok(format!("loses: its store, {}", describe(&report)));
                }
                format!("syncs: {}", describe(&report))
            }
        })
    }
}

pub fn describe(report: &Report) -> String {
    let actions = report.actions.iter().map(|action| format!("{:?} {}", action.kind, action.path));
    let problems = report.problems.iter().map(|problem| format!("{:?} {}", problem.cause, problem.path));
    actions.chain(problems).collect::<Vec<_>>().join(", ")
}
