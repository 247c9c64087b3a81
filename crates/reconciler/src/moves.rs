//! Recognising that a file was moved.
//!
//! On the wire a move is a new document and a deletion. Our deletion names the new document in its [`Link`]. An
//! official peer's move is recognised when both halves arrive together.

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;

use datastructure::{DocId, Entry, Metadata};
use replicator::task::blocking;

use crate::content::{BASE_BYTES, is_kept_as_base};
use crate::gather::Work;
use crate::link::{Link, Tag};
use crate::observe::recorded;
use crate::pairing::{End, Fate, is_mostly_kept, pair};
use crate::plan::{Planned, Seen, Step, Subject};
use crate::round::Inner;
use crate::{Cause, ContentKey, Destination, Digest, Error, Mode, Record, Round, Version};

/// How long a new file, and how many of them, may turn out to be one that was moved.
const NEW_FOR_MS: i64 = 30_000;
const MOST_NEW_FILES: usize = 10_000;

impl Subject {
    /// Whether one side has changed the file while another has deleted or moved it.
    pub fn has_edit_and_deletion(&self) -> bool {
        let is_deleted_there = self.live.iter().any(|leaf| leaf.file.deleted);
        match (&self.disk, &self.synced) {
            (None, Some(synced)) => self.target().is_some_and(|version| *version.rev() != synced.rev),
            (Some(file), Some(synced)) if is_deleted_there => {
                file.digest != Some(synced.digest) || self.target().is_some()
            }
            _ => false,
        }
    }
}

impl Planned {
    /// Whether it writes a file that is gone from here, because another device has changed it.
    pub fn brings_a_file_back(&self) -> bool {
        self.synced.is_some() && matches!(self.step, Step::Write { replacing: None, .. })
    }
}

impl Inner {
    /// The link for the deletion that a move leaves behind. The file at the new path is published first.
    pub fn link_to(&self, destination: &Destination) -> Link {
        let Destination::Document(id) = destination else {
            return Link::Moved { document: Tag::UNKNOWN, rev: Tag::UNKNOWN };
        };
        let synced = self.reconciler.ledger.record(id).ok().and_then(|record| record.synced);
        Link::Moved {
            document: Tag::of_document(id),
            rev: synced.map_or(Tag::UNKNOWN, |new| Tag::of_rev(&new.rev)),
        }
    }

    /// The files in `plan` that may have been moved since the scan, or to a place that no watcher has named yet.
    /// The scan itself found the `expected` ones gone.
    pub fn vanished_unseen(
        &self,
        plan: &[Planned],
        mut expected: HashSet<DocId>,
        seen_at: &Work,
    ) -> Vec<DocId> {
        let was_scanned = |planned: &Planned| seen_at.get(&planned.id).is_some_and(|paths| !paths.is_empty());
        let has_moved_on =
            |planned: &Planned| matches!(planned.step, Step::Rest(None)) && was_scanned(planned);
        if plan.iter().any(has_moved_on) {
            expected.clear();
        }
        let is_surprise = |planned: &&Planned| match planned.step {
            Step::Delete { moved_to: None, .. } => {
                !expected.contains(&planned.id) && !self.had_problem(&planned.id, &Cause::DeletionHeld)
            }
            Step::Upload { .. } => planned.synced.is_none() && !was_scanned(planned),
            _ => planned.brings_a_file_back(),
        };
        plan.iter().filter(is_surprise).map(|planned| planned.id.clone()).collect()
    }

    pub fn note_new_file(&self, id: &DocId, file: Seen) {
        let new_files = &mut self.reconciler.memory.lock().new_files;
        if new_files.len() == MOST_NEW_FILES {
            new_files.pop_front();
        }
        if !self.session.began_without_chunks() {
            new_files.push_back((self.options.now_ms, id.clone(), file));
        }
    }

    /// The files that earlier rounds sent as new a moment ago, unless they are among the `gone`.
    pub fn new_files(&self, gone: &HashSet<&DocId>) -> Vec<(DocId, Seen)> {
        let new_files = &mut self.reconciler.memory.lock().new_files;
        new_files.retain(|(sent_ms, id, _)| self.options.now_ms - sent_ms < NEW_FOR_MS && !gone.contains(id));
        new_files.iter().map(|(_, id, file)| (id.clone(), file.clone())).collect()
    }
}

impl Step {
    pub fn moves_to(&self) -> Option<&Destination> {
        match self {
            Self::Delete { moved_to, .. } => moved_to.as_ref(),
            _ => None,
        }
    }
}

impl Round {
    /// Marks the deletions in `plan` that are moves, and gives the step for each `contested` file.
    pub(crate) async fn find_moves(
        &self,
        plan: &mut [Planned],
        contested: Vec<(Planned, Subject)>,
    ) -> Result<Vec<(Planned, Subject, Step)>, Error> {
        let mut decided: Vec<_> = contested
            .into_iter()
            .map(|(planned, subject)| {
                let step = subject.decide(Mode::TwoWay);
                (planned, subject, step)
            })
            .collect();
        self.find_moves_made_here(plan, &mut decided).await?;
        self.find_official_moves(plan, &decided);
        for (planned, subject, step) in &mut decided {
            let is_moved = subject.live.iter().any(|leaf| self.moved_to(&planned.id, leaf).is_some());
            // On top of the deletion the edit would be a new file. Beside it, it can follow the move.
            if let (Step::Upload { parent, forks, .. }, Some(synced), true) =
                (step, &subject.synced, is_moved)
            {
                (*parent, *forks) = (Some(subject.tree.history(&synced.rev)), true);
            }
        }
        Ok(decided)
    }

    async fn find_moves_made_here(
        &self,
        plan: &mut [Planned],
        contested: &mut [(Planned, Subject, Step)],
    ) -> Result<(), Error> {
        let (mut gone, mut new) = (Vec::new(), Vec::new());
        for Planned { id, step, synced, .. } in plan {
            match (&*step, &*synced) {
                (Step::Delete { version, .. }, Some(synced)) => {
                    gone.push((&*id, synced, version.clone(), step))
                }
                (Step::Upload { .. }, None) => new.push((&*id, step)),
                _ => {}
            }
        }
        for (planned, subject, step) in contested {
            let (Some(synced), None, Some(edit)) = (&subject.synced, &subject.disk, subject.target()) else {
                continue;
            };
            let deleted = match &*step {
                Step::Delete { version, .. } => version.clone(),
                // After a fetch, only the metadata of leaves is here.
                _ => Version {
                    history: subject.tree.history(&synced.rev),
                    file: subject.shown.clone().unwrap_or(edit.file.clone()),
                },
            };
            gone.push((&planned.id, synced, deleted, step));
        }
        // A file whose new name an earlier round has published must not compete for another.
        let (ledger, mut unexplained) = (&self.0.reconciler.ledger, Vec::new());
        for (id, synced, version, step) in gone {
            match ledger.record(id)?.moved_to {
                Some(Destination::Document(new))
                    if recorded(&ledger.record(&new)?, &self.0.session.replica.tree(&new)?).is_some() =>
                {
                    *step = Step::Delete { version, moved_to: Some(Destination::Document(new)) }
                }
                _ => unexplained.push((id, synced, version, step)),
            }
        }
        let gone = unexplained;
        if gone.is_empty() {
            return Ok(());
        }
        let sizes = gone.iter().map(|(_, synced, ..)| synced.size).collect();
        let planned = new.iter().filter_map(|(id, step)| Some(((*id).clone(), step.uploads()?.clone())));
        let earlier = self.0.new_files(&gone.iter().map(|(id, ..)| *id).collect());
        let (ids, files): (Vec<_>, _) = planned.chain(earlier).unzip();
        let files = self.with_digests(files, sizes).await;
        let gone_ends = gone.iter().map(|(_, synced, version, _)| End {
            path: synced.path.as_str(),
            content: Some(synced.digest),
            identity: synced.identity,
            mtime: synced.stat.map_or(version.file.mtime, |stat| stat.mtime / 1_000_000),
        });
        let new_ends = files.iter().map(|file| End {
            path: file.path.as_str(),
            content: file.digest,
            identity: Some(file.found.identity),
            mtime: file.found.stat.mtime / 1_000_000,
        });
        let fates = pair(&gone_ends.collect::<Vec<_>>(), &new_ends.collect::<Vec<_>>());

        for ((id, synced, version, step), fate) in gone.into_iter().zip(fates) {
            let stored = ledger.record(id)?;
            let is_alike = match fate {
                Fate::SameIdentity(index) | Fate::SameName(index) => {
                    files[index].digest == Some(synced.digest)
                        || self.is_edited_copy(&version.file, &files[index]).await?
                }
                _ => true,
            };
            let index = match fate {
                Fate::Moved(index) | Fate::SameIdentity(index) if is_alike => Some(index),
                _ => None,
            };
            let found = index.map(|index| Destination::Document(ids[index].clone()));
            let is_unclear = is_alike && matches!(fate, Fate::Unclear | Fate::SameName(_));
            let unclear = is_unclear.then_some(Destination::Unclear);
            let moved_to = found.or(stored.moved_to.clone()).or(unclear);
            if let Some((_, Step::Upload { ctime, parent, link, .. })) =
                index.and_then(|index| new.get_mut(index))
            {
                *ctime = Some(version.file.ctime);
                // Back at an earlier path it can meet a late edit before the deletion says where it came from.
                if parent.is_some() {
                    *link =
                        Link::Followed { document: Tag::of_document(id), rev: Tag::of_rev(version.rev()) };
                }
            }
            if moved_to != stored.moved_to && !self.0.options.dry_run {
                ledger.set_record(id, &Record { moved_to: moved_to.clone(), ..stored })?;
            }
            if moved_to.is_some() {
                *step = Step::Delete { version, moved_to };
            }
        }
        for ((_, step), seen) in new.into_iter().zip(files) {
            if let Step::Upload { file, .. } = step {
                *file = seen;
            }
        }
        Ok(())
    }

    /// A new attachment is otherwise first read when it is sent.
    async fn with_digests(&self, mut files: Vec<Seen>, sizes: HashSet<u64>) -> Vec<Seen> {
        let vault = self.0.reconciler.vault.clone();
        blocking(move || {
            for file in files.iter_mut().filter(|file| sizes.contains(&file.found.stat.size)) {
                file.digest = file.digest.or_else(|| vault.open(&file.path).and_then(Digest::of).ok());
            }
            files
        })
        .await
    }

    /// Whether the file `new` has at least half of the text of `old`.
    pub(crate) async fn is_edited_copy(&self, old: &Arc<Metadata>, new: &Seen) -> Result<bool, Error> {
        if !is_kept_as_base(old) || new.found.stat.size > BASE_BYTES {
            return Ok(false);
        }
        let Some(Ok(old)) = self.read(vec![old.clone()]).await?.pop() else { return Ok(false) };
        let (vault, path) = (self.0.reconciler.vault.clone(), new.path.clone());
        Ok(blocking(move || {
            let mut new = Vec::new();
            let read = vault.open(&path).and_then(|file| file.take(BASE_BYTES).read_to_end(&mut new));
            read.is_ok() && is_mostly_kept(&old, &new)
        })
        .await)
    }

    /// Only a file that is new to this device counts, since one that was there all along is a copy.
    fn find_official_moves(&self, plan: &[Planned], contested: &[(Planned, Subject, Step)]) {
        let is_official = |leaf: &&Version| leaf.file.deleted && Link::of(leaf.rev()).is_none();
        let gone: Vec<_> = contested
            .iter()
            .filter_map(|(planned, subject, _)| {
                Some((planned, subject, subject.live.iter().find(is_official)?))
            })
            .collect();
        if gone.is_empty() {
            return;
        }
        let new: Vec<_> = plan
            .iter()
            .filter(|planned| planned.synced.is_none())
            .filter_map(|planned| Some((&planned.id, &planned.step.writes()?.file)))
            .collect();
        let gone_ends = gone.iter().map(|(planned, subject, deletion)| {
            // A deletion has the time at which it was made.
            let deleted = deletion.history.revs().nth(1);
            let entry = deleted.and_then(|rev| self.0.session.replica.entry(&planned.id, &rev).ok()?);
            let file = entry.as_ref().and_then(Entry::as_file).or(subject.shown.as_deref());
            let (content, mtime) = (Some(ContentKey::of(&deletion.file)), file.map_or(0, |file| file.mtime));
            End { path: &deletion.file.path, content, identity: None, mtime }
        });
        let new_ends = new.iter().map(|(_, file)| End {
            path: &file.path,
            content: Some(ContentKey::of(file)),
            identity: None,
            mtime: file.mtime,
        });
        let fates = pair(&gone_ends.collect::<Vec<_>>(), &new_ends.collect::<Vec<_>>());
        let moves = gone.iter().zip(fates).filter_map(|((planned, ..), fate)| match fate {
            Fate::Moved(index) => Some((planned.id.clone(), Tag::of_document(new[index].0))),
            Fate::Unclear => Some((planned.id.clone(), Tag::UNKNOWN)),
            Fate::SameIdentity(_) | Fate::SameName(_) | Fate::Deleted => None,
        });
        self.0.tally.lock().moves.extend(moves);
    }
}
