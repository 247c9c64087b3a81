//! Running the reconciler's rounds, for one operation at a time.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datastructure::DocId;
use derive_new::new;
use reconciler::ports::Ledger;
use reconciler::{Cause, Mode, Reconciler, Report, Round, RoundOptions, Scope};
use replicator::ports::Replica;
use replicator::task::blocking;
use replicator::{Access, Peer, Refusal, Session};
use tokio::sync::{Mutex, MutexGuard};
use vault_fs::Trash;

use crate::guards::Guards;
use crate::health::Live;
use crate::{Environment, Error, Observer, State};

/// A file that is still being written is looked at this many more times, this far apart.
const SETTLE_LOOKS: usize = 12;
const SETTLE_PAUSE: Duration = Duration::from_millis(250);

#[derive(new)]
pub(crate) struct Rounds {
    peer: Arc<Peer>,
    reconciler: Reconciler,
    guards: Arc<Guards>,
    state: Arc<State>,
    trash: Arc<Trash>,
    environment: Arc<dyn Environment>,
    #[new(default)]
    lock: Mutex<()>,
    pub pull_only: bool,
    #[new(default)]
    pub mirror: bool,
    /// Set while a daemon runs the client.
    #[new(default)]
    pub live: OnceLock<Arc<Live>>,
}

impl Rounds {
    /// A mirror only pulls, and undoes what is changed here.
    pub fn mirroring(self, mirror: bool) -> Self {
        Self { mirror, pull_only: self.pull_only || mirror, ..self }
    }

    /// Whatever changes the vault, the replica or the server holds this lock.
    pub async fn lock(&self) -> MutexGuard<'_, ()> {
        let lock = self.lock.lock().await;
        self.guards.resume();
        lock
    }

    pub fn now_ms(&self) -> i64 {
        self.environment.now_ms()
    }

    pub fn ensure_writable(&self) -> Result<(), Error> {
        if self.pull_only { Err(Error::PullOnly) } else { Ok(()) }
    }

    /// The most that a round of this folder may do.
    pub fn access(&self) -> Access {
        if self.pull_only { Access::Read } else { Access::Write }
    }

    /// The documents that were changed here and that no peer has. A server has each change at once.
    pub fn unsent(&self) -> Result<Vec<DocId>, Error> {
        Ok(self.peer.remote().peers().map(|peers| peers.unsent()).transpose()?.unwrap_or_default())
    }

    pub fn ensure_mounted(&self) -> Result<(), Error> {
        Ok(self.reconciler.ensure_mounted()?)
    }

    /// Those of an ordinary round.
    pub fn options(&self, observer: &Observer) -> Result<RoundOptions, Error> {
        let (live, mirror) = (self.live.get().cloned(), self.mirror);
        Ok(RoundOptions {
            mode: if self.pull_only { Mode::PullOnly } else { Mode::TwoWay },
            server_wins: Arc::new(move |_| mirror),
            being_written: Arc::new(move |path| live.as_ref().is_some_and(|live| live.is_busy(path))),
            progress: observer.clone(),
            ..RoundOptions::new(self.now_ms(), self.environment.random()?)
        })
    }

    /// The checks before a handshake, and the access to ask for.
    pub fn admit(&self, options: &RoundOptions) -> Result<Access, Error> {
        self.ensure_mounted()?;
        self.guards.admit()?;
        // Without ids, a stray file cannot be told from one that the server has.
        if self.mirror && !self.peer.codec()?.can_derive_ids() {
            return Err(Refusal::MissingIdKey.into());
        }
        Ok(if options.dry_run { Access::Read } else { self.access() })
    }

    /// The checks and the handshake of an ordinary round. The caller holds the lock.
    pub async fn begin(&self, observer: &Observer) -> Result<Round, Error> {
        self.begin_with(self.options(observer)?).await
    }

    /// The same for a round that changes neither the vault nor the server.
    pub async fn begin_dry_run(&self, observer: &Observer) -> Result<Round, Error> {
        self.begin_with(RoundOptions { dry_run: true, ..self.options(observer)? }).await
    }

    pub async fn begin_with(&self, options: RoundOptions) -> Result<Round, Error> {
        Ok(self.on(self.peer.connect(self.admit(&options)?, options.now_ms).await?, options))
    }

    /// A round without those checks, as a setup or a rebuild needs while it keeps ordinary rounds out.
    pub fn on(&self, session: Session, options: RoundOptions) -> Round {
        self.reconciler.round(session, options)
    }

    /// Runs a round, and records and announces its outcome.
    pub async fn run(&self, round: &Round, scope: Scope) -> Result<Report, Error> {
        let is_everything = matches!(scope, Scope::Everything);
        let takes_all_changes = !matches!(scope, Scope::Only(_));
        self.state.begin_history()?;
        let mut report = round.run(scope).await.inspect_err(|_| self.note_changes(&round.report_so_far()))?;
        self.state.expect_own_changes([], None);
        if is_everything && (!report.actions.is_empty() || self.is_progress_stale(round)) {
            self.announce_progress(round).await.inspect_err(|_| self.note_changes(&report))?;
        }
        let (state, trash, now_ms) = (self.state.clone(), self.trash.clone(), self.now_ms());
        blocking(move || {
            state.tidy(now_ms)?;
            if is_everything {
                trash.expire(jiff::Timestamp::now()).map_err(Error::at(&trash.dir()))?;
            }
            if takes_all_changes {
                state.set_value("synced-at", Some(&now_ms))?;
            }
            // Only the time is at stake, so a watcher's round leaves it to the next flush.
            if is_everything { Ok(state.flush()?) } else { Ok::<_, Error>(()) }
        })
        .await?;
        if let Some(live) = self.live.get() {
            live.note_report(&report);
        }
        report.peers = self.peer.remote().peers().map(|peers| peers.in_step(round.session().access));
        // The round has succeeded whatever comes of this, and the next one takes up what is left.
        if let Err(error) = self.state.keep_attachments(round.session()).await {
            tracing::warn!("could not yet add a replaced attachment to this device's history: {error}");
        }
        Ok(report)
    }

    /// Tells a daemon of the changes of a run that has not brought the vault in step.
    pub fn note_changes(&self, report: &Report) {
        if let Some(live) = self.live.get() {
            live.note_changes(Report { problems: Vec::new(), ..report.clone() });
        }
    }

    /// As [`Self::run`], but gives files that are being written a few seconds to come to rest.
    pub async fn run_until_settled(&self, round: &Round, scope: Scope) -> Result<Report, Error> {
        let again = if let Scope::Only(_) = scope { scope.clone() } else { Scope::Paths(Vec::new()) };
        let mut report = self.run(round, scope).await?;
        for _ in 0..SETTLE_LOOKS {
            if report.problems.iter().any(|problem| problem.cause == Cause::Changing) {
                tokio::time::sleep(SETTLE_PAUSE).await;
            } else if matches!(again, Scope::Only(_)) || !self.has_late_changes(&report)? {
                break;
            }
            report.extend(self.run(round, again.clone()).await?);
        }
        Ok(report)
    }

    /// Whether a peer has sent changes while the round was ending.
    fn has_late_changes(&self, report: &Report) -> Result<bool, Error> {
        Ok(report.peers.is_some()
            && !self.state.changes_page(self.state.reconciled_up_to()?, 1)?.0.is_empty())
    }

    /// Takes up what the first upload or fetch, whose `report` this is, has left pending.
    pub async fn finish_first_round(&self, round: &Round, mut report: Report) -> Result<Report, Error> {
        self.state.mark_tidy()?;
        let scope =
            if self.state.pending()?.is_empty() { Scope::Paths(Vec::new()) } else { Scope::Everything };
        report.extend(self.run_until_settled(round, scope).await?);
        self.state.flush()?;
        Ok(report)
    }

    /// Garbage collection, here and in the plug-in, compares the devices' progress. Only CouchDB has one.
    pub async fn announce_progress(&self, round: &Round) -> Result<(), Error> {
        let is_collected = self.peer.remote().central().is_some() && !round.session().control.info.is_bucket;
        if round.session().access == Access::Write && is_collected {
            self.peer.announce(None, self.now_ms()).await?;
        }
        Ok(())
    }

    fn is_progress_stale(&self, round: &Round) -> bool {
        let control = &round.session().control;
        let entry = control
            .milestone
            .as_ref()
            .and_then(|milestone| milestone.node_info.get(&self.peer.device().node));
        entry.and_then(|entry| entry.progress.as_str()?.split('-').next())
            != control.info.update_seq.split('-').next()
    }
}
