//! Drafting the revisions that end a conflict. Official peers accept them, and two of our clients draft the same.

mod merge_base;
mod move_index;

use datastructure::{DocId, Entry, RevTree};
pub(crate) use merge_base::Branches;
use merge_base::{Base, merge_sides};
pub(crate) use move_index::MoveIndex;
use move_index::Obstacle;
use replicator::Session;

use crate::content::Reader;
use crate::model::*;
use crate::state::Retries;

/// Official peers compare times in steps of this many milliseconds.
const BUCKET_MS: i64 = 2_000;
/// Beyond this many sides of a conflict, each is tried only against the winner.
const MOST_SIDES: usize = 8;

/// One document that has several leaves, with the means to read them.
pub(crate) struct Conflict<'a> {
    pub id: &'a DocId,
    pub subject: &'a Subject,
    pub session: &'a Session,
    pub reader: &'a Reader,
    pub moves: &'a MoveIndex,
    pub retries: &'a Retries,
    /// See [`Settings::keep_both`](crate::Settings::keep_both).
    pub keep_both: bool,
}

impl Conflict<'_> {
    /// The end of one conflict between its leaves, if any can be ended without the user.
    pub async fn settlement(&self) -> Result<Option<Settlement>> {
        let Self { id, subject, .. } = *self;
        if self.retries.has_failed_to_settle(id) {
            return Ok(None);
        }
        if !subject.superseded.is_empty() {
            return Ok(Some(Settlement { drafts: Vec::new(), discard: subject.superseded.clone() }));
        }
        let firsts = if subject.live.len() > MOST_SIDES { 1 } else { MOST_SIDES };
        for (index, winner) in subject.live.iter().enumerate().take(firsts) {
            for loser in &subject.live[index + 1..] {
                if let Some(settlement) = self.settle_pair(winner, loser).await? {
                    return Ok(Some(settlement));
                }
            }
        }
        let [winner, losers @ ..] = &subject.live[..] else { return Ok(None) };
        if !self.keep_both || subject.live.iter().any(|side| side.file.deleted) {
            return Ok(None);
        }
        let copies: Option<Vec<_>> =
            losers.iter().map(|loser| Draft::conflict_copy(&self.session.codec, loser)).collect();
        Ok(copies.map(|copies| Settlement {
            drafts: copies.into_iter().chain([Draft::successor(id, winner, losers)]).collect(),
            discard: losers.to_vec(),
        }))
    }

    async fn settle_pair(&self, winner: &Version, loser: &Version) -> Result<Option<Settlement>> {
        let id = self.id;
        let draft = match (winner.file.deleted, loser.file.deleted) {
            (true, false) => return self.settle_deletion(winner, loser).await,
            (false, true) => return self.settle_deletion(loser, winner).await,
            // Equal leaves are merged too. If one merely got a tombstone, a merge that another device is making of
            // the other would replace both, and lack the changes that led to the first.
            (deleted, _) if deleted || self.have_equal_bytes(winner, loser).await? => {
                let mut draft = Draft::merge(id, winner, loser, Merged::SameAs(winner.file.clone()));
                // Of equal leaves, official peers choose the later one.
                draft.file.mtime = winner.file.mtime.max(loser.file.mtime);
                let moved_to = [winner, loser].iter().find_map(|side| Link::of(side.rev())?.destination());
                if let Some(document) = moved_to {
                    draft.links = vec![Link::Forwarded { document, rev: Tag::of_rev(loser.rev()) }];
                }
                draft
            }
            _ => {
                let documents = self.moves.linked(id, &self.subject.tree)?;
                let branches = Branches::new(self.session, self.reader, &documents);
                let base = branches.base(winner.rev(), loser.rev()).await?;
                let is_renamed =
                    matches!(&base, Base::Revision(base) if !same_name(&base.path, &loser.file.path));
                let path = if is_renamed { &loser.file.path } else { &winner.file.path };
                let sides = [winner.file.clone(), loser.file.clone()];
                let Some(merged) = merge_sides(self.reader, path, base, sides).await? else {
                    return Ok(None);
                };
                let mut draft = Draft::merge(id, winner, loser, merged);
                (draft.file.path, draft.file.mtime) = (path.clone(), later_than(winner, loser));
                draft
            }
        };
        Ok(Some(Settlement { drafts: vec![draft], discard: vec![loser.clone()] }))
    }

    /// An edit follows a file that was moved, and brings back one that was deleted.
    async fn settle_deletion(&self, deletion: &Version, edit: &Version) -> Result<Option<Settlement>> {
        Ok(match self.follow_move(deletion, edit).await? {
            Ok(settlement) => Some(settlement),
            Err(Obstacle::Conflict) => None,
            Err(Obstacle::Unclear) if !self.keep_both => None,
            Err(Obstacle::Unclear | Obstacle::NotMoved) => {
                let discard = vec![deletion.clone()];
                Some(Settlement { drafts: vec![Draft::successor(self.id, edit, &discard)], discard })
            }
        })
    }

    /// Merges `edit` into the file at its new path, if `deletion` was left by a move.
    async fn follow_move(&self, deletion: &Version, edit: &Version) -> Result<Result<Settlement, Obstacle>> {
        let (id, tree) = (self.id, &self.subject.tree);
        let document = self.moves.moved_to(id, deletion).filter(|_| !is_new_file(tree, deletion, edit));
        let Some(document) = document else { return Ok(Err(Obstacle::NotMoved)) };
        let (new_id, moved) = match self.moves.destination(document)? {
            Ok(found) => found,
            Err(obstacle) => {
                self.retries.retry_after_publishing(id);
                return Ok(Err(obstacle));
            }
        };
        let mut documents = self.moves.linked(id, tree)?;
        if documents.iter().all(|(id, _)| *id != new_id) {
            documents.extend(self.moves.linked(&new_id, &self.session.replica.tree(&new_id)?)?);
        }
        let mut branches = Branches::new(self.session, self.reader, &documents);
        // An official peer's move does not record which revision was moved.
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
                return Ok(Err(Obstacle::NotMoved));
            }
            let sides = [moved.file.clone(), edit.file.clone()];
            let Some(merged) = merge_sides(self.reader, &moved.file.path, base, sides).await? else {
                return Ok(Err(Obstacle::Unclear));
            };
            let mut draft = Draft::merge(&new_id, &moved, edit, merged);
            draft.links = vec![Link::Followed { document: Tag::of_document(id), rev }];
            draft.file.mtime = later_than(&moved, edit);
            drafts.push(draft);
        }
        Ok(Ok(Settlement { drafts, discard: vec![edit.clone()] }))
    }

    /// Whether `version` already holds the changes in `file`, as after an official peer's merge.
    pub async fn is_merged_into(&self, version: &Version, file: &Seen) -> Result<bool> {
        let Self { id, subject, .. } = *self;
        match subject.synced.as_ref().filter(|synced| file.has_bytes_of(synced)) {
            // No link says that it was merged. So if it is an ancestor of `version`, a link says that it was discarded.
            Some(synced) if !subject.follows(version, &synced.rev) => {
                let documents = [(id.clone(), subject.tree.clone())];
                Branches::new(self.session, self.reader, &documents).holds(version.rev(), &synced.rev).await
            }
            _ => Ok(false),
        }
    }

    async fn have_equal_bytes(&self, one: &Version, other: &Version) -> Result<bool> {
        if ContentKey::of(&one.file) == ContentKey::of(&other.file) {
            return Ok(true);
        }
        if one.file.size != other.file.size {
            return Ok(false);
        }
        let digests = self.reader.digests(vec![one.file.clone(), other.file.clone()]).await?;
        Ok(digests[0].is_ok() && digests[0] == digests[1])
    }
}

/// The time of a merge. It is later than both sides, since an official scan notices only a change of bucket.
fn later_than(one: &Version, other: &Version) -> i64 {
    one.file.mtime.max(other.file.mtime).saturating_add(BUCKET_MS)
}

/// Whether `edit` is of a file that was made at the old path after the move, or was moved back there.
fn is_new_file(tree: &RevTree<Entry>, deletion: &Version, edit: &Version) -> bool {
    let ancestry = Ancestry::of(tree);
    let earlier = ancestry.before(ancestry.nearest_shared(&[deletion.rev()].into(), edit.rev()));
    ancestry.ancestors([edit.rev()]).difference(&earlier).any(|rev| is_move(rev))
}
