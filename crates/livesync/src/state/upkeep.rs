//! Giving space back, and checking what is stored.

use replicator::StorageError;

use super::{State, stored};

/// As many generations of metadata as official peers keep.
const HISTORY_DEPTH: usize = 100;

impl State {
    /// Gives space back: collected chunks after their grace period and, where the packs have doubled, old bodies.
    pub fn tidy(&self, now_ms: i64) -> Result<(), StorageError> {
        stored(|| {
            self.expire_lots(now_ms)?;
            for (database, ancestors) in [(self.metadata(), HISTORY_DEPTH), (self.chunks(), 0)] {
                if database.has_doubled()? {
                    database.compact(ancestors)?;
                }
            }
            if self.ledger.has_doubled()? { self.prune_bases() } else { Ok(()) }
        })
    }

    /// Tells [`Self::tidy`] that nothing stored so far is waste, as after a first fetch or upload.
    pub(crate) fn mark_tidy(&self) -> Result<(), StorageError> {
        stored(|| {
            [&self.metadata(), &self.chunks(), &self.ledger]
                .iter()
                .try_for_each(|database| database.mark_compact())
        })
    }

    /// Frees the bodies of a full replica's collected chunks.
    pub(crate) fn drop_dead_chunks(&self) -> Result<(), StorageError> {
        stored(|| self.chunks().compact(0))
    }

    /// Reads every body back, which checks it.
    pub(crate) fn check(&self) -> Result<(), StorageError> {
        stored(|| {
            for database in [&self.metadata(), &self.chunks(), &self.ledger, &self.collected] {
                for document in database.documents("") {
                    let (id, stored) = document?;
                    stored.tree.nodes().iter().try_for_each(|node| database.body(&id, node).map(drop))?;
                }
            }
            Ok(())
        })
    }
}
