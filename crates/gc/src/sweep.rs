use std::pin::pin;

use datastructure::ChunkId;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::Gc;
use crate::plan::{Garbage, chunk_pages};
use crate::ports::{BoxError, StoredChunk};

#[derive(Clone, Copy, Default)]
pub(crate) struct Swept {
    pub chunks: u64,
    pub bytes: u64,
}

impl Gc<'_> {
    /// Lists the chunks again, since the plan holds no ids, and collects several batches at once.
    pub(crate) async fn sweep(
        &self,
        garbage: &Garbage,
        mut report: impl FnMut(u64),
    ) -> Result<Swept, BoxError> {
        let batches_of = |page: Vec<StoredChunk>| {
            let dead = page.into_iter().filter(|chunk| garbage.size(&chunk.id, &chunk.rev).is_some());
            let ids: Vec<_> = dead.map(|chunk| chunk.id).collect();
            let batches: Vec<_> = ids.chunks(self.options.batch_size.max(1)).map(<[_]>::to_vec).collect();
            stream::iter(batches).map(Ok::<_, BoxError>)
        };
        let batches = chunk_pages(self.inventory).map_ok(batches_of).try_flatten().boxed();
        let collecting = batches.map_ok(|ids| self.collect(garbage, ids));
        let mut collected = pin!(collecting.try_buffer_unordered(self.options.concurrency.max(1)));
        let mut swept = Swept::default();
        while let Some(batch) = collected.try_next().await? {
            swept =
                Swept { chunks: swept.chunks + batch.chunks, bytes: swept.bytes.saturating_add(batch.bytes) };
            report(swept.chunks);
        }
        Ok(swept)
    }

    async fn collect(&self, garbage: &Garbage, ids: Vec<ChunkId>) -> Result<Swept, BoxError> {
        let (mut swept, mut leaves) = (Swept::default(), Vec::new());
        for (id, tree) in self.sweeper.keep(&ids).await? {
            // Any live leaf would keep the chunk alive, and writers that choose revisions differently leave several.
            let live = tree.live_leaves();
            if let Some(bytes) = live.first().and_then(|winner| garbage.size(&id, &winner.rev)) {
                swept = Swept { chunks: swept.chunks + 1, bytes: swept.bytes.saturating_add(bytes) };
                leaves.extend(live.iter().map(|leaf| (id.clone(), tree.history(&leaf.rev))));
            }
        }
        if !leaves.is_empty() {
            self.sweeper.tombstone(&leaves).await?;
        }
        Ok(swept)
    }
}
