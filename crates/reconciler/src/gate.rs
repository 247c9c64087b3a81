//! The one gate for deletions, in both directions. It holds a mass deletion until the user consents.
//!
//! Nothing can go round it. Every revision is published through [`Round::publish_revisions`], which sends each
//! deletion that is not cleared yet through the gate, and a round removes no file that is not cleared.

use std::collections::{HashMap, HashSet};

use datastructure::{DocId, LocalDoc, Metadata};
use replicator::task::blocking;
use serde::{Deserialize, Serialize};

use crate::link::{Link, Tag};
use crate::plan::{Planned, Step, Subject};
use crate::{Cause, ContentKey, Destination, Digest, Error, Round};

/// More than this many files, if they are also over a quarter of the vault.
const MANY: usize = 20;
/// Every file, in a vault of at least this many.
const SMALLEST_VAULT: usize = 3;
/// Deletions add up over this long, since a program that runs wild may take its time.
const DAY_MS: i64 = 24 * 60 * 60 * 1_000;

/// The deletions that have passed the gate in the last day without consent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentDeletions {
    outgoing: Vec<Deletion>,
    incoming: Vec<Deletion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Deletion {
    id: DocId,
    at_ms: i64,
    /// The file's bytes, if this device had them.
    digest: Option<Digest>,
}

#[derive(Clone, Copy)]
enum Direction {
    Outgoing,
    Incoming,
}

impl RecentDeletions {
    fn of(&mut self, direction: Direction) -> &mut Vec<Deletion> {
        match direction {
            Direction::Outgoing => &mut self.outgoing,
            Direction::Incoming => &mut self.incoming,
        }
    }
}

impl Direction {
    fn hold(self) -> Cause {
        match self {
            Self::Outgoing => Cause::DeletionHeld,
            Self::Incoming => Cause::RemovalHeld,
        }
    }

    fn includes(self, step: &Step) -> bool {
        matches!((self, step), (Self::Outgoing, Step::Delete { .. }) | (Self::Incoming, Step::Remove { .. }))
    }
}

/// `files` still includes the `count` that would go now, and no longer the `earlier` ones.
fn is_mass(count: usize, earlier: usize, files: usize) -> bool {
    let (together, before) = (count + earlier, files + earlier);
    (together > MANY && together * 4 > before) || (together >= SMALLEST_VAULT && count >= files)
}

impl Round {
    /// Blocks the deletions in `plan` that need the user's consent, and clears the others.
    pub(crate) async fn hold_mass_deletions(&self, plan: &mut [Planned]) -> Result<(), Error> {
        for direction in [Direction::Outgoing, Direction::Incoming] {
            let leaving: Vec<_> = plan.iter().filter(|planned| direction.includes(&planned.step)).collect();
            if leaving.is_empty() {
                continue;
            }
            let is_new = |planned: &&Planned| planned.synced.is_none() && planned.step.writes().is_some();
            let new: HashSet<_> =
                plan.iter().filter(is_new).map(|planned| Tag::of_document(&planned.id)).collect();
            // Anyone can write a link into an id, so an incoming move counts only if the new file comes with it.
            let is_move = |planned: &Planned| match &planned.step {
                Step::Delete { moved_to, .. } => matches!(moved_to, Some(Destination::Document(_))),
                Step::Remove { moved_to, .. } => moved_to.is_some_and(|document| new.contains(&document)),
                _ => false,
            };
            let deletions = leaving.iter().filter(|planned| !is_move(planned)).map(|planned| {
                (
                    self.deletion(&planned.id, planned.synced.as_ref().map(|synced| synced.digest)),
                    &planned.label[..],
                )
            });
            let mut deletions: Vec<_> = deletions.collect();
            let mut held =
                self.emptied_mounts(leaving.iter().copied().filter(|planned| !is_move(planned)))?;
            deletions.retain(|(deletion, _)| !held.contains(&deletion.id));
            held.extend(self.admit(direction, deletions, plan).await?);
            for planned in plan.iter_mut().filter(|planned| direction.includes(&planned.step)) {
                if held.contains(&planned.id) {
                    planned.step = Step::Blocked(direction.hold());
                } else {
                    self.0.tally.lock().cleared.insert(planned.id.clone());
                }
            }
        }
        Ok(())
    }

    /// The files that have gone from a mount together with all its others, as when it has been mounted over them.
    fn emptied_mounts<'a>(
        &self,
        leaving: impl Iterator<Item = &'a Planned>,
    ) -> Result<HashSet<DocId>, Error> {
        let (reconciler, mut mounts) = (&self.0.reconciler, HashMap::<_, HashSet<_>>::new());
        for planned in leaving.filter(|planned| matches!(planned.step, Step::Delete { .. })) {
            let path = planned.synced.as_ref().map(|synced| &synced.path);
            let path = path.filter(|path| !(self.0.options.is_deletion_allowed)(path.as_str()));
            if let Some(mount) = path.and_then(|path| reconciler.vault.mount_of(path)) {
                mounts.entry(mount).or_default().insert(planned.id.clone());
            }
        }
        if !mounts.is_empty() {
            for (id, record) in reconciler.ledger.records()? {
                let Some(synced) = record.synced.filter(|_| !record.left_out) else { continue };
                mounts.retain(|mount, gone| gone.contains(&id) || !synced.path.is_within(mount));
            }
        }
        Ok(mounts.into_values().flatten().collect())
    }

    /// Takes out of `docs` the documents whose deletion needs consent, returns those, and clears the others.
    pub(crate) async fn hold_revisions(&self, docs: &mut Vec<LocalDoc>) -> Result<HashSet<DocId>, Error> {
        let mut changes: HashMap<&DocId, Vec<&LocalDoc>> = HashMap::new();
        let may_delete = |doc: &&LocalDoc| {
            let is_edit_sent_on = matches!(Link::of(doc.rev()), Some(Link::Forwarded { .. }));
            let ends_a_branch = doc.tombstone || doc.body.as_file().is_none_or(|file| file.deleted);
            ends_a_branch && !is_edit_sent_on && !self.0.tally.lock().cleared.contains(&doc.id)
        };
        docs.iter().filter(may_delete).for_each(|doc| changes.entry(&doc.id).or_default().push(doc));
        let mut files = Vec::new();
        for (id, docs) in changes {
            let before = Subject::of(self.0.session.replica.tree(id)?);
            let Some(file) = before.present().next().map(|version| version.file.clone()) else { continue };
            let mut tree = before.tree;
            docs.iter().for_each(|doc| _ = tree.insert(&doc.history, doc.tombstone, Some(doc.body.clone())));
            files.extend(Subject::of(tree).present().next().is_none().then_some((id.clone(), file)));
        }
        if files.is_empty() {
            return Ok(HashSet::new());
        }
        files.sort_by(|(one, _), (other, _)| one.cmp(other));
        let staying = docs.iter().filter(|doc| !doc.tombstone).filter_map(|doc| doc.body.as_file());
        let deletions = self.other_than_moves(files.iter().map(|(id, file)| (id, &**file)), staying);
        let held = self.admit(Direction::Outgoing, deletions, &[]).await?;
        self.0
            .tally
            .lock()
            .cleared
            .extend(files.into_iter().map(|(id, _)| id).filter(|id| !held.contains(id)));
        docs.retain(|doc| !held.contains(&doc.id));
        Ok(held)
    }

    /// Whether [`Self::republish`] would need consent for the deletions among these.
    pub async fn is_mass_deletion(&self, files: &[(DocId, Metadata)]) -> Result<bool, Error> {
        let deleted = files.iter().filter(|(_, file)| file.deleted).map(|(id, file)| (id, file));
        let deletions = self.other_than_moves(deleted, files.iter().map(|(_, file)| file));
        let mut deletions = deletions.into_iter().map(|(deletion, _)| deletion).collect();
        let mut earlier = self.0.reconciler.ledger.recent_deletions()?.outgoing;
        self.add_up(Direction::Outgoing, &mut deletions, &mut earlier, &[]).await
    }

    fn other_than_moves<'a>(
        &self,
        deleted: impl Iterator<Item = (&'a DocId, &'a Metadata)>,
        others: impl Iterator<Item = &'a Metadata>,
    ) -> Vec<(Deletion, &'a str)> {
        let staying: HashSet<_> = others.filter(|file| !file.deleted).map(ContentKey::of).collect();
        let lost = deleted.filter(|(_, file)| !staying.contains(&ContentKey::of(file)));
        lost.map(|(id, file)| (self.deletion(id, None), file.bare_path())).collect()
    }

    fn deletion(&self, id: &DocId, digest: Option<Digest>) -> Deletion {
        Deletion { id: id.clone(), at_ms: self.0.options.now_ms, digest }
    }

    /// Returns the deletions that are held, and records the others. What was held once stays held until consent.
    async fn admit(
        &self,
        direction: Direction,
        deletions: Vec<(Deletion, &str)>,
        plan: &[Planned],
    ) -> Result<HashSet<DocId>, Error> {
        let ledger = &self.0.reconciler.ledger;
        let (mut recent, mut held, mut counted) = (ledger.recent_deletions()?, HashSet::new(), Vec::new());
        for (deletion, path) in deletions {
            if self.0.tally.lock().cleared.contains(&deletion.id) {
                continue;
            } else if (self.0.options.is_deletion_allowed)(path) {
                // Whoever consents has seen the vault as it is, so the sum starts afresh.
                recent.of(direction).clear();
            } else if self.0.had_problem(&deletion.id, &direction.hold()) {
                held.insert(deletion.id);
            } else {
                counted.push(deletion);
            }
        }
        if self.add_up(direction, &mut counted, recent.of(direction), plan).await? {
            held.extend(counted.into_iter().map(|deletion| deletion.id));
        } else {
            recent.of(direction).extend(counted);
        }
        if !self.0.options.dry_run {
            ledger.set_recent_deletions(&recent)?;
        }
        Ok(held)
    }

    /// Leaves in `now` and `earlier` only the deletions that count, and tells whether together they are a mass deletion.
    async fn add_up(
        &self,
        direction: Direction,
        now: &mut Vec<Deletion>,
        earlier: &mut Vec<Deletion>,
        plan: &[Planned],
    ) -> Result<bool, Error> {
        let ids: HashSet<_> = now.iter().map(|deletion| deletion.id.clone()).collect();
        earlier.retain(|old| {
            self.0.options.now_ms.abs_diff(old.at_ms) < DAY_MS as u64 && !ids.contains(&old.id)
        });
        let held = self
            .0
            .tally
            .lock()
            .pending
            .values()
            .flatten()
            .filter(|old| old.cause == direction.hold())
            .count();
        if now.is_empty() || now.len() + earlier.len() + held < SMALLEST_VAULT {
            return Ok(false);
        }
        let records = self.0.reconciler.ledger.records()?.into_iter();
        let mut files: HashMap<_, _> =
            records.filter_map(|(id, record)| Some((id, record.synced?.digest))).collect();
        // After a fetch, files are in step that have no record yet.
        files.extend(plan.iter().filter_map(|planned| match &planned.step {
            Step::Rest(Some(synced)) => Some((planned.id.clone(), synced.digest)),
            _ => None,
        }));
        // A file that has come back is no loss, or one that comes and goes would add up to a mass deletion.
        earlier.retain(|old| !files.contains_key(&old.id));
        let leaving = plan.iter().filter(|planned| direction.includes(&planned.step));
        let sizes = leaving.clone().filter_map(|planned| Some(planned.synced.as_ref()?.size)).collect();
        leaving.map(|planned| &planned.id).chain(&ids).for_each(|id| _ = files.remove(id));
        files.retain(|id, _| !self.0.had_problem(id, &direction.hold()));

        // Bytes that stay in the vault under another name were moved, not deleted.
        let mut staying: HashSet<_> = files.values().copied().collect();
        staying.extend(self.arriving(plan, &sizes, direction).await?);
        for deletions in [&mut *now, &mut *earlier] {
            deletions.retain(|deletion| deletion.digest.is_none_or(|digest| !staying.contains(&digest)));
        }
        let unheld = plan
            .iter()
            .filter(|planned| {
                direction.includes(&planned.step) && !self.0.had_problem(&planned.id, &direction.hold())
            })
            .count();
        Ok(!now.is_empty() && is_mass(now.len(), earlier.len() + held, files.len() + now.len().max(unheld)))
    }

    /// The bytes that this plan brings from the same side, where they have one of `sizes`.
    async fn arriving(
        &self,
        plan: &[Planned],
        sizes: &HashSet<u64>,
        direction: Direction,
    ) -> Result<Vec<Digest>, Error> {
        let (mut local, mut remote) = (Vec::new(), Vec::new());
        for planned in plan {
            match (direction, &planned.step) {
                (Direction::Outgoing, Step::Upload { file, .. }) if sizes.contains(&file.found.stat.size) => {
                    local.push(file.clone())
                }
                (Direction::Incoming, Step::Write { version, .. }) if sizes.contains(&version.file.size) => {
                    remote.push(version.file.clone())
                }
                _ => {}
            }
        }
        let vault = self.0.reconciler.vault.clone();
        let read = move |file: crate::plan::Seen| {
            file.digest.or_else(|| vault.open(&file.path).and_then(Digest::of).ok())
        };
        let mut digests: Vec<_> = blocking(move || local.into_iter().filter_map(read).collect()).await;
        digests.extend(self.digests(remote).await?.into_iter().flatten());
        Ok(digests)
    }
}

#[cfg(test)]
mod tests {
    use super::is_mass;

    #[test]
    fn a_mass_deletion_is_many_and_over_a_quarter_or_else_everything() {
        for (count, earlier, files, held) in [
            (20, 0, 21, false),
            (21, 0, 83, true),
            (21, 0, 84, false),
            (2, 0, 2, false),
            (3, 0, 3, true),
            (3, 0, 4, false),
            (1, 2, 1, true),
            (1, 37, 113, true),
            (1, 36, 114, false),
        ] {
            assert_eq!(is_mass(count, earlier, files), held, "{count} after {earlier}, of {files}");
        }
    }
}
