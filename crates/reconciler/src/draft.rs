//! Publishing revisions that come from no file in the vault: merges, copies and the user's choices.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use codec::content_kind;
use datastructure::{ChunkId, ContentKind, DocId, Document, Entry, History, LocalDoc, Metadata};

use crate::base::Merged;
use crate::batching::REQUEST_CHUNKS;
use crate::content::is_kept_as_base;
use crate::digest::hash_of;
use crate::link::{Link, Tag};
use crate::{Cause, ContentKey, Error, Round, Version};

/// How some of a document's branches end.
#[derive(Debug, Default)]
pub(crate) struct Settlement {
    /// What is published first. It includes a child of the side that stays, since another device might be
    /// discarding that side at the same moment.
    pub drafts: Vec<Draft>,
    /// The leaves that get a tombstone.
    pub discard: Vec<Version>,
}

/// A revision to publish.
#[derive(Debug)]
pub(crate) struct Draft {
    pub id: DocId,
    pub parent: Option<History>,
    pub file: Metadata,
    /// New content, in place of what `file` names.
    pub bytes: Option<Vec<u8>>,
    /// An id has room for one link, so each of these takes a generation. Only the last has a body.
    pub links: Vec<Link>,
    /// What its revision is derived from, beside its parent, links and content.
    pub origin: String,
}

impl Draft {
    /// An ordinary revision. Devices that draft the same one give it the same id.
    pub fn new(id: &DocId, parent: Option<History>, file: Metadata) -> Self {
        Self { id: id.clone(), parent, file, bytes: None, links: vec![Link::Plain], origin: String::new() }
    }

    /// `stays` again, in place of itself and of `discarded`.
    pub fn successor(id: &DocId, stays: &Version, discarded: &[Version]) -> Self {
        let links = discarded.iter().map(|version| Link::Discarded(Tag::of_rev(version.rev()))).collect();
        Self { links, ..Self::new(id, Some(stays.history.clone()), Metadata::clone(&stays.file)) }
    }

    /// The merge of `other` into `parent`, with the name and the time that `parent` has.
    pub fn merge(id: &DocId, parent: &Version, other: &Version, content: Merged) -> Self {
        let (like, bytes) = match content {
            Merged::SameAs(file) => (file, None),
            Merged::Bytes(bytes) => (parent.file.clone(), Some(bytes)),
        };
        let Metadata { path, mtime, .. } = Metadata::clone(&parent.file);
        let file = Metadata { path, mtime, ..Arc::unwrap_or_clone(like) };
        let links = vec![Link::Merged(Tag::of_rev(other.rev()))];
        Self { bytes, links, ..Self::new(id, Some(parent.history.clone()), file) }
    }

    /// Its revision, once `file` names its content.
    pub fn history(&self, round: &Round) -> History {
        let tag = round.0.content_tag(&self.id, ContentKey::of(&self.file));
        let (content, mut history) = (ContentKey::of(&self.file).to_string(), self.parent.clone());
        for link in &self.links {
            let parent = history.as_ref().map(|parent| parent.rev().to_string()).unwrap_or_default();
            let digest = hash_of([self.id.as_str(), &parent, &format!("{link:?}"), &self.origin, &content]);
            history = Some(link.revision(history.as_ref(), tag.written_into(digest)));
        }
        history.unwrap_or_else(|| Link::Plain.revision(None, hash_of([content.as_str()])))
    }
}

impl Round {
    /// Carries settlements out, and tells which failed. No leaf is discarded before what replaces it is published.
    pub(crate) async fn settle(
        &self,
        settlements: Vec<(DocId, Settlement)>,
    ) -> Result<HashMap<DocId, Cause>, Error> {
        let (mut failed, mut stages) = (HashMap::new(), [Vec::new(), Vec::new(), Vec::new()]);
        let drafts = settlements.iter().flat_map(|(_, settlement)| &settlement.drafts);
        let reused = drafts.filter(|draft| draft.bytes.is_none() && !draft.file.deleted);
        let chunks: HashSet<_> = reused.flat_map(|draft| draft.file.chunks()).cloned().collect();
        let lost = self.revive(chunks.into_iter().collect()).await?;
        for (id, Settlement { drafts, discard }) in settlements {
            match self.prepare(drafts, &lost).await? {
                Ok(prepared) => {
                    // A successor tells other devices that a leaf may end, so whatever goes elsewhere comes first.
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
                let rejected = self.publish_revisions(docs).await?;
                failed.extend(
                    owners.into_iter().filter_map(|(owner, id)| Some((owner, rejected.get(&id)?.clone()))),
                );
            }
        }
        Ok(failed)
    }

    /// Makes the chunks of each draft live. Of those that the drafts name already, only the `lost` are not.
    pub(crate) async fn prepare(
        &self,
        drafts: Vec<Draft>,
        lost: &HashSet<ChunkId>,
    ) -> Result<Result<Vec<LocalDoc>, Cause>, Error> {
        let mut docs = Vec::new();
        for mut draft in drafts {
            let (file, mut bytes) = (&mut draft.file, draft.bytes.take());
            let is_missing_chunks =
                bytes.is_none() && !file.deleted && file.chunks().any(|chunk| lost.contains(chunk));
            if is_missing_chunks || (bytes.is_none() && file.kind == ContentKind::Legacy && !file.deleted) {
                // A merge base may still hold the bytes.
                match self.read(vec![Arc::new(file.clone())]).await?.remove(0) {
                    Ok(content) => bytes = Some(content),
                    Err(cause) => return Ok(Err(cause)),
                }
            }
            if let Some(bytes) = bytes
                && let Err(cause) = self.send_content(file, bytes).await?
            {
                return Ok(Err(cause));
            }
            let history = draft.history(self);
            docs.push(Document { id: draft.id, history, tombstone: false, body: Entry::File(draft.file) });
        }
        Ok(Ok(docs))
    }

    async fn send_content(&self, file: &mut Metadata, bytes: Vec<u8>) -> Result<Result<(), Cause>, Error> {
        let session = &self.0.session;
        let pieces = match session
            .codec
            .split(&file.path, bytes.len() as u64, &bytes[..])
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(pieces) => pieces,
            Err(error) => return Ok(Err(error.into())),
        };
        (file.kind, file.size) = (content_kind(&file.path), bytes.len() as u64);
        file.children = pieces.iter().map(|piece| piece.id.clone()).collect();
        file.eden.clear();
        file.unknown.remove("data");
        for batch in pieces.chunks(REQUEST_CHUNKS) {
            if let Some(rejection) = session.push_chunks(batch.to_vec()).await?.pop() {
                return Ok(Err(Cause::Rejected(rejection.reason)));
            }
        }
        if is_kept_as_base(file) {
            self.0.reconciler.ledger.keep_bases(&[(ContentKey::of(file), bytes)])?;
        }
        Ok(Ok(()))
    }
}

/// Give it the leaf's whole body: a bare one never reaches on-demand peers, and a partial one stops their sync.
pub(crate) fn tombstone(id: &DocId, leaf: &History, body: Entry) -> LocalDoc {
    let digest = hash_of(["discard", id.as_str(), &leaf.rev().to_string()]);
    Document { id: id.clone(), history: Link::Plain.revision(Some(leaf), digest), tombstone: true, body }
}
