//! Reading many documents of unknown size, in overlapping requests that each hold about the same bytes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use chunk_delivery::ports::Verdict;
use codec::Codec;
use datastructure::{ChunkId, DocId, Document, Entry, Family, LocalDoc, RemoteDoc, Rev};
use futures_util::stream::{BoxStream, FuturesOrdered};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use crate::ports::{CouchDb, Presence, Wanted};
use crate::task::{IN_FLIGHT, blocking, overlapped, spawned};
use crate::{Limit, Lookup, RemoteError, Sample};

const BATCH_DOCS: usize = 1_000;
const BATCH_BYTES: usize = 1 << 20;
const FEWEST_BYTES: usize = 32 << 10;
/// The documents asked for in one request, and its answer.
type Answer = (Vec<(DocId, Wanted)>, Result<Vec<RemoteDoc>, RemoteError>);

/// A database, and how many chunks and other documents have been seen to fit in one request to it.
#[derive(Clone)]
pub(super) struct Bulk {
    pub database: Arc<dyn CouchDb>,
    sizes: Arc<[AtomicUsize; 2]>,
    /// What an answer should hold. It shrinks on a link that cuts large answers short.
    bytes: Arc<Limit>,
    in_flight: usize,
}

/// Every leaf of these documents with its ancestry, in as many requests as their size needs.
pub async fn leaves_of(database: Arc<dyn CouchDb>, ids: &[DocId]) -> Result<Vec<RemoteDoc>, RemoteError> {
    Bulk::starting_at(database, [ids.len(); 2]).fetch(leaves(ids.iter().cloned())).try_concat().await
}

pub(super) fn leaves(ids: impl IntoIterator<Item = DocId>) -> Vec<(DocId, Wanted)> {
    ids.into_iter().map(|id| (id, Wanted::Leaves)).collect()
}

pub(super) async fn sample(database: &Arc<dyn CouchDb>) -> Result<Sample, RemoteError> {
    let (chunks, obfuscated, named) = tokio::try_join!(
        database.list("h:+", Some("h:,"), Sample::CHUNKS),
        database.list("f:", Some("f;"), Sample::FILES),
        database.list("A", Some("["), Sample::FILES),
    )?;
    let ids = [chunks, obfuscated, named].into_iter().flatten().map(|(id, _)| id);
    let wanted = leaves(ids.chain([DocId::new(DocId::SYNC_INFO)]));
    let mut answers = Bulk::starting_at(database.clone(), [Sample::CHUNKS; 2]).answers(wanted, false);
    let mut sample = Sample::default();
    while let Some((_, answer)) = answers.next().await {
        match answer {
            Err(RemoteError::TooLarge) => {}
            docs => docs?.into_iter().for_each(|doc| sample.offer(doc)),
        }
    }
    Ok(sample)
}

impl Bulk {
    /// Nothing tells a chunk's size beforehand, so batches of them start small.
    pub fn new(database: Arc<dyn CouchDb>) -> Self {
        Self::starting_at(database, [16, 500])
    }

    fn starting_at(database: Arc<dyn CouchDb>, sizes: [usize; 2]) -> Self {
        Self {
            database,
            sizes: Arc::new(sizes.map(AtomicUsize::new)),
            bytes: Arc::new(Limit::new(BATCH_BYTES)),
            in_flight: IN_FLIGHT,
        }
    }

    /// Revisions with their ancestry, one request's worth at a time.
    pub fn fetch(
        &self,
        wanted: Vec<(DocId, Wanted)>,
    ) -> BoxStream<'static, Result<Vec<RemoteDoc>, RemoteError>> {
        self.answers(wanted, true).map(|(_, docs)| docs).boxed()
    }

    /// A request that is too large is halved, so that failure remains only for a single document.
    fn answers(&self, wanted: Vec<(DocId, Wanted)>, ancestry: bool) -> BoxStream<'static, Answer> {
        let start = (self.clone(), VecDeque::from(wanted), FuturesOrdered::new());
        let answers = stream::unfold(start, move |(bulk, mut queue, mut requests)| async move {
            loop {
                while let Some((first, _)) = queue.front().filter(|_| requests.len() < bulk.in_flight) {
                    let count = bulk.size_for(first).load(Ordering::Relaxed).min(queue.len());
                    let (database, batch): (_, Vec<_>) =
                        (bulk.database.clone(), queue.drain(..count).collect());
                    let bytes = bulk.bytes.get();
                    requests.push_back(spawned(async move {
                        (database.fetch(&batch, ancestry).await, batch, bytes)
                    }));
                }
                let (answer, batch, bytes) = requests.next().await?;
                let size = bulk.size_for(&batch[0].0);
                match &answer {
                    Err(RemoteError::TooLarge) if batch.len() > 1 => {
                        bulk.bytes.halve(bytes.max(2 * FEWEST_BYTES));
                        size.store(batch.len() / 2, Ordering::Relaxed);
                        batch.into_iter().rev().for_each(|wanted| queue.push_front(wanted));
                        continue;
                    }
                    Ok(docs) => {
                        let texts = docs
                            .iter()
                            .flat_map(|doc| doc.body.0.values())
                            .filter_map(|value| value.as_str());
                        bulk.bytes.grow();
                        let fitting =
                            bulk.bytes.get() * batch.len() / texts.map(str::len).sum::<usize>().max(1);
                        let grown = size.load(Ordering::Relaxed).max(batch.len() * 4);
                        size.store(fitting.clamp(1, BATCH_DOCS).min(grown), Ordering::Relaxed);
                    }
                    Err(_) => {}
                }
                return Some(((batch, answer), (bulk, queue, requests)));
            }
        });
        answers.boxed()
    }

    fn size_for(&self, id: &DocId) -> &AtomicUsize {
        &self.sizes[usize::from(id.family() != Family::Chunk)]
    }
}

#[async_trait]
impl Lookup for Bulk {
    fn last_received(&self) -> Option<Instant> {
        self.database.last_received()
    }

    async fn presence(&self, ids: &[DocId]) -> Result<Vec<Presence>, RemoteError> {
        let database = self.database.clone();
        let requests = stream::iter(ids.to_vec()).chunks(BATCH_DOCS).map(move |ids| {
            let database = database.clone();
            async move { database.lookup(&ids).await }
        });
        overlapped(requests).try_concat().await
    }

    async fn live_chunks(&self, start: &str, limit: usize) -> Result<Vec<(DocId, Rev)>, RemoteError> {
        self.database.list(start, Some("h;"), limit).await
    }

    fn read(
        &self,
        wanted: Vec<(DocId, Wanted)>,
        codec: Arc<Codec>,
    ) -> BoxStream<'static, Result<Vec<LocalDoc>, RemoteError>> {
        let decode = move |docs: Result<Vec<RemoteDoc>, _>| {
            let codec = codec.clone();
            blocking(move || Ok(docs?.into_iter().map(|doc| codec.decode_or_set_aside(doc).0).collect()))
        };
        self.fetch(wanted).map(decode).buffered(2).boxed()
    }

    async fn chunks(
        &self,
        ids: &[ChunkId],
        codec: &Codec,
        ancestry: bool,
    ) -> Result<Vec<Verdict>, RemoteError> {
        // The caller has sized the request for a good link, and has others under way.
        let size = ids.len().min(BATCH_DOCS).div_ceil(BATCH_BYTES / self.bytes.get());
        let whole = Self {
            bytes: self.bytes.clone(),
            in_flight: 1,
            ..Self::starting_at(self.database.clone(), [size; 2])
        };
        let mut answers = whole.answers(leaves(ids.iter().cloned().map(DocId::from)), ancestry);
        let mut found = HashMap::with_capacity(ids.len());
        while let Some((mut asked, answer)) = answers.next().await {
            let docs = match answer {
                Err(error @ RemoteError::TooLarge) => {
                    found.insert(asked.remove(0).0, Err(error.to_string()));
                    continue;
                }
                docs => docs?,
            };
            // All live leaves hold the same piece, so any that decodes will do.
            for leaf in docs.into_iter().filter(|leaf| !leaf.tombstone) {
                if !matches!(found.get(&leaf.id), Some(Ok(_))) {
                    found.insert(
                        leaf.id.clone(),
                        match codec.decode(leaf) {
                            Ok(Document { history, body: Entry::Chunk(chunk), .. }) => Ok((history, chunk)),
                            Ok(_) => Err("it is not a chunk".to_owned()),
                            Err(error) => Err(error.to_string()),
                        },
                    );
                }
            }
        }
        // An id may be asked for more than once, and only its last use takes the chunk without a copy.
        let last: HashMap<_, _> = ids.iter().zip(0..).collect();
        let verdict = |(id, index): (&ChunkId, usize)| match if last[id] == index {
            found.remove(id.as_str())
        } else {
            found.get(id.as_str()).cloned()
        } {
            Some(Ok((history, chunk))) => Verdict::Found { history, chunk },
            Some(Err(reason)) => Verdict::Invalid(reason.into()),
            None => Verdict::Absent,
        };
        Ok(ids.iter().zip(0..).map(verdict).collect())
    }
}
