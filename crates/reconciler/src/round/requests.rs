//! What a command can ask of a round besides a run. After a change, the next run brings the rest in step with it.

use std::collections::HashSet;
use std::sync::Arc;

use datastructure::{ChunkId, DocId, Entry, Fields, History, Metadata, Rev, VaultPath};

use super::Round;
use crate::applying::Origin;
use crate::content::{Checked, Sink};
use crate::model::*;
use crate::ports::Staged;

/// How the user ends a conflict.
#[derive(Clone, Debug)]
pub struct Resolution {
    /// The live leaf that stays.
    pub keep: Rev,
    /// Whether the other leaves become files of their own. Otherwise they are kept in `trash/kept`.
    pub copy_others: bool,
    /// New content for the leaf that stays. What that leaf had is kept in `trash/kept` too.
    pub content: Option<Vec<u8>>,
}

impl Round {
    /// The bytes of each file. For content of any size, use [`Self::read_into`].
    pub async fn read(&self, files: Vec<Arc<Metadata>>) -> Result<Vec<Result<Vec<u8>, Cause>>> {
        self.reader.read(files).await
    }

    /// The digest of each file.
    pub async fn digests(&self, files: Vec<Arc<Metadata>>) -> Result<Vec<Result<Digest, Cause>>> {
        self.reader.digests(files).await
    }

    /// Assembles each file, only to see whether that is possible.
    pub async fn check(&self, files: Vec<Arc<Metadata>>) -> Result<Vec<Result<Checked, Cause>>> {
        self.reader.check(files).await
    }

    /// Streams each file through `sink`, and gives the results in order.
    pub async fn read_into<S: Sink>(&self, files: Vec<Arc<Metadata>>, sink: S) -> Attempts<S::Output> {
        self.reader.read_into(files, sink).await
    }

    /// Makes these chunks live where they are not, and returns those that this device cannot produce.
    pub async fn revive(&self, ids: Vec<ChunkId>) -> Result<HashSet<ChunkId>> {
        self.reviver.revive(ids).await
    }

    /// Whether [`Self::republish`] would need consent for the deletions among these.
    pub async fn is_mass_deletion(&self, files: &[(DocId, Metadata)]) -> Result<bool> {
        self.gate.is_mass_deletion(files).await
    }

    /// Writes or removes a file on the user's behalf, as an editor would. The next run publishes that.
    ///
    /// `old` is the file that is there now. If it has bytes that were never synced, they are kept in `trash/kept`,
    /// unless the new content was made from them.
    pub fn edit(
        &self,
        id: &DocId,
        old: Option<(VaultPath, Stat)>,
        new: Option<(VaultPath, Staged)>,
        origin: Origin,
    ) -> Result<Result<(), Cause>> {
        self.applier().edit(id, old, new, origin)
    }

    /// Ends every conflict of a document.
    pub async fn resolve(&self, id: &DocId, resolution: Resolution) -> Result<Result<(), Cause>> {
        let mut discard = live_versions(&self.session.replica.tree(id)?);
        let Some(stays) = discard.extract_if(.., |version| *version.rev() == resolution.keep).next() else {
            return Ok(Err(Cause::Changing));
        };
        let (mut others, mut drafts) = (discard.clone(), Vec::new());
        if resolution.copy_others {
            others.retain(|version| !version.file.deleted);
            drafts.extend(others.iter().filter_map(|side| Draft::conflict_copy(&self.session.codec, side)));
        } else {
            // The version on this disk is kept later, when the next run replaces it.
            let base = self.base_rev(id)?;
            others.retain(|version| Some(version.rev()) != base.as_ref());
            others.extend(resolution.content.is_some().then(|| stays.clone()));
            self.applier().keep(&others, &self.reader).await?;
        }
        if discard.is_empty() {
            return Ok(Ok(()));
        }
        let mut successor = Draft { bytes: resolution.content, ..Draft::successor(id, &stays, &discard) };
        (successor.file.mtime, successor.salt) = (self.options.now_ms, self.options.random.to_string());
        drafts.push(successor);
        let settlements = vec![(id.clone(), Settlement { drafts, discard })];
        Ok(self.publisher.publish_settlements(settlements).await?.remove(id).map_or(Ok(()), Err))
    }

    /// Publishes each metadata as a child of this device's side of its document, or else of the winner. Its chunks
    /// are revived where need be. Returns the documents for which that failed.
    pub async fn republish(&self, files: Vec<(DocId, Metadata)>) -> Result<Vec<(DocId, Cause)>> {
        let mut settlements = Vec::new();
        for (id, file) in files {
            let (tree, base) = (self.session.replica.tree(&id)?, self.base_rev(&id)?);
            let own = tree.live_leaves().into_iter().find(|leaf| Some(&leaf.rev) == base.as_ref());
            let parent = own.or(tree.winner()).map(|leaf| tree.history(&leaf.rev));
            settlements.push(self.new_revision(&id, parent, file));
        }
        Ok(self.publisher.publish_settlements(settlements).await?.into_iter().collect())
    }

    /// Turns the other sides of every conflict into files of their own, in the replica alone. It is for a replica
    /// that will never meet a server.
    pub fn split_conflicts_into_copies(&self) -> Result<()> {
        let replica = &self.session.replica;
        for id in replica.changed_since(0)?.0 {
            let mut sides = live_versions(&replica.tree(&id)?);
            sides.sort_by_key(|side| side.file.deleted);
            let Some((stays, others)) = sides.split_first() else { continue };
            for side in others {
                if !side.file.deleted && ContentKey::of(&side.file) != ContentKey::of(&stays.file) {
                    let Some(copy) = Draft::conflict_copy(&self.session.codec, side) else { continue };
                    replica.put(&[copy.into_document(&self.session.codec)])?;
                }
                replica.put(&[tombstone(&id, &side.history, Entry::File(Metadata::clone(&side.file)))])?;
            }
        }
        Ok(())
    }

    /// Keeps versions in `trash/kept`, and tells where. One that cannot be read is skipped.
    pub async fn keep_in_trash(&self, versions: &[Version]) -> Result<Vec<Kept>> {
        self.applier().keep(versions, &self.reader).await?;
        Ok(self.outcomes.take_kept())
    }

    /// Has the next run publish a file afresh, as if it had been edited.
    pub fn upload_again(&self, id: &DocId) -> Result<()> {
        let ledger = &self.device.ledger;
        let synced =
            ledger.record(id)?.synced.map(|synced| Synced { digest: Digest::Unknown, stat: None, ..synced });
        Ok(ledger.set_record(id, &synced.into())?)
    }

    /// Gives live leaves a tombstone, with the whole body where that can be read. Returns the documents for which
    /// that failed.
    pub async fn discard(&self, leaves: &[(DocId, Rev)]) -> Result<Vec<(DocId, Cause)>> {
        let (replica, mut docs) = (&self.session.replica, Vec::new());
        for (id, rev) in leaves {
            let body = replica.entry(id, rev)?.filter(|entry| entry.as_file().is_some());
            let body = body.unwrap_or(Entry::Other(Fields::new()));
            docs.push(tombstone(id, &replica.tree(id)?.history(rev), body));
        }
        Ok(self.publisher.publish(docs).await?.into_iter().collect())
    }

    /// Undoes the held deletions for which `wanted` holds: a file that was deleted here is written again, and one
    /// that another device deleted is uploaded again.
    pub fn undo_held_deletions(&self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let ledger = &self.device.ledger;
        for (id, problems) in ledger.pending()? {
            let is_held = |it: &Problem| matches!(it.cause, Cause::DeletionHeld | Cause::RemovalHeld);
            if problems.into_iter().find(is_held).is_some_and(|problem| wanted(&problem.path)) {
                // With no memory of the two being in step, whichever side has the file gives it to the other.
                ledger.set_record(&id, &Record::default())?;
            }
        }
        Ok(())
    }

    /// The revision that the file on this disk was last in step with.
    fn base_rev(&self, id: &DocId) -> Result<Option<Rev>> {
        Ok(self.device.ledger.record(id)?.synced.map(|synced| synced.rev))
    }

    /// A revision of `file` with an id that no other round gives it.
    pub(super) fn new_revision(
        &self,
        id: &DocId,
        parent: Option<History>,
        file: Metadata,
    ) -> (DocId, Settlement) {
        (id.clone(), Draft { salt: self.options.random.to_string(), ..Draft::new(id, parent, file) }.into())
    }
}
