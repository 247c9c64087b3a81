//! What is remembered while rounds run. Each type has one subject, so that a part holds only those that it needs.

mod memory;
mod retries;

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use datastructure::{DocId, VaultPath};
use derive_new::new;
use parking_lot::Mutex;
use replicator::Flaw;

pub(crate) use self::memory::{KnownFolders, NewFiles};
pub(crate) use self::retries::Retries;
use crate::model::*;
use crate::ports::{Ledger, Vault};

/// The id under which the pending set lists what the last full scan skipped. No document can have this id.
const SKIPPED: &str = "_skipped";
/// The same for the objects of a bucket that cannot be read.
const OBJECTS: &str = "_objects";

/// Records what became of each step, in the ledger and for the report.
#[derive(new)]
pub(crate) struct Outcomes {
    vault: Arc<dyn Vault>,
    ledger: Arc<dyn Ledger>,
    folders: Arc<KnownFolders>,
    retries: Arc<Retries>,
    dry_run: bool,
    /// A copy of the ledger's pending set.
    #[new(default)]
    pending: Mutex<BTreeMap<DocId, Vec<Problem>>>,
    /// The first action on each path, unless a later one reconciled it.
    #[new(default)]
    actions: Mutex<BTreeMap<VaultPath, ActionKind>>,
    #[new(default)]
    kept: Mutex<Vec<Kept>>,
}

impl Outcomes {
    /// Loads the pending set. `skipped` is what a full scan skipped, if the run began with one.
    pub fn begin_run(&self, skipped: Option<Vec<Problem>>) -> Result<()> {
        *self.pending.lock() = self.ledger.pending()?.into_iter().collect();
        self.actions.lock().clear();
        skipped.map_or(Ok(()), |skipped| self.set_problems(&DocId::new(SKIPPED), skipped))
    }

    /// Replaces the list of a bucket's objects that cannot be read.
    pub fn note_flaws(&self, flaws: Vec<Flaw>) -> Result<()> {
        let problems = flaws.into_iter().map(|flaw| Cause::BadObject(flaw.reason).at(flaw.name));
        self.set_problems(&DocId::new(OBJECTS), problems.collect())
    }

    /// The step is done, and the file is now in step with `synced`.
    pub fn succeed(&self, planned: &Planned, synced: Option<Synced>) -> Result<()> {
        synced.iter().for_each(|synced| self.folders.add_those_of(&synced.path));
        let record = Record::from(synced);
        if planned.step.kind().is_some() || record != self.ledger.record(&planned.id)? {
            self.ledger.set_record(&planned.id, &record)?;
        }
        self.note_action(planned);
        self.set_problems(&planned.id, planned.problems.clone())
    }

    /// The step was tried, and changed nothing.
    pub fn fail(&self, planned: &Planned, cause: Cause) -> Result<()> {
        self.retries.note_failure(planned, &cause);
        self.block(planned, cause)
    }

    /// The step is not taken.
    pub fn block(&self, planned: &Planned, cause: Cause) -> Result<()> {
        let stored = self.ledger.record(&planned.id)?;
        if matches!(cause, Cause::LeftOut(_) | Cause::TooLarge(_)) {
            // Forget a left-out file once it is gone, so that a later file at its path does not count as its edit.
            let is_there = |synced: &Synced| !matches!(self.vault.probe(&synced.path), Ok(None));
            let record =
                Record { left_out: true, synced: stored.synced.clone().filter(is_there), ..stored.clone() };
            if record != stored {
                self.ledger.set_record(&planned.id, &record)?;
            }
        }
        self.set_problems(&planned.id, problems_of(planned, cause))
    }

    pub fn note_kept(&self, path: &VaultPath, kept_as: Option<String>) {
        self.kept.lock().extend(kept_as.map(|kept_as| Kept { path: path.clone(), kept_as }));
    }

    pub fn take_kept(&self) -> Vec<Kept> {
        take(&mut self.kept.lock())
    }

    /// Every problem of every pending document.
    pub fn pending(&self) -> Vec<(DocId, Problem)> {
        let pending = self.pending.lock();
        let documents = pending.iter().filter(|(id, _)| ![SKIPPED, OBJECTS].contains(&id.as_str()));
        documents.flat_map(|(id, all)| all.iter().map(|problem| (id.clone(), problem.clone()))).collect()
    }

    pub fn has_problem(&self, id: &DocId, cause: &Cause) -> bool {
        self.pending.lock().get(id).into_iter().flatten().any(|problem| problem.cause == *cause)
    }

    pub fn count_problems(&self, cause: &Cause) -> usize {
        self.pending.lock().values().flatten().filter(|problem| problem.cause == *cause).count()
    }

    /// The report that carrying out `plan` would give.
    pub fn preview(&self, plan: &[Planned]) -> Report {
        for planned in plan {
            let problems = match &planned.step {
                Step::Blocked(cause) => problems_of(planned, cause.clone()),
                _ => planned.problems.clone(),
            };
            self.pending.lock().insert(planned.id.clone(), problems);
            self.note_action(planned);
        }
        self.report()
    }

    pub fn report(&self) -> Report {
        let mut problems: Vec<_> = self.pending.lock().values().flatten().cloned().collect();
        problems.sort_by(|one, other| one.path.cmp(&other.path));
        problems.dedup();
        let actions = take(&mut *self.actions.lock()).into_iter().map(|(path, kind)| Action { path, kind });
        Report { actions: actions.collect(), problems, kept: self.take_kept(), peers: None }
    }

    fn note_action(&self, planned: &Planned) {
        if let (Some(kind), Ok(path)) = (planned.step.kind(), VaultPath::new(&planned.label)) {
            let mut actions = self.actions.lock();
            if kind == ActionKind::Reconcile || !actions.contains_key(&path) {
                actions.insert(path, kind);
            }
        }
    }

    fn set_problems(&self, id: &DocId, problems: Vec<Problem>) -> Result<()> {
        let mut pending = self.pending.lock();
        if pending.get(id).map_or(&[][..], Vec::as_slice) != problems {
            if !self.dry_run {
                self.ledger.set_pending(id, &problems)?;
            }
            pending.insert(id.clone(), problems);
        }
        Ok(())
    }
}

fn problems_of(planned: &Planned, cause: Cause) -> Vec<Problem> {
    match cause {
        Cause::LeftOut(_) => Vec::new(),
        cause => planned.problems.iter().cloned().chain([cause.at(&planned.label)]).collect(),
    }
}
