//! From metadata to bytes: chunks are fetched in overlapping batches while earlier ones are assembled.

use std::io::{self, Write};

use std::sync::Arc;

use chunk_delivery::{Outcome, ReadOptions, Unavailable};
use codec::{AssembleError, Assembled, Assembler, BOM, inline_pieces};
use datastructure::{Chunk, ChunkId, Metadata};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use replicator::RemoteError;
use replicator::task::{blocking, overlapped};
use tokio::sync::Semaphore;
use xxhash_rust::xxh3::Xxh3;

use crate::batching::{Part, REQUEST_BYTES, batches};
use crate::{Cause, ContentKey, Digest, Error, Round};

/// Content that may be fetched ahead of its assembly: two batches of small chunks.
const AHEAD_BYTES: u32 = 20 << 20;
/// The part of that on its way: one such batch, since two that share the server would both end late.
const FETCHING_BYTES: u32 = 10 << 20;
const STEP_FILES: usize = 500;
/// Larger files are neither kept as merge bases nor merged.
const BASE_BYTES: u64 = 16 << 20;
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
        let mut line = Line {
            round: self.clone(),
            sink,
            open: None,
            bases: Vec::new(),
            lacking_bom: Vec::new(),
            restores_bom: false,
        };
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
            // The size tells only at the end that an old splitter dropped a BOM, so those files go round again.
            (files, line.restores_bom) = (std::mem::take(&mut line.lacking_bom), true);
        }
        blocking(move || line.save_bases(0)).await
    }

    /// A job for each batch, given out as there is room. Each result holds its room until it is dropped.
    fn fetches(
        &self,
        batches: Vec<Vec<Part>>,
    ) -> impl Stream<Item = BoxFuture<'static, (Result<Batch, Error>, impl Send + use<>)>> + use<> {
        let (round, ahead, fetching) = (
            self.clone(),
            Arc::new(Semaphore::new(AHEAD_BYTES as usize)),
            Arc::new(Semaphore::new(FETCHING_BYTES as usize)),
        );
        stream::iter(batches).then(move |parts| {
            let bytes =
                parts.iter().map(Part::bytes).fold(0, u64::saturating_add).min(FETCHING_BYTES.into()) as u32;
            let (round, room, turn) = (
                round.clone(),
                ahead.clone().acquire_many_owned(bytes),
                fetching.clone().acquire_many_owned(bytes),
            );
            async move {
                let (room, turn) = (room.await, turn.await);
                let fetch = round.fetch(parts).map(move |batch| {
                    drop(turn);
                    (batch, room)
                });
                fetch.boxed()
            }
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

/// A chunk, and whether it matches its id.
type Piece = Result<(bool, Arc<Chunk>), Cause>;

/// Assembles files in order, across batches.
struct Line<S: Sink> {
    round: Round,
    sink: S,
    open: Option<Result<Assembly<S::Writer>, Cause>>,
    bases: Vec<(ContentKey, Vec<u8>)>,
    lacking_bom: Vec<(usize, Arc<Metadata>)>,
    restores_bom: bool,
}

impl<S: Sink> Line<S> {
    fn take(
        &mut self,
        parts: Vec<Part>,
        pieces: &mut impl Iterator<Item = Piece>,
    ) -> Result<(Finished<S::Output>, u64), Error> {
        let (mut finished, mut bytes) = (Vec::new(), 0);
        for part in parts {
            let Part { index, file, .. } = &part;
            let pieces: Vec<_> = pieces.by_ref().take(part.chunks().count()).collect();
            let base =
                if part.is_local { self.round.0.reconciler.ledger.base(ContentKey::of(file))? } else { None };
            let assembly = self.open.take().unwrap_or_else(|| self.begin(&part)).and_then(|mut assembly| {
                bytes += match base {
                    Some(base) => assembly.write(&base)?,
                    None => assembly.add(&part, pieces)?,
                };
                Ok(assembly)
            });
            if part.children.end < file.children.len() {
                self.open = Some(assembly);
            } else if let Some(result) =
                assembly.and_then(|assembly| self.finish(assembly, &part)).transpose()
            {
                finished.push((*index, result));
            }
        }
        self.save_bases(BASE_LOT_BYTES)?;
        Ok((finished, bytes))
    }

    fn begin(&mut self, Part { file, is_local, .. }: &Part) -> Result<Assembly<S::Writer>, Cause> {
        let mut assembly = Assembly {
            writer: self.sink.open().map_err(Cause::unwritable)?,
            assembler: Assembler::new(file),
            hasher: Xxh3::new(),
            copy: (self.round.0.uses_bases && is_kept_as_base(file) && !is_local).then(Vec::new),
            any_matches: false,
            mismatch: None,
        };
        if self.restores_bom {
            assembly.write(BOM)?;
        }
        Ok(assembly)
    }

    /// `None` if the file must go round again.
    fn finish(
        &mut self,
        assembly: Assembly<S::Writer>,
        Part { index, file, is_local, .. }: &Part,
    ) -> Result<Option<S::Output>, Cause> {
        // If no chunk matches its id, another tool chose the ids.
        let mismatch = assembly.mismatch.filter(|_| self.round.0.session.codec.can_derive_ids());
        if let Some(id) = mismatch.as_ref().filter(|_| assembly.any_matches) {
            return Err(Cause::Damaged(format!("chunk {id} does not match its id")));
        }
        if !is_local
            && matches!(assembly.assembler.finish().map_err(damaged)?, Assembled::LacksBom)
            && !self.restores_bom
        {
            self.lacking_bom.push((*index, file.clone()));
            return Ok(None);
        }
        self.bases.extend(assembly.copy.map(|copy| (ContentKey::of(file), copy)));
        let checked = Checked { digest: Digest::from(&assembly.hasher), has_foreign_ids: mismatch.is_some() };
        self.sink.close(assembly.writer, file, checked).map(Some).map_err(Cause::unwritable)
    }

    fn save_bases(&mut self, at_least: usize) -> Result<(), Error> {
        if !self.bases.is_empty()
            && self.bases.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() >= at_least
        {
            self.round.0.reconciler.ledger.keep_bases(&std::mem::take(&mut self.bases))?;
        }
        Ok(())
    }
}

/// One file on its way.
struct Assembly<W> {
    writer: W,
    assembler: Assembler,
    hasher: Xxh3,
    /// The bytes so far, for a merge base.
    copy: Option<Vec<u8>>,
    any_matches: bool,
    mismatch: Option<ChunkId>,
}

impl<W: Write> Assembly<W> {
    fn add(&mut self, Part { file, children, .. }: &Part, pieces: Vec<Piece>) -> Result<u64, Cause> {
        let (mut bytes, mut written, mut pieces) = (Vec::new(), 0, pieces.into_iter());
        for piece in inline_pieces(file).into_iter().filter(|_| children.start == 0) {
            self.assembler.push(piece, &mut bytes).map_err(damaged)?;
        }
        for id in &file.children[children.clone()] {
            if let Some(piece) = file.eden.get(id) {
                self.assembler.push(&piece.data, &mut bytes).map_err(damaged)?;
            } else {
                let (matches, chunk) =
                    pieces.next().unwrap_or_else(|| Err(Cause::MissingChunk(id.clone())))?;
                self.any_matches |= matches;
                self.mismatch = self.mismatch.take().or((!matches).then(|| id.clone()));
                self.assembler.push(&chunk.data, &mut bytes).map_err(damaged)?;
            }
            if bytes.len() as u64 >= REQUEST_BYTES {
                written += self.write(&bytes)?;
                bytes.clear();
            }
        }
        Ok(written + self.write(&bytes)?)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<u64, Cause> {
        self.writer.write_all(bytes).map_err(Cause::unwritable)?;
        self.hasher.update(bytes);
        self.copy.take_if(|copy| (copy.len() + bytes.len()) as u64 > BASE_BYTES);
        self.copy.iter_mut().for_each(|copy| copy.extend_from_slice(bytes));
        Ok(bytes.len() as u64)
    }
}

fn damaged(error: AssembleError) -> Cause {
    Cause::Damaged(error.to_string())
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
