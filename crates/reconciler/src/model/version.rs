use std::sync::Arc;

use datastructure::{DocId, Entry, History, Metadata, Node, Rev, RevTree};
use replicator::ports::Replica;

use super::report::Result;

/// Larger files are neither merged nor saved as merge bases.
pub(crate) const MERGEABLE_BYTES: u64 = 16 << 20;

/// One revision of a file, with what is needed to read it or to give it a child.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    /// Its revision and ancestry.
    pub history: History,
    /// Its metadata.
    pub file: Arc<Metadata>,
}

impl Version {
    /// A node of `tree`, if it holds a file's metadata.
    pub fn of(tree: &RevTree<Entry>, node: &Node<Entry>) -> Option<Self> {
        let file = Arc::new(node.file()?.clone());
        Some(Self { history: tree.history(&node.rev), file })
    }

    /// Its revision.
    pub fn rev(&self) -> &Rev {
        self.history.rev()
    }

    /// Whether it is `rev` or a descendant of it.
    pub fn descends_from(&self, rev: &Rev) -> bool {
        self.history.revs().any(|ancestor| ancestor == *rev)
    }
}

/// A file's live leaves, logical deletions included, the winner first.
pub fn live_versions(tree: &RevTree<Entry>) -> Vec<Version> {
    tree.live_leaves().into_iter().filter_map(|leaf| Version::of(tree, leaf)).collect()
}

/// The metadata of one revision, if the replica has it.
pub(crate) fn stored_file(replica: &dyn Replica, id: &DocId, rev: &Rev) -> Result<Option<Arc<Metadata>>> {
    Ok(if let Some(Entry::File(file)) = replica.entry(id, rev)? { Some(Arc::new(file)) } else { None })
}

/// Whether it is a note, whose versions are saved as merge bases.
pub fn is_mergeable(file: &Metadata) -> bool {
    file.size <= MERGEABLE_BYTES && merge::is_mergeable(&file.path)
}
