//! Fetching the small chunks of many files in order of id, ahead of their assembly.

use std::io;
use std::sync::Arc;

use chunk_delivery::{Outcome, ReadOptions};
use datastructure::{Chunk, ChunkId};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use replicator::task::{blocking, overlapped};

use crate::batching::{Batch, Part, REQUEST_CHUNKS};
use crate::content::delivered;
use crate::spool::{Place, Spool, WORTH_SORTING, sort_key};
use crate::{Error, Round};

/// A quarter of a large vault's chunks come nearly as fast as all of them, and an interruption loses no more.
const WINDOW_BATCHES: usize = 128;
/// Windows shrink to about this, since nothing overlaps the assembly of the last.
const LAST_WINDOW_BATCHES: usize = 16;

/// The chunks that were found. Any other is asked for again, which also tells what is wrong with it.
pub(crate) struct Prefetched {
    /// Ascending, with their sort keys.
    ids: Arc<Vec<(u64, ChunkId)>>,
    /// One for each id.
    places: Vec<Option<Place>>,
    spool: Mutex<Spool>,
}

/// Groups batches, of which those with small chunks come first, into windows that are each prefetched together.
pub(crate) fn windows(batches: Vec<Batch>) -> impl Iterator<Item = Vec<Batch>> {
    let mut small = batches.partition_point(|batch| batch.iter().any(Part::has_small_chunks));
    let mut batches = batches.into_iter();
    std::iter::from_fn(move || {
        let count =
            if small > LAST_WINDOW_BATCHES { WINDOW_BATCHES.min(small * 4 / 5) } else { batches.len() };
        small = small.saturating_sub(count);
        (count > 0).then(|| batches.by_ref().take(count).collect())
    })
}

impl Round {
    /// `None` where it would gain nothing. `files` counts those of all windows.
    pub(crate) async fn prefetch(
        &self,
        window: &[Batch],
        files: usize,
    ) -> Result<Option<Arc<Prefetched>>, Error> {
        let small = window.iter().flatten().filter(|part| part.has_small_chunks());
        let mut ids: Vec<_> = small.flat_map(Part::chunks).map(|id| (sort_key(id), id.clone())).collect();
        if ids.len() < WORTH_SORTING || (self.0.session.all_chunks && self.0.reads_locally) {
            return Ok(None);
        }
        ids.sort_unstable();
        ids.dedup();
        ids.shrink_to_fit();
        let (mut places, ids) = (Vec::with_capacity(ids.len()), Arc::new(ids));
        let mut spool = Spool::new(&*self.0.reconciler.vault, files)?;

        let (all, chunks) = (ids.clone(), self.0.session.chunks.clone());
        let requests = (0..all.len()).step_by(REQUEST_CHUNKS).map(move |start| {
            let ids: Vec<_> = all[start..].iter().take(REQUEST_CHUNKS).map(|(_, id)| id.clone()).collect();
            let chunks = chunks.clone();
            async move { (chunks.read(&ids, ReadOptions::default()).await, ids) }
        });
        let mut answers = overlapped(stream::iter(requests));
        while let Some((outcomes, ids)) = answers.next().await {
            (places, spool) = blocking(move || {
                let mut outcomes = outcomes.into_iter();
                for id in ids {
                    let chunk = delivered(&id, outcomes.next().unwrap_or(Outcome::Absent))?.ok();
                    places.push(chunk.map(|chunk| spool.push(&chunk)).transpose()?);
                }
                Ok::<_, Error>((places, spool))
            })
            .await?;
        }
        Ok(Some(Arc::new(Prefetched { ids, places, spool: Mutex::new(spool) })))
    }
}

impl Prefetched {
    /// It blocks.
    pub fn chunk(&self, id: &ChunkId) -> io::Result<Option<Chunk>> {
        let wanted = (sort_key(id), id);
        let index = self.ids.binary_search_by(|(key, id)| (*key, id).cmp(&wanted)).ok();
        index
            .and_then(|index| *self.places.get(index)?)
            .map(|place| self.spool.lock().read(place))
            .transpose()
    }
}
