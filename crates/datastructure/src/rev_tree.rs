use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{History, Rev, limits};

/// Every known revision of one document, with a body of type `B` where one is held.
///
/// It may have several roots, as when two devices create the same file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RevTree<B> {
    /// Sorted by revision.
    nodes: Vec<Node<B>>,
}

/// One revision in a [`RevTree`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node<B> {
    /// Its id.
    pub rev: Rev,
    /// Absent for a root, and where the ancestry is unknown.
    pub parent: Option<Rev>,
    /// Whether it has `_deleted: true`, which ends its branch.
    pub tombstone: bool,
    /// Absent for an ancestor that is known by id alone.
    pub body: Option<B>,
}

impl<B> Default for RevTree<B> {
    fn default() -> Self {
        Self { nodes: Vec::new() }
    }
}

impl<B> RevTree<B> {
    /// Adds a revision as CouchDB does with `new_edits: false`, and tells whether anything changed.
    ///
    /// A body that the tree already has is not replaced. A longer ancestry can join branches that were separate.
    pub fn insert(&mut self, history: &History, tombstone: bool, mut body: Option<B>) -> bool {
        let mut changed = false;
        let mut revs = history.revs().peekable();
        while let Some(rev) = revs.next() {
            let is_newest = rev == *history.rev();
            let index = self.position(&rev).unwrap_or_else(|index| {
                let node = Node { rev, parent: None, tombstone: tombstone && is_newest, body: None };
                self.nodes.insert(index, node);
                changed = true;
                index
            });
            let node = &mut self.nodes[index];
            if node.body.is_none() && is_newest && body.is_some() {
                (node.body, node.tombstone, changed) = (body.take(), tombstone, true);
            }
            match (&node.parent, revs.peek()) {
                (None, Some(parent)) => (node.parent, changed) = (Some(parent.clone()), true),
                (Some(known), Some(parent)) if known != parent => break,
                _ => {}
            }
        }
        self.stem();
        changed
    }

    /// The leaf that CouchDB serves: a live one before a tombstone, then the greatest revision.
    pub fn winner(&self) -> Option<&Node<B>> {
        self.leaves().into_iter().next()
    }

    /// The ends of all branches, the winner first.
    pub fn leaves(&self) -> Vec<&Node<B>> {
        let parents: BTreeSet<&Rev> = self.nodes.iter().filter_map(|node| node.parent.as_ref()).collect();
        let mut leaves: Vec<_> = self.nodes.iter().filter(|node| !parents.contains(&node.rev)).collect();
        leaves.sort_by_key(|node| (node.tombstone, Reverse(&node.rev)));
        leaves
    }

    /// The leaves that are not tombstones, the winner first.
    pub fn live_leaves(&self) -> Vec<&Node<B>> {
        let mut leaves = self.leaves();
        leaves.retain(|leaf| !leaf.tombstone);
        leaves
    }

    /// Whether more than one leaf is live.
    pub fn is_conflicted(&self) -> bool {
        self.live_leaves().len() > 1
    }

    /// One revision.
    pub fn get(&self, rev: &Rev) -> Option<&Node<B>> {
        self.nodes.get(self.position(rev).ok()?)
    }

    /// All revisions, in ascending order.
    pub fn nodes(&self) -> &[Node<B>] {
        &self.nodes
    }

    /// A revision, then its ancestors. Empty if the revision is unknown.
    pub fn lineage(&self, rev: &Rev) -> impl Iterator<Item = &Node<B>> + use<'_, B> {
        std::iter::successors(self.get(rev), |node| {
            self.get(node.parent.as_ref().filter(|parent| parent.generation() < node.rev.generation())?)
        })
    }

    /// Whether `rev` is `ancestor` or one of its descendants.
    pub fn descends_from(&self, rev: &Rev, ancestor: &Rev) -> bool {
        self.lineage(rev).any(|node| node.rev == *ancestor)
    }

    /// The revisions that two branches share, nearest first.
    pub fn shared_lineage(&self, one: &Rev, other: &Rev) -> impl Iterator<Item = &Node<B>> + use<'_, B> {
        let others: BTreeSet<&Rev> = self.lineage(other).map(|node| &node.rev).collect();
        self.lineage(one).skip_while(move |node| !others.contains(&node.rev))
    }

    /// Whether `rev` may be an ancestor that the tree has forgotten: it is older than the oldest known revision of some
    /// branch.
    pub fn is_forgotten(&self, rev: &Rev) -> bool {
        let is_oldest =
            |node: &&Node<B>| node.parent.as_ref().is_none_or(|parent| self.get(parent).is_none());
        self.nodes.iter().filter(is_oldest).any(|node| node.rev.generation() > rev.generation())
    }

    /// A revision with the ancestry that this tree knows for it.
    pub fn history(&self, rev: &Rev) -> History {
        History::new(rev.clone(), self.lineage(rev).skip(1).map(|node| node.rev.clone()))
    }

    /// The same revisions with other bodies. Returning `None` drops a body and keeps its revision.
    pub fn try_map<C, E>(
        &self,
        mut convert: impl FnMut(&Rev, &B) -> Result<Option<C>, E>,
    ) -> Result<RevTree<C>, E> {
        let nodes = self.nodes.iter().map(|node| {
            let body = node.body.as_ref().map(|body| convert(&node.rev, body)).transpose()?.flatten();
            Ok(Node { rev: node.rev.clone(), parent: node.parent.clone(), tombstone: node.tombstone, body })
        });
        Ok(RevTree { nodes: nodes.collect::<Result<_, E>>()? })
    }

    fn position(&self, rev: &Rev) -> Result<usize, usize> {
        self.nodes.binary_search_by(|node| node.rev.cmp(rev))
    }

    /// Forgets the revisions that are too far from every leaf.
    fn stem(&mut self) {
        let [Node { rev: oldest, .. }, .., Node { rev: newest, .. }] = &self.nodes[..] else { return };
        if newest.generation().abs_diff(oldest.generation()) < limits::REVISIONS as u64 {
            return;
        }
        // Children sort after their parents, so one pass backwards finds the distance to the nearest leaf.
        let mut distances = vec![None::<usize>; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let onward = distances[index].unwrap_or(0) + 1;
            if let Some(Ok(parent)) = node.parent.as_ref().map(|parent| self.position(parent)) {
                distances[parent] = Some(distances[parent].map_or(onward, |known| known.min(onward)));
            }
        }
        let mut distances = distances.into_iter();
        self.nodes.retain(|_| distances.next().flatten().is_none_or(|distance| distance < limits::REVISIONS));
    }
}
