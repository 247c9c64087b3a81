//! From metadata to bytes: chunks are fetched in overlapping batches while earlier ones are assembled.

use std::io::{self, Write};

use std::sync::Arc;

use chunk_delivery::{Outcome, ReadOptions, Unavailable};
use datastructure::Metadata;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use replicator::RemoteError;
use replicator::task::{blocking, overlapped};
use tokio::sync::Semaphore;

use crate::assembly::{Line, Piece};
use crate::batching::{Part, batches};
use crate::{Cause, ContentKey, Digest, Error, Round};

/// Content that may be fetched ahead of its assembly: two batches of small chunks.
const AHEAD_BYTES: u32 = 20 << 20;
/// The part of that on its way: one such batch, since two that share the server would both end late.
const FETCHING_BYTES: u32 = 10 << 20;
const STEP_FILES: usize = 500;
/// Larger files are neither kept as merge bases nor merged.
pub(crate) const BASE_BYTES: u64 = 16 << 20;
/// Bases are saved in lots of this size, since each lot costs an `fsync`.
pub(crate) const BASE_LOT_BYTES: usize = 4 << 20;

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
            let mut fetched = overlapped(self.fetches(batches(wholes?)));
            while let Some((batch, _room)) = fetched.next().await {
                let (parts, pieces) = batch?;
                let (mut parts, mut pieces) = (parts.into_iter(), pieces.into_iter());
                // In steps, so that the first files of a large batch are placed while the rest are assembled.
                while parts.len() > 0 {
                    let step: Vec<_> = parts.by_ref().take(STEP_FILES).collect();
                    let result;
                    (result, line, pieces) =
                        blocking(move || (line.take(step, &mut pieces), line, pieces)).await;
                    let (finished, bytes) = result?;
                    each(finished, bytes);
                }
            }
            files = line.go_round_again();
        }
        blocking(move || line.save_bases(0)).await
    }

    /// A job for each batch, given out as there is room. Each result holds its room until it is dropped.
    fn fetches(
        &self,
        batches: Vec<Vec<Part>>,
    ) -> impl Stream<Item = BoxFuture<'static, (Result<Batch, Error>, impl Send + use<>)>> + use<> {
        let [ahead, fetching] =
            [AHEAD_BYTES, FETCHING_BYTES].map(|bytes| Arc::new(Semaphore::new(bytes as usize)));
        let admitted = stream::iter(batches).then(move |parts| {
            let bytes = parts.iter().map(Part::bytes).fold(0, u64::saturating_add).min(FETCHING_BYTES.into());
            let [room, turn] =
                [&ahead, &fetching].map(|limit| limit.clone().acquire_many_owned(bytes as u32));
            async move { (parts, room.await, turn.await) }
        });
        let round = self.clone();
        admitted.map(move |(parts, room, turn)| {
            let fetch = round.clone().fetch(parts).map(move |batch| {
                drop(turn);
                (batch, room)
            });
            fetch.boxed()
        })
    }

    fn whole(&self, (index, file): (usize, Arc<Metadata>)) -> Result<Part, Error> {
        let is_local = self.0.uses_bases
            && is_kept_as_base(&file)
            && self.0.reconciler.ledger.has_base(ContentKey::of(&file))?;
        Ok(Part { index, children: 0..file.children.len(), file, is_local })
    }

    /// The pieces of `parts` that need a chunk document, in order.
    async fn fetch(self, parts: Vec<Part>) -> Result<Batch, Error> {
        let mut ids: Vec<_> = parts.iter().flat_map(Part::chunks).cloned().collect();
        ids.sort_unstable();
        ids.dedup();
        let codec = &self.0.session.codec;
        let outcomes = self.0.session.chunks.read(&ids, ReadOptions::default()).await;
        let pieces = ids.iter().cloned().zip(outcomes).map(|(id, outcome)| match outcome {
            Outcome::Found(chunk) => Ok(Ok((codec.chunk_matches(&id, &chunk), chunk))),
            Outcome::Absent => Ok(Err(Cause::MissingChunk(id))),
            Outcome::Invalid(error) => Ok(Err(Cause::Damaged(format!("chunk {id}: {error}")))),
            Outcome::Unavailable(Unavailable::Request(error)) => match error.downcast_ref::<RemoteError>() {
                Some(error) => Err(error.clone().into()),
                None => Err(Error::Delivery(Unavailable::Request(error))),
            },
            Outcome::Unavailable(other) => Err(Error::Delivery(other)),
        });
        let sorted: Vec<_> = pieces.collect::<Result<_, _>>()?;
        let wanted = parts.iter().flat_map(Part::chunks);
        let pieces = wanted.map(|id| sorted[ids.partition_point(|other| other < id)].clone()).collect();
        Ok((parts, pieces))
    }
}

/// Parts, and their pieces in order.
type Batch = (Vec<Part>, Vec<Piece>);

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
