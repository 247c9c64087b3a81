//! Changes to the tree that the user asks for. The round's next run brings the vault in step with them.

use datastructure::{DocId, Document, Entry, Fields, Metadata, Rev};

use crate::digest::hash_of;
use crate::draft::{Draft, Settlement, tombstone};
use crate::link::Link;
use crate::{Cause, ContentKey, Digest, Error, Kept, Record, Round, Synced, Version, live_versions};

/// How the user ends a conflict.
#[derive(Clone, Debug)]
pub struct Resolution {
    /// The live leaf that stays.
    pub keep: Rev,
    /// Whether the other leaves become files of their own. Otherwise they go to the trash for good.
    pub copy_others: bool,
}

impl Round {
    /// Ends every conflict of a document.
    pub async fn resolve(
        &self,
        id: &DocId,
        Resolution { keep, copy_others }: Resolution,
    ) -> Result<Result<(), Cause>, Error> {
        let versions = live_versions(&self.0.session.replica.tree(id)?);
        let (kept, discard): (Vec<_>, Vec<_>) =
            versions.into_iter().partition(|version| *version.rev() == keep);
        let Some(kept) = kept.first() else { return Ok(Err(Cause::Changing)) };

        let mut drafts = Vec::new();
        if copy_others {
            drafts.extend(
                discard
                    .iter()
                    .filter(|version| !version.file.deleted)
                    .filter_map(|version| self.conflict_copy(version)),
            );
        } else {
            // The version on this disk is kept when it is replaced.
            let shown = self.0.reconciler.ledger.record(id)?.synced.map(|synced| synced.rev);
            let unseen: Vec<_> =
                discard.iter().filter(|version| Some(version.rev()) != shown.as_ref()).cloned().collect();
            self.keep(&unseen).await?;
        }
        if discard.is_empty() {
            return Ok(Ok(()));
        }
        let mut successor = Draft::successor(id, kept, &discard);
        (successor.file.mtime, successor.origin) = (self.0.options.now_ms, self.0.options.random.to_string());
        drafts.push(successor);
        Ok(self
            .settle(vec![(id.clone(), Settlement { drafts, discard })])
            .await?
            .remove(id)
            .map_or(Ok(()), Err))
    }

    /// Publishes each metadata as a new revision on top of this device's side of its document, or the winner. Its
    /// chunks are revived where need be. Returns the documents for which that failed.
    pub async fn republish(&self, files: Vec<(DocId, Metadata)>) -> Result<Vec<(DocId, Cause)>, Error> {
        let mut settlements = Vec::new();
        for (id, file) in files {
            let tree = self.0.session.replica.tree(&id)?;
            let shown = self.0.reconciler.ledger.record(&id)?.synced.map(|synced| synced.rev);
            let own = tree.live_leaves().into_iter().find(|leaf| Some(&leaf.rev) == shown.as_ref());
            let parent = own.or(tree.winner()).map(|leaf| tree.history(&leaf.rev));
            let drafts =
                vec![Draft { origin: self.0.options.random.to_string(), ..Draft::new(&id, parent, file) }];
            settlements.push((id, Settlement { drafts, discard: Vec::new() }));
        }
        Ok(self.settle(settlements).await?.into_iter().collect())
    }

    /// Turns the other sides of every conflict into files of their own, in the replica alone. It is for a replica
    /// that will never meet a server.
    pub fn unfold_conflicts(&self) -> Result<(), Error> {
        let replica = &self.0.session.replica;
        for id in replica.changed_since(0)?.0 {
            let mut sides = live_versions(&replica.tree(&id)?);
            sides.sort_by_key(|side| side.file.deleted);
            let Some((kept, others)) = sides.split_first() else { continue };
            for side in others {
                if !side.file.deleted && ContentKey::of(&side.file) != ContentKey::of(&kept.file) {
                    let Some(copy) = self.conflict_copy(side) else { continue };
                    let (history, Draft { id, file, .. }) = (copy.history(self), copy);
                    replica.put(&[Document { id, history, tombstone: false, body: Entry::File(file) }])?;
                }
                replica.put(&[tombstone(&id, &side.history, Entry::File(Metadata::clone(&side.file)))])?;
            }
        }
        Ok(())
    }

    /// Saves versions in the trash for good, and tells where. One that cannot be read is passed over.
    pub async fn keep_in_trash(&self, versions: &[Version]) -> Result<Vec<Kept>, Error> {
        self.keep(versions).await?;
        Ok(std::mem::take(&mut self.0.tally.lock().kept))
    }

    /// Has the next run publish a file afresh, as if it had been edited.
    pub fn upload_again(&self, id: &DocId) -> Result<(), Error> {
        let ledger = &self.0.reconciler.ledger;
        let synced =
            ledger.record(id)?.synced.map(|synced| Synced { digest: Digest::UNSEEN, stat: None, ..synced });
        Ok(ledger.set_record(id, &synced.into())?)
    }

    /// Gives live leaves a tombstone, with the whole body where that can be read. Returns the documents for which
    /// that failed.
    pub async fn discard(&self, leaves: &[(DocId, Rev)]) -> Result<Vec<(DocId, Cause)>, Error> {
        let (replica, mut docs) = (&self.0.session.replica, Vec::new());
        for (id, rev) in leaves {
            let body = replica.entry(id, rev)?.filter(|entry| entry.as_file().is_some());
            docs.push(tombstone(
                id,
                &replica.tree(id)?.history(rev),
                body.unwrap_or(Entry::Other(Fields::new())),
            ));
        }
        Ok(self.publish_revisions(docs).await?.into_iter().collect())
    }

    /// Ends a leaf that is no real revision of its file, after publishing its ancestor `again` on a new branch.
    ///
    /// On top of the leaf, that would claim to be built on the revisions in between, which this device cannot read.
    /// The tombstone's link tells a device that has one of those to keep it.
    pub async fn give_up(&self, id: &DocId, leaf: &Rev, again: Option<&Version>) -> Result<(), Error> {
        let mut body = Entry::Other(Fields::new());
        if let Some(Version { history, file }) = again {
            let draft = Draft::new(id, Some(history.clone()), Metadata::clone(file));
            let drafts = vec![Draft { origin: self.0.options.random.to_string(), ..draft }];
            if !self.settle(vec![(id.clone(), Settlement { drafts, discard: Vec::new() })]).await?.is_empty()
            {
                return Ok(());
            }
            body = Entry::File(Metadata::clone(file));
        }
        let digest = hash_of(["give up", id.as_str(), &leaf.to_string()]);
        let history = Link::Unrelated.revision(Some(&self.0.session.replica.tree(id)?.history(leaf)), digest);
        self.publish_revisions(vec![Document { id: id.clone(), history, tombstone: true, body }]).await?;
        Ok(())
    }

    /// Undoes the held deletions for which `wanted` holds: a file that went from here is written again, and one
    /// that another device deleted is uploaded again. Returns their paths.
    pub fn undo_held_deletions(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<String>, Error> {
        let ledger = &self.0.reconciler.ledger;
        let mut undone = Vec::new();
        for (id, problems) in ledger.pending()? {
            let held = problems
                .into_iter()
                .find(|problem| matches!(problem.cause, Cause::DeletionHeld | Cause::RemovalHeld));
            if let Some(problem) = held.filter(|problem| wanted(&problem.path)) {
                // With no memory of the two being in step, whichever side has the file gives it to the other.
                ledger.set_record(&id, &Record::default())?;
                undone.push(problem.path);
            }
        }
        Ok(undone)
    }
}
