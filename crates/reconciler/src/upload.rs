//! Publishing this device's changes. Metadata follows once every chunk that it names is live.

use std::collections::HashMap;

use codec::Piece;
use datastructure::{DocId, Document, Entry, History, LocalDoc, Metadata, Namespace};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use replicator::task::{IN_FLIGHT, blocking, overlapped};
use tokio::sync::mpsc;

use crate::content::BASE_LOT_BYTES;
use crate::digest::hash_of;
use crate::link::Link;
use crate::plan::{Planned, Seen, Step};
use crate::reader::Reader;
use crate::round::Inner;
use crate::{Cause, ContentKey, Destination, Error, Intent, Phase, Record, Round, Synced};

/// Files are published in lots, since each lot costs an `fsync` and a request.
const LOT_FILES: usize = 400;
/// So that an interrupted upload of large files has something to show.
const LOT_BYTES: u64 = 64 << 20;

/// A revision whose chunks are on their way.
pub(crate) struct Outgoing {
    pub planned: Planned,
    pub doc: LocalDoc,
    /// What the file is in step with once it is published.
    pub synced: Option<Synced>,
}

/// Pieces for one request, and the files that have no later piece.
#[derive(Default)]
pub(crate) struct Shipment {
    pub pieces: Vec<Piece>,
    pub bytes: u64,
    pub complete: Vec<Outgoing>,
    pub bases: Vec<(ContentKey, Vec<u8>)>,
}

impl Shipment {
    fn is_a_lot(&self) -> bool {
        let base_bytes: usize = self.bases.iter().map(|(_, bytes)| bytes.len()).sum();
        self.complete.len() >= LOT_FILES || self.bytes >= LOT_BYTES || base_bytes >= BASE_LOT_BYTES
    }
}

impl Round {
    /// Carries out each [`Step::Upload`]. Reading, sending chunks and publishing metadata overlap.
    pub(crate) async fn upload(&self, uploads: Vec<Planned>) -> Result<(), Error> {
        let total = uploads.iter().filter_map(|planned| Some(planned.step.uploads()?.found.stat.size)).sum();
        let ((sender, shipments), (lots, mut receiver)) = (mpsc::channel(1), mpsc::channel(1));
        let reader = Reader::new(self.0.clone(), sender);
        let reading = blocking(move || reader.read_all(uploads));
        let lots_to_publish = stream::poll_fn(move |context| receiver.poll_recv(context));
        let publishing =
            lots_to_publish.map(|lot| self.publish(lot)).buffered(IN_FLIGHT).boxed().try_collect();
        // Lots that were complete before a failure are still published.
        let shipping = self.ship(shipments, lots, total).map(Ok);
        let ((), shipped, ()) = tokio::try_join!(reading, shipping, publishing)?;
        shipped
    }

    /// Makes the pieces live, and passes on the files that then have all of theirs.
    async fn ship(
        &self,
        mut shipments: mpsc::Receiver<Shipment>,
        lots: mpsc::Sender<Shipment>,
        total: u64,
    ) -> Result<(), Error> {
        let is_first = self.0.session.began_without_chunks() && self.0.tally.lock().pass == 0;
        let jobs = stream::poll_fn(move |context| shipments.poll_recv(context)).map(|mut shipment| {
            let (session, pieces) = (self.0.session.clone(), std::mem::take(&mut shipment.pieces));
            async move {
                let rejections = match is_first {
                    true => session.push_new_chunks(pieces).await?,
                    false => session.push_chunks(pieces).await?,
                };
                Ok::<_, Error>((shipment, rejections))
            }
        });
        let (mut shipped, mut rejected) = (overlapped(jobs), HashMap::new());
        let (mut lot, mut done) = (Shipment::default(), 0);
        while let Some((shipment, rejections)) = shipped.try_next().await? {
            rejected.extend(rejections.into_iter().map(|rejection| (rejection.id, rejection.reason)));
            (lot.bytes, done) = (lot.bytes + shipment.bytes, done + shipment.bytes);
            self.0.progress(Phase::Uploading, done, total);
            lot.bases.extend(shipment.bases);
            for outgoing in shipment.complete {
                let mut children = outgoing.doc.body.as_file().into_iter().flat_map(|file| &file.children);
                match children.find_map(|id| rejected.get(id.as_str())) {
                    Some(reason) => self.0.fail(&outgoing.planned, Cause::Rejected(reason.clone()))?,
                    None => lot.complete.push(outgoing),
                }
            }
            if lot.is_a_lot() {
                // The receiver is gone only if publishing has failed, which ends this too.
                let _ = lots.send(std::mem::take(&mut lot)).await;
            }
        }
        let _ = lots.send(lot).await;
        // A chunk that several files share was counted once.
        self.0.progress(Phase::Uploading, total, total);
        Ok(())
    }

    /// Carries out each [`Step::Delete`].
    pub(crate) async fn delete(&self, mut deletions: Vec<Planned>) -> Result<(), Error> {
        // A moved file that changed while it was being sent must not vanish before its new name exists.
        let is_early = |planned: &mut Planned| matches!(planned.step.moves_to(), Some(Destination::Document(new)) if self.0.had_problem(new, &Cause::Changing));
        deletions.extract_if(.., is_early).try_for_each(|planned| self.0.fail(&planned, Cause::Changing))?;
        let mut deletions = deletions.into_iter().filter_map(|planned| {
            let Step::Delete { version, moved_to } = &planned.step else { return None };
            let mut file =
                Metadata { deleted: true, mtime: self.0.options.now_ms, ..Metadata::clone(&version.file) };
            if file.namespace() == Namespace::Hidden {
                (file.size, file.children) = (0, Vec::new());
            }
            let link = moved_to.as_ref().map_or(Link::Plain, |destination| self.0.link_to(destination));
            let doc = self.0.revision(&planned.id, Some(&version.history), link, file);
            Some(Outgoing { planned, doc, synced: None })
        });
        loop {
            let complete: Vec<_> = deletions.by_ref().take(LOT_FILES).collect();
            if complete.is_empty() {
                return Ok(());
            }
            self.0.reconciler.ensure_mounted()?;
            self.publish(Shipment { complete, ..Shipment::default() }).await?;
        }
    }

    async fn publish(&self, Shipment { complete, bases, .. }: Shipment) -> Result<(), Error> {
        if complete.is_empty() {
            return Ok(());
        }
        let (mut docs, mut sent) = (Vec::new(), Vec::new());
        for Outgoing { planned, doc, synced } in complete {
            let intent = synced.clone().map_or_else(|| Intent::Delete(doc.rev().clone()), Intent::Upload);
            let moved_to = planned.step.moves_to().cloned();
            let record = Record { intent: Some(intent), moved_to, ..planned.synced.clone().into() };
            self.0.reconciler.ledger.set_record(&planned.id, &record)?;
            docs.push(doc);
            sent.push((planned, synced));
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

    /// Publishes revisions whose chunks are live, and tells which documents the gate held or the server refused.
    pub(crate) async fn publish_revisions(
        &self,
        mut docs: Vec<LocalDoc>,
    ) -> Result<HashMap<DocId, Cause>, Error> {
        let held = self.hold_revisions(&mut docs).await?.into_iter().map(|id| (id, Cause::DeletionHeld));
        self.0.tally.lock().has_published |= !docs.is_empty();
        let rejections = self.0.session.publish(docs).await?.into_iter();
        Ok(rejections
            .map(|rejection| (rejection.id, Cause::Rejected(rejection.reason)))
            .chain(held)
            .collect())
    }
}

impl Inner {
    /// A revision that no other device or round will also make.
    pub fn revision(&self, id: &DocId, parent: Option<&History>, link: Link, file: Metadata) -> LocalDoc {
        let unique =
            format!("{} {} {:?}", self.options.random, self.tally.lock().pass, parent.map(History::rev));
        let digest = hash_of([unique.as_str(), id.as_str()]);
        let history = link.revision(parent, self.content_tag(id, ContentKey::of(&file)).written_into(digest));
        Document { id: id.clone(), history, tombstone: false, body: Entry::File(file) }
    }
}

impl Step {
    pub fn uploads(&self) -> Option<&Seen> {
        match self {
            Self::Upload { file, .. } => Some(file),
            _ => None,
        }
    }
}
