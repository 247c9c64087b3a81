//! Choosing a step for each file. [`Planner::plan`] runs the stages in order, and nothing changes a step after it.

mod decide;
mod moves;
mod observe;
mod pairing;
mod recognise;
mod scan;
mod takeover;

use std::collections::HashSet;

use datastructure::{ChunkId, Namespace};
use futures_util::TryStreamExt;
use moves::MoveFinder;
use observe::Observed;
pub(crate) use observe::Observer;
use recognise::Recogniser;
use replicator::Session;
pub use scan::Scanner;
pub(crate) use scan::{Sightings, Work};
use setup_orchestrator::{Choices, Prefer};
use takeover::find_takeovers;

use crate::conflicts::{Conflict, MoveIndex};
use crate::content::Reader;
use crate::gate::Gate;
use crate::model::*;
use crate::state::{NewFiles, Outcomes, Retries};

pub(crate) struct Planner<'a> {
    pub session: &'a Session,
    /// The later stages use its ledger, settings and options too.
    pub observer: Observer,
    pub reader: &'a Reader,
    pub retries: &'a Retries,
    pub moves: &'a MoveIndex,
    pub new_files: &'a NewFiles,
    pub outcomes: &'a Outcomes,
    pub gate: &'a Gate,
}

#[derive(Default)]
pub(crate) struct Plan {
    pub steps: Vec<Planned>,
    /// Chunks that the steps rely on but do not download. They must be revived first if they are dead.
    pub unverified: HashSet<ChunkId>,
    /// If set, the steps must not be taken. Their documents are to be planned again after a full scan.
    pub needs_full_scan: bool,
}

impl Planner<'_> {
    pub async fn plan(&self, mut work: Work, sightings: &mut Sightings, is_last_pass: bool) -> Result<Plan> {
        let Self { session, reader, new_files, moves: index, .. } = *self;
        let (ledger, options) = (&*self.observer.ledger, &*self.observer.options);
        let (mode, recogniser) = (options.mode, Recogniser { session, ledger, reader, options });
        let mut plan = Plan { steps: Vec::with_capacity(work.len()), ..Plan::default() };
        let (mut contested, mut on_disk) = (Vec::new(), HashSet::new());
        let is_plain_fetch =
            matches!(mode, Mode::Joining(Choices { prefer: Prefer::Both, delete_extra: false, .. }));
        let has_bad_pack = session.flaws().iter().any(|flaw| flaw.is_pack);
        sightings.merge(&mut work);

        // 1. Look at the tree, the disk and the ledger.
        let mut batches = self.observer.observe_all(work);
        while let Some(mut batch) = batches.try_next().await? {
            // 2. Recognise files that only look changed.
            recogniser.equal_versions(&mut batch).await?;
            if matches!(mode, Mode::Joining(_)) {
                recogniser.stale_copies(&mut batch).await?;
            }
            recogniser.interrupted_writes(&mut batch).await?;

            // 3. Decide each file by itself. An edit that meets a deletion is completed once moves are known.
            for Observed { mut planned, subject } in batch {
                if let Some(subject) = subject {
                    planned.step = match (options.server_wins)(&planned.label) {
                        true => subject.follow_server(),
                        false => subject.decide(mode),
                    };
                    // What looks like an extra file may have its document in a pack that cannot be read.
                    if has_bad_pack
                        && subject.tree.nodes().is_empty()
                        && matches!(planned.step, Step::Remove { .. })
                    {
                        planned.step = Step::Blocked(Cause::Vanished);
                    }
                    on_disk.extend(
                        subject.disk.iter().filter(|_| is_plain_fetch).map(|file| file.found.identity),
                    );
                    if mode == Mode::TwoWay && subject.has_edit_and_deletion() {
                        contested.push((planned, subject));
                        continue;
                    }
                    plan.unverified.extend(self.complete(&mut planned, &subject).await?);
                }
                plan.steps.push(planned);
            }
        }

        // 4. Find moves. A fetch writes missing files again, but leaves one that was only moved to the next round.
        for planned in plan.steps.iter_mut().filter(|planned| planned.brings_a_file_back()) {
            if planned.synced.iter().filter_map(|synced| synced.identity).any(|old| on_disk.contains(&old)) {
                planned.step = Step::Blocked(Cause::NotSent);
            }
        }
        let finder = MoveFinder { replica: &*session.replica, ledger, reader, new_files, index, options };
        finder.find(&mut plan.steps, &mut contested).await?;
        for (mut planned, subject) in contested {
            plan.unverified.extend(self.complete(&mut planned, &subject).await?);
            plan.steps.push(planned);
        }

        // 5. Find files that have taken the name of a moved one.
        if mode == Mode::TwoWay {
            let found = find_takeovers(&mut plan.steps, &self.observer, reader, new_files).await?;
            found.into_iter().for_each(|(planned, subject)| self.apply_settings(planned, &subject));
        }

        // 6. Start over if the other half of a move may lie outside what was scanned.
        plan.needs_full_scan = sightings.need_full_scan(&plan.steps, self.outcomes);
        if plan.needs_full_scan {
            return Ok(plan);
        }

        // 7. Hold mass deletions. In the last pass, leave whatever is still not in sync to the next round.
        self.gate.hold_steps(&mut plan.steps).await?;
        for planned in plan.steps.iter_mut().filter(|planned| is_last_pass && planned.step.kind().is_some()) {
            planned.step = Step::Blocked(Cause::Changing);
        }
        Ok(plan)
    }

    /// Completes the decision for one file: settles or reports its conflict, and then applies the settings.
    /// Returns its [`Plan::unverified`] chunks.
    async fn complete(&self, planned: &mut Planned, subject: &Subject) -> Result<Vec<ChunkId>> {
        let Self { session, reader, moves, retries, .. } = *self;
        let Planned { id, label, step, synced, problems } = planned;
        let keep_both = self.observer.settings.keep_both;
        let conflict = Conflict { id, subject, session, reader, moves, retries, keep_both };
        let is_two_way = self.observer.options.mode == Mode::TwoWay;
        let unverified = if is_two_way { self.unverified(subject, step)? } else { Vec::new() };
        if subject.live.len() + subject.superseded.len() > 1 {
            let only_receives = matches!(step, Step::InSync(_) | Step::Write { .. } | Step::Remove { .. });
            // The merge is tried in the pass after the upload.
            let may_yet_merge = step.uploads().is_some() && !self.outcomes.has_problem(id, &Cause::Conflict);
            if is_two_way
                && only_receives
                && let Some(settlement) = conflict.settlement().await?
            {
                if let Step::InSync(now) = std::mem::replace(step, Step::Settle(Box::new(settlement))) {
                    *synced = now;
                }
            } else if subject.live.len() > 1 && subject.present().next().is_some() && !may_yet_merge {
                problems.push(Cause::Conflict.at(&label));
            }
        }
        // The user prefers this file to the server's. As a pending path, it is uploaded by the round after the setup.
        if matches!(step, Step::InSync(Some(synced)) if synced.digest == Digest::Unknown) {
            problems.push(Cause::NotSent.at(&label));
        }
        if let Step::Write { version, replacing: Some(file), keep: keep @ true } = step {
            *keep = !conflict.is_merged_into(version, file).await?;
        }
        self.apply_settings(planned, subject);
        Ok(unverified)
    }

    /// A download shows whether a version's chunks are live. Nothing shows that for a side of a conflict, or for a
    /// new version whose content is here already, although this may be the only device that can revive them.
    fn unverified(&self, subject: &Subject, step: &Step) -> Result<Vec<ChunkId>> {
        let mut chunks = Vec::new();
        for version in subject.present() {
            let is_known = subject.base_rev() == Some(version.rev());
            let is_downloaded = step.writes().is_some_and(|written| written.rev() == version.rev())
                && !self.session.all_chunks
                && !self.observer.ledger.has_base(ContentKey::of(&version.file))?;
            if subject.live.len() > 1 || !(is_known || is_downloaded || matches!(step, Step::Blocked(_))) {
                chunks.extend(version.file.chunks().cloned());
            }
        }
        Ok(chunks)
    }

    /// Blocks a download or an upload that the settings or a name clash forbid.
    fn apply_settings(&self, planned: &mut Planned, subject: &Subject) {
        let refusal = match &planned.step {
            Step::Write { version, .. } => self.observer.settings.check_size(version.file.size).err(),
            Step::Upload { file, .. } => {
                // Of two new files with clashing names, neither is uploaded, since the user could mean either.
                let is_synced = subject.synced.as_ref().is_some_and(|synced| synced.path == file.path);
                let is_twin = |problem: &&Problem| !is_synced && matches!(problem.cause, Cause::NameClash(_));
                let clash =
                    planned.problems.iter().find(is_twin).map(|twin| Cause::NameClash(twin.path.clone()));
                let format = self.session.codec.format();
                let shows_hidden = format.encrypt && format.obfuscate && !format.encrypt_internal_metadata;
                let is_secret =
                    file.path.namespace() == Namespace::Hidden && !self.observer.settings.expose_hidden_names;
                clash.or((shows_hidden && is_secret).then_some(Cause::NameWouldShow))
            }
            _ => None,
        };
        if let Some(cause) = refusal {
            planned.step = Step::Blocked(cause);
        }
    }
}
