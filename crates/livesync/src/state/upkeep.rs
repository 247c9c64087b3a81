//! Giving space back, and checking what is stored.

use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};

use local_store::StoreError;
use replicator::StorageError;

use super::{METADATA, State};

/// As many generations of metadata as official peers keep.
const HISTORY_DEPTH: usize = 100;
/// The value that counts the bytes of the chunks which a bucket can give again.
pub(super) const SPARE: &str = "spare-bytes";
/// A compaction copies the whole store, so it waits until it frees this much of those.
const WORTH_FREEING: u64 = 16 << 20;

impl State {
    /// Gives space back: what has expired and, once the store has doubled, old bodies.
    pub fn tidy(&self, now_ms: i64) -> Result<(), StorageError> {
        self.expire_batches(now_ms)?;
        if !self.age_history(now_ms)? && !self.store.has_doubled() && self.spare_bytes()? < WORTH_FREEING {
            return Ok(());
        }
        self.prune_history(self.wanted_bases()?)?;
        self.compact()
    }

    pub(super) fn spare_bytes(&self) -> Result<u64, StorageError> {
        Ok(self.value(SPARE)?.unwrap_or(0))
    }

    /// Tells [`Self::tidy`] that nothing stored so far is waste, as after a first fetch or upload.
    pub(crate) fn mark_tidy(&self) -> Result<(), StorageError> {
        Ok([&self.metadata(), &self.chunks(), &self.ledger].iter().try_for_each(|all| all.mark_compact())?)
    }

    /// Frees the bodies of old revisions and of collected chunks.
    pub(crate) fn compact(&self) -> Result<(), StorageError> {
        self.set_value(SPARE, None::<&u64>)?;
        match self.store.compact(|name| if name == METADATA { HISTORY_DEPTH } else { 0 }) {
            // A disk that has no room for the copy may still have room to sync.
            Err(StoreError::Io(error))
                if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) =>
            {
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }

    /// Refuses while writes are missing from the log: a checkpoint or a record could vouch for one of them.
    pub(crate) fn ensure_no_gaps(&self) -> Result<(), StoreError> {
        let gaps = self.store.gaps();
        if gaps.is_empty() { Ok(()) } else { Err(StoreError::Gaps(gaps)) }
    }

    /// Reads every body back, and names each document that has a damaged one.
    pub(crate) fn check(&self) -> Result<(), StorageError> {
        let mut damaged = Vec::new();
        for database in [&self.metadata(), &self.chunks(), &self.ledger, &self.collected, &self.history] {
            for document in database.documents("") {
                let (id, stored) = document?;
                match stored.tree.nodes().iter().try_for_each(|node| database.body(&id, node).map(drop)) {
                    Err(StoreError::DamagedDocuments(ids)) => damaged.extend(ids),
                    outcome => outcome?,
                }
            }
        }
        if damaged.is_empty() { Ok(()) } else { Err(StoreError::DamagedDocuments(damaged).into()) }
    }
}
