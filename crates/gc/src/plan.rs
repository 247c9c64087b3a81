use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use datastructure::{ChunkId, DocId, Family, Rev, Seq};
use futures_util::{Stream, TryStreamExt, stream};
use serde::Serialize;

use crate::ports::{BoxError, Inventory, StoredChunk};
use crate::{Devices, GcError, Reachable, Retention, Step, reachability};

/// A confirmed collection, for [`Gc::apply`](crate::Gc::apply). It may be applied late: it can only shrink.
pub struct Plan {
    pub(crate) devices: Devices,
    pub(crate) chunks: u64,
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
    /// Live chunks.
    pub chunks: u64,
    /// Those that nothing needs.
    pub unreachable: u64,
    /// Their size, as far as the inventory knows it.
    pub unreachable_bytes: u64,
    /// Soft-deleted files to end.
    pub expired_files: u64,
}

impl Plan {
    /// What applying it would do.
    pub fn summary(&self) -> Summary {
        Summary {
            devices: self.devices.clone(),
            chunks: self.chunks,
            unreachable: self.garbage.chunks.len() as u64,
            unreachable_bytes: self
                .garbage
                .chunks
                .values()
                .map(|chunk| chunk.bytes)
                .fold(0, u64::saturating_add),
            expired_files: self.expired.len() as u64,
        }
    }

    /// Lists the chunks before it reads any metadata. Writers send chunks first, so one that arrives later, ahead of
    /// its metadata, is never a candidate.
    pub(crate) async fn mark(
        inventory: &dyn Inventory,
        devices: Devices,
        retention: Retention,
    ) -> Result<Self, GcError> {
        let (mut garbage, mut chunks) = (Garbage::default(), 0);
        let mut pages = std::pin::pin!(chunk_pages(inventory));
        while let Some(page) = pages.try_next().await.map_err(Step::Mark.failed())? {
            chunks += page.len() as u64;
            page.iter().for_each(|chunk| garbage.insert(chunk));
        }
        let mut plan = Self { devices, chunks, garbage, expired: BTreeMap::new(), marked_to: Seq::start() };
        plan.catch_up(inventory, retention).await?;
        Ok(plan)
    }

    /// Spares whatever the feed names beyond the point already read.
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

/// Visits every readable document to the end of the feed, and then reports the first that was not.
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

pub(crate) fn chunk_pages(
    inventory: &dyn Inventory,
) -> impl Stream<Item = Result<Vec<StoredChunk>, BoxError>> {
    stream::try_unfold(None, move |after: Option<ChunkId>| async move {
        let mut page = inventory.chunks(after).await?;
        let Some(last) = page.last().map(|chunk| chunk.id.clone()) else { return Ok(None) };
        page.retain(|chunk| DocId::from(chunk.id.clone()).family() == Family::Chunk);
        Ok(Some((page, Some(last))))
    })
}

/// Chunks by keyed 64-bit fingerprints, 24 bytes each. Two listed ids with one fingerprint are spared together;
/// for any other chunk to be taken, the fingerprints of both its id and its revision would have to collide.
#[derive(Default)]
pub(crate) struct Garbage {
    key: RandomState,
    chunks: HashMap<u64, Candidate>,
}

struct Candidate {
    revision: u64,
    bytes: u64,
}

impl Garbage {
    fn insert(&mut self, StoredChunk { id, rev, bytes }: &StoredChunk) {
        let candidate = Candidate { revision: self.key.hash_one((id, rev)), bytes: *bytes };
        self.chunks.insert(self.key.hash_one(id.as_str()), candidate);
    }

    /// Tells whether it was garbage until now.
    pub fn spare(&mut self, id: &str) -> bool {
        self.chunks.remove(&self.key.hash_one(id)).is_some()
    }

    /// The size of a chunk that is garbage at this winning revision. A newer one means that someone wants it.
    pub fn size(&self, id: &ChunkId, winner: &Rev) -> Option<u64> {
        let candidate = self.chunks.get(&self.key.hash_one(id.as_str()))?;
        (candidate.revision == self.key.hash_one((id, winner))).then_some(candidate.bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }
}
