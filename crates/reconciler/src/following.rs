//! Letting an edit follow a file that another device has moved.

use std::collections::HashSet;

use datastructure::{DocId, Entry, RevTree};

use crate::ancestry::Ancestry;
use crate::base::{Branches, Merged};
use crate::draft::{Draft, Settlement};
use crate::link::{Link, Tag, is_move};
use crate::plan::Subject;
use crate::settle::later_than;
use crate::{Error, Round, Version};

/// A file's history is followed through at most this many paths.
const MOST_PATHS: usize = 32;

/// What became of an edit that met a deletion.
pub(crate) enum Followed {
    NotMoved,
    /// It goes into the file at its new path.
    Settled(Settlement),
    /// The file at the new path has a conflict, which must end first.
    Later,
    /// The new path is not known, or the edit does not fit what is there.
    Unclear,
}

impl Round {
    /// Merges `edit` into the file that `deletion` says has been moved.
    pub(crate) async fn follow_move(
        &self,
        id: &DocId,
        tree: &RevTree<Entry>,
        deletion: &Version,
        edit: &Version,
    ) -> Result<Followed, Error> {
        let Some(document) = self.moved_to(id, deletion).filter(|_| !is_new_file(tree, deletion, edit))
        else {
            return Ok(Followed::NotMoved);
        };
        let (new_id, moved) = match self.destination(document)? {
            Ok(found) => found,
            Err(followed) => {
                self.0.tally.lock().waiting.push(id.clone());
                return Ok(followed);
            }
        };
        let mut documents = self.with_moves(id, tree)?;
        if documents.iter().all(|(id, _)| *id != new_id) {
            documents.extend(self.with_moves(&new_id, &self.0.session.replica.tree(&new_id)?)?);
        }
        let mut branches = Branches::new(self, &documents);
        // An official peer's move does not say what it moved.
        if let Some(left) = tree.lineage(deletion.rev()).find(|node| !is_move(&node.rev)) {
            branches.ancestry.add_parent(moved.rev(), &left.rev);
        }

        let rev = Tag::of_rev(edit.rev());
        let ending = Draft::merge(id, deletion, edit, Merged::SameAs(deletion.file.clone()));
        let mut drafts = vec![Draft { links: vec![Link::Forwarded { document, rev }], ..ending }];
        // An earlier attempt may have brought the edit there already.
        if !branches.ancestry.ancestors([moved.rev()]).contains(edit.rev()) {
            let base = branches.base(moved.rev(), edit.rev()).await?;
            if base.is_no_file() {
                return Ok(Followed::NotMoved);
            }
            let Some(merged) =
                self.merge(&moved.file.path, base, [moved.file.clone(), edit.file.clone()]).await?
            else {
                return Ok(Followed::Unclear);
            };
            let mut draft = Draft::merge(&new_id, &moved, edit, merged);
            draft.links = vec![Link::Followed { document: Tag::of_document(id), rev }];
            draft.file.mtime = later_than(&moved, edit);
            drafts.push(draft);
        }
        Ok(Followed::Settled(Settlement { drafts, discard: vec![edit.clone()] }))
    }

    /// The document that a leaf says its file was moved to.
    pub(crate) fn moved_to(&self, id: &DocId, leaf: &Version) -> Option<Tag> {
        match Link::of(leaf.rev()) {
            _ if !leaf.file.deleted => None,
            Some(link) => link.destination(),
            None => self.0.tally.lock().moves.get(id).copied(),
        }
    }

    /// A document, and those that moves have linked it with.
    pub(crate) fn with_moves(
        &self,
        id: &DocId,
        tree: &RevTree<Entry>,
    ) -> Result<Vec<(DocId, RevTree<Entry>)>, Error> {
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
                    documents.push((id.clone(), self.0.session.replica.tree(&id)?));
                }
            }
            index += 1;
        }
        Ok(documents)
    }

    /// Where a file is now, after one move or several.
    fn destination(&self, mut tag: Tag) -> Result<Result<(DocId, Version), Followed>, Error> {
        for _ in 0..MOST_PATHS {
            let Some(id) = self.document_tagged(tag)? else { break };
            let mut live = Subject::of(self.0.session.replica.tree(&id)?).live;
            tag = match live.pop() {
                Some(_) if !live.is_empty() => return Ok(Err(Followed::Later)),
                Some(version) if !version.file.deleted => return Ok(Ok((id, version))),
                deletion => match deletion.and_then(|deletion| self.moved_to(&id, &deletion)) {
                    Some(next) => next,
                    None => return Ok(Err(Followed::NotMoved)),
                },
            };
        }
        Ok(Err(Followed::Unclear))
    }

    fn document_tagged(&self, tag: Tag) -> Result<Option<DocId>, Error> {
        let (mark, documents) = &mut self.0.tally.lock().documents;
        if !documents.contains_key(&tag) {
            let ids;
            (ids, *mark) = self.0.session.replica.changed_since(*mark)?;
            documents.extend(ids.into_iter().map(|id| (Tag::of_document(&id), id)));
        }
        Ok(documents.get(&tag).cloned())
    }
}

/// Whether `edit` is of a file that was made at the old path after the move, or was moved back there.
fn is_new_file(tree: &RevTree<Entry>, deletion: &Version, edit: &Version) -> bool {
    let ancestry = Ancestry::of(tree);
    let earlier = ancestry.before(ancestry.nearest_shared(&[deletion.rev()].into(), edit.rev()));
    ancestry.ancestors([edit.rev()]).difference(&earlier).any(|rev| is_move(rev))
}
