//! One file as the planner sees it: its revision tree, the disk, and what the two were last in step with.

use std::sync::Arc;

use datastructure::{Entry, Metadata, Rev, RevTree, VaultPath};

use super::ancestry::Ancestry;
use super::digest::{ContentKey, Digest};
use super::record::{Found, Synced};
use super::version::{Version, live_versions};

/// Everything that the planner knows of one file.
pub(crate) struct Subject {
    pub tree: RevTree<Entry>,
    /// The live leaves that have not been merged or discarded, the winner first.
    pub live: Vec<Version>,
    /// The live leaves that were merged or discarded, and still lack their tombstone.
    pub superseded: Vec<Version>,
    /// What the file was last in step with. Its revision is in the tree, or so old that the tree has forgotten it.
    pub synced: Option<Synced>,
    /// The metadata of that revision, if the replica still has it.
    pub base: Option<Arc<Metadata>>,
    pub disk: Option<Seen>,
    /// A download that a crash interrupted, if `disk` has the identity of the downloaded file but other bytes.
    pub perhaps_written: Option<Synced>,
}

/// A file on the disk.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub path: VaultPath,
    pub found: Found,
    /// Absent for a new attachment, which is not read since there is nothing to compare it with.
    pub digest: Option<Digest>,
    /// The key that its upload would have, if it has been split.
    pub key: Option<ContentKey>,
    /// A live leaf that has the same bytes.
    pub same_as: Option<Rev>,
}

impl Subject {
    /// A document, before the disk and the ledger have been looked at.
    pub fn of(tree: RevTree<Entry>) -> Self {
        let (mut live, mut superseded) = (live_versions(&tree), Vec::new());
        if live.len() > 1 {
            let followed = Ancestry::of(&tree).before(tree.live_leaves().into_iter().map(|leaf| &leaf.rev));
            // Only forged ids could make every leaf follow another.
            if !live.iter().all(|leaf| followed.contains(leaf.rev())) {
                superseded = live.extract_if(.., |leaf| followed.contains(leaf.rev())).collect();
            }
        }
        Self { tree, live, superseded, synced: None, base: None, disk: None, perhaps_written: None }
    }

    /// The live leaves that are not deletions.
    pub fn present(&self) -> impl Iterator<Item = &Version> {
        self.live.iter().filter(|version| !version.file.deleted)
    }

    /// The version that belongs on this disk: this device's side of a conflict, or else the winner. An edit always
    /// takes precedence over a deletion.
    pub fn target(&self) -> Option<&Version> {
        let is_contested = self.present().nth(1).is_some();
        let own = |synced: &Synced| self.present().find(|version| self.follows(version, &synced.rev));
        self.synced.as_ref().filter(|_| is_contested).and_then(own).or_else(|| self.present().next())
    }

    /// Whether `version` is `rev`, or comes after it by way of either parent of a merge.
    pub fn follows(&self, version: &Version, rev: &Rev) -> bool {
        version.descends_from(rev) || Ancestry::of(&self.tree).ancestors([version.rev()]).contains(rev)
    }

    pub fn base_rev(&self) -> Option<&Rev> {
        self.synced.as_ref().map(|synced| &synced.rev)
    }
}

impl Seen {
    /// Whether it has the bytes that were last synced.
    pub fn has_bytes_of(&self, synced: &Synced) -> bool {
        self.digest == Some(synced.digest)
    }

    pub fn in_step_with(&self, rev: &Rev, digest: Digest) -> Synced {
        let (size, stat, identity) = (self.found.stat.size, self.found.trusted(), Some(self.found.identity));
        Synced { path: self.path.clone(), rev: rev.clone(), digest, size, stat, identity }
    }
}
