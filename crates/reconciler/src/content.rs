//! From metadata to bytes: chunks are fetched in overlapping batches while earlier ones are assembled.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use chunk_delivery::{Outcome, ReadOptions, Unavailable};
use datastructure::{Chunk, ChunkId, Metadata};
use futures_util::{FutureExt, StreamExt, stream};
use replicator::RemoteError;
use replicator::ports::Presence;
use replicator::task::{blocking, overlapped};
use tokio::sync::{Semaphore, mpsc};

use crate::assembly::{Delivered, Fit, Line};
use crate::batching::{Batch, Part, batches};
use crate::prefetch::{Prefetched, windows};
use crate::{Cause, ContentKey, Digest, Error, Round};

/// Content that may be in memory ahead of its assembly. It limits only batches of very large chunks.
const AHEAD_BYTES: u32 = 16 << 20;
/// Larger files are neither kept as merge bases nor merged.
pub(crate) const BASE_BYTES: u64 = 16 << 20;
/// Bases are saved in lots of this size, since each lot costs an `fsync`.
pub(crate) const BASE_LOT_BYTES: usize = 2 << 20;

/// Where assembled files go. It is called on a blocking thread, one file at a time.
pub trait Sink: Send + 'static {
    /// Takes one file's bytes. They are not known to be right until it is closed.
    type Writer: Write + Send + 'static;
    /// What a closed writer becomes.
    type Output: Send + 'static;

    /// Begins a file.
    fn open(&mut self) -> io::Result<Self::Writer>;
    /// Ends a file that has passed every check.
    fn close(&mut self, writer: Self::Writer, file: &Metadata, checked: Checked) -> io::Result<Self::Output>;
}

/// What assembling a file has shown.
#[derive(Clone, Copy, Debug)]
pub struct Checked {
    /// Its bytes.
    pub digest: Digest,
    /// Whether no chunk matches its id, as when another tool chose the ids.
    pub has_foreign_ids: bool,
}

/// Files that are complete or have failed, by their index in the request.
pub(crate) type Finished<T> = Vec<(usize, Result<T, Cause>)>;

pub(crate) fn is_kept_as_base(file: &Metadata) -> bool {
    file.size <= BASE_BYTES && merge::is_mergeable(&file.path)
}

impl Round {
    /// The bytes of each file. For content of any size, use [`Self::read_into`].
    pub async fn read(&self, files: Vec<Arc<Metadata>>) -> Result<Vec<Result<Vec<u8>, Cause>>, Error> {
        self.read_into(files, InMemory).await
    }

    /// The digest of each file.
    pub async fn digests(&self, files: Vec<Arc<Metadata>>) -> Result<Vec<Result<Digest, Cause>>, Error> {
        Ok(self.check(files).await?.into_iter().map(|checked| Ok(checked?.digest)).collect())
    }

    /// Assembles each file, only to see whether it can be.
    pub async fn check(&self, files: Vec<Arc<Metadata>>) -> Result<Vec<Result<Checked, Cause>>, Error> {
        self.read_into(files, Discarding).await
    }

    /// Streams each file through `sink`, and gives the results in order.
    pub async fn read_into<S: Sink>(
        &self,
        files: Vec<Arc<Metadata>>,
        sink: S,
    ) -> Result<Vec<Result<S::Output, Cause>>, Error> {
        let mut all = Vec::with_capacity(files.len());
        self.assemble(files, sink, |finished, _| all.extend(finished)).await?;
        all.sort_by_key(|(index, _): &(usize, _)| *index);
        Ok(all.into_iter().map(|(_, result)| result).collect())
    }

    /// Hands `each` the files that every batch finishes, and the bytes that it held.
    pub(crate) async fn assemble<S: Sink>(
        &self,
        files: Vec<Arc<Metadata>>,
        sink: S,
        mut each: impl FnMut(Finished<S::Output>, u64),
    ) -> Result<(), Error> {
        let mut files: Vec<_> = files.into_iter().enumerate().collect();
        let mut line = Line::new(self.clone(), sink);
        while !files.is_empty() {
            let round = self.clone();
            let wholes: Result<_, _> =
                blocking(move || files.into_iter().map(|file| round.whole(file)).collect()).await;
            line = self.assemble_batches(batches(wholes?), line, &mut each).await?;
            files = line.go_round_again();
        }
        blocking(move || line.save_bases(0)).await
    }

    async fn assemble_batches<S: Sink>(
        &self,
        batches: Vec<Batch>,
        mut line: Line<S>,
        each: &mut impl FnMut(Finished<S::Output>, u64),
    ) -> Result<Line<S>, Error> {
        let (sender, mut receiver) = mpsc::channel(1);
        let prefetching = async move {
            let files = batches.iter().flatten().filter(|part| part.children.start == 0).count();
            for window in windows(batches) {
                let prefetched = self.prefetch(&window, files).await?;
                // The receiver is gone only if assembling has failed, which ends this too.
                let _ = sender.send(window.into_iter().zip(std::iter::repeat(prefetched))).await;
            }
            Ok::<_, Error>(())
        };
        let (round, ahead) = (self.clone(), Arc::new(Semaphore::new(AHEAD_BYTES as usize)));
        let windows = stream::poll_fn(move |context| receiver.poll_recv(context));
        let admitted = windows.flat_map(stream::iter).then(move |(batch, prefetched): (Batch, _)| {
            let bytes = batch.iter().map(Part::bytes).fold(0, u64::saturating_add).min(AHEAD_BYTES.into());
            ahead.clone().acquire_many_owned(bytes as u32).map(move |room| (batch, prefetched, room))
        });
        let given_up = line.given_up.clone();
        let mut fetched =
            overlapped(
                admitted.map(move |(batch, prefetched, room)| {
                    let (round, given_up) = (round.clone(), given_up.load(Ordering::Relaxed));
                    let is_wanted = batch.iter().any(|part| part.index != given_up);
                    async move {
                        (round.pieces(if is_wanted { &batch } else { &[] }, prefetched).await, batch, room)
                    }
                }),
            );
        let assembling = async move {
            while let Some((pieces, batch, _room)) = fetched.next().await {
                let result;
                (result, line) =
                    blocking(move || (pieces.and_then(|pieces| line.take(batch, pieces)), line)).await;
                let (finished, bytes) = result?;
                each(finished, bytes);
            }
            Ok::<_, Error>(line)
        };
        // Windows that arrived before a failure are still assembled.
        let (prefetched, line) = tokio::try_join!(prefetching.map(Ok), assembling)?;
        prefetched.map(|()| line)
    }

    fn whole(&self, (index, file): (usize, Arc<Metadata>)) -> Result<Part, Error> {
        let is_local = self.0.reads_locally
            && is_kept_as_base(&file)
            && self.0.reconciler.ledger.has_base(ContentKey::of(&file))?;
        Ok(Part { index, children: 0..file.children.len(), file, is_local })
    }

    /// The pieces of `batch` that need a chunk document, in order.
    async fn pieces(
        &self,
        batch: &[Part],
        prefetched: Option<Arc<Prefetched>>,
    ) -> Result<Vec<Delivered>, Error> {
        let ids: Arc<[_]> = batch.iter().flat_map(Part::chunks).cloned().collect();
        let spooled = match (prefetched, ids.clone()) {
            (Some(prefetched), ids) => {
                blocking(move || ids.iter().map(|id| prefetched.chunk(id)).collect::<io::Result<_>>()).await?
            }
            (None, _) => vec![None; ids.len()],
        };
        let wanted: Vec<_> =
            ids.iter().zip(&spooled).filter(|(_, chunk)| chunk.is_none()).map(|(id, _)| id.clone()).collect();
        let mut outcomes = self.0.session.chunks.read(&wanted, ReadOptions::default()).await.into_iter();
        let pieces = ids.iter().zip(spooled).map(|(id, spooled)| {
            let chunk = match spooled {
                Some(chunk) => Ok(Arc::new(chunk)),
                None => delivered(id, outcomes.next().unwrap_or(Outcome::Absent))?,
            };
            let fit = |chunk: &Chunk| match self.0.session.codec.chunk_matches(id, chunk) {
                true => Fit::Own,
                false => Fit::Foreign,
            };
            Ok(chunk.map(|chunk| (fit(&chunk), chunk)))
        });
        let mut pieces = pieces.collect::<Result<Vec<_>, Error>>()?;
        self.find_swaps(&mut pieces).await?;
        Ok(pieces)
    }

    /// Without encryption there is nothing to find: whoever can swap chunks can also write any.
    async fn find_swaps(&self, pieces: &mut [Delivered]) -> Result<(), Error> {
        let session = &self.0.session;
        if !session.codec.format().encrypt {
            return Ok(());
        }
        let strays: Vec<_> = pieces.iter_mut().flatten().filter(|(fit, _)| *fit == Fit::Foreign).collect();
        let ids: Vec<_> = strays.iter().map(|(_, chunk)| session.codec.chunk_id(chunk).into()).collect();
        let presences = session.lookup_all(&ids).await?;
        for (((fit, _), id), presence) in strays.into_iter().zip(ids).zip(presences) {
            if presence != Presence::Absent || session.replica.chunk(&id.into())?.is_some() {
                *fit = Fit::Another;
            }
        }
        Ok(())
    }
}

/// Tells what ends the round from what only stops one file.
pub(crate) fn delivered(id: &ChunkId, outcome: Outcome) -> Result<Result<Arc<Chunk>, Cause>, Error> {
    match outcome {
        Outcome::Found(chunk) => Ok(Ok(chunk)),
        Outcome::Absent => Ok(Err(Cause::MissingChunk(id.clone()))),
        Outcome::Invalid(error) => Ok(Err(Cause::Damaged(format!("chunk {id}: {error}")))),
        Outcome::Unavailable(Unavailable::Request(error)) => match error.downcast_ref::<RemoteError>() {
            Some(error) => Err(error.clone().into()),
            None => Err(Error::Delivery(Unavailable::Request(error))),
        },
        Outcome::Unavailable(other) => Err(Error::Delivery(other)),
    }
}

struct InMemory;

impl Sink for InMemory {
    type Writer = Vec<u8>;
    type Output = Vec<u8>;

    fn open(&mut self) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn close(&mut self, bytes: Vec<u8>, _: &Metadata, _: Checked) -> io::Result<Vec<u8>> {
        Ok(bytes)
    }
}

struct Discarding;

impl Sink for Discarding {
    type Writer = io::Sink;
    type Output = Checked;

    fn open(&mut self) -> io::Result<io::Sink> {
        Ok(io::sink())
    }

    fn close(&mut self, _: io::Sink, _: &Metadata, checked: Checked) -> io::Result<Checked> {
        Ok(checked)
    }
}
