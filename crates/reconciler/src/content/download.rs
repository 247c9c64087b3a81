//! Downloading chunks. The small chunks of many files are read ahead of their assembly, in order of id.

use std::io;
use std::sync::Arc;

use datastructure::{Chunk, ChunkId};
use futures_util::{TryStreamExt, stream};
use parking_lot::Mutex;
use replicator::task::{blocking, overlapped};
use replicator::{ChunkFault, Session};

use super::batching::{Batch, Part, REQUEST_CHUNKS};
use super::spool::{Place, Spool, WORTH_SORTING, sort_key};
use crate::model::*;
use crate::ports::Vault;

/// The batches whose chunks are sorted together: about a quarter of a large vault. A larger window is hardly faster,
/// and an interruption loses the window that was being downloaded.
const WINDOW_BATCHES: usize = 128;
/// Windows shrink to about this size, since no download overlaps the assembly of the last one.
const LAST_WINDOW_BATCHES: usize = 16;

/// One result for each id, from the replica or the server.
pub(super) async fn download(session: &Session, ids: &[ChunkId]) -> Attempts<Arc<Chunk>> {
    let cause = |id: &ChunkId, fault| match fault {
        ChunkFault::Missing => Cause::MissingChunk(id.clone()),
        ChunkFault::Invalid(reason) => Cause::Damaged(format!("chunk {id}: {reason}")),
    };
    let read = session.chunks.read(ids).await?;
    Ok(ids.iter().zip(read).map(|(id, chunk)| chunk.map_err(|fault| cause(id, fault))).collect())
}

/// The chunks of one window. One that was not found is requested again during assembly, which reports the cause.
pub(super) struct ReadAhead {
    /// Ascending, with their sort keys.
    ids: Arc<Vec<(u64, ChunkId)>>,
    /// One for each id.
    places: Vec<Option<Place>>,
    spool: Mutex<Spool>,
}

/// Groups batches into windows. The batches with small chunks must come first.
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

impl ReadAhead {
    /// `None` if the window has too few small chunks to gain from sorting. `files` counts the files of all windows.
    pub async fn download(
        session: &Session,
        vault: &dyn Vault,
        window: &[Batch],
        files: usize,
    ) -> Result<Option<Arc<Self>>> {
        let small = window.iter().flatten().filter(|part| part.has_small_chunks());
        let mut ids: Vec<_> = small.flat_map(Part::chunks).map(|id| (sort_key(id), id.clone())).collect();
        if ids.len() < WORTH_SORTING {
            return Ok(None);
        }
        ids.sort_unstable();
        ids.dedup();
        ids.shrink_to_fit();
        let (mut places, ids) = (Vec::with_capacity(ids.len()), Arc::new(ids));
        let mut spool = Spool::new(vault, files)?;

        let (all, session) = (ids.clone(), session.clone());
        let requests = (0..all.len()).step_by(REQUEST_CHUNKS).map(move |start| {
            let ids: Vec<_> = all[start..].iter().take(REQUEST_CHUNKS).map(|(_, id)| id.clone()).collect();
            let session = session.clone();
            async move { download(&session, &ids).await }
        });
        let mut answers = overlapped(stream::iter(requests));
        while let Some(chunks) = answers.try_next().await? {
            (places, spool) = blocking(move || {
                for chunk in chunks {
                    places.push(chunk.ok().map(|chunk| spool.append(&chunk)).transpose()?);
                }
                Ok::<_, Error>((places, spool))
            })
            .await?;
        }
        Ok(Some(Arc::new(Self { ids, places, spool: Mutex::new(spool) })))
    }

    /// Reads a chunk from the spool, which may block on the disk.
    pub fn chunk(&self, id: &ChunkId) -> io::Result<Option<Chunk>> {
        let wanted = (sort_key(id), id);
        let index = self.ids.binary_search_by(|(key, id)| (*key, id).cmp(&wanted)).ok();
        let place = index.and_then(|index| *self.places.get(index)?);
        place.map(|place| self.spool.lock().read(place)).transpose()
    }
}
