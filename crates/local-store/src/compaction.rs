//! Giving space back: forgetting documents, and rewriting packs without the bodies that nobody needs.

use datastructure::{DocId, Rev, RevTree};

use crate::database::PAGE;
use crate::pack::Appendix;
use crate::{Body, Database, PackId, StoreError};

/// Writers wait while this much is copied.
const STEP_BYTES: u64 = 4 << 20;
/// Below this a compaction cannot be worth its cost.
const SLACK_BYTES: u64 = 4 << 20;

impl Database {
    /// Removes documents without a trace. Their bodies stay in the packs until [`Self::compact`].
    pub fn purge(&self, ids: &[DocId]) -> Result<(), StoreError> {
        let _writing = self.writers.write();
        let mut header = self.recount_after_torn_write()?;
        // An entry beyond the header has the totals recounted if this write is torn.
        header.counts.seq += 1;
        self.list(&[(header.counts.seq, DocId::new(""))])?;
        let mut superseded = vec![header.counts.seq];
        for id in ids {
            if let Some(stored) = self.get(id)? {
                header.counts.tally(&stored.tree, -1);
                self.set_record(id, None)?;
                superseded.push(stored.seq);
            }
        }
        self.set_header(header)?;
        self.unlist(superseded)
    }

    /// Copies into a new pack the body of each leaf and of its nearest `ancestors`, then deletes the old packs.
    ///
    /// Reads and writes go on meanwhile. If it is interrupted, the next compaction finishes the work.
    pub fn compact(&self, ancestors: usize) -> Result<(), StoreError> {
        let _compacting = self.compactor.lock();
        // Beginning anew each time, a compaction that always fails at one body would fill the disk with copies.
        let unfinished = self.header.read().generation;
        if self.packs()?.iter().any(|(pack, _)| pack.generation < unfinished) {
            self.move_into(unfinished, ancestors)?;
        }
        let generation = {
            let _writing = self.writers.write();
            let mut header = self.recount_after_torn_write()?;
            header.generation += 1;
            self.set_header(header)?;
            header.generation
        };
        self.move_into(generation, ancestors)?;
        self.mark_compact()
    }

    /// Takes the packs' present size as the one that [`Self::has_doubled`] compares with.
    pub fn mark_compact(&self) -> Result<(), StoreError> {
        let _writing = self.writers.write();
        let mut header = self.recount_after_torn_write()?;
        header.compacted_bytes = self.pack_bytes()?;
        self.set_header(header)
    }

    /// Whether the packs have doubled since the last compaction.
    pub fn has_doubled(&self) -> Result<bool, StoreError> {
        Ok(self.pack_bytes()? > 2 * self.header.read().compacted_bytes + SLACK_BYTES)
    }

    /// Whether a compaction is running.
    pub fn is_compacting(&self) -> bool {
        self.compactor.is_locked()
    }

    /// The size of the packs.
    pub fn pack_bytes(&self) -> Result<u64, StoreError> {
        Ok(self.packs()?.iter().map(|(_, size)| size).sum())
    }

    fn packs(&self) -> Result<Vec<(PackId, u64)>, StoreError> {
        Ok(self.medium.packs()?.into_iter().filter(|(pack, _)| pack.database == self.number).collect())
    }

    fn move_into(&self, generation: u32, ancestors: usize) -> Result<(), StoreError> {
        let mut start = Some(String::new());
        while let Some(from) = start {
            start = self.move_bodies(&from, PackId { database: self.number, generation }, ancestors)?;
            self.medium.flush()?;
        }
        for (pack, _) in self.packs()?.into_iter().filter(|(pack, _)| pack.generation < generation) {
            self.medium.remove_pack(pack)?;
        }
        Ok(())
    }

    /// Moves one step's worth, and returns the id to go on from.
    fn move_bodies(&self, start: &str, pack: PackId, ancestors: usize) -> Result<Option<String>, StoreError> {
        let _writing = self.writers.write();
        let (mut appendix, mut moved, mut next) = (Appendix::new(pack), Vec::new(), None);
        for (seen, document) in self.documents(start).enumerate() {
            let (id, mut stored) = document?;
            if seen >= PAGE || appendix.size() >= STEP_BYTES {
                next = Some(id.to_string());
                break;
            }
            let mut bodies = stored.tree.nodes().iter().filter_map(|node| node.body);
            if bodies.all(|body| body.generation == pack.generation) {
                continue;
            }
            let wanted = near_a_leaf(&stored.tree, ancestors);
            stored.tree = stored.tree.try_map(|rev, body| match wanted.binary_search(&rev) {
                Ok(_) => {
                    let bytes = body.read(&*self.medium, self.number)?;
                    appendix.push(bytes.ok_or(StoreError::Damaged("a pack is missing"))?).map(Some)
                }
                Err(_) => Ok(None),
            })?;
            moved.push((id, stored));
        }
        let offset = appendix.write(&*self.medium)?;
        for (id, mut stored) in moved {
            stored.tree = stored.tree.try_map(|_, body| Ok::<_, StoreError>(Some(body.at(offset))))?;
            self.set_record(&id, Some(&stored))?;
        }
        Ok(next)
    }
}

/// Sorted.
fn near_a_leaf(tree: &RevTree<Body>, ancestors: usize) -> Vec<&Rev> {
    let lineages =
        tree.leaves().into_iter().flat_map(|leaf| tree.lineage(&leaf.rev).take(ancestors.saturating_add(1)));
    let mut revs: Vec<_> = lineages.map(|node| &node.rev).collect();
    revs.sort();
    revs
}
