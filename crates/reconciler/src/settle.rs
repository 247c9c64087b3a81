//! Ending conflicts in a way that official peers agree with, and that two of our clients arrive at alike.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use codec::content_kind;
use datastructure::{
    ChunkId, ContentKind, DocId, Document, Entry, History, LocalDoc, Metadata, Rev, RevTree, VaultPath,
};
use replicator::task::blocking;

use crate::batching::REQUEST_CHUNKS;
use crate::content::is_kept_as_base;
use crate::digest::hash_of;
use crate::plan::{Seen, Subject};
use crate::{Cause, ContentKey, Error, Round, Version};

/// Official peers compare times in steps of this many milliseconds.
const BUCKET_MS: i64 = 2_000;

/// How some of a document's branches end.
#[derive(Debug, Default)]
pub(crate) struct Settlement {
    /// What is published first. It includes a child of the side that stays, wherever another device might be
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
    /// What its revision is derived from, beside its content.
    pub origin: String,
}

impl Draft {
    /// `like` again, on top of `parent`, because of `discarded`.
    pub fn successor(id: &DocId, parent: &Version, like: &Metadata, discarded: &[Version]) -> Self {
        let revs: Vec<_> =
            [parent].into_iter().chain(discarded).map(|version| version.rev().to_string()).collect();
        Self {
            id: id.clone(),
            parent: Some(parent.history.clone()),
            file: like.clone(),
            bytes: None,
            origin: revs.join(" "),
        }
    }
}

impl Round {
    /// One conflict of `subject` that can be ended without the user.
    pub(crate) async fn settlement(
        &self,
        id: &DocId,
        subject: &Subject,
    ) -> Result<Option<Settlement>, Error> {
        let Some((winner, losers)) = subject.live.split_first() else { return Ok(None) };
        for loser in losers {
            if let Some(settlement) = self.settle_pair(id, &subject.tree, winner, loser).await? {
                return Ok(Some(settlement));
            }
        }
        if !self.0.reconciler.settings.keep_both {
            return Ok(None);
        }
        let copies: Option<Vec<_>> = losers.iter().map(|loser| self.conflict_copy(loser)).collect();
        let successor = Draft::successor(id, winner, &winner.file, losers);
        Ok(copies.map(|copies| Settlement {
            drafts: copies.into_iter().chain([successor]).collect(),
            discard: losers.to_vec(),
        }))
    }

    async fn settle_pair(
        &self,
        id: &DocId,
        tree: &RevTree<Entry>,
        winner: &Version,
        loser: &Version,
    ) -> Result<Option<Settlement>, Error> {
        let continue_as = |stays: &Version, goes: &Version, like: &Metadata, bytes| {
            let discard = vec![goes.clone()];
            Ok(Some(Settlement {
                drafts: vec![Draft { bytes, ..Draft::successor(id, stays, like, &discard) }],
                discard,
            }))
        };
        match (winner.file.deleted, loser.file.deleted) {
            (true, false) => return continue_as(loser, winner, &loser.file, None),
            (false, true) => return continue_as(winner, loser, &winner.file, None),
            (deleted, _) if deleted || self.have_equal_bytes(winner, loser).await? => {
                // Exactly the official tie-break, or two peers could each discard the leaf that the other kept.
                let is_later =
                    loser.file.mtime.div_euclid(BUCKET_MS) > winner.file.mtime.div_euclid(BUCKET_MS);
                return Ok(Some(Settlement {
                    drafts: Vec::new(),
                    discard: vec![if is_later { winner } else { loser }.clone()],
                }));
            }
            _ => {}
        }
        let Some(base) = self.base(id, tree, winner.rev(), loser.rev()).await? else { return Ok(None) };
        let path = if loser.file.path == base.path { &winner.file.path } else { &loser.file.path };
        // Later than both, since an official scan notices only a change of bucket.
        let mtime = winner.file.mtime.max(loser.file.mtime).saturating_add(BUCKET_MS);
        let like = |side: &Version| Metadata { path: path.clone(), mtime, ..Metadata::clone(&side.file) };

        for (untouched, edited) in [(loser, winner), (winner, loser)] {
            if ContentKey::of(&untouched.file) == ContentKey::of(&base) {
                return continue_as(winner, loser, &like(edited), None);
            }
        }
        let mut sides = [winner, loser];
        sides.sort_by_key(|side| (side.file.mtime, side.rev().clone()));
        let files = vec![base, sides[0].file.clone(), sides[1].file.clone()];
        if !files.iter().all(|file| is_kept_as_base(file)) {
            return Ok(None);
        }
        let Ok(contents) = self.read(files).await?.into_iter().collect::<Result<Vec<_>, _>>() else {
            return Ok(None);
        };
        let name = path.clone();
        match blocking(move || merge::merge(&name, &contents[0], &contents[1], &contents[2])).await {
            Ok(merged) => continue_as(winner, loser, &like(winner), Some(merged)),
            Err(_) => Ok(None),
        }
    }

    /// Whether `version` already holds the changes in `file`, as after a merge, so that nothing of it is lost.
    pub(crate) async fn has_taken_in(
        &self,
        id: &DocId,
        subject: &Subject,
        version: &Version,
        file: &Seen,
    ) -> Result<bool, Error> {
        let (Some(synced), Some(shown)) = (&subject.synced, &subject.shown) else { return Ok(false) };
        if file.digest != Some(synced.digest) || !is_kept_as_base(shown) || !is_kept_as_base(&version.file) {
            return Ok(false);
        }
        let Some(base) = self.base(id, &subject.tree, version.rev(), &synced.rev).await? else {
            return Ok(false);
        };
        let contents = self.read(vec![base, version.file.clone(), shown.clone()]).await?;
        let [Ok(base), Ok(theirs), Ok(ours)] = &contents[..] else { return Ok(false) };
        Ok(merge::merge(&shown.path, base, theirs, ours).is_ok_and(|merged| merged == *theirs))
    }

    /// Only the nearest shared revision will do: against an older one, an edit that undid something looks like none.
    async fn base(
        &self,
        id: &DocId,
        tree: &RevTree<Entry>,
        one: &Rev,
        other: &Rev,
    ) -> Result<Option<Arc<Metadata>>, Error> {
        let Some(rev) = tree.shared_lineage(one, other).next().map(|node| node.rev.clone()) else {
            return Ok(None);
        };
        let session = &self.0.session;
        if session.replica.entry(id, &rev)?.is_none() {
            session.pull_revisions(vec![(id.clone(), rev.clone())]).await?;
        }
        let entry = session.replica.entry(id, &rev)?;
        Ok(entry.as_ref().and_then(Entry::as_file).filter(|file| !file.deleted).cloned().map(Arc::new))
    }

    async fn have_equal_bytes(&self, one: &Version, other: &Version) -> Result<bool, Error> {
        if ContentKey::of(&one.file) == ContentKey::of(&other.file) {
            return Ok(true);
        }
        if one.file.size != other.file.size {
            return Ok(false);
        }
        let digests = self.digests(vec![one.file.clone(), other.file.clone()]).await?;
        Ok(digests[0].is_ok() && digests[0] == digests[1])
    }

    /// A version as a file of its own, named alike by every device.
    pub(crate) fn conflict_copy(&self, version: &Version) -> Option<Draft> {
        let path = version.file.vault_path().ok()?;
        let name = path.as_str().rfind('/').map_or(0, |slash| slash + 1);
        let dot = path.as_str().rfind('.').filter(|dot| *dot > name).unwrap_or(path.as_str().len());
        let (stem, suffix) = path.as_str().split_at(dot);
        let tag: String = version.rev().hash().chars().filter(char::is_ascii_alphanumeric).take(8).collect();
        let path = VaultPath::new(&format!("{stem} (conflict {tag}){suffix}")).ok()?.prefixed();
        let id = self.0.session.codec.doc_id(&path);
        let file = Metadata { path, ..Metadata::clone(&version.file) };
        Some(Draft { id, parent: None, file, bytes: None, origin: version.rev().to_string() })
    }

    /// Carries settlements out, and tells which failed. No leaf is discarded before what replaces it is published.
    pub(crate) async fn settle(
        &self,
        settlements: Vec<(DocId, Settlement)>,
    ) -> Result<HashMap<DocId, Cause>, Error> {
        let (mut failed, mut docs, mut owners, mut tombstones) =
            (HashMap::new(), Vec::new(), Vec::new(), Vec::new());
        let drafts = settlements.iter().flat_map(|(_, settlement)| &settlement.drafts);
        let reused = drafts.filter(|draft| draft.bytes.is_none() && !draft.file.deleted);
        let chunks: HashSet<_> = reused.flat_map(|draft| draft.file.chunks()).cloned().collect();
        let lost = self.revive(chunks.into_iter().collect()).await?;
        for (id, Settlement { drafts, discard }) in settlements {
            match self.prepare(drafts, &lost).await? {
                Ok(prepared) => {
                    owners.extend(prepared.iter().map(|doc| (doc.id.clone(), id.clone())));
                    docs.extend(prepared);
                    let end = |Version { history, file }| {
                        tombstone(&id, &history, Entry::File(Arc::unwrap_or_clone(file)))
                    };
                    tombstones.extend(discard.into_iter().map(end));
                }
                Err(cause) => drop(failed.insert(id, cause)),
            }
        }
        let rejected = self.publish_revisions(docs).await?;
        failed.extend(owners.into_iter().filter_map(|(id, owner)| Some((owner, rejected.get(&id)?.clone()))));
        tombstones.retain(|doc| !failed.contains_key(&doc.id));
        failed.extend(self.publish_revisions(tombstones).await?);
        Ok(failed)
    }

    /// Makes the chunks of each draft live. Of those that the drafts name already, only the `lost` are not.
    async fn prepare(
        &self,
        drafts: Vec<Draft>,
        lost: &HashSet<ChunkId>,
    ) -> Result<Result<Vec<LocalDoc>, Cause>, Error> {
        let mut docs = Vec::new();
        for Draft { id, parent, mut file, mut bytes, origin } in drafts {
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
                && let Err(cause) = self.send_content(&mut file, bytes).await?
            {
                return Ok(Err(cause));
            }
            let digest = hash_of([id.as_str(), &origin, &ContentKey::of(&file).to_string()]);
            let history = History::after(parent.as_ref(), digest);
            docs.push(Document { id, history, tombstone: false, body: Entry::File(file) });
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
    Document { id: id.clone(), history: leaf.child(digest), tombstone: true, body }
}
