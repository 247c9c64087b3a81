//! What garbage collection took, kept in batches for a grace period.

use codec::Piece;
use datastructure::{Chunk, ChunkId, DocId};
use replicator::StorageError;

use super::{State, blob, ids, json, parse, read_blob};

const GRACE_MS: i64 = 30 * 24 * 60 * 60 * 1000;

impl State {
    /// Keeps chunks that are about to be collected. They are durable on return.
    pub(crate) fn keep_collected(
        &self,
        chunks: &[(ChunkId, Chunk)],
        now_ms: i64,
    ) -> Result<(), StorageError> {
        let body = json(&chunks)?;
        let id = batch_id(now_ms, xxhash_rust::xxh3::xxh3_128(&body));
        self.collected.put(&[blob(id, body)])?;
        Ok(self.store.flush()?)
    }

    pub(super) fn search_batches(
        &self,
        is_wanted: &dyn Fn(&ChunkId) -> bool,
        found: &mut dyn FnMut(Piece),
    ) -> Result<(), StorageError> {
        for batch in ids(&self.collected)? {
            let Some(body) = read_blob(&self.collected, &batch)? else { continue };
            let chunks = parse::<Vec<(ChunkId, Chunk)>>(&body)?.into_iter();
            chunks.filter(|(id, _)| is_wanted(id)).for_each(|(id, chunk)| found(Piece { id, chunk }));
        }
        Ok(())
    }

    pub(super) fn expire_batches(&self, now_ms: i64) -> Result<(), StorageError> {
        let (mut expired, oldest) = (ids(&self.collected)?, batch_id(now_ms - GRACE_MS, 0));
        expired.retain(|id| *id < oldest);
        if expired.is_empty() {
            return Ok(());
        }
        self.collected.purge(&expired)?;
        self.compact()
    }
}

/// These sort by time.
fn batch_id(time_ms: i64, digest: u128) -> DocId {
    DocId::new(format!("{:020}-{digest:032x}", time_ms.max(0)))
}
