//! Which reads wait for which ids, and which ids a request has claimed. An operation touches only the ids it names.

use std::collections::HashMap;
use std::sync::Arc;

use datastructure::ChunkId;
use tokio::sync::Notify;

use crate::{Outcome, Unavailable};

#[derive(Default)]
pub(crate) struct Waiters {
    slots: HashMap<ChunkId, Slot>,
    readers: HashMap<u64, Reader>,
    next_reader: u64,
    /// Counts arrivals and finished claims, so that a read can tell whether it missed one.
    pub deliveries: u64,
}

#[derive(Default)]
struct Slot {
    claimed: bool,
    /// Each waiting reader's key, and the position of this id in that reader's list.
    readers: Vec<(u64, usize)>,
}

/// One call of `read`.
pub(crate) struct Reader {
    /// One outcome for each id. While an id is awaited, this is the result if nothing delivers it.
    pub outcomes: Vec<Outcome>,
    pub waiting: usize,
    /// How many of the awaited ids a request has claimed.
    pub claimed: usize,
    /// Counts the claims ever made on this reader's ids.
    pub claim_epoch: u64,
    wake: Arc<Notify>,
}

impl Outcome {
    /// Whether the wait is over. After any other outcome, a replication may still deliver the chunk.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::Found(_) | Self::Absent)
    }
}

impl Waiters {
    pub fn register(&mut self, ids: &[ChunkId], wake: Arc<Notify>) -> u64 {
        let key = self.next_reader;
        self.next_reader += 1;
        self.slots.reserve(ids.len());
        let mut claimed = 0;
        for (position, id) in ids.iter().enumerate() {
            let slot = self.slots.entry(id.clone()).or_default();
            slot.readers.push((key, position));
            claimed += usize::from(slot.claimed);
        }
        let outcomes = vec![Outcome::Unavailable(Unavailable::NoProducer); ids.len()];
        let reader = Reader { outcomes, waiting: ids.len(), claimed, claim_epoch: claimed as u64, wake };
        self.readers.insert(key, reader);
        key
    }

    pub fn reader(&self, key: u64) -> &Reader {
        &self.readers[&key]
    }

    /// Removes a reader, if it is still there, and returns what it has.
    pub fn leave(&mut self, key: u64, ids: &[ChunkId]) -> Vec<Outcome> {
        let Some(reader) = self.readers.remove(&key) else { return Vec::new() };
        for (id, _) in ids.iter().zip(&reader.outcomes).filter(|(_, outcome)| !outcome.is_final()) {
            let Some(slot) = self.slots.get_mut(id) else { continue };
            slot.readers.retain(|(reader, _)| *reader != key);
            if slot.readers.is_empty() && !slot.claimed {
                self.slots.remove(id);
            }
        }
        reader.outcomes
    }

    /// Claims an id that someone waits for, unless it is claimed already.
    pub fn claim(&mut self, id: &ChunkId) -> bool {
        let Some(slot) = self.slots.get_mut(id).filter(|slot| !slot.claimed) else { return false };
        slot.claimed = true;
        for (key, _) in &slot.readers {
            if let Some(reader) = self.readers.get_mut(key) {
                reader.claimed += 1;
                reader.claim_epoch += 1;
            }
        }
        true
    }

    pub fn is_awaited(&self, id: &ChunkId) -> bool {
        self.slots.get(id).is_some_and(|slot| !slot.readers.is_empty())
    }

    /// Gives `outcome` to the readers that wait for `id`. Only the holder of its claim may `release` the claim.
    pub fn deliver(&mut self, id: &ChunkId, outcome: &Outcome, release: bool) {
        self.deliveries += 1;
        let Some((id, mut slot)) = self.slots.remove_entry(id) else { return };
        for (key, position) in &slot.readers {
            let Some(reader) = self.readers.get_mut(key) else { continue };
            reader.outcomes[*position] = outcome.clone();
            reader.waiting -= usize::from(outcome.is_final());
            reader.claimed -= usize::from(slot.claimed && (release || outcome.is_final()));
            if reader.claimed == 0 {
                reader.wake.notify_one();
            }
        }
        slot.claimed &= !release;
        if outcome.is_final() {
            slot.readers.clear();
        }
        if slot.claimed || !slot.readers.is_empty() {
            self.slots.insert(id, slot);
        }
    }
}
