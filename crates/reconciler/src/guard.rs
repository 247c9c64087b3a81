//! The hold on mass deletion, in both directions.

use std::collections::{HashMap, HashSet};

use datastructure::DocId;
use replicator::task::blocking;

use crate::plan::{Planned, Step};
use crate::{Cause, Digest, Error, Mode, Round};

/// More than this many files, if they are also over a quarter of the vault.
const MANY: usize = 20;
/// Every file, in a vault of at least this many.
const SMALLEST_VAULT: usize = 3;
/// Deletions that follow each other this closely count together, since a daemon sees a long one in parts.
const BURST_MS: i64 = 60_000;

/// The deletions of the last moments in one direction.
#[derive(Clone, Default)]
pub(crate) struct Burst {
    ids: HashSet<DocId>,
    last_ms: i64,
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

fn is_mass(count: usize, earlier: usize, files: usize) -> bool {
    let (together, before) = (count + earlier, files + earlier);
    (together > MANY && together * 4 > before) || (count >= SMALLEST_VAULT && count >= files)
}

impl Round {
    /// Blocks the deletions in `plan` that need the user's consent. What was held once stays held until then.
    pub(crate) async fn hold_mass_deletions(&self, plan: &mut [Planned]) -> Result<(), Error> {
        if matches!(self.0.options.mode, Mode::Joining(_)) {
            return Ok(());
        }
        for direction in [Direction::Outgoing, Direction::Incoming] {
            let mut deletions = Vec::new();
            for (index, planned) in
                plan.iter_mut().enumerate().filter(|(_, planned)| direction.includes(&planned.step))
            {
                if (self.0.options.is_deletion_allowed)(&planned.label) {
                    continue;
                }
                if self.0.had_problem(&planned.id, &direction.hold()) {
                    planned.step = Step::Blocked(direction.hold());
                } else {
                    deletions.push(index);
                }
            }
            for index in self.mass_deletions(plan, deletions, direction).await? {
                plan[index].step = Step::Blocked(direction.hold());
            }
        }
        Ok(())
    }

    async fn mass_deletions(
        &self,
        plan: &[Planned],
        mut deletions: Vec<usize>,
        direction: Direction,
    ) -> Result<Vec<usize>, Error> {
        if deletions.is_empty() {
            return Ok(deletions);
        }
        let (memory, now_ms) = (&self.0.reconciler.memory, self.0.options.now_ms);
        let burst = memory.lock().bursts[direction as usize].clone();
        let mut ids = if now_ms - burst.last_ms < BURST_MS { burst.ids } else { HashSet::new() };

        let mut files = usize::MAX / 2;
        if deletions.len() + ids.len() >= SMALLEST_VAULT {
            let records = self.0.reconciler.ledger.records()?.into_iter();
            let mut digests: HashMap<_, _> =
                records.filter_map(|(id, record)| Some((id, record.synced?.digest))).collect();
            files = digests.len();
            // A file that has come back is no loss, or one that comes and goes would add up to a mass deletion.
            ids.retain(|id| !digests.contains_key(id) || self.0.had_problem(id, &direction.hold()));
            for leaving in plan.iter().filter(|planned| direction.includes(&planned.step)) {
                digests.remove(&leaving.id);
            }
            // Bytes that stay in the vault under another name were moved, not deleted.
            let sizes =
                deletions.iter().filter_map(|&index| Some(plan[index].synced.as_ref()?.size)).collect();
            let mut staying: HashSet<_> = digests.into_values().collect();
            staying.extend(self.arriving(plan, &sizes, direction).await?);
            deletions.retain(|&index| {
                plan[index].synced.as_ref().is_none_or(|synced| !staying.contains(&synced.digest))
            });
        }
        let earlier = ids.len();
        if !self.0.options.dry_run {
            ids.extend(deletions.iter().map(|&index| plan[index].id.clone()));
            memory.lock().bursts[direction as usize] = Burst { ids, last_ms: now_ms };
        }
        Ok(if is_mass(deletions.len(), earlier, files) { deletions } else { Vec::new() })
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
            (1, 37, 113, true),
            (1, 36, 114, false),
        ] {
            assert_eq!(is_mass(count, earlier, files), held, "{count} after {earlier}, of {files}");
        }
    }
}
