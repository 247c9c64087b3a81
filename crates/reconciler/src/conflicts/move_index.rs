//! Finding where a file was moved, from the links in its revisions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datastructure::{DocId, Entry, RevTree};
use parking_lot::Mutex;
use replicator::ports::Replica;

use crate::model::*;

/// A file's history is followed through at most this many paths.
const MOST_PATHS: usize = 32;

pub(crate) struct MoveIndex {
    replica: Arc<dyn Replica>,
    /// The moves of official peers, which carry no link. They can be recognised only while the new file arrives.
    official: Mutex<HashMap<DocId, Tag>>,
    /// The replica's mark, and its documents up to that mark by their tags. It is filled on demand.
    documents: Mutex<(u64, HashMap<Tag, DocId>)>,
}

/// Why an edit cannot follow a move.
pub(super) enum Obstacle {
    /// The file was not moved, or was deleted at its new path.
    NotMoved,
    /// The file at the new path has a conflict, which must end first.
    Conflict,
    /// The new path is not known, or the edit cannot be merged with what is there.
    Unclear,
}

impl MoveIndex {
    pub fn new(replica: Arc<dyn Replica>) -> Self {
        Self { replica, official: Mutex::default(), documents: Mutex::default() }
    }

    pub fn begin_run(&self) {
        *self.documents.lock() = Default::default();
    }

    pub fn add_official(&self, moves: impl Iterator<Item = (DocId, Tag)>) {
        self.official.lock().extend(moves);
    }

    /// The document that a file was moved to, if `leaf` is the deletion that a move left behind.
    pub fn moved_to(&self, id: &DocId, leaf: &Version) -> Option<Tag> {
        match Link::of(leaf.rev()) {
            _ if !leaf.file.deleted => None,
            Some(link) => link.destination(),
            None => self.official.lock().get(id).copied(),
        }
    }

    /// A document, and those that moves have linked it with.
    pub(super) fn linked(&self, id: &DocId, tree: &RevTree<Entry>) -> Result<Vec<(DocId, RevTree<Entry>)>> {
        let (mut documents, mut seen) =
            (vec![(id.clone(), tree.clone())], HashSet::from([Tag::of_document(id)]));
        let mut index = 0;
        while let Some((_, tree)) = documents.get(index).filter(|_| documents.len() < MOST_PATHS) {
            let linked = tree.nodes().iter().rev().filter_map(|node| match Link::of(&node.rev)? {
                Link::Followed { document, .. } => Some(document),
                link => link.destination(),
            });
            for tag in linked.filter(|tag| seen.insert(*tag)).take(MOST_PATHS).collect::<Vec<_>>() {
                if let Some(id) = self.document_tagged(tag)? {
                    documents.push((id.clone(), self.replica.tree(&id)?));
                }
            }
            index += 1;
        }
        Ok(documents)
    }

    /// Where a file is now, after one move or several.
    pub(super) fn destination(&self, mut tag: Tag) -> Result<Result<(DocId, Version), Obstacle>> {
        for _ in 0..MOST_PATHS {
            let Some(id) = self.document_tagged(tag)? else { break };
            let mut live = Subject::of(self.replica.tree(&id)?).live;
            tag = match live.pop() {
                Some(_) if !live.is_empty() => return Ok(Err(Obstacle::Conflict)),
                Some(version) if !version.file.deleted => return Ok(Ok((id, version))),
                deletion => match deletion.and_then(|deletion| self.moved_to(&id, &deletion)) {
                    Some(next) => next,
                    None => return Ok(Err(Obstacle::NotMoved)),
                },
            };
        }
        Ok(Err(Obstacle::Unclear))
    }

    fn document_tagged(&self, tag: Tag) -> Result<Option<DocId>> {
        let (mark, documents) = &mut *self.documents.lock();
        if !documents.contains_key(&tag) {
            let ids;
            (ids, *mark) = self.replica.changed_since(*mark)?;
            documents.extend(ids.into_iter().map(|id| (Tag::of_document(&id), id)));
        }
        Ok(documents.get(&tag).cloned())
    }
}
