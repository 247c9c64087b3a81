//! One round: pull, then plan and apply until nothing is left to do.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use datastructure::{DocId, VaultPath};
use parking_lot::Mutex;
use replicator::Session;
use replicator::task::blocking;
use setup_orchestrator::Choices;

use crate::gather::Work;
use crate::plan::{Planned, Seen, Step};
use crate::ports::{Ledger, Vault};
use crate::tally::Tally;
use crate::{Cause, Error, Phase, Progress, Report, Scope, live_versions};

/// An upload, a merge and a download take three. The rest is for conflicts with many sides, and for races.
const PASSES: usize = 16;

/// A vault and this device's memory of it. Run one round at a time.
#[derive(Clone)]
pub struct Reconciler {
    pub(crate) vault: Arc<dyn Vault>,
    pub(crate) ledger: Arc<dyn Ledger>,
    pub(crate) settings: Settings,
    pub(crate) memory: Arc<Mutex<Memory>>,
}

/// What one round leaves for the next in the same process.
#[derive(Default)]
pub(crate) struct Memory {
    /// Every folder that has held a file, to tell a vanished folder from a vanished temporary file.
    pub folders: HashSet<Box<str>>,
    /// The files that were lately sent for the first time, and when. A watcher names the old path of a move later.
    pub new_files: VecDeque<(i64, DocId, Seen)>,
}

/// The user's standing choices.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// Larger files are neither sent nor written.
    pub max_file_bytes: Option<u64>,
    /// Whether a conflict that cannot be merged ends by itself, with each losing side as a file of its own.
    pub keep_both: bool,
    /// Whether hidden files may be sent to an obfuscated database that would show their names.
    pub expose_hidden_names: bool,
}

/// Which way changes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Both ways.
    TwoWay,
    /// Only to the vault. An edit made here is kept, and reported.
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
    pub knows_its_files: bool,
    /// Plans, and changes neither the vault nor the server.
    pub dry_run: bool,
    /// Whether the user has agreed to the deletion of a path, so that it is never held.
    pub is_deletion_allowed: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    /// Whether a watcher knows a file to be half written. It is then left for later.
    pub being_written: Arc<dyn Fn(&VaultPath) -> bool + Send + Sync>,
    /// Unix milliseconds. It dates deletions, and never chooses between contents.
    pub now_ms: i64,
    /// Fresh randomness, from which this round's revision ids are made.
    pub random: u128,
    /// Told of long steps.
    pub progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl RoundOptions {
    /// An ordinary round.
    pub fn new(now_ms: i64, random: u128) -> Self {
        let (being_written, progress) = (Arc::new(|_: &VaultPath| false), Arc::new(drop));
        Self {
            mode: Mode::TwoWay,
            knows_its_files: true,
            dry_run: false,
            is_deletion_allowed: Arc::new(|_| false),
            being_written,
            now_ms,
            random,
            progress,
        }
    }
}

/// A vault and a remote, ready to be brought in step. Clones share the round.
#[derive(Clone)]
pub struct Round(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub reconciler: Reconciler,
    pub session: Session,
    pub options: RoundOptions,
    pub tally: Mutex<Tally>,
    /// Whether merge bases and the replica may supply content.
    pub reads_locally: bool,
}

impl Reconciler {
    /// It touches nothing until a round runs.
    pub fn new(vault: Arc<dyn Vault>, ledger: Arc<dyn Ledger>, settings: Settings) -> Self {
        Self { vault, ledger, settings, memory: Arc::default() }
    }

    /// Prepares a round.
    pub fn round(&self, session: Session, options: RoundOptions) -> Round {
        Round(Arc::new(Inner {
            reconciler: self.clone(),
            session,
            options,
            tally: Mutex::default(),
            reads_locally: true,
        }))
    }

    /// Refuses if the vault is not there.
    pub fn ensure_mounted(&self) -> Result<(), Error> {
        if self.vault.is_mounted() { Ok(()) } else { Err(Error::Unmounted) }
    }
}

impl Settings {
    /// Refuses a file that is too large.
    pub fn check_size(&self, size: u64) -> Result<(), Cause> {
        self.max_file_bytes.filter(|limit| size > *limit).map_or(Ok(()), |limit| Err(Cause::TooLarge(limit)))
    }
}

impl Round {
    /// The same round, but one that reads all content from the server, to check it.
    pub fn server_only(&self) -> Self {
        let Inner { reconciler, session, options, .. } = &*self.0;
        let (reconciler, session, options) = (reconciler.clone(), session.server_only(), options.clone());
        Self(Arc::new(Inner { reconciler, session, options, tally: Mutex::default(), reads_locally: false }))
    }

    /// Its connection.
    pub fn session(&self) -> &Session {
        &self.0.session
    }

    /// Brings the vault and the remote in step, and reports on this run. A path that fails is left pending and
    /// stops no other.
    pub async fn run(&self, scope: Scope) -> Result<Report, Error> {
        let Inner { reconciler, session, options, tally, .. } = &*self.0;
        reconciler.ensure_mounted()?;
        let is_everything = matches!(scope, Scope::Everything);
        let only = match &scope {
            Scope::Only(path) => Some(reconciler.id_for(&session.codec, &*session.replica, path)?),
            _ => None,
        };
        let inner = self.0.clone();
        let ((mut work, skipped), ()) =
            tokio::try_join!(blocking(move || inner.gather(&scope)), self.pull_for(only.as_ref()))?;
        self.0.begin(skipped)?;
        let mut expected: HashSet<_> = work
            .iter()
            .filter(|(_, paths)| !is_everything || paths.is_empty())
            .map(|(id, _)| id.clone())
            .collect();
        self.add_pending(&mut work, is_everything).await?;

        let (mut mark, mut seen_at, mut scanned_for) =
            (reconciler.ledger.mark()?, Work::new(), HashSet::new());
        for pass in 0..=PASSES {
            if !options.dry_run {
                self.take_in_replaced().await?;
            }
            let (changed, next_mark) = session.replica.changed_since(mark)?;
            for id in changed {
                work.entry(id).or_default();
            }
            work.retain(|id, _| only.as_ref().is_none_or(|only| only == id));
            if work.is_empty() {
                break;
            }
            for (id, paths) in &mut work {
                let known = seen_at.entry(id.clone()).or_default();
                known.append(paths);
                known.sort();
                paths.clone_from(known);
            }
            let mut plan = self.plan(work).await?;
            let vanished = self.0.vanished_unseen(&plan, std::mem::take(&mut expected), &seen_at);
            if vanished.into_iter().filter(|id| scanned_for.insert(id.clone())).count() > 0 {
                let inner = self.0.clone();
                work = blocking(move || inner.gather(&Scope::Everything)).await?.0;
                for planned in plan {
                    work.entry(planned.id).or_default();
                }
                continue;
            }
            self.hold_mass_deletions(&mut plan).await?;
            if options.dry_run {
                return Ok(self.0.preview(&plan));
            }
            // What is still not at rest is reported, and the next round takes it up.
            for planned in plan.iter_mut().filter(|planned| pass == PASSES && planned.step.kind().is_some()) {
                planned.step = Step::Blocked(Cause::Changing);
            }
            let unfetched = std::mem::take(&mut tally.lock().unfetched);
            self.revive(unfetched.into_iter().collect()).await?;
            self.apply(plan).await?;
            mark = next_mark;
            if only.is_none() {
                reconciler.ledger.set_mark(mark)?;
            }

            work = self.second_chances().await?;
            if tally.lock().end_pass() {
                // What others did meanwhile may conflict with what was published, or have collected its chunks.
                self.pull_for(only.as_ref()).await?;
            }
        }
        session.close().await?;
        Ok(self.0.report())
    }

    /// Brings the replica up to date, and revives collected chunks that a file still needs.
    pub async fn pull(&self) -> Result<(), Error> {
        let pulled = self.revive_collected(self.0.session.pull().await?).await?;
        // A session that cannot revive leaves the tombstones for one that can.
        if self.0.options.mode == Mode::PullOnly || self.0.session.access == replicator::Access::Write {
            self.0.session.commit(pulled)?;
        }
        Ok(())
    }

    /// As [`Self::pull`], or for one document alone. If its edit may have to follow a move, the rest is needed too.
    pub async fn pull_for(&self, only: Option<&DocId>) -> Result<(), Error> {
        let Some(id) = only else { return self.pull().await };
        self.0.session.pull_document(id.clone()).await?;
        let leaves = live_versions(&self.0.session.replica.tree(id)?);
        if leaves.len() > 1 && leaves.iter().any(|leaf| leaf.file.deleted) {
            self.pull().await
        } else {
            Ok(())
        }
    }

    /// As [`Self::pull`], but it first copies every leaf that the server lists, and so rests on no earlier pull.
    pub async fn pull_all(&self) -> Result<(), Error> {
        self.0.session.pull_by_listing(Vec::new(), |_, _| Ok::<_, Error>(())).await?;
        self.pull().await
    }

    /// A full round retries every pending path. A watcher's round retries those that a moment may have cured.
    async fn add_pending(&self, work: &mut Work, is_everything: bool) -> Result<(), Error> {
        let pending = self.0.tally.lock().pending.clone();
        let causes =
            || pending.iter().flat_map(|(id, problems)| problems.iter().map(move |problem| (id, problem)));
        let awaited = causes().filter(|_| !is_everything).filter_map(|(_, problem)| match &problem.cause {
            Cause::MissingChunk(chunk) => Some(chunk.clone()),
            _ => None,
        });
        let still_missing = self.0.session.missing_chunks(awaited.collect::<Vec<_>>()).await?;
        for (id, problem) in causes().filter(|(id, _)| !Tally::is_skipped(id)) {
            let is_due = match &problem.cause {
                Cause::Changing | Cause::DeletionHeld | Cause::RemovalHeld => true,
                Cause::NotSent => is_everything || self.0.options.mode == Mode::TwoWay,
                Cause::MissingChunk(chunk) => !still_missing.contains(chunk),
                _ => is_everything,
            };
            if is_due || work.contains_key(id) {
                // A file that was never synced is known only by its problem.
                let vault = &self.0.reconciler.vault;
                let path = VaultPath::new(&problem.path).ok().filter(|path| vault.exclusion(path).is_none());
                let (codec, replica) = (&*self.0.session.codec, &*self.0.session.replica);
                let own = path.filter(|path| {
                    self.0.reconciler.id_for(codec, replica, path).is_ok_and(|owner| owner == *id)
                });
                work.entry(id.clone()).or_default().extend(own);
            }
        }
        Ok(())
    }

    /// The paths that changed under this pass, and those whose missing chunks this device could supply.
    async fn second_chances(&self) -> Result<Work, Error> {
        let (mut again, incomplete) = self.0.tally.lock().take_setbacks();
        if !incomplete.is_empty() && self.0.options.mode == Mode::TwoWay {
            let lost =
                self.revive(incomplete.iter().flat_map(|(_, file)| file.chunks().cloned()).collect()).await?;
            again.extend(
                incomplete
                    .into_iter()
                    .filter(|(_, file)| !file.chunks().any(|id| lost.contains(id)))
                    .map(|(id, _)| id),
            );
        }
        Ok(again.into_iter().map(|id| (id, Vec::new())).collect())
    }

    /// Removals come first, since a file may be in a folder's way. Deletions come last, so that no device sees a
    /// renamed file vanish before its new name exists.
    async fn apply(&self, mut plan: Vec<Planned>) -> Result<(), Error> {
        let (mut removals, mut uploads, mut deletions) = (Vec::new(), Vec::new(), Vec::new());
        let (mut settlements, mut settling) = (Vec::new(), Vec::new());
        // The writes stay where they are, since a clone's plan is too large to hold twice.
        for mut planned in plan.extract_if(.., |planned| planned.step.writes().is_none()) {
            match &planned.step {
                Step::Rest(synced) => self.0.succeed(&planned, synced.clone())?,
                Step::Blocked(cause) => self.0.block(&planned, cause.clone())?,
                Step::Remove { .. } => removals.push(planned),
                Step::Upload { .. } => uploads.push(planned),
                Step::Write { .. } => {}
                Step::Delete { .. } => deletions.push(planned),
                Step::Settle(_) => {
                    if let Step::Settle(settlement) = &mut planned.step {
                        settlements.push((planned.id.clone(), std::mem::take(&mut **settlement)));
                    }
                    settling.push(planned);
                }
            }
        }
        plan.shrink_to_fit();
        if !removals.is_empty() {
            self.remove(removals).await?;
        }
        if !uploads.is_empty() {
            self.upload(uploads).await?;
        }
        self.delete(deletions).await?;
        if !settlements.is_empty() {
            let mut failed = self.settle(settlements).await?;
            for planned in settling {
                match failed.remove(&planned.id) {
                    Some(cause) => self.0.fail(&planned, cause)?,
                    None => self.0.succeed(&planned, planned.synced.clone())?,
                }
            }
        }
        if !plan.is_empty() {
            let written = self.write(plan).await;
            written.and(self.0.reconciler.vault.clear_staged().map_err(Error::from))?;
        }
        Ok(())
    }
}

impl Inner {
    pub fn progress(&self, phase: Phase, done: u64, total: u64) {
        (self.options.progress)(Progress { phase, done, total });
    }

    pub fn had_problem(&self, id: &DocId, cause: &Cause) -> bool {
        self.tally
            .lock()
            .pending
            .get(id)
            .is_some_and(|problems| problems.iter().any(|problem| problem.cause == *cause))
    }
}
