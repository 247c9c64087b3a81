//! Reading and splitting the files of an upload, on a blocking thread, while earlier chunks are on their way.

use std::collections::HashSet;
use std::io::{self, Read};
use std::sync::Arc;

use codec::{Codec, Piece, content_kind};
use datastructure::{ContentKind, LocalDoc, Metadata, limits};
use derive_new::new;
use tokio::sync::mpsc;

use crate::content::{Place, REQUEST_BYTES, SMALL_BYTES, Spool, WORTH_SORTING, sort_key, weight};
use crate::model::*;
use crate::ports::Vault;
use crate::state::Outcomes;

/// The typical size of a chunk of a note.
const TEXT_CHUNK_BYTES: u64 = 400;
/// A larger text is cut into chunks that are mostly too large to gain from sorting.
const FINE_TEXT_BYTES: u64 = 1 << 20;
/// The most that is sorted together, which bounds the disk and the memory that it takes.
const SPOOL_BYTES: u64 = 256 << 20;

/// A revision that waits for its chunks to be pushed.
pub(super) struct Outgoing {
    pub planned: Planned,
    pub doc: LocalDoc,
    /// What the file is in step with once it is published.
    pub synced: Option<Synced>,
}

/// Pieces to push, and the files that are complete once these and all earlier pieces are live.
#[derive(Default)]
pub(super) struct Batch {
    pub pieces: Vec<Piece>,
    pub bytes: u64,
    pub complete: Vec<Outgoing>,
    pub bases: Vec<(ContentKey, Vec<u8>)>,
}

#[derive(new)]
pub(super) struct Splitter {
    vault: Arc<dyn Vault>,
    codec: Arc<Codec>,
    options: Arc<RoundOptions>,
    outcomes: Arc<Outcomes>,
    sender: mpsc::Sender<Batch>,
    #[new(default)]
    batch: Batch,
    /// The [`weight`] of `batch`.
    #[new(default)]
    filled: u64,
    /// Hashes of the ids of the chunks that have been put in a batch.
    #[new(default)]
    taken: HashSet<[u8; 16]>,
}

impl Splitter {
    pub fn split_all(mut self, uploads: Vec<Planned>, nonce: &str) -> Result<()> {
        let files = uploads.iter().filter_map(|planned| planned.step.uploads());
        let texts = files.filter(|file| content_kind(file.path.as_str()) == ContentKind::Text);
        let texts: Vec<_> = texts.filter(|file| file.found.stat.size < FINE_TEXT_BYTES).collect();
        if texts.iter().map(|file| file.found.stat.size / TEXT_CHUNK_BYTES + 1).sum::<u64>()
            >= WORTH_SORTING as u64
        {
            self.add_small_chunks(texts)?;
        }
        for planned in uploads {
            let Step::Upload { file: seen, parent, ctime, link, .. } = &planned.step else { continue };
            match self.read(seen, *ctime) {
                _ if self.sender.is_closed() => return Ok(()),
                Ok((file, digest)) => {
                    let doc = unique_revision(&self.codec, nonce, &planned.id, parent.as_ref(), *link, file);
                    let synced = Some(seen.in_step_with(doc.rev(), digest));
                    self.batch.complete.push(Outgoing { planned, doc, synced });
                    self.add_weight(0);
                }
                Err(cause) => self.outcomes.fail(&planned, cause)?,
            }
        }
        self.flush();
        Ok(())
    }

    /// Has the small chunks of many notes pushed first, in order of id. This only saves time: [`Self::read`] reads
    /// each file again, adds any chunk that is missed here, and reports a file that cannot be read.
    fn add_small_chunks(&mut self, texts: Vec<&Seen>) -> io::Result<()> {
        let (vault, codec, files) = (self.vault.clone(), self.codec.clone(), texts.len());
        let (mut spool, mut places) = (Spool::new(&*vault, files)?, Vec::new());
        for Seen { path, found, .. } in texts {
            if self.sender.is_closed() {
                return Ok(());
            }
            let pieces = vault.open(path).map(|file| codec.split(path.as_str(), found.stat.size, file));
            for Piece { id, chunk } in pieces.into_iter().flatten().flatten() {
                if chunk.data.len() as u64 <= SMALL_BYTES {
                    places.push((sort_key(&id), spool.append(&chunk)?));
                }
                if spool.bytes() >= SPOOL_BYTES {
                    let full = std::mem::replace(&mut spool, Spool::new(&*vault, files)?);
                    self.add_spooled(full, std::mem::take(&mut places))?;
                }
            }
        }
        self.add_spooled(spool, places)
    }

    fn add_spooled(&mut self, mut spool: Spool, mut places: Vec<(u64, Place)>) -> io::Result<()> {
        places.sort_unstable_by_key(|(key, _)| *key);
        self.taken.reserve(places.len());
        for (_, place) in places {
            if self.sender.is_closed() {
                break;
            }
            let chunk = spool.read(place)?;
            self.add(Piece { id: self.codec.chunk_id(&chunk), chunk }, ContentKind::Text);
        }
        self.flush();
        Ok(())
    }

    fn read(&mut self, seen: &Seen, ctime: Option<i64>) -> Result<(Metadata, Digest), Cause> {
        let Seen { path, found, .. } = seen;
        let (kind, size, mtime) = (content_kind(path.as_str()), found.stat.size, found.stat.mtime_ms());
        let ctime = ctime.or(found.born_ms).unwrap_or(mtime);
        let mut file = Metadata { path: path.prefixed(), kind, size, mtime, ctime, ..Metadata::default() };

        let mut source = Digesting::new(self.vault.open(path).map_err(Cause::unreadable)?);
        let mut base = is_mergeable(&file).then(|| Vec::with_capacity(size as usize + 1));
        let split = match &mut base {
            Some(bytes) => {
                source.by_ref().take(size + 1).read_to_end(bytes).map_err(Cause::unreadable)?;
                self.split(&mut file, &bytes[..])
            }
            None => self.split(&mut file, &mut source),
        };
        self.vault.ensure_unchanged(seen, &self.options)?;
        split?;
        if let Some(bytes) = base {
            self.filled += size;
            self.batch.bases.push((ContentKey::of(&file), bytes));
        }
        Ok((file, source.digest()))
    }

    fn split(&mut self, file: &mut Metadata, source: impl Read) -> Result<(), Cause> {
        let codec = self.codec.clone();
        for piece in codec.split(&file.path, file.size, source) {
            let piece = piece?;
            if file.children.len() == limits::CHILDREN {
                return Err(Cause::Rejected(format!("a file may have at most {} chunks", limits::CHILDREN)));
            }
            file.children.push(piece.id.clone());
            self.add(piece, file.kind);
            if self.sender.is_closed() {
                return Err(Cause::Changing);
            }
        }
        Ok(())
    }

    fn add(&mut self, piece: Piece, kind: ContentKind) {
        if self.taken.insert(hash_of([piece.id.as_str()])) {
            let length = piece.chunk.data.len() as u64;
            self.batch.bytes += if kind == ContentKind::Text { length } else { length / 4 * 3 };
            self.batch.pieces.push(piece);
            self.add_weight(length);
        }
    }

    fn add_weight(&mut self, bytes: u64) {
        self.filled += weight(bytes);
        if self.filled >= REQUEST_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.filled = 0;
        // The receiver is gone only if pushing has failed, and it reports that.
        let _ = self.sender.blocking_send(std::mem::take(&mut self.batch));
    }
}
