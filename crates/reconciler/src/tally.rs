//! Recording what became of each step, in the ledger and for the report.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datastructure::{ChunkId, DocId, Metadata, VaultPath};

use crate::link::Tag;
use crate::plan::{Planned, Seen, Step};
use crate::round::Inner;
use crate::{Action, ActionKind, Cause, Error, Kept, Problem, Record, Report, Synced};

/// Stands in the pending set for whatever the last full scan skipped. No document can have this id.
const SKIPPED: &str = "_skipped";

#[derive(Default)]
pub(crate) struct Tally {
    /// Counts on across the runs of one round, so that no revision id is made twice.
    pub pass: usize,
    pub has_published: bool,
    /// The ledger's pending set.
    pub pending: BTreeMap<DocId, Vec<Problem>>,
    pub kept: Vec<Kept>,
    /// Chunks that the plan relies on without fetching them.
    pub unfetched: HashSet<ChunkId>,
    /// Files that an official peer has moved, and where to. That shows only while the new name is arriving.
    pub moves: HashMap<DocId, Tag>,
    /// The documents of the replica up to a mark, as far as a move has needed them.
    pub documents: (u64, HashMap<Tag, DocId>),
    /// The documents whose deletion has passed the gate in this round.
    pub cleared: HashSet<DocId>,
    /// Documents to plan again if this pass publishes anything.
    pub waiting: Vec<DocId>,
    /// Replaced files whose later writes this run has published. Once is enough for one that never rests.
    pub taken_in: HashSet<String>,
    /// The first action on each path.
    actions: BTreeMap<VaultPath, ActionKind>,
    /// Documents to plan again.
    surprised: Vec<DocId>,
    /// Versions that could not be written for a missing chunk.
    incomplete: Vec<(DocId, Arc<Metadata>)>,
    /// Each document gets one second chance in a run, so that a file that never rests cannot hold the others up.
    retried: HashSet<DocId>,
    unsettled: HashSet<DocId>,
}

impl Tally {
    pub fn is_skipped(id: &DocId) -> bool {
        id.as_str() == SKIPPED
    }

    pub fn has_failed_to_settle(&self, id: &DocId) -> bool {
        self.unsettled.contains(id)
    }

    /// Tells whether the pass published anything.
    pub fn end_pass(&mut self) -> bool {
        self.pass += 1;
        std::mem::take(&mut self.has_published)
    }

    pub fn take_setbacks(&mut self) -> (Vec<DocId>, Vec<(DocId, Arc<Metadata>)>) {
        let has_published = self.has_published;
        self.surprised.extend(self.waiting.drain(..).filter(|_| has_published));
        (std::mem::take(&mut self.surprised), std::mem::take(&mut self.incomplete))
    }

    fn note_action(&mut self, planned: &Planned) {
        if let (Some(kind), Ok(path)) = (planned.step.kind(), VaultPath::new(&planned.label)) {
            let first = self.actions.entry(path).or_insert(kind);
            if kind == ActionKind::Reconcile {
                *first = kind;
            }
        }
    }
}

impl Inner {
    pub fn begin(&self, skipped: Option<Vec<Problem>>) -> Result<(), Error> {
        let pending = self.reconciler.ledger.pending()?.into_iter().collect();
        {
            let mut tally = self.tally.lock();
            *tally = Tally {
                pass: tally.pass,
                pending,
                kept: std::mem::take(&mut tally.kept),
                cleared: std::mem::take(&mut tally.cleared),
                moves: std::mem::take(&mut tally.moves),
                ..Tally::default()
            };
        }
        skipped.map_or(Ok(()), |skipped| self.set_problems(&DocId::new(SKIPPED), skipped))
    }

    /// The step is done, and the file is now in step with `synced`.
    pub fn succeed(&self, planned: &Planned, synced: Option<Synced>) -> Result<(), Error> {
        if let Some(synced) = &synced {
            let folders = &mut self.reconciler.memory.lock().folders;
            let new: Vec<_> =
                synced.path.folders().rev().take_while(|folder| !folders.contains(*folder)).collect();
            folders.extend(new.into_iter().map(Box::from));
        }
        if let (Some(file), None, Some(synced)) = (planned.step.uploads(), &planned.synced, &synced) {
            self.note_new_file(&planned.id, Seen { digest: Some(synced.digest), ..file.clone() });
        }
        let record = Record::from(synced);
        if planned.step.kind().is_some() || record != self.reconciler.ledger.record(&planned.id)? {
            self.reconciler.ledger.set_record(&planned.id, &record)?;
        }
        self.tally.lock().note_action(planned);
        self.set_problems(&planned.id, planned.problems.clone())
    }

    /// The step was tried, and changed nothing.
    pub fn fail(&self, planned: &Planned, cause: Cause) -> Result<(), Error> {
        {
            let (mut tally, id) = (self.tally.lock(), planned.id.clone());
            let is_first = tally.retried.insert(id.clone());
            match (&planned.step, &cause) {
                (Step::Settle(_), _) => {
                    tally.unsettled.insert(id.clone());
                    tally.surprised.push(id);
                }
                (_, Cause::Changing) if is_first => tally.surprised.push(id),
                (Step::Write { version, .. }, Cause::MissingChunk(_)) if is_first => {
                    tally.incomplete.push((id, version.file.clone()))
                }
                _ => {}
            }
        }
        self.block(planned, cause)
    }

    /// The step is not taken.
    pub fn block(&self, planned: &Planned, cause: Cause) -> Result<(), Error> {
        let stored = self.reconciler.ledger.record(&planned.id)?;
        if matches!(cause, Cause::LeftOut(_) | Cause::TooLarge(_)) {
            // Once it is gone, a file that appears at its path is a new one, and no edit of it.
            let is_there = |synced: &Synced| !matches!(self.reconciler.vault.probe(&synced.path), Ok(None));
            let record =
                Record { left_out: true, synced: stored.synced.clone().filter(is_there), ..stored.clone() };
            if record != stored {
                self.reconciler.ledger.set_record(&planned.id, &record)?;
            }
        }
        self.set_problems(&planned.id, problems_of(planned, cause))
    }

    fn set_problems(&self, id: &DocId, problems: Vec<Problem>) -> Result<(), Error> {
        let pending = &mut self.tally.lock().pending;
        if pending.get(id).map_or(&[][..], Vec::as_slice) != problems {
            if !self.options.dry_run {
                self.reconciler.ledger.set_pending(id, &problems)?;
            }
            pending.insert(id.clone(), problems);
        }
        Ok(())
    }

    /// The report that carrying out `plan` would give.
    pub fn preview(&self, plan: &[Planned]) -> Report {
        for planned in plan {
            let problems = match &planned.step {
                Step::Blocked(cause) => problems_of(planned, cause.clone()),
                _ => planned.problems.clone(),
            };
            let mut tally = self.tally.lock();
            tally.pending.insert(planned.id.clone(), problems);
            tally.note_action(planned);
        }
        self.report()
    }

    pub fn report(&self) -> Report {
        let mut tally = self.tally.lock();
        let mut problems: Vec<_> = tally.pending.values().flatten().cloned().collect();
        problems.sort_by(|one, other| one.path.cmp(&other.path));
        problems.dedup();
        let actions = std::mem::take(&mut tally.actions)
            .into_iter()
            .map(|(path, kind)| Action { path, kind })
            .collect();
        Report { actions, problems, kept: std::mem::take(&mut tally.kept) }
    }
}

fn problems_of(planned: &Planned, cause: Cause) -> Vec<Problem> {
    match cause {
        Cause::LeftOut(_) => Vec::new(),
        cause => planned.problems.iter().cloned().chain([cause.at(&planned.label)]).collect(),
    }
}
