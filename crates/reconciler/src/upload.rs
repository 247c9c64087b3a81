//! Publishing this device's changes. Files are read and split while earlier chunks are on their way, and metadata
//! follows once every chunk that it names is live.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use codec::{Piece, content_kind};
use datastructure::{ContentKind, DocId, Document, Entry, History, LocalDoc, Metadata, Namespace, limits};
use futures_util::{StreamExt, stream};
use replicator::task::{blocking, overlapped};
use tokio::sync::mpsc;

use crate::batching::{REQUEST_BYTES, REQUEST_CHUNKS, weight};
use crate::content::{BASE_LOT_BYTES, is_kept_as_base};
use crate::digest::{Digesting, hash_of};
use crate::plan::{Planned, Seen, Step};
use crate::round::Inner;
use crate::{Cause, ContentKey, Error, Intent, Phase, Record, Round, Synced};

/// So that empty files fill a batch too.
const FILE_WEIGHT: u64 = 32;
const LOT_FILES: usize = 1_000;
/// So that an interrupted upload of large files has something to show.
const LOT_BYTES: u64 = 64 << 20;

/// A revision whose chunks are on their way.
struct Outgoing {
    planned: Planned,
    doc: LocalDoc,
    /// What the file is in step with once it is published.
    synced: Option<Synced>,
}

/// Pieces for one request, and the files that have no later piece.
#[derive(Default)]
struct Batch {
    pieces: Vec<Piece>,
    bytes: u64,
    complete: Vec<Outgoing>,
    bases: Vec<(ContentKey, Vec<u8>)>,
}

impl Round {
    /// Carries out each [`Step::Upload`].
    pub(crate) async fn upload(&self, uploads: Vec<Planned>) -> Result<(), Error> {
        let total = uploads.iter().filter_map(|planned| Some(planned.step.uploads()?.found.stat.size)).sum();
        let (sender, mut receiver) = mpsc::channel(1);
        let mut reader = Reader {
            inner: self.0.clone(),
            sender,
            batch: Batch::default(),
            filled: 0,
            sent: HashSet::new(),
        };
        let reading = blocking(move || reader.read_all(uploads));

        let session = self.0.session.clone();
        let is_first = session.began_without_chunks() && self.0.tally.lock().pass == 0;
        let jobs =
            stream::poll_fn(move |context| receiver.poll_recv(context)).map(move |mut batch: Batch| {
                let (session, pieces) = (session.clone(), std::mem::take(&mut batch.pieces));
                async move {
                    let rejected = if is_first {
                        session.push_new_chunks(pieces).await
                    } else {
                        session.push_chunks(pieces).await
                    };
                    rejected.map(|rejected| (batch, rejected))
                }
            });
        let sending = async {
            let (mut sent, mut rejected) = (overlapped(jobs), HashMap::new());
            let (mut lot, mut done) = (Batch::default(), 0);
            while let Some(result) = sent.next().await {
                let (batch, rejections) = result?;
                rejected.extend(rejections.into_iter().map(|rejection| (rejection.id, rejection.reason)));
                (lot.bytes, done) = (lot.bytes + batch.bytes, done + batch.bytes);
                self.0.progress(Phase::Uploading, done, total);
                lot.complete.extend(batch.complete);
                lot.bases.extend(batch.bases);
                let base_bytes: usize = lot.bases.iter().map(|(_, bytes)| bytes.len()).sum();
                if lot.complete.len() >= LOT_FILES || lot.bytes >= LOT_BYTES || base_bytes >= BASE_LOT_BYTES {
                    self.publish(std::mem::take(&mut lot), &rejected).await?;
                }
            }
            self.publish(lot, &rejected).await
        };
        tokio::try_join!(reading, sending).map(drop)
    }

    /// Carries out each [`Step::Delete`].
    pub(crate) async fn delete(&self, deletions: Vec<Planned>) -> Result<(), Error> {
        let mut deletions = deletions.into_iter().filter_map(|planned| {
            let Step::Delete(version) = &planned.step else { return None };
            let mut file =
                Metadata { deleted: true, mtime: self.0.options.now_ms, ..Metadata::clone(&version.file) };
            if file.namespace() == Namespace::Hidden {
                (file.size, file.children) = (0, Vec::new());
            }
            let doc = self.0.revision(&planned.id, Some(&version.history), file);
            Some(Outgoing { planned, doc, synced: None })
        });
        loop {
            let complete: Vec<_> = deletions.by_ref().take(LOT_FILES).collect();
            if complete.is_empty() {
                return Ok(());
            }
            self.0.reconciler.ensure_mounted()?;
            self.publish(Batch { complete, ..Batch::default() }, &HashMap::new()).await?;
        }
    }

    async fn publish(
        &self,
        Batch { complete, bases, .. }: Batch,
        rejected_chunks: &HashMap<DocId, String>,
    ) -> Result<(), Error> {
        let (mut docs, mut sent) = (Vec::new(), Vec::new());
        for Outgoing { planned, doc, synced } in complete {
            let mut children = doc.body.as_file().into_iter().flat_map(|file| &file.children);
            if let Some(reason) = children.find_map(|id| rejected_chunks.get(id.as_str())) {
                self.0.fail(&planned, Cause::Rejected(reason.clone()))?;
                continue;
            }
            let intent = synced.clone().map_or_else(|| Intent::Delete(doc.rev().clone()), Intent::Upload);
            self.0
                .reconciler
                .ledger
                .set_record(&planned.id, &Record { intent: Some(intent), ..planned.synced.clone().into() })?;
            docs.push(doc);
            sent.push((planned, synced));
        }
        if docs.is_empty() {
            return Ok(());
        }
        let inner = self.0.clone();
        blocking(move || {
            inner.reconciler.ledger.keep_bases(&bases).and_then(|()| inner.session.replica.flush())
        })
        .await?;

        let rejected = self.publish_revisions(docs).await?;
        sent.into_iter().try_for_each(|(planned, synced)| match rejected.get(&planned.id) {
            Some(cause) => self.0.fail(&planned, cause.clone()),
            None => self.0.succeed(&planned, synced),
        })
    }

    /// Publishes revisions whose chunks are live, and tells which documents the server refused.
    pub(crate) async fn publish_revisions(
        &self,
        docs: Vec<LocalDoc>,
    ) -> Result<HashMap<DocId, Cause>, Error> {
        self.0.tally.lock().has_published |= !docs.is_empty();
        let rejections = self.0.session.publish(docs).await?;
        Ok(rejections
            .into_iter()
            .map(|rejection| (rejection.id, Cause::Rejected(rejection.reason)))
            .collect())
    }
}

impl Inner {
    /// A revision that no other device or round will also make.
    pub fn revision(&self, id: &DocId, parent: Option<&History>, file: Metadata) -> LocalDoc {
        let unique =
            format!("{} {} {:?}", self.options.random, self.tally.lock().pass, parent.map(History::rev));
        let digest = hash_of([unique.as_str(), id.as_str()]);
        let history = parent.map_or_else(|| History::root(digest), |parent| parent.child(digest));
        Document { id: id.clone(), history, tombstone: false, body: Entry::File(file) }
    }
}

impl Step {
    fn uploads(&self) -> Option<&Seen> {
        match self {
            Self::Upload { file, .. } => Some(file),
            _ => None,
        }
    }
}

/// Reads and splits files on a blocking thread.
struct Reader {
    inner: std::sync::Arc<Inner>,
    sender: mpsc::Sender<Batch>,
    batch: Batch,
    /// The weight of that batch.
    filled: u64,
    /// Hashes of the chunk ids that this or an earlier batch holds.
    sent: HashSet<[u8; 16]>,
}

impl Reader {
    fn read_all(&mut self, mut uploads: Vec<Planned>) -> Result<(), Error> {
        // Text has the small chunks, which gain from being sent together.
        uploads.sort_by_key(|planned| content_kind(&planned.label) != ContentKind::Text);
        for planned in uploads {
            let Step::Upload { file: seen, parent, ctime, .. } = &planned.step else { continue };
            match self.read(seen, *ctime) {
                _ if self.sender.is_closed() => return Ok(()),
                Ok((file, digest)) => {
                    let doc = self.inner.revision(&planned.id, parent.as_ref(), file);
                    let synced = Some(seen.in_step_with(doc.rev(), digest));
                    self.batch.complete.push(Outgoing { planned, doc, synced });
                    self.filled += FILE_WEIGHT;
                    self.send_if_full();
                }
                Err(cause) => self.inner.fail(&planned, cause)?,
            }
        }
        self.send();
        Ok(())
    }

    fn read(
        &mut self,
        Seen { path, found, .. }: &Seen,
        ctime: Option<i64>,
    ) -> Result<(Metadata, crate::Digest), Cause> {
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
        let mut base = is_kept_as_base(&file).then(Vec::new);
        let split = match &mut base {
            Some(bytes) => {
                source.by_ref().take(size + 1).read_to_end(bytes).map_err(Cause::unreadable)?;
                self.split(&mut file, &bytes[..])
            }
            None => self.split(&mut file, &mut source),
        };
        inner.ensure_unchanged(path, found)?;
        split?;
        self.batch.bases.extend(base.map(|bytes| (ContentKey::of(&file), bytes)));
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
            let length = piece.chunk.data.len() as u64;
            self.batch.bytes += if file.kind == ContentKind::Text { length } else { length / 4 * 3 };
            self.filled += weight(length);
            if self.sent.insert(hash_of([piece.id.as_str()])) {
                self.batch.pieces.push(piece);
            }
            self.send_if_full();
            if self.sender.is_closed() {
                return Err(Cause::Changing);
            }
        }
        Ok(())
    }

    fn send_if_full(&mut self) {
        if self.filled >= REQUEST_BYTES {
            self.send();
        }
    }

    /// Sends the batch as requests in order of id. Its files go with the last.
    fn send(&mut self) {
        let mut last = std::mem::take(&mut self.batch);
        last.pieces.sort_unstable_by(|one, other| other.id.cmp(&one.id));
        self.filled = 0;
        while last.pieces.len() > REQUEST_CHUNKS {
            let bytes = last.bytes / last.pieces.len() as u64 * REQUEST_CHUNKS as u64;
            let pieces = last.pieces.drain(last.pieces.len() - REQUEST_CHUNKS..).rev().collect();
            last.bytes -= bytes;
            self.request(Batch { pieces, bytes, ..Batch::default() });
        }
        self.request(last);
    }

    fn request(&self, batch: Batch) {
        // The receiver is gone only if sending has failed, and it reports that.
        let _ = self.sender.blocking_send(batch);
    }
}
