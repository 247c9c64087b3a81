//! The one gate for deletions, in both directions. It holds a mass deletion until the user consents.
//!
//! No deletion can avoid it: the publisher passes every revision through [`Gate::hold_revisions`], and the applier
//! removes only files that the gate has cleared.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datastructure::{DocId, LocalDoc, Metadata};
use derive_new::new;
use parking_lot::Mutex;
use replicator::ports::Replica;

use crate::content::Reader;
use crate::model::*;
use crate::ports::{Ledger, Vault};
use crate::state::Outcomes;

/// Deleting more files than this is a mass deletion, if they are also over a quarter of the vault.
const MANY: usize = 20;
/// Deleting every file is a mass deletion, in a vault of at least this many.
const SMALLEST_VAULT: usize = 3;
/// Deletions add up over this long, since a runaway program may delete slowly.
const DAY_MS: u64 = 24 * 60 * 60 * 1_000;

#[derive(new)]
pub(crate) struct Gate {
    replica: Arc<dyn Replica>,
    vault: Arc<dyn Vault>,
    ledger: Arc<dyn Ledger>,
    reader: Arc<Reader>,
    outcomes: Arc<Outcomes>,
    options: Arc<RoundOptions>,
    /// The documents whose deletion has passed in this round.
    #[new(default)]
    cleared: Mutex<HashSet<DocId>>,
}

#[derive(Clone, Copy)]
enum Direction {
    Outgoing,
    Incoming,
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

/// `files` is the size of the vault before these `count` deletions and after the `earlier` ones.
fn is_mass(count: usize, earlier: usize, files: usize) -> bool {
    let (together, before) = (count + earlier, files + earlier);
    (together > MANY && together * 4 > before) || (together >= SMALLEST_VAULT && count >= files)
}

impl Gate {
    pub fn is_cleared(&self, id: &DocId) -> bool {
        self.cleared.lock().contains(id)
    }

    /// Blocks the deletions in `plan` that need the user's consent, and clears the others.
    pub async fn hold_steps(&self, plan: &mut [Planned]) -> Result<()> {
        for direction in [Direction::Outgoing, Direction::Incoming] {
            let mut leaving: Vec<_> =
                plan.iter().filter(|planned| direction.includes(&planned.step)).collect();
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
            // No device has deleted a stray file, and it is kept for ever.
            let is_stray =
                |planned: &Planned| planned.synced.is_none() && (self.options.server_wins)(&planned.label);
            leaving.retain(|planned| !is_move(planned) && !is_stray(planned));
            let mut held = self.emptied_mounts(&leaving)?;
            let deletions = leaving.iter().filter(|planned| !held.contains(&planned.id)).map(|planned| {
                let digest = planned.synced.as_ref().map(|synced| synced.digest);
                (self.deletion(&planned.id, digest), &planned.label[..])
            });
            let deletions = deletions.collect();
            held.extend(self.admit(direction, deletions, plan).await?);
            for planned in plan.iter_mut().filter(|planned| direction.includes(&planned.step)) {
                if held.contains(&planned.id) {
                    planned.step = Step::Blocked(direction.hold());
                } else {
                    self.cleared.lock().insert(planned.id.clone());
                }
            }
        }
        Ok(())
    }

    /// The files of each mount from which every file has gone, as when something else was mounted over it.
    fn emptied_mounts(&self, leaving: &[&Planned]) -> Result<HashSet<DocId>> {
        let mut mounts = HashMap::<_, HashSet<_>>::new();
        for planned in leaving.iter().filter(|planned| matches!(planned.step, Step::Delete { .. })) {
            let path = planned.synced.as_ref().map(|synced| &synced.path);
            let path = path.filter(|path| !(self.options.is_deletion_allowed)(path.as_str()));
            if let Some(mount) = path.and_then(|path| self.vault.mount_of(path)) {
                mounts.entry(mount).or_default().insert(planned.id.clone());
            }
        }
        if !mounts.is_empty() {
            for (id, record) in self.ledger.records()? {
                let Some(synced) = record.synced.filter(|_| !record.left_out) else { continue };
                mounts.retain(|mount, gone| gone.contains(&id) || !synced.path.is_within(mount));
            }
        }
        Ok(mounts.into_values().flatten().collect())
    }

    /// Removes from `docs` the documents whose deletion needs consent, and returns their ids. Clears the others.
    pub async fn hold_revisions(&self, docs: &mut Vec<LocalDoc>) -> Result<HashSet<DocId>> {
        let mut changes: HashMap<&DocId, Vec<&LocalDoc>> = HashMap::new();
        let may_delete = |doc: &&LocalDoc| {
            let is_forwarded_edit = matches!(Link::of(doc.rev()), Some(Link::Forwarded { .. }));
            let ends_a_branch = doc.tombstone || doc.body.as_file().is_none_or(|file| file.deleted);
            ends_a_branch && !is_forwarded_edit && !self.is_cleared(&doc.id)
        };
        docs.iter().filter(may_delete).for_each(|doc| changes.entry(&doc.id).or_default().push(doc));
        let mut files = Vec::new();
        for (id, docs) in changes {
            let before = Subject::of(self.replica.tree(id)?);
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
        self.cleared.lock().extend(files.into_iter().map(|(id, _)| id).filter(|id| !held.contains(id)));
        docs.retain(|doc| !held.contains(&doc.id));
        Ok(held)
    }

    /// Whether the deletions among `files` would need consent. It records nothing.
    pub async fn is_mass_deletion(&self, files: &[(DocId, Metadata)]) -> Result<bool> {
        let deleted = files.iter().filter(|(_, file)| file.deleted).map(|(id, file)| (id, file));
        let deletions = self.other_than_moves(deleted, files.iter().map(|(_, file)| file));
        let mut deletions = deletions.into_iter().map(|(deletion, _)| deletion).collect();
        let mut earlier = self.ledger.recent_deletions()?.outgoing;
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
        Deletion { id: id.clone(), at_ms: self.options.now_ms, digest }
    }

    /// Returns the deletions that are held, and records the others. What was held once stays held until consent.
    async fn admit(
        &self,
        direction: Direction,
        deletions: Vec<(Deletion, &str)>,
        plan: &[Planned],
    ) -> Result<HashSet<DocId>> {
        let (mut recent, mut held, mut counted) =
            (self.ledger.recent_deletions()?, HashSet::new(), Vec::new());
        let earlier = match direction {
            Direction::Outgoing => &mut recent.outgoing,
            Direction::Incoming => &mut recent.incoming,
        };
        for (deletion, path) in deletions {
            if self.is_cleared(&deletion.id) {
                continue;
            } else if (self.options.is_deletion_allowed)(path) {
                // A user who consents has seen the vault as it is, so earlier deletions stop counting.
                earlier.clear();
            } else if self.outcomes.has_problem(&deletion.id, &direction.hold()) {
                held.insert(deletion.id);
            } else {
                counted.push(deletion);
            }
        }
        if self.add_up(direction, &mut counted, earlier, plan).await? {
            held.extend(counted.into_iter().map(|deletion| deletion.id));
        } else {
            earlier.extend(counted);
        }
        if !self.options.dry_run {
            self.ledger.set_recent_deletions(&recent)?;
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
    ) -> Result<bool> {
        let ids: HashSet<_> = now.iter().map(|deletion| deletion.id.clone()).collect();
        earlier.retain(|old| self.options.now_ms.abs_diff(old.at_ms) < DAY_MS && !ids.contains(&old.id));
        let held = self.outcomes.count_problems(&direction.hold());
        if now.is_empty() || now.len() + earlier.len() + held < SMALLEST_VAULT {
            return Ok(false);
        }
        let records = self.ledger.records()?.into_iter();
        let mut files: HashMap<_, _> =
            records.filter_map(|(id, record)| Some((id, record.synced?.digest))).collect();
        // After a fetch, files are in step that have no record yet.
        files.extend(plan.iter().filter_map(|planned| match &planned.step {
            Step::InSync(Some(synced)) => Some((planned.id.clone(), synced.digest)),
            _ => None,
        }));
        // A file that has come back stops counting. Otherwise one that comes and goes would add up to a mass deletion.
        earlier.retain(|old| !files.contains_key(&old.id));
        let leaving = plan.iter().filter(|planned| direction.includes(&planned.step));
        let sizes: HashSet<_> =
            leaving.clone().filter_map(|planned| Some(planned.synced.as_ref()?.size)).collect();
        leaving.clone().map(|planned| &planned.id).chain(&ids).for_each(|id| _ = files.remove(id));
        let is_held = |id: &DocId| self.outcomes.has_problem(id, &direction.hold());
        files.retain(|id, _| !is_held(id));

        // Bytes that stay in the vault under another name were moved, not deleted.
        let mut staying: HashSet<_> = files.values().copied().collect();
        staying.extend(self.arriving(plan, sizes, direction).await?);
        for deletions in [&mut *now, &mut *earlier] {
            deletions.retain(|deletion| deletion.digest.is_none_or(|digest| !staying.contains(&digest)));
        }
        let unheld = leaving.filter(|planned| planned.synced.is_some() && !is_held(&planned.id)).count();
        Ok(!now.is_empty() && is_mass(now.len(), earlier.len() + held, files.len() + now.len().max(unheld)))
    }

    /// The digests of the files that `plan` transfers in `direction`, and that have one of `sizes`.
    async fn arriving(
        &self,
        plan: &[Planned],
        sizes: HashSet<u64>,
        direction: Direction,
    ) -> Result<Vec<Digest>> {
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
        let local = self.reader.with_digests(local, sizes).await.into_iter().filter_map(|file| file.digest);
        Ok(self.reader.digests(remote).await?.into_iter().flatten().chain(local).collect())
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
