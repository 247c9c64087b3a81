//! The content of files that are not notes: the chunks that an old version does not share with the next one.
//!
//! Before a round replaces such a file, it saves them from the disk. When the user has replaced it, the bytes are gone
//! from the disk, so they are read from the remote right after the round that sent the change.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use codec::{Codec, Piece};
use datastructure::{Chunk, ChunkId, DocId, Document, Metadata};
use futures_util::{TryStreamExt, stream};
use reconciler::{ContentKey, is_mergeable};
use replicator::task::{blocking, overlapped};
use replicator::{Session, StorageError};

use crate::Error;
use crate::catalog::current;
use crate::state::{State, blob, json, parse, tree_of};

/// Versions whose chunks are yet to be read, and those that have been, by the number of their change.
const WANTED: &str = "wanted/";
const KEPT: &str = "file/";
const CHUNKS: &str = "chunk/";
/// The limits of one request.
const BATCH_BYTES: u64 = 1 << 20;
const BATCH_CHUNKS: u64 = 1_000;

type Blob = Document<Vec<u8>>;
/// A version, and the chunks of the one that replaced it, if any did.
type Wanted = (Metadata, Option<HashSet<ChunkId>>);

impl State {
    pub(super) fn note_attachment(
        &self,
        number: u64,
        old: &Metadata,
        new: Option<&Metadata>,
    ) -> Result<(), StorageError> {
        if is_mergeable(old) {
            return Ok(());
        }
        let shared: Option<Vec<_>> = new.map(|new| new.chunks().collect());
        Ok(self.history.put(&[blob(numbered(WANTED, number), json(&(old, shared))?)])?)
    }

    /// Reads the chunks of the attachments that have been replaced or deleted, newest first, as far as they fit.
    pub(crate) async fn keep_attachments(self: &Arc<Self>, session: &Session) -> Result<(), Error> {
        let wanted = self.history_ids(WANTED)?;
        if wanted.is_empty() {
            return Ok(());
        }
        let limit = self.attachment_limit();
        let (this, ids) = (self.clone(), wanted.clone());
        let (files, batches) = blocking(move || this.choose_chunks(&ids, limit)).await?;
        let (session, this) = (session.clone(), self.clone());
        let jobs = batches.into_iter().map(move |ids| this.clone().keep_chunks(session.clone(), ids));
        overlapped(stream::iter(jobs)).try_collect::<()>().await?;
        let this = self.clone();
        Ok(blocking(move || {
            this.history.put(&files)?;
            this.history.purge(&wanted)?;
            this.trim_attachments(0, limit)
        })
        .await?)
    }

    pub(in crate::state) fn attachment_limit(&self) -> u64 {
        let recorder = self.recorder.lock();
        let retention = recorder.retention.as_ref().filter(|it| it.days > 0 && recorder.journal.is_some());
        retention.map_or(0, |retention| retention.attachment_bytes)
    }

    pub(in crate::state) fn put_chunks<'a>(
        &self,
        chunks: impl Iterator<Item = (&'a ChunkId, &'a Chunk)>,
    ) -> Result<(), StorageError> {
        Ok(self
            .history
            .put(&chunks.map(|(id, chunk)| blob(chunk_id(id), &chunk.data)).collect::<Vec<_>>())?)
    }

    /// Those of the `wanted` versions that fit in `room` bytes, and batches of the chunks that they lack.
    fn choose_chunks(
        &self,
        wanted: &[DocId],
        mut room: u64,
    ) -> Result<(Vec<Blob>, Vec<Vec<ChunkId>>), StorageError> {
        let (mut files, mut batches, mut filled) = (Vec::new(), Vec::<Vec<_>>::new(), BATCH_BYTES);
        let (mut chosen, mut current_chunks) = (HashSet::new(), None);
        for id in wanted.iter().rev() {
            let Some(body) = self.intact(&self.history, id)? else { continue };
            let (file, shared): Wanted = parse(&body)?;
            let shared = match (&shared, &mut current_chunks) {
                (Some(shared), _) => shared,
                // A file that is gone may have been moved, and then its chunks are still in use.
                (None, Some(chunks)) => chunks,
                (None, slot) => slot.insert(self.current_attachment_chunks()?),
            };
            let mut lacking = BTreeSet::new();
            for chunk in file.chunks().filter(|chunk| !shared.contains(*chunk) && !chosen.contains(*chunk)) {
                lacking.extend(self.history.get(&chunk_id(chunk))?.is_none().then_some(chunk));
            }
            // Base64 adds a third.
            let each = (file.size / file.children.len().max(1) as u64).saturating_mul(4) / 3;
            let Some(left) = room.checked_sub(each.saturating_mul(lacking.len() as u64)) else { continue };
            room = left;
            for chunk in lacking {
                if filled >= BATCH_BYTES {
                    batches.push(Vec::new());
                    filled = 0;
                }
                filled += each.max(BATCH_BYTES / BATCH_CHUNKS);
                batches.last_mut().into_iter().for_each(|batch| batch.push(chunk.clone()));
                chosen.insert(chunk.clone());
            }
            files.push(blob(DocId::new(id.as_str().replacen(WANTED, KEPT, 1)), json(&file)?));
        }
        Ok((files, batches))
    }

    async fn keep_chunks(self: Arc<Self>, session: Session, ids: Vec<ChunkId>) -> Result<(), Error> {
        let chunks = session.chunks.read(&ids).await?;
        Ok(blocking(move || {
            let found = ids.iter().zip(&chunks).filter_map(|(id, chunk)| Some((id, chunk.as_ref().ok()?)));
            // A wrong chunk would be read in place of the right one, even after a repair.
            let sound = found.filter(|(id, chunk)| session.codec.chunk_matches(id, chunk));
            self.put_chunks(sound.map(|(id, chunk)| (id, &**chunk)))
        })
        .await?)
    }

    /// Makes the chunks of `file` that this device's garbage collection has saved readable, until the next trim.
    pub(crate) async fn recall_collected(
        self: &Arc<Self>,
        file: &Metadata,
        session: &Session,
    ) -> Result<(), Error> {
        if self.has_text(ContentKey::of(file))? {
            return Ok(());
        }
        let (this, codec, wanted) =
            (self.clone(), session.codec.clone(), HashSet::<_>::from_iter(file.chunks().cloned()));
        Ok(blocking(move || {
            let mut outcome = Ok(());
            this.search_batches(&|id| wanted.contains(id), &mut |Piece { id, chunk }| {
                if outcome.is_ok() && codec.chunk_matches(&id, &chunk) {
                    outcome = this.history.put(&[blob(chunk_id(&id), chunk.data)]);
                }
            })?;
            Ok::<_, StorageError>(outcome?)
        })
        .await?)
    }

    /// The metadata of the attachment that a change replaced, if it is kept.
    pub(crate) fn kept_attachment(
        &self,
        number: u64,
        key: ContentKey,
    ) -> Result<Option<Metadata>, StorageError> {
        let file =
            self.intact(&self.history, &numbered(KEPT, number))?.map(|json| parse(&json)).transpose()?;
        Ok(file.filter(|file| ContentKey::of(file) == key))
    }

    pub(in crate::state) fn kept_chunk(&self, id: &ChunkId) -> Result<Option<Chunk>, StorageError> {
        if self.history.counts().seq == 0 {
            return Ok(None);
        }
        let bytes = self.intact(&self.history, &chunk_id(id))?;
        Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map(|data| Chunk { data }))
    }

    /// Keeps the newest versions that fit in `limit` bytes, but none from before the change `oldest`.
    pub(super) fn trim_attachments(&self, oldest: u64, limit: u64) -> Result<(), StorageError> {
        let (mut needed, mut bytes, mut unwanted) = (HashSet::new(), 0, Vec::new());
        for id in self.history_ids(KEPT)?.into_iter().rev() {
            let body = self.intact(&self.history, &id)?.filter(|_| id >= numbered(KEPT, oldest));
            let file: Option<Metadata> = body.map(|json| parse(&json)).transpose()?;
            let mut own: HashSet<_> = file.iter().flat_map(Metadata::chunks).map(chunk_id).collect();
            own.retain(|chunk| !needed.contains(chunk));
            for chunk in &own {
                bytes += tree_of(&self.history, chunk)?
                    .winner()
                    .and_then(|node| node.body)
                    .map_or(0, |body| body.size());
            }
            if file.is_some() && bytes <= limit { needed.extend(own) } else { unwanted.push(id) }
        }
        for id in self.history_ids(WANTED)?.iter().filter(|_| limit > 0) {
            let wanted: Option<Wanted> =
                self.intact(&self.history, id)?.map(|json| parse(&json)).transpose()?;
            needed.extend(wanted.iter().flat_map(|(file, _)| file.chunks().map(chunk_id)));
        }
        unwanted.extend(self.history_ids(CHUNKS)?.into_iter().filter(|chunk| !needed.contains(chunk)));
        Ok(self.history.purge(&unwanted)?)
    }

    /// Forgets every attachment if the passphrase has changed, since the ids of its chunks come from the old one.
    pub(in crate::state) fn forget_attachments_of_other_keys(
        &self,
        codec: &Codec,
    ) -> Result<(), StorageError> {
        let Some(id) = self.history_ids(CHUNKS)?.pop() else { return Ok(()) };
        let id = ChunkId::from(DocId::new(&id.as_str()[CHUNKS.len()..]));
        let is_stale = self.kept_chunk(&id)?.is_some_and(|chunk| !codec.chunk_matches(&id, &chunk));
        if is_stale { self.trim_attachments(u64::MAX, 0) } else { Ok(()) }
    }

    fn current_attachment_chunks(&self) -> Result<HashSet<ChunkId>, StorageError> {
        let mut chunks = HashSet::new();
        self.trees(|_, tree| {
            let attachment = current(&tree).filter(|version| !is_mergeable(&version.file));
            chunks.extend(attachment.iter().flat_map(|version| version.file.chunks().cloned()));
        })?;
        Ok(chunks)
    }
}

/// These sort by number.
fn numbered(prefix: &str, number: u64) -> DocId {
    DocId::new(format!("{prefix}{number:020}"))
}

fn chunk_id(id: &ChunkId) -> DocId {
    DocId::new(format!("{CHUNKS}{id}"))
}
