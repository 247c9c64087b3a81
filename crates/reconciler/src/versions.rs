use std::sync::Arc;

use datastructure::{Entry, History, Metadata, Node, Rev, RevTree};

/// One revision of a file, ready to be read or built on.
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

    /// Whether it is `rev` or was built on it.
    pub fn descends_from(&self, rev: &Rev) -> bool {
        self.history.revs().any(|ancestor| ancestor == *rev)
    }
}

/// A file's live leaves, logical deletions included, the winner first.
pub fn live_versions(tree: &RevTree<Entry>) -> Vec<Version> {
    tree.live_leaves().into_iter().filter_map(|leaf| Version::of(tree, leaf)).collect()
}
