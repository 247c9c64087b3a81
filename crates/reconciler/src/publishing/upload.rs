//! Publishing the changes that were made in this vault.

use std::collections::HashMap;
use std::sync::Arc;

use datastructure::{Metadata, Namespace};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use replicator::Session;
use replicator::task::{IN_FLIGHT, blocking, overlapped};
use tokio::sync::mpsc;

use super::publisher::Publisher;
use super::splitter::{Batch, Outgoing, Splitter};
use crate::content::BASE_BATCH_BYTES;
use crate::model::*;
use crate::ports::{Ledger, Vault};
use crate::state::{NewFiles, Outcomes};

/// Files are published in batches, since each batch costs an `fsync` and a request.
const BATCH_FILES: usize = 400;
/// A batch is also published at this size, so that an interrupted upload of large files is not lost entirely.
const BATCH_BYTES: u64 = 64 << 20;

pub(crate) struct Uploader<'a> {
    pub session: &'a Session,
    pub vault: &'a Arc<dyn Vault>,
    pub ledger: &'a Arc<dyn Ledger>,
    pub options: &'a Arc<RoundOptions>,
    pub publisher: &'a Publisher,
    pub outcomes: &'a Arc<Outcomes>,
    pub new_files: &'a NewFiles,
    /// See [`unique_revision`].
    pub nonce: String,
    /// Whether this is the first upload to a server without chunks, so that none needs to be looked up.
    pub is_first: bool,
}

impl Uploader<'_> {
    /// Carries out each [`Step::Upload`]. Splitting files, pushing chunks and publishing revisions overlap.
    pub async fn upload(&self, uploads: Vec<Planned>) -> Result<()> {
        let total = uploads.iter().filter_map(|planned| Some(planned.step.uploads()?.found.stat.size)).sum();
        let ((to_push, split), (to_publish, mut pushed)) = (mpsc::channel(1), mpsc::channel(1));
        let (vault, codec, options) = (self.vault.clone(), self.session.codec.clone(), self.options.clone());
        let splitter = Splitter::new(vault, codec, options, self.outcomes.clone(), to_push);
        let nonce = self.nonce.clone();
        let splitting = blocking(move || splitter.split_all(uploads, &nonce));
        let pushed = stream::poll_fn(move |context| pushed.poll_recv(context));
        let publishing = pushed.map(|batch| self.publish(batch)).buffered(IN_FLIGHT).boxed().try_collect();
        // Batches that were complete before a failure are still published.
        let pushing = self.push(split, to_publish, total).map(Ok);
        let ((), pushed, ()) = tokio::try_join!(splitting, pushing, publishing)?;
        pushed
    }

    /// Pushes the chunks, and passes on each file once all of its chunks are live.
    async fn push(
        &self,
        mut split: mpsc::Receiver<Batch>,
        to_publish: mpsc::Sender<Batch>,
        total: u64,
    ) -> Result<()> {
        let is_first = self.is_first;
        let requests = stream::poll_fn(move |context| split.poll_recv(context)).map(|mut batch| {
            let (session, pieces) = (self.session.clone(), std::mem::take(&mut batch.pieces));
            async move {
                let rejections = match is_first {
                    true => session.push_new_chunks(pieces).await?,
                    false => session.push_chunks(pieces).await?,
                };
                Ok::<_, Error>((batch, rejections))
            }
        });
        let (mut pushed, mut rejected) = (overlapped(requests), HashMap::new());
        let (mut ready, mut done) = (Batch::default(), 0);
        while let Some((batch, rejections)) = pushed.try_next().await? {
            rejected.extend(rejections.into_iter().map(|rejection| (rejection.id, rejection.reason)));
            (ready.bytes, done) = (ready.bytes + batch.bytes, done + batch.bytes);
            self.options.report_progress(Phase::Uploading, done, total);
            ready.bases.extend(batch.bases);
            for outgoing in batch.complete {
                let mut children = outgoing.doc.body.as_file().into_iter().flat_map(|file| &file.children);
                match children.find_map(|id| rejected.get(id.as_str())) {
                    Some(reason) => self.outcomes.fail(&outgoing.planned, Cause::Rejected(reason.clone()))?,
                    None => ready.complete.push(outgoing),
                }
            }
            let base_bytes: usize = ready.bases.iter().map(|(_, bytes)| bytes.len()).sum();
            if ready.complete.len() >= BATCH_FILES
                || ready.bytes >= BATCH_BYTES
                || base_bytes >= BASE_BATCH_BYTES
            {
                // The receiver is gone only if publishing has failed, which ends this too.
                let _ = to_publish.send(std::mem::take(&mut ready)).await;
            }
        }
        let _ = to_publish.send(ready).await;
        // `done` falls short of the total if files share chunks.
        self.options.report_progress(Phase::Uploading, total, total);
        Ok(())
    }

    /// Carries out each [`Step::Delete`].
    pub async fn delete(&self, deletions: Vec<Planned>) -> Result<()> {
        // A moved file that changed while it was being uploaded must not vanish before its new name exists.
        let is_early = |planned: &Planned| match planned.step.moves_to() {
            Some(Destination::Document(new)) => self.outcomes.has_problem(new, &Cause::Changing),
            _ => false,
        };
        let mut due = Vec::new();
        for planned in deletions {
            if is_early(&planned) {
                self.outcomes.fail(&planned, Cause::Changing)?
            } else {
                due.push(planned)
            }
        }
        let mut deletions = due.into_iter().filter_map(|planned| {
            let Step::Delete { version, moved_to } = &planned.step else { return None };
            let mut file =
                Metadata { deleted: true, mtime: self.options.now_ms, ..Metadata::clone(&version.file) };
            if file.namespace() == Namespace::Hidden {
                (file.size, file.children) = (0, Vec::new());
            }
            let (link, parent) =
                (moved_to.as_ref().map_or(Link::Plain, |to| self.link_to(to)), &version.history);
            let doc =
                unique_revision(&self.session.codec, &self.nonce, &planned.id, Some(parent), link, file);
            Some(Outgoing { planned, doc, synced: None })
        });
        loop {
            let complete: Vec<_> = deletions.by_ref().take(BATCH_FILES).collect();
            if complete.is_empty() {
                return Ok(());
            }
            self.vault.ensure_mounted()?;
            self.publish(Batch { complete, ..Batch::default() }).await?;
        }
    }

    /// The link for the deletion that a move leaves behind. The file at the new path is published by then.
    fn link_to(&self, destination: &Destination) -> Link {
        let Destination::Document(id) = destination else {
            return Link::Moved { document: Tag::UNKNOWN, rev: Tag::UNKNOWN };
        };
        let synced = self.ledger.record(id).ok().and_then(|record| record.synced);
        let rev = synced.map_or(Tag::UNKNOWN, |new| Tag::of_rev(&new.rev));
        Link::Moved { document: Tag::of_document(id), rev }
    }

    /// Records the intents durably, publishes the revisions, and records the outcomes.
    async fn publish(&self, Batch { complete, bases, .. }: Batch) -> Result<()> {
        if complete.is_empty() {
            return Ok(());
        }
        let (mut docs, mut steps) = (Vec::new(), Vec::new());
        for Outgoing { planned, doc, synced } in complete {
            let intent = synced.clone().map_or_else(|| Intent::Delete(doc.rev().clone()), Intent::Upload);
            self.ledger.set_record(&planned.id, &planned.record_with(Some(intent)))?;
            docs.push(doc);
            steps.push((planned, synced));
        }
        let (ledger, replica) = (self.ledger.clone(), self.session.replica.clone());
        blocking(move || ledger.save_bases(&bases).and_then(|()| replica.flush())).await?;

        let rejected = self.publisher.publish(docs).await?;
        steps.into_iter().try_for_each(|(planned, synced)| {
            if let Some(cause) = rejected.get(&planned.id) {
                return self.outcomes.fail(&planned, cause.clone());
            }
            if let (Some(file), None, Some(synced)) = (planned.step.uploads(), &planned.synced, &synced)
                && !self.session.began_without_chunks()
            {
                let file = Seen { digest: Some(synced.digest), ..file.clone() };
                self.new_files.add(self.options.now_ms, planned.id.clone(), file);
            }
            self.outcomes.succeed(&planned, synced)
        })
    }
}
