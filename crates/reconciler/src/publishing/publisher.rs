//! The one way by which a revision reaches the server, and the publishing of drafts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use codec::content_kind;
use datastructure::{ChunkId, ContentKind, DocId, Entry, LocalDoc, Metadata, Rev};
use derive_new::new;
use replicator::Session;

use crate::content::{REQUEST_CHUNKS, Reader, Reviver};
use crate::gate::Gate;
use crate::model::*;
use crate::ports::Ledger;

#[derive(new)]
pub(crate) struct Publisher {
    session: Session,
    ledger: Arc<dyn Ledger>,
    reader: Arc<Reader>,
    reviver: Arc<Reviver>,
    gate: Arc<Gate>,
    #[new(default)]
    has_published: AtomicBool,
}

impl Publisher {
    /// Whether anything has been published since the last call.
    pub fn take_has_published(&self) -> bool {
        self.has_published.swap(false, Ordering::Relaxed)
    }

    /// Publishes revisions whose chunks are live. Returns the documents that the gate held or the server refused.
    pub async fn publish(&self, mut docs: Vec<LocalDoc>) -> Result<HashMap<DocId, Cause>> {
        let held = self.gate.hold_revisions(&mut docs).await?.into_iter().map(|id| (id, Cause::DeletionHeld));
        self.has_published.fetch_or(!docs.is_empty(), Ordering::Relaxed);
        let rejections = self.session.publish(docs).await?.into_iter();
        Ok(rejections.map(|rejected| (rejected.id, Cause::Rejected(rejected.reason))).chain(held).collect())
    }

    /// Publishes a draft that has its own bytes. Returns its revision, unless that failed.
    pub async fn publish_draft(&self, draft: Draft) -> Result<Option<Rev>> {
        let Ok(docs) = self.prepare(vec![draft], &HashSet::new()).await? else { return Ok(None) };
        let rev = docs.first().map(|doc| doc.rev().clone());
        Ok(if self.publish(docs).await?.is_empty() { rev } else { None })
    }

    /// Returns the settlements that failed. No leaf is discarded before what replaces it is published.
    pub async fn publish_settlements(
        &self,
        settlements: Vec<(DocId, Settlement)>,
    ) -> Result<HashMap<DocId, Cause>> {
        // In order: revisions of other documents, those of the settled document, and tombstones. The second kind
        // tells other devices that a leaf may end, so whatever carries that leaf's changes elsewhere comes first.
        let (mut failed, mut stages) = (HashMap::new(), [Vec::new(), Vec::new(), Vec::new()]);
        let drafts = settlements.iter().flat_map(|(_, settlement)| &settlement.drafts);
        let reused = drafts.filter(|draft| draft.bytes.is_none() && !draft.file.deleted);
        let chunks: HashSet<_> = reused.flat_map(|draft| draft.file.chunks()).cloned().collect();
        let lost = self.reviver.revive(chunks.into_iter().collect()).await?;
        for (id, Settlement { drafts, discard }) in settlements {
            match self.prepare(drafts, &lost).await? {
                Ok(prepared) => {
                    for doc in prepared {
                        stages[usize::from(doc.id == id)].push((id.clone(), doc));
                    }
                    for Version { history, file } in discard {
                        let body = Entry::File(Arc::unwrap_or_clone(file));
                        stages[2].push((id.clone(), tombstone(&id, &history, body)));
                    }
                }
                Err(cause) => drop(failed.insert(id, cause)),
            }
        }
        for mut stage in stages {
            stage.retain(|(owner, _)| !failed.contains_key(owner));
            let (owners, docs): (Vec<_>, Vec<_>) =
                stage.into_iter().map(|(owner, doc)| ((owner, doc.id.clone()), doc)).unzip();
            if !docs.is_empty() {
                let rejected = self.publish(docs).await?;
                failed
                    .extend(owners.into_iter().filter_map(|(by, id)| Some((by, rejected.get(&id)?.clone()))));
            }
        }
        Ok(failed)
    }

    /// Makes the chunks of each draft live. Of those that the drafts list already, only the `lost` ones are dead.
    async fn prepare(&self, drafts: Vec<Draft>, lost: &HashSet<ChunkId>) -> Attempt<Vec<LocalDoc>> {
        let mut docs = Vec::new();
        for mut draft in drafts {
            let (file, mut bytes) = (&mut draft.file, draft.bytes.take());
            let needs_new_chunks =
                file.kind == ContentKind::Legacy || file.chunks().any(|id| lost.contains(id));
            if bytes.is_none() && !file.deleted && needs_new_chunks {
                // A merge base may still hold the bytes.
                match self.reader.read(vec![Arc::new(file.clone())]).await?.remove(0) {
                    Ok(content) => bytes = Some(content),
                    Err(cause) => return Ok(Err(cause)),
                }
            }
            if let Some(bytes) = bytes
                && let Err(cause) = self.push_content(file, bytes).await?
            {
                return Ok(Err(cause));
            }
            docs.push(draft.into_document(&self.session.codec));
        }
        Ok(Ok(docs))
    }

    /// Splits and pushes `bytes`, and makes `file` list their chunks.
    async fn push_content(&self, file: &mut Metadata, bytes: Vec<u8>) -> Attempt<()> {
        let size = bytes.len() as u64;
        let pieces: Vec<_> = match self.session.codec.split(&file.path, size, &bytes[..]).collect() {
            Ok(pieces) => pieces,
            Err(error) => return Ok(Err(Cause::from(error))),
        };
        (file.kind, file.size) = (content_kind(&file.path), size);
        file.children = pieces.iter().map(|piece| piece.id.clone()).collect();
        file.eden.clear();
        file.unknown.remove("data");
        for batch in pieces.chunks(REQUEST_CHUNKS) {
            if let Some(rejection) = self.session.push_chunks(batch.to_vec()).await?.pop() {
                return Ok(Err(Cause::Rejected(rejection.reason)));
            }
        }
        if is_mergeable(file) {
            self.ledger.save_bases(&[(ContentKey::of(file), bytes)])?;
        }
        Ok(Ok(()))
    }
}
