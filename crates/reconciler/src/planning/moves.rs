//! Recognising that a file was moved.
//!
//! On the wire a move is a new document and a deletion. Our deletion names the new document in its [`Link`]. An
//! official peer's move is recognised when both halves arrive together.

use replicator::ports::Replica;

use super::observe::recorded;
use super::pairing::{End, Fate, pair};
use crate::conflicts::MoveIndex;
use crate::content::Reader;
use crate::model::*;
use crate::ports::Ledger;
use crate::state::NewFiles;

/// The files that one side has changed while another has deleted or moved them.
pub(super) type Contested = [(Planned, Subject)];

pub(super) struct MoveFinder<'a> {
    pub replica: &'a dyn Replica,
    pub ledger: &'a dyn Ledger,
    pub reader: &'a Reader,
    pub new_files: &'a NewFiles,
    pub index: &'a MoveIndex,
    pub options: &'a RoundOptions,
}

impl MoveFinder<'_> {
    /// Gives each deletion that is a move its destination, and prepares each contested edit to follow its file.
    pub async fn find(&self, plan: &mut [Planned], contested: &mut Contested) -> Result<()> {
        self.find_moves_made_here(plan, contested).await?;
        self.find_official_moves(plan, contested);
        for (Planned { id, step, .. }, subject) in contested {
            // As a child of the deletion the edit would be a new file. As its sibling, it can follow the move.
            if let (Step::Upload { parent, forks, .. }, Some(base)) = (step, subject.base_rev())
                && subject.live.iter().any(|leaf| self.index.moved_to(id, leaf).is_some())
            {
                (*parent, *forks) = (Some(subject.tree.history(base)), true);
            }
        }
        Ok(())
    }

    async fn find_moves_made_here(&self, plan: &mut [Planned], contested: &mut Contested) -> Result<()> {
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
        for (Planned { id, step, .. }, subject) in contested {
            let (Some(synced), None, Some(edit)) = (&subject.synced, &subject.disk, subject.target()) else {
                continue;
            };
            let deleted = match &*step {
                Step::Delete { version, .. } => version.clone(),
                // After a fetch, the replica has the metadata only of leaves.
                _ => Version {
                    history: subject.tree.history(&synced.rev),
                    file: subject.base.clone().unwrap_or(edit.file.clone()),
                },
            };
            gone.push((&*id, synced, deleted, step));
        }
        // A file whose new name an earlier round has published is not paired again.
        let (ledger, mut unexplained) = (self.ledger, Vec::new());
        for (id, synced, version, step) in gone {
            match ledger.record(id)?.moved_to {
                Some(Destination::Document(new))
                    if recorded(&ledger.record(&new)?, &self.replica.tree(&new)?).is_some() =>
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
        self.new_files.forget(&gone.iter().map(|(id, ..)| *id).collect());
        let earlier = self.new_files.select(self.options.now_ms, |_| true);
        let (ids, files): (Vec<_>, _) = planned.chain(earlier).unzip();
        let files = self.reader.with_digests(files, sizes).await;
        let gone_ends = gone.iter().map(|(_, synced, version, _)| End {
            path: synced.path.as_str(),
            content: Some(synced.digest),
            identity: synced.identity,
            mtime: synced.stat.map_or(version.file.mtime, Stat::mtime_ms),
        });
        let new_ends = files.iter().map(|file| End {
            path: file.path.as_str(),
            content: file.digest,
            identity: Some(file.found.identity),
            mtime: file.found.stat.mtime_ms(),
        });
        let fates = pair(&Vec::from_iter(gone_ends), &Vec::from_iter(new_ends));

        for ((id, synced, version, step), fate) in gone.into_iter().zip(fates) {
            let stored = ledger.record(id)?;
            let is_alike = match fate {
                Fate::SameIdentity(index) | Fate::SameName(index) => {
                    files[index].has_bytes_of(synced)
                        || self.reader.is_edited_copy(&version.file, &files[index]).await?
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
            if let Some((_, Step::Upload { ctime, parent, link, .. })) = index.and_then(|at| new.get_mut(at))
            {
                *ctime = Some(version.file.ctime);
                // At a path that it had before, the file can meet a late edit before our deletion is published.
                // So the upload itself records where the file came from.
                if parent.is_some() {
                    *link =
                        Link::Followed { document: Tag::of_document(id), rev: Tag::of_rev(version.rev()) };
                }
            }
            if moved_to != stored.moved_to && !self.options.dry_run {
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

    /// Only a file that is new to this device can be the destination. One that was here before is a copy.
    fn find_official_moves(&self, plan: &[Planned], contested: &Contested) {
        let is_official = |leaf: &&Version| leaf.file.deleted && Link::of(leaf.rev()).is_none();
        let gone: Vec<_> = contested
            .iter()
            .filter_map(|(planned, subject)| Some((planned, subject, subject.live.iter().find(is_official)?)))
            .collect();
        if gone.is_empty() {
            return;
        }
        let new = plan.iter().filter(|planned| planned.synced.is_none());
        let new: Vec<_> = new.filter_map(|new| Some((&new.id, &new.step.writes()?.file))).collect();
        let gone_ends = gone.iter().map(|(planned, subject, deletion)| {
            // A deletion carries the time at which it was made, so the file's time comes from its parent.
            let parent = deletion.history.revs().nth(1);
            let stored = parent.and_then(|rev| stored_file(self.replica, &planned.id, &rev).ok()?);
            let file = stored.or(subject.base.clone());
            let (content, mtime) = (Some(ContentKey::of(&deletion.file)), file.map_or(0, |file| file.mtime));
            End { path: &deletion.file.path, content, identity: None, mtime }
        });
        let new_ends = new.iter().map(|(_, file)| End {
            path: &file.path,
            content: Some(ContentKey::of(file)),
            identity: None,
            mtime: file.mtime,
        });
        let fates = pair(&Vec::from_iter(gone_ends), &Vec::from_iter(new_ends));
        let moves = gone.iter().zip(fates).filter_map(|((planned, ..), fate)| match fate {
            Fate::Moved(index) => Some((planned.id.clone(), Tag::of_document(new[index].0))),
            Fate::Unclear => Some((planned.id.clone(), Tag::UNKNOWN)),
            Fate::SameIdentity(_) | Fate::SameName(_) | Fate::Deleted => None,
        });
        self.index.add_official(moves);
    }
}
