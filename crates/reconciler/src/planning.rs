//! Making a plan: the planner's decisions, with the reads of content that some of them need.

use std::collections::HashSet;

use datastructure::Namespace;
use futures_util::{StreamExt, TryStreamExt, stream};
use replicator::task::blocking;
use setup_orchestrator::{Choices, Prefer};

use crate::base::Branches;
use crate::gather::Work;
use crate::observe::Observed;
use crate::plan::{Planned, Seen, Step, Subject};
use crate::round::Inner;
use crate::{Cause, ContentKey, Digest, Error, Mode, Problem, Round};

/// Documents are observed in lots, on a thread each. Their trees are held in memory meanwhile.
const LOT_DOCUMENTS: usize = 500;
const LOTS_AT_ONCE: usize = 3;

impl Round {
    pub(crate) async fn plan(&self, work: Work) -> Result<Vec<Planned>, Error> {
        let (mut plan, mut work) = (Vec::with_capacity(work.len()), work.into_iter());
        let lots = std::iter::from_fn(|| {
            let (inner, lot): (_, Vec<_>) = (self.0.clone(), work.by_ref().take(LOT_DOCUMENTS).collect());
            let is_empty = lot.is_empty();
            let observe = move || -> Result<Vec<_>, _> {
                lot.iter().filter_map(|(id, paths)| inner.observe(id, paths).transpose()).collect()
            };
            (!is_empty).then(|| blocking(observe))
        });
        let (mut contested, mut identities, mode) = (Vec::new(), HashSet::new(), self.0.options.mode);
        let mut lots = stream::iter(lots).buffered(LOTS_AT_ONCE).boxed();
        while let Some(mut observed) = lots.try_next().await? {
            self.compare_bytes(&mut observed).await?;
            if matches!(mode, Mode::Joining(_)) {
                self.recognise_stale_copies(&mut observed).await?;
            }
            for Observed { mut planned, mut subject } in observed {
                if let Some(subject) = subject.as_mut().filter(|subject| subject.perhaps_written.is_some()) {
                    self.confirm_write(&mut planned, subject).await?;
                }
                if matches!(mode, Mode::Joining(Choices { prefer: Prefer::Both, delete_extra: false, .. })) {
                    identities.extend(
                        subject.iter().flat_map(|subject| &subject.disk).map(|file| file.found.identity),
                    );
                }
                match subject {
                    Some(subject) if mode == Mode::TwoWay && subject.has_edit_and_deletion() => {
                        contested.push((planned, subject));
                        continue;
                    }
                    Some(subject) => self.decide(&mut planned, &subject, subject.decide(mode)).await?,
                    None => {}
                }
                plan.push(planned);
            }
        }
        // A fetch writes missing files again, but one that was only moved is left for the round after it.
        for planned in plan.iter_mut().filter(|planned| planned.brings_a_file_back()) {
            if planned
                .synced
                .as_ref()
                .and_then(|synced| synced.identity)
                .is_some_and(|old| identities.contains(&old))
            {
                planned.step = Step::Blocked(Cause::NotSent);
            }
        }
        // Whether a deletion was a move shows only in the rest of the plan.
        for (mut planned, subject, step) in self.find_moves(&mut plan, contested).await? {
            self.decide(&mut planned, &subject, step).await?;
            plan.push(planned);
        }
        if mode == Mode::TwoWay {
            self.mark_takeovers(&mut plan).await?;
        }
        Ok(plan)
    }

    /// An identity can be used again, so a file counts as the one that was written only if it also has most of its text.
    async fn confirm_write(&self, planned: &mut Planned, subject: &mut Subject) -> Result<(), Error> {
        let (Some(written), Some(file)) = (subject.perhaps_written.take(), &subject.disk) else {
            return Ok(());
        };
        let documents = [(planned.id.clone(), subject.tree.clone())];
        if let Some([shown]) = Branches::new(self, &documents).files(&[&written.rev]).await?.as_deref()
            && self.is_edited_copy(shown, file).await?
        {
            (planned.synced, subject.synced) = (Some(written.clone()), Some(written));
            subject.shown = Some(shown.clone());
        }
        Ok(())
    }

    /// Finds the files that equal a version which another splitter cut differently.
    async fn compare_bytes(&self, observed: &mut [Observed]) -> Result<(), Error> {
        let mut pairs = Vec::new();
        for (index, subject) in
            observed.iter().enumerate().filter_map(|(index, one)| Some((index, one.subject.as_ref()?)))
        {
            let synced = subject.synced.as_ref();
            let is_changed =
                |file: &&Seen| file.same_as.is_none() && file.digest != synced.map(|synced| synced.digest);
            if let Some(file) = subject.disk.as_ref().filter(is_changed) {
                let others = subject
                    .present()
                    .filter(|version| synced.is_none_or(|synced| synced.rev != *version.rev()));
                let alike = others.filter(|version| [0, file.found.stat.size].contains(&version.file.size));
                pairs.extend(alike.map(|version| (index, version.clone())));
            }
        }
        let digests = self.digests(pairs.iter().map(|(_, version)| version.file.clone()).collect()).await?;
        for ((index, version), digest) in pairs.into_iter().zip(digests) {
            let file = observed[index].subject.as_mut().and_then(|subject| subject.disk.as_mut());
            if let Some(file) = file.filter(|file| digest.is_ok_and(|digest| file.digest == Some(digest))) {
                file.same_as = Some(version.rev().clone());
            }
        }
        Ok(())
    }

    /// The planner's step, less what the settings forbid, or else the end of a conflict.
    async fn decide(&self, planned: &mut Planned, subject: &Subject, mut step: Step) -> Result<(), Error> {
        let (mode, id) = (self.0.options.mode, &planned.id);
        if mode == Mode::TwoWay {
            self.0.note_unfetched(subject, &step)?;
        }
        if subject.live.len() + subject.superseded.len() > 1 {
            let has_nothing_to_send =
                matches!(step, Step::Rest(_) | Step::Write { .. } | Step::Remove { .. });
            // The pass after an upload tries that.
            let may_yet_merge =
                matches!(step, Step::Upload { .. }) && !self.0.had_problem(id, &Cause::Conflict);
            if mode == Mode::TwoWay
                && has_nothing_to_send
                && !self.0.tally.lock().has_failed_to_settle(id)
                && let Some(settlement) = self.settlement(id, subject).await?
            {
                if let Step::Rest(synced) = step {
                    planned.synced = synced;
                }
                step = Step::Settle(Box::new(settlement));
            } else if subject.live.len() > 1 && subject.present().next().is_some() && !may_yet_merge {
                planned.problems.push(Cause::Conflict.at(&planned.label));
            }
        }
        // The user prefers this file to the server's, so the round after the setup must take it up.
        if matches!(&step, Step::Rest(Some(synced)) if synced.digest == Digest::UNSEEN) {
            planned.problems.push(Cause::NotSent.at(&planned.label));
        }
        if let Step::Write { version, replacing: Some(file), keep: keep @ true } = &mut step {
            *keep = !self.has_taken_in(id, subject, version, file).await?;
        }
        planned.step = self.0.check(&step, &planned.problems, subject).map_or_else(Step::Blocked, |()| step);
        Ok(())
    }
}

impl Inner {
    /// A download shows whether a version's chunks are live. Nothing else would for a side of a conflict, or for a
    /// new version whose content is here already, and this may be the only device that can revive them.
    fn note_unfetched(&self, subject: &Subject, step: &Step) -> Result<(), Error> {
        for version in subject.present() {
            let is_known = subject.synced.as_ref().is_some_and(|synced| synced.rev == *version.rev());
            let is_downloaded = step.writes().is_some_and(|written| written.rev() == version.rev())
                && !self.session.all_chunks
                && !self.reconciler.ledger.has_base(ContentKey::of(&version.file))?;
            if subject.live.len() > 1 || !(is_known || is_downloaded || matches!(step, Step::Blocked(_))) {
                self.tally.lock().unfetched.extend(version.file.chunks().cloned());
            }
        }
        Ok(())
    }

    fn check(&self, step: &Step, problems: &[Problem], subject: &Subject) -> Result<(), Cause> {
        let (settings, format) = (&self.reconciler.settings, self.session.codec.format());
        let is_twin = |problem: &&Problem| matches!(problem.cause, Cause::NameClash(_));
        match step {
            Step::Write { version, .. } => settings.check_size(version.file.size),
            Step::Upload { file, .. } => {
                // Which of two new twins the user means cannot be known.
                let is_synced = subject.synced.as_ref().is_some_and(|synced| synced.path == file.path);
                if let Some(twin) = problems.iter().find(is_twin).filter(|_| !is_synced) {
                    return Err(Cause::NameClash(twin.path.clone()));
                }
                let would_show = format.encrypt && format.obfuscate && !format.encrypt_internal_metadata;
                let is_refused =
                    would_show && file.path.namespace() == Namespace::Hidden && !settings.expose_hidden_names;
                if is_refused { Err(Cause::NameWouldShow) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }
}
