//! The replica and the remote as `chunk-delivery` sees them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chunk_delivery::ports::{BoxError, ChunkStore, Fetched, RemoteSource, Verdict};
use chunk_delivery::{Activity, ChunkDelivery, Config};
use codec::Codec;
use datastructure::{Chunk, ChunkId, Document, Entry, RemoteDoc};

use crate::RemoteError;
use crate::ports::{Remote, Replica, Wanted};
use crate::task::{IN_FLIGHT, blocking};

const BATCH_IDS: usize = 1_000;

pub(crate) fn delivery(
    remote: &Arc<dyn Remote>,
    replica: Option<&Arc<dyn Replica>>,
    codec: &Arc<Codec>,
    activity: &Activity,
    all_chunks: bool,
) -> ChunkDelivery {
    let chunks = Arc::new(Chunks {
        remote: remote.clone(),
        replica: replica.cloned(),
        codec: codec.clone(),
        all_chunks,
    });
    let config = Config { batch_size: BATCH_IDS, concurrency: IN_FLIGHT, interval: Duration::ZERO };
    ChunkDelivery::new(chunks.clone(), Some(chunks), activity.clone(), config)
}

struct Chunks {
    remote: Arc<dyn Remote>,
    replica: Option<Arc<dyn Replica>>,
    codec: Arc<Codec>,
    all_chunks: bool,
}

#[async_trait]
impl ChunkStore for Chunks {
    async fn read(&self, ids: &[ChunkId]) -> Result<Vec<Option<Arc<Chunk>>>, BoxError> {
        let Some(replica) = &self.replica else { return Ok(vec![None; ids.len()]) };
        ids.iter().map(|id| Ok(replica.chunk(id)?.map(Arc::new))).collect()
    }

    async fn persist(&self, chunks: &[Fetched]) -> Result<(), BoxError> {
        let Some(replica) = self.replica.clone().filter(|_| self.all_chunks) else { return Ok(()) };
        let document = |Fetched { id, history, chunk }: &Fetched| Document {
            id: id.clone().into(),
            history: history.clone(),
            tombstone: false,
            body: Entry::Chunk(Chunk::clone(chunk)),
        };
        let docs: Vec<_> = chunks.iter().map(document).collect();
        Ok(blocking(move || replica.put(&docs)).await?)
    }
}

#[async_trait]
impl RemoteSource for Chunks {
    async fn fetch(&self, ids: &[ChunkId]) -> Result<Vec<Verdict>, BoxError> {
        let wanted: Vec<_> = ids.iter().map(|id| (id.clone().into(), Wanted::Leaves)).collect();
        let leaves = match self.remote.fetch(&wanted, self.all_chunks).await {
            Err(RemoteError::TooLarge) if ids.len() > 1 => {
                let (first, second) = ids.split_at(ids.len() / 2);
                return Ok(self.fetch(first).await?.into_iter().chain(self.fetch(second).await?).collect());
            }
            Err(error @ RemoteError::TooLarge) => return Ok(vec![Verdict::Invalid(error.into())]),
            leaves => leaves?,
        };
        let mut verdicts = HashMap::with_capacity(ids.len());
        for leaf in leaves.into_iter().filter(|leaf| !leaf.tombstone) {
            // All live leaves hold the same piece, so any that decodes will do.
            let verdict = verdicts.entry(leaf.id.clone()).or_insert(Verdict::Absent);
            if !matches!(verdict, Verdict::Found { .. }) {
                *verdict = self.decode(leaf);
            }
        }
        Ok(ids.iter().map(|id| verdicts.remove(id.as_str()).unwrap_or(Verdict::Absent)).collect())
    }
}

impl Chunks {
    fn decode(&self, leaf: RemoteDoc) -> Verdict {
        match self.codec.decode(leaf) {
            Ok(Document { history, body: Entry::Chunk(chunk), .. }) => Verdict::Found { history, chunk },
            Ok(_) => Verdict::Invalid("it is not a chunk".into()),
            Err(error) => Verdict::Invalid(error.into()),
        }
    }
}
