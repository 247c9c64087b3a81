//! Joining downloaded chunks into files, and checking them.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use codec::{AssembleError, Assembled, Assembler, BOM, Codec, DecodeError, inline_pieces};
use datastructure::{Chunk, ChunkId, Metadata};
use xxhash_rust::xxh3::Xxh3;

use super::batching::{BASE_BATCH_BYTES, Batch, Part, REQUEST_BYTES};
use super::sink::{Checked, Finished, Sink};
use crate::model::*;
use crate::ports::Ledger;

/// A chunk, and how its content fits its id.
pub(crate) type Delivered = Result<(Fit, Arc<Chunk>), Cause>;

/// Which id a chunk's content hashes to. Encryption does not tie content to an id, so only this shows a swap.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fit {
    /// The one that it was stored under.
    Own,
    /// That of another chunk in this database.
    Another,
    /// None that is known, as when another tool chose the ids.
    Foreign,
}

/// Assembles files in order, across batches.
pub(super) struct Pipeline<S: Sink> {
    codec: Arc<Codec>,
    /// Where merge bases are read and saved, if they are used.
    ledger: Option<Arc<dyn Ledger>>,
    settings: Settings,
    sink: S,
    /// The file that the last batch ended in the middle of.
    open: Option<Result<Assembly<S::Writer>, Cause>>,
    bases: Vec<(ContentKey, Vec<u8>)>,
    lacking_bom: Vec<(usize, Arc<Metadata>)>,
    restores_bom: bool,
    /// The index of the last file that failed before its end. The rest of it need not be downloaded.
    pub last_failed: Arc<AtomicUsize>,
}

impl<S: Sink> Pipeline<S> {
    pub fn new(codec: Arc<Codec>, ledger: Option<Arc<dyn Ledger>>, settings: Settings, sink: S) -> Self {
        let ((open, bases, lacking_bom), last_failed) = (Default::default(), Arc::new(usize::MAX.into()));
        Self { codec, ledger, settings, sink, open, bases, lacking_bom, restores_bom: false, last_failed }
    }

    /// Returns the files whose size showed, at their end, that an old splitter dropped their byte order mark.
    /// Every file that is fed from now on begins with one.
    pub fn retry_with_bom(&mut self) -> Vec<(usize, Arc<Metadata>)> {
        self.restores_bom = true;
        std::mem::take(&mut self.lacking_bom)
    }

    /// Returns the files that this batch finishes, and the number of bytes that it held.
    pub fn feed(&mut self, batch: Batch, pieces: Vec<Delivered>) -> Result<(Finished<S::Output>, u64)> {
        let (mut pieces, mut finished, mut bytes) = (pieces.into_iter(), Vec::new(), 0);
        for part in batch {
            let Part { index, file, .. } = &part;
            let pieces: Vec<_> = pieces.by_ref().take(part.chunks().count()).collect();
            let ledger = self.ledger.as_ref().filter(|_| part.is_local);
            let base = ledger.map_or(Ok(None), |ledger| ledger.base(ContentKey::of(file)))?;
            let assembly = self.open.take().unwrap_or_else(|| self.begin(&part)).and_then(|mut assembly| {
                bytes += match base {
                    Some(base) => assembly.write(&base)?,
                    None => assembly.add(&part, pieces)?,
                };
                Ok(assembly)
            });
            if part.children.end < file.children.len() {
                if assembly.is_err() {
                    self.last_failed.store(*index, Ordering::Relaxed);
                }
                self.open = Some(assembly);
            } else if let Some(result) =
                assembly.and_then(|assembly| self.finish(assembly, &part)).transpose()
            {
                finished.push((*index, result));
            }
        }
        self.save_bases(BASE_BATCH_BYTES)?;
        Ok((finished, bytes))
    }

    fn begin(&mut self, Part { file, is_local, .. }: &Part) -> Result<Assembly<S::Writer>, Cause> {
        // The replica may hold unencrypted content from a time when that was accepted.
        if self.codec.refuses_unencrypted() && !inline_pieces(file).is_empty() {
            return Err(Cause::Undecodable(DecodeError::Unencrypted.to_string()));
        }
        let without_size = (!S::CHECKS).then(|| Metadata { size: 0, ..Metadata::clone(file) });
        let file = without_size.as_ref().unwrap_or(file);
        let mut assembly = Assembly {
            writer: self.sink.open().map_err(Cause::unwritable)?,
            assembler: Assembler::new(file),
            hasher: Xxh3::new(),
            copy: (S::CHECKS && self.ledger.is_some() && is_mergeable(file) && !is_local).then(Vec::new),
            limits: if file.size == 0 { self.settings } else { Settings::default() },
            written: 0,
            any_matches: false,
            any_foreign: false,
            mismatch: None,
        };
        if self.restores_bom {
            assembly.write(BOM)?;
        }
        Ok(assembly)
    }

    /// `None` if the file must be assembled again with a byte order mark.
    fn finish(
        &mut self,
        assembly: Assembly<S::Writer>,
        Part { index, file, is_local, .. }: &Part,
    ) -> Result<Option<S::Output>, Cause> {
        // If no chunk matches its id, another tool chose the ids.
        let mismatch = assembly.mismatch.filter(|_| S::CHECKS && self.codec.can_derive_ids());
        if let Some(id) = mismatch.as_ref().filter(|_| assembly.any_matches) {
            return Err(Cause::Damaged(format!("chunk {id} does not match its id")));
        }
        if let Some(id) = mismatch.as_ref().filter(|_| !assembly.any_foreign) {
            return Err(Cause::Damaged(format!("chunk {id} holds the content of another chunk")));
        }
        if !is_local
            && matches!(assembly.assembler.finish().map_err(damaged)?, Assembled::LacksBom)
            && !self.restores_bom
        {
            self.lacking_bom.push((*index, file.clone()));
            return Ok(None);
        }
        self.bases.extend(assembly.copy.map(|copy| (ContentKey::of(file), copy)));
        let checked =
            Checked { digest: assembly.hasher.digest128().into(), has_foreign_ids: mismatch.is_some() };
        self.sink.close(assembly.writer, file, checked).map(Some).map_err(Cause::unwritable)
    }

    pub fn save_bases(&mut self, at_least: usize) -> Result<()> {
        if let Some(ledger) = self.ledger.as_ref().filter(|_| !self.bases.is_empty())
            && self.bases.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() >= at_least
        {
            ledger.save_bases(&std::mem::take(&mut self.bases))?;
        }
        Ok(())
    }
}

/// One file that is being assembled.
struct Assembly<W> {
    writer: W,
    assembler: Assembler,
    hasher: Xxh3,
    /// The bytes so far, for a merge base.
    copy: Option<Vec<u8>>,
    /// Where the metadata records no size, the planner could not apply the size limit, so it applies here.
    limits: Settings,
    written: u64,
    any_matches: bool,
    any_foreign: bool,
    mismatch: Option<ChunkId>,
}

impl<W: Write> Assembly<W> {
    fn add(&mut self, Part { file, children, .. }: &Part, pieces: Vec<Delivered>) -> Result<u64, Cause> {
        let (mut bytes, mut written, mut pieces) = (Vec::new(), 0, pieces.into_iter());
        for piece in inline_pieces(file).into_iter().filter(|_| children.start == 0) {
            self.assembler.push(piece, &mut bytes).map_err(damaged)?;
        }
        for id in &file.children[children.clone()] {
            if let Some(piece) = file.eden.get(id) {
                self.assembler.push(&piece.data, &mut bytes).map_err(damaged)?;
            } else {
                let (fit, chunk) = pieces.next().unwrap_or_else(|| Err(Cause::MissingChunk(id.clone())))?;
                self.any_matches |= fit == Fit::Own;
                self.any_foreign |= fit == Fit::Foreign;
                self.mismatch = self.mismatch.take().or((fit != Fit::Own).then(|| id.clone()));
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
        self.written += bytes.len() as u64;
        self.limits.check_size(self.written)?;
        self.writer.write_all(bytes).map_err(Cause::unwritable)?;
        self.hasher.update(bytes);
        self.copy.take_if(|copy| (copy.len() + bytes.len()) as u64 > MERGEABLE_BYTES);
        self.copy.iter_mut().for_each(|copy| copy.extend_from_slice(bytes));
        Ok(bytes.len() as u64)
    }
}

fn damaged(error: AssembleError) -> Cause {
    Cause::Damaged(error.to_string())
}
