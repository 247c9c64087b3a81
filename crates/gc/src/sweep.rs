use datastructure::ChunkId;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::Gc;
use crate::garbage::Garbage;
use crate::ports::BoxError;

#[derive(Clone, Copy, Default)]
pub(crate) struct Swept {
    pub chunks: u64,
    pub bytes: u64,
}

impl Gc<'_> {
    /// Collects several batches at once.
    pub(crate) async fn sweep(
        &self,
        garbage: &Garbage,
        mut report: impl FnMut(u64),
    ) -> Result<Swept, BoxError> {
        let mut ids = garbage.chunks().map(|(id, _)| ChunkId::new(id));
        let batches = std::iter::from_fn(|| {
            let batch: Vec<_> = ids.by_ref().take(self.options.batch_size.max(1)).collect();
            (!batch.is_empty()).then(|| self.collect(garbage, batch))
        });
        let mut collected = stream::iter(batches).buffer_unordered(self.options.concurrency.max(1)).boxed();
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
            // Every live leaf needs a tombstone. There can be several, since clients derive revisions differently.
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
