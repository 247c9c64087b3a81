//! Reading and splitting the files of an upload, on a blocking thread, while earlier chunks are on their way.

use std::collections::HashSet;
use std::io::{self, Read};
use std::sync::Arc;

use codec::{Piece, content_kind};
use datastructure::{ContentKind, Metadata, limits};
use tokio::sync::mpsc;

use crate::batching::{REQUEST_BYTES, SMALL_BYTES, weight};
use crate::content::is_kept_as_base;
use crate::digest::{Digesting, hash_of};
use crate::plan::{Planned, Seen, Step};
use crate::round::Inner;
use crate::spool::{Place, Spool, WORTH_SORTING, sort_key};
use crate::upload::{Outgoing, Shipment};
use crate::{Cause, ContentKey, Digest, Error};

/// About what a chunk of a note holds.
const TEXT_CHUNK_BYTES: u64 = 400;
/// The chunks of a larger text are mostly not small.
const FINE_TEXT_BYTES: u64 = 1 << 20;
/// The most that is sorted together, which bounds the disk and the memory that it takes.
const SPOOL_BYTES: u64 = 256 << 20;

pub(crate) struct Reader {
    inner: Arc<Inner>,
    sender: mpsc::Sender<Shipment>,
    shipment: Shipment,
    /// The weight of that shipment.
    filled: u64,
    /// Hashes of the ids of the chunks that are taken care of.
    taken: HashSet<[u8; 16]>,
}

impl Reader {
    pub fn new(inner: Arc<Inner>, sender: mpsc::Sender<Shipment>) -> Self {
        Self { inner, sender, shipment: Shipment::default(), filled: 0, taken: HashSet::new() }
    }

    pub fn read_all(mut self, uploads: Vec<Planned>) -> Result<(), Error> {
        let files = uploads.iter().filter_map(|planned| planned.step.uploads());
        let texts = files.filter(|file| content_kind(file.path.as_str()) == ContentKind::Text);
        let texts: Vec<_> = texts.filter(|file| file.found.stat.size < FINE_TEXT_BYTES).collect();
        if texts.iter().map(|file| file.found.stat.size / TEXT_CHUNK_BYTES + 1).sum::<u64>()
            >= WORTH_SORTING as u64
        {
            self.send_small_chunks(texts)?;
        }
        for planned in uploads {
            let Step::Upload { file: seen, parent, ctime, link, .. } = &planned.step else {
                continue;
            };
            match self.read(seen, *ctime) {
                _ if self.sender.is_closed() => return Ok(()),
                Ok((file, digest)) => {
                    let doc = self.inner.revision(&planned.id, parent.as_ref(), *link, file);
                    let synced = Some(seen.in_step_with(doc.rev(), digest));
                    self.shipment.complete.push(Outgoing { planned, doc, synced });
                    self.add_weight(0);
                }
                Err(cause) => self.inner.fail(&planned, cause)?,
            }
        }
        self.send();
        Ok(())
    }

    /// Sends them ahead, in order of id. What is published comes from [`Self::read`] alone, which sends whatever
    /// this has missed, and reports a file that cannot be read.
    fn send_small_chunks(&mut self, texts: Vec<&Seen>) -> io::Result<()> {
        let inner = self.inner.clone();
        let (vault, codec) = (&*inner.reconciler.vault, &inner.session.codec);
        let files = texts.len();
        let (mut spool, mut places) = (Spool::new(vault, files)?, Vec::new());
        for Seen { path, found, .. } in texts {
            if self.sender.is_closed() {
                return Ok(());
            }
            let pieces = vault.open(path).map(|file| codec.split(path.as_str(), found.stat.size, file));
            for Piece { id, chunk } in pieces.into_iter().flatten().flatten() {
                if chunk.data.len() as u64 <= SMALL_BYTES {
                    places.push((sort_key(&id), spool.push(&chunk)?));
                }
                if spool.bytes() >= SPOOL_BYTES {
                    let full = std::mem::replace(&mut spool, Spool::new(vault, files)?);
                    self.send_spooled(full, std::mem::take(&mut places))?;
                }
            }
        }
        self.send_spooled(spool, places)
    }

    fn send_spooled(&mut self, mut spool: Spool, mut places: Vec<(u64, Place)>) -> io::Result<()> {
        places.sort_unstable_by_key(|(key, _)| *key);
        self.taken.reserve(places.len());
        for (_, place) in places {
            if self.sender.is_closed() {
                break;
            }
            let chunk = spool.read(place)?;
            self.add(Piece { id: self.inner.session.codec.chunk_id(&chunk), chunk }, ContentKind::Text);
        }
        self.send();
        Ok(())
    }

    fn read(
        &mut self,
        Seen { path, found, .. }: &Seen,
        ctime: Option<i64>,
    ) -> Result<(Metadata, Digest), Cause> {
        let (inner, size, mtime) = (self.inner.clone(), found.stat.size, found.stat.mtime / 1_000_000);
        let kind = content_kind(path.as_str());
        let mut file = Metadata {
            path: path.prefixed(),
            kind,
            size,
            mtime,
            ctime: ctime.unwrap_or(mtime),
            ..Metadata::default()
        };

        let mut source = Digesting::new(inner.reconciler.vault.open(path).map_err(Cause::unreadable)?);
        let mut base = is_kept_as_base(&file).then(|| Vec::with_capacity(size as usize + 1));
        let split = match &mut base {
            Some(bytes) => {
                source.by_ref().take(size + 1).read_to_end(bytes).map_err(Cause::unreadable)?;
                self.split(&mut file, &bytes[..])
            }
            None => self.split(&mut file, &mut source),
        };
        inner.ensure_unchanged(path, found)?;
        split?;
        if let Some(bytes) = base {
            self.filled += size;
            self.shipment.bases.push((ContentKey::of(&file), bytes));
        }
        Ok((file, source.digest()))
    }

    fn split(&mut self, file: &mut Metadata, source: impl Read) -> Result<(), Cause> {
        let codec = self.inner.session.codec.clone();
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
            self.shipment.bytes += if kind == ContentKind::Text { length } else { length / 4 * 3 };
            self.shipment.pieces.push(piece);
            self.add_weight(length);
        }
    }

    fn add_weight(&mut self, bytes: u64) {
        self.filled += weight(bytes);
        if self.filled >= REQUEST_BYTES {
            self.send();
        }
    }

    fn send(&mut self) {
        self.filled = 0;
        // The receiver is gone only if sending has failed, and it reports that.
        let _ = self.sender.blocking_send(std::mem::take(&mut self.shipment));
    }
}
