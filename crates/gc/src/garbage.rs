use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use datastructure::{ChunkId, DocId, Family, Rev};

use crate::ports::{BoxError, Inventory, StoredChunk};

/// Every chunk that was live, and whether anything has been found to need it.
#[derive(Default)]
pub(crate) struct Garbage {
    /// All ids in one string, to save memory: there can be millions.
    ids: String,
    /// In order of id.
    candidates: Vec<Candidate>,
    key: RandomState,
}

struct Candidate {
    id: Range<usize>,
    /// A keyed hash of the winning revision.
    revision: u64,
    bytes: u64,
    is_spared: bool,
}

impl Garbage {
    /// All live chunks, with none spared yet.
    pub async fn list(inventory: &dyn Inventory) -> Result<Self, BoxError> {
        let (Self { mut ids, mut candidates, key }, mut after) = (Self::default(), None);
        loop {
            let page = inventory.chunks(after).await?;
            let Some(last) = page.last() else { break };
            after = Some(last.id.clone());
            for StoredChunk { id, rev, bytes } in page {
                let (start, id) = (ids.len(), DocId::from(id));
                if id.family() == Family::Chunk {
                    ids.push_str(id.as_str());
                    let revision = key.hash_one(rev);
                    candidates.push(Candidate { id: start..ids.len(), revision, bytes, is_spared: false });
                }
            }
        }
        // Sorted here rather than trusting the inventory: a chunk that the binary search missed could not be spared.
        candidates.sort_unstable_by_key(|candidate| &ids[candidate.id.clone()]);
        candidates.dedup_by_key(|candidate| &ids[candidate.id.clone()]);
        Ok(Self { ids, candidates, key })
    }

    /// How many chunks were live.
    pub fn listed(&self) -> u64 {
        self.candidates.len() as u64
    }

    /// The id and the size of each chunk that has not been spared, in order of id.
    pub fn chunks(&self) -> impl Iterator<Item = (&str, u64)> {
        let unspared = self.candidates.iter().filter(|candidate| !candidate.is_spared);
        unspared.map(|candidate| (&self.ids[candidate.id.clone()], candidate.bytes))
    }

    /// Marks a chunk as needed, and tells whether it was garbage until now.
    pub fn spare(&mut self, id: &str) -> bool {
        self.position(id).is_some_and(|at| !std::mem::replace(&mut self.candidates[at].is_spared, true))
    }

    /// Marks as needed every chunk for which `may_go` does not hold.
    pub fn spare_unless(&mut self, may_go: impl Fn(&str) -> bool) {
        for candidate in &mut self.candidates {
            candidate.is_spared |= !may_go(&self.ids[candidate.id.clone()]);
        }
    }

    /// The chunk's size, if it is still garbage. A winner other than the listed one means that it was written again.
    pub fn size(&self, id: &ChunkId, winner: &Rev) -> Option<u64> {
        let candidate = &self.candidates[self.position(id.as_str())?];
        (!candidate.is_spared && candidate.revision == self.key.hash_one(winner)).then_some(candidate.bytes)
    }

    fn position(&self, id: &str) -> Option<usize> {
        self.candidates.binary_search_by_key(&id, |candidate| &self.ids[candidate.id.clone()]).ok()
    }
}
