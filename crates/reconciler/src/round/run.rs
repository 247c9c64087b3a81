//! One run of a round: pull, then plan and apply until nothing is left to do.

use std::collections::HashSet;
use std::mem::take;
use std::sync::atomic::Ordering;

use datastructure::{DocId, VaultPath};
use replicator::Access;
use replicator::task::blocking;

use super::Round;
use crate::model::*;
use crate::planning::{Sightings, Work};

/// An upload, a merge and a download take three passes. The rest are for conflicts with many sides, and for races.
const PASSES: usize = 16;

impl Round {
    /// Brings the vault and the remote in step, and reports on this run. A path that fails is left pending and
    /// stops no other.
    pub async fn run(&self, scope: Scope) -> Result<Report> {
        self.device.ensure_mounted()?;
        let (ledger, is_everything) = (&self.device.ledger, matches!(scope, Scope::Everything));
        let only = if let Scope::Only(path) = &scope { Some(self.scanner().id_for(path)?) } else { None };
        let ((mut work, skipped), ()) = tokio::try_join!(self.scan(scope), self.pull_for(only.as_ref()))?;
        self.outcomes.begin_run(skipped)?;
        self.outcomes.note_flaws(self.session.flaws())?;
        self.retries.begin_run();
        self.moves.begin_run();
        // The pull has already brought in whatever happened beside the revisions published before this run.
        self.publisher.take_has_published();
        let mut sightings = Sightings::new(&work, is_everything);
        self.add_pending(&mut work, is_everything).await?;

        let (mut mark, mut replaced, mut unverified) =
            (ledger.reconciled_up_to()?, HashSet::new(), HashSet::new());
        for pass in 0..=PASSES {
            if !self.options.dry_run {
                self.replaced_files().collect(self.options.mode, &mut replaced).await?;
            }
            let (changed, next_mark) = self.session.replica.changed_since(mark)?;
            changed.into_iter().for_each(|id| _ = work.entry(id).or_default());
            work.retain(|id, _| only.as_ref().is_none_or(|only| only == id));
            if work.is_empty() {
                break;
            }
            let plan = self.planner().plan(work, &mut sightings, pass == PASSES).await?;
            unverified.extend(plan.unverified);
            if plan.needs_full_scan {
                work = self.scan(Scope::Everything).await?.0;
                plan.steps.into_iter().for_each(|planned| _ = work.entry(planned.id).or_default());
                continue;
            }
            if self.options.dry_run {
                return Ok(self.outcomes.preview(&plan.steps));
            }
            self.reviver.revive(take(&mut unverified).into_iter().collect()).await?;
            self.carry_out(plan.steps).await?;
            mark = next_mark;
            if only.is_none() {
                ledger.set_reconciled_up_to(mark)?;
            }

            let has_published = self.publisher.take_has_published();
            work = self.work_to_retry(has_published).await?;
            self.pass.fetch_add(1, Ordering::Relaxed);
            if has_published {
                // What others did meanwhile may conflict with what was published, or have collected its chunks.
                self.pull_for(only.as_ref()).await?;
            }
        }
        self.session.close().await?;
        Ok(self.outcomes.report())
    }

    /// What a run had done when it failed.
    pub fn report_so_far(&self) -> Report {
        self.outcomes.report()
    }

    /// Brings the replica up to date, and revives collected chunks that a file still needs.
    pub async fn pull(&self) -> Result<()> {
        let pulled = self.reviver.revive_collected(self.session.pull().await?).await?;
        // A session that cannot revive chunks leaves the checkpoint, so that one that can sees their tombstones.
        if self.options.mode == Mode::PullOnly || self.session.access == Access::Write {
            self.session.commit(pulled)?;
        }
        Ok(())
    }

    /// As [`Self::pull`], or for one document alone. If its edit may have to follow a move, the rest is pulled too.
    pub async fn pull_for(&self, only: Option<&DocId>) -> Result<()> {
        let Some(id) = only else { return self.pull().await };
        self.session.pull_document(id.clone()).await?;
        let leaves = live_versions(&self.session.replica.tree(id)?);
        let may_be_moved = leaves.len() > 1 && leaves.iter().any(|leaf| leaf.file.deleted);
        if may_be_moved { self.pull().await } else { Ok(()) }
    }

    /// As [`Self::pull`], but it first copies every leaf that the server lists, and so relies on no earlier pull.
    pub async fn pull_all(&self) -> Result<()> {
        self.session.pull_by_listing().await?;
        self.pull().await
    }

    async fn scan(&self, scope: Scope) -> Result<(Work, Option<Vec<Problem>>)> {
        let this = self.clone();
        blocking(move || this.scanner().scan(&scope)).await
    }

    /// A full run retries every pending path. A watcher's run retries only those whose problem may have passed.
    async fn add_pending(&self, work: &mut Work, is_everything: bool) -> Result<()> {
        let pending = self.outcomes.pending();
        let awaited = pending.iter().filter_map(|(_, problem)| match &problem.cause {
            Cause::MissingChunk(chunk) if !is_everything => Some(chunk.clone()),
            _ => None,
        });
        let still_missing = self.session.missing_chunks(awaited.collect::<Vec<_>>()).await?;
        for (id, problem) in pending {
            let is_due = match &problem.cause {
                Cause::Changing | Cause::DeletionHeld | Cause::RemovalHeld => true,
                Cause::NotSent => is_everything || self.options.mode == Mode::TwoWay,
                Cause::MissingChunk(chunk) => !still_missing.contains(chunk),
                _ => is_everything,
            };
            if is_due || work.contains_key(&id) {
                // A file that was never synced is known only by its problem.
                let path = VaultPath::new(&problem.path).ok().filter(|path| {
                    self.device.vault.exclusion(path).is_none()
                        && self.scanner().id_for(path).is_ok_and(|owner| owner == id)
                });
                work.entry(id).or_default().extend(path);
            }
        }
        Ok(())
    }

    /// The documents that changed during this pass, and those whose missing chunks this device could revive.
    async fn work_to_retry(&self, has_published: bool) -> Result<Work> {
        let (mut due, mut incomplete) = self.retries.take(has_published);
        if !incomplete.is_empty() && self.options.mode == Mode::TwoWay {
            let chunks = incomplete.iter().flat_map(|(_, file)| file.chunks().cloned()).collect();
            let lost = self.reviver.revive(chunks).await?;
            incomplete.retain(|(_, file)| !file.chunks().any(|id| lost.contains(id)));
            due.extend(incomplete.into_iter().map(|(id, _)| id));
        }
        Ok(due.into_iter().map(|id| (id, Vec::new())).collect())
    }

    /// Removals come first, since a file may be in a folder's way. Deletions follow uploads, so that no device sees
    /// a renamed file vanish before its new name exists.
    async fn carry_out(&self, mut plan: Vec<Planned>) -> Result<()> {
        self.applier().keep_replaced_attachments(&plan, self.session.codec.clone()).await?;
        let [mut removals, mut deletions, mut settling]: [Vec<_>; 3] = Default::default();
        for planned in
            plan.extract_if(.., |planned| planned.step.writes().is_none() && planned.step.uploads().is_none())
        {
            match &planned.step {
                Step::InSync(synced) => self.outcomes.succeed(&planned, synced.clone())?,
                Step::Blocked(cause) => self.outcomes.block(&planned, cause.clone())?,
                Step::Settle(_) => settling.push(planned),
                Step::Remove { .. } => removals.push(planned),
                Step::Delete { .. } => deletions.push(planned),
                Step::Upload { .. } | Step::Write { .. } => {}
            }
        }
        let (writes, uploads) = partition_in_place(plan, |planned| planned.step.writes().is_some());
        let trashed = if removals.is_empty() {
            Vec::new()
        } else {
            self.applier().remove(removals, &self.gate).await?
        };
        if !uploads.is_empty() {
            self.uploader().upload(uploads).await?;
        }
        self.uploader().delete(deletions).await?;
        if !settling.is_empty() {
            let settlements = settling.iter_mut().filter_map(|planned| match &mut planned.step {
                Step::Settle(settlement) => Some((planned.id.clone(), take(&mut **settlement))),
                _ => None,
            });
            let mut failed = self.publisher.publish_settlements(settlements.collect()).await?;
            settling.iter().try_for_each(|planned| match failed.remove(&planned.id) {
                Some(cause) => self.outcomes.fail(planned, cause),
                None => self.outcomes.succeed(planned, planned.synced.clone()),
            })?;
        }
        let new = writes.iter().filter(|planned| planned.synced.is_none() && !trashed.is_empty());
        let new = new.map(|planned| planned.id.clone()).collect();
        if !writes.is_empty() {
            self.applier().write(writes, &self.reader, &self.options).await?;
        }
        if trashed.is_empty() { Ok(()) } else { self.applier().untrash_moved(trashed, new).await }
    }
}

/// Those that pass the test, and the others. The larger side stays where it is, since the plan of an `init` or a
/// `clone` is too large to hold twice.
fn partition_in_place(
    mut plan: Vec<Planned>,
    test: impl Fn(&Planned) -> bool,
) -> (Vec<Planned>, Vec<Planned>) {
    let most_pass = plan.iter().filter(|planned| test(planned)).count() > plan.len() / 2;
    let rest = plan.extract_if(.., |planned| test(planned) != most_pass).collect();
    plan.shrink_to_fit();
    if most_pass { (plan, rest) } else { (rest, plan) }
}
