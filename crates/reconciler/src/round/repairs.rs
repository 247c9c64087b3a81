//! Replacing revisions that are damaged, or that are stored under the wrong id.

use datastructure::{DocId, Document, Entry, Fields, Metadata, Rev};

use super::Round;
use crate::content::{Collecting, Unchecked};
use crate::model::*;

impl Round {
    /// Ends a leaf that is no real revision of its file, after publishing its ancestor `again` on a new branch.
    ///
    /// As a child of the leaf, `again` would claim to continue the revisions in between, which this device cannot
    /// read.
    pub async fn give_up(&self, id: &DocId, leaf: &Rev, again: Option<&Version>) -> Result<()> {
        let mut body = Entry::Other(Fields::new());
        if let Some(Version { history, file }) = again {
            let again = self.new_revision(id, Some(history.clone()), Metadata::clone(file));
            if !self.publisher.publish_settlements(vec![again]).await?.is_empty() {
                return Ok(());
            }
            body = Entry::File(Metadata::clone(file));
        }
        self.end_as_unrelated(id, leaf, body).await
    }

    /// Replaces a damaged leaf by whatever its chunks hold. If they cannot be read, nothing changes.
    pub async fn accept(&self, id: &DocId, damaged: &Version) -> Result<()> {
        let sink = Unchecked(Collecting::<Vec<u8>>::default());
        let Some(Ok((bytes, _))) = self.reader.read_into(vec![damaged.file.clone()], sink).await?.pop()
        else {
            return Ok(());
        };
        let (tree, file) = (self.session.replica.tree(id)?, Metadata::clone(&damaged.file));
        let parent = tree.lineage(damaged.rev()).nth(1).map(|parent| tree.history(&parent.rev));
        let salt = self.options.random.to_string();
        let draft = Draft { bytes: Some(bytes), salt, ..Draft::new(id, parent, file.clone()) };
        if self.publisher.publish_draft(draft).await?.is_some() {
            self.end_as_unrelated(id, damaged.rev(), Entry::File(file)).await?;
        }
        Ok(())
    }

    /// Publishes `file` without a parent. Beside another version of the document, that makes a conflict. Tells
    /// whether the server took it.
    pub async fn add_side(&self, id: &DocId, file: Metadata) -> Result<bool> {
        Ok(self.publisher.publish_settlements(vec![self.new_revision(id, None, file)]).await?.is_empty())
    }

    /// The tombstone's link tells a device that has the leaf's true content to keep that in `trash/kept`.
    async fn end_as_unrelated(&self, id: &DocId, leaf: &Rev, body: Entry) -> Result<()> {
        let digest = hash_of(["give up", id.as_str(), &leaf.to_string()]);
        let history = Link::Unrelated.revision(Some(&self.session.replica.tree(id)?.history(leaf)), digest);
        self.publisher.publish(vec![Document { id: id.clone(), history, tombstone: true, body }]).await?;
        Ok(())
    }
}
