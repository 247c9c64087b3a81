use std::collections::BTreeMap;

use datastructure::{DocId, Rev, Seq};
use serde::Serialize;

use crate::garbage::Garbage;
use crate::ports::Inventory;
use crate::{Devices, GcError, Reachable, Retention, Step, reachability};

/// A confirmed collection, for [`Gc::apply`](crate::Gc::apply). Applying it late is safe: chunks that have come into
/// use since are spared.
pub struct Plan {
    pub(crate) devices: Devices,
    pub(crate) garbage: Garbage,
    pub(crate) expired: BTreeMap<DocId, Rev>,
    /// How far the feed has been read.
    pub(crate) marked_to: Seq,
}

/// What a plan would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Summary {
    /// The devices, for warnings.
    pub devices: Devices,
    /// How many chunks are live.
    pub chunks: u64,
    /// How many of them no file needs.
    pub unreachable: u64,
    /// Their size, as far as the inventory knows it.
    pub unreachable_bytes: u64,
    /// How many soft-deleted files would be tombstoned.
    pub expired_files: u64,
}

impl Plan {
    /// What applying it would do.
    pub fn summary(&self) -> Summary {
        Summary {
            devices: self.devices.clone(),
            chunks: self.garbage.listed(),
            unreachable: self.garbage.chunks().count() as u64,
            unreachable_bytes: self.garbage.chunks().map(|(_, bytes)| bytes).fold(0, u64::saturating_add),
            expired_files: self.expired.len() as u64,
        }
    }

    /// Spares every chunk and deleted file whose id `is_agreed` does not accept.
    pub fn limit_to(&mut self, is_agreed: impl Fn(&str) -> bool) {
        let expiring = self.expired.len();
        self.expired.retain(|id, _| is_agreed(id.as_str()));
        // A deleted file that now stays still needs its chunks, and nothing records which those are.
        let spares_all = self.expired.len() < expiring;
        self.garbage.spare_unless(|id| !spares_all && is_agreed(id));
    }

    /// Lists the chunks before it reads any metadata. Writers send chunks first, so one that arrives later, ahead of
    /// its metadata, is never a candidate.
    pub(crate) async fn mark(
        inventory: &dyn Inventory,
        devices: Devices,
        retention: Retention,
    ) -> Result<Self, GcError> {
        let garbage = Garbage::list(inventory).await.map_err(Step::Mark.failed())?;
        let mut plan = Self { devices, garbage, expired: BTreeMap::new(), marked_to: Seq::start() };
        plan.catch_up(inventory, retention).await?;
        Ok(plan)
    }

    /// Reads the rest of the feed, and spares the chunks that its documents need.
    pub(crate) async fn catch_up(
        &mut self,
        inventory: &dyn Inventory,
        retention: Retention,
    ) -> Result<(), GcError> {
        let visit = |id: &DocId, reachable: Reachable<'_>| {
            reachable.chunks.iter().for_each(|chunk| _ = self.garbage.spare(chunk));
            match reachable.expired {
                Some(rev) => self.expired.insert(id.clone(), rev.clone()),
                None => self.expired.remove(id),
            };
        };
        read_feed(inventory, &mut self.marked_to, retention, Step::Mark, visit).await
    }
}

/// Visits every readable document up to the end of the feed. Then it fails if any document was unreadable.
pub(crate) async fn read_feed(
    inventory: &dyn Inventory,
    since: &mut Seq,
    retention: Retention,
    step: Step,
    mut visit: impl FnMut(&DocId, Reachable<'_>),
) -> Result<(), GcError> {
    let mut complete = Ok(());
    loop {
        let page = inventory.documents(since).await.map_err(step.failed())?;
        for (id, tree) in &page.documents {
            match reachability(tree, retention) {
                Ok(reachable) => visit(id, reachable),
                Err(source) => {
                    let after_sweep = step > Step::Sweep;
                    complete = complete.and(Err(GcError::IncompleteMark {
                        document: id.clone(),
                        source,
                        after_sweep,
                    }));
                }
            }
        }
        *since = page.next;
        if page.last {
            return complete;
        }
    }
}
