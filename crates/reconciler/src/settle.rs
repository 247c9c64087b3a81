//! Ending conflicts in a way that official peers agree with, and that two of our clients arrive at alike.

use datastructure::{DocId, Entry, Metadata, RevTree, VaultPath};

use crate::base::{Base, Branches, Merged};
use crate::draft::{Draft, Settlement};
use crate::following::Followed;
use crate::link::{Link, Tag};
use crate::plan::{Seen, Subject};
use crate::{ContentKey, Error, Round, Version};

/// Official peers compare times in steps of this many milliseconds.
const BUCKET_MS: i64 = 2_000;
/// Beyond this many sides of a conflict, each is tried only against the winner.
const MOST_SIDES: usize = 8;

/// The time of a merge. It is later than both sides, since an official scan notices only a change of bucket.
pub(crate) fn later_than(one: &Version, other: &Version) -> i64 {
    one.file.mtime.max(other.file.mtime).saturating_add(BUCKET_MS)
}

impl Round {
    /// One conflict of `subject` that can be ended without the user.
    pub(crate) async fn settlement(
        &self,
        id: &DocId,
        subject: &Subject,
    ) -> Result<Option<Settlement>, Error> {
        if !subject.superseded.is_empty() {
            return Ok(Some(Settlement { drafts: Vec::new(), discard: subject.superseded.clone() }));
        }
        let firsts = if subject.live.len() > MOST_SIDES { 1 } else { MOST_SIDES };
        for (index, winner) in subject.live.iter().enumerate().take(firsts) {
            for loser in &subject.live[index + 1..] {
                if let Some(settlement) = self.settle_pair(id, &subject.tree, winner, loser).await? {
                    return Ok(Some(settlement));
                }
            }
        }
        let [winner, losers @ ..] = &subject.live[..] else { return Ok(None) };
        if !self.0.reconciler.settings.keep_both || subject.live.iter().any(|side| side.file.deleted) {
            return Ok(None);
        }
        let copies: Option<Vec<_>> = losers.iter().map(|loser| self.conflict_copy(loser)).collect();
        Ok(copies.map(|copies| Settlement {
            drafts: copies.into_iter().chain([Draft::successor(id, winner, losers)]).collect(),
            discard: losers.to_vec(),
        }))
    }

    async fn settle_pair(
        &self,
        id: &DocId,
        tree: &RevTree<Entry>,
        winner: &Version,
        loser: &Version,
    ) -> Result<Option<Settlement>, Error> {
        let draft = match (winner.file.deleted, loser.file.deleted) {
            (true, false) => return self.settle_deletion(id, tree, winner, loser).await,
            (false, true) => return self.settle_deletion(id, tree, loser, winner).await,
            // Equal leaves get a successor too. If one of them only ended, a merge that another device is making
            // of the other would replace both, without the changes that led to the first.
            (deleted, _) if deleted || self.have_equal_bytes(winner, loser).await? => {
                let mut draft = Draft::merge(id, winner, loser, Merged::SameAs(winner.file.clone()));
                // Of equal leaves, official peers keep the later one.
                draft.file.mtime = winner.file.mtime.max(loser.file.mtime);
                if let Some(document) =
                    [winner, loser].iter().find_map(|side| Link::of(side.rev())?.destination())
                {
                    draft.links = vec![Link::Forwarded { document, rev: Tag::of_rev(loser.rev()) }];
                }
                draft
            }
            _ => {
                let documents = self.with_moves(id, tree)?;
                let base = Branches::new(self, &documents).base(winner.rev(), loser.rev()).await?;
                let is_renamed = matches!(&base, Base::Revision(base) if base.path != loser.file.path);
                let path = if is_renamed { &loser.file.path } else { &winner.file.path };
                let Some(merged) = self.merge(path, base, [winner.file.clone(), loser.file.clone()]).await?
                else {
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
    async fn settle_deletion(
        &self,
        id: &DocId,
        tree: &RevTree<Entry>,
        deletion: &Version,
        edit: &Version,
    ) -> Result<Option<Settlement>, Error> {
        Ok(match self.follow_move(id, tree, deletion, edit).await? {
            Followed::Settled(settlement) => Some(settlement),
            Followed::Later => None,
            Followed::Unclear if !self.0.reconciler.settings.keep_both => None,
            Followed::Unclear | Followed::NotMoved => {
                let discard = vec![deletion.clone()];
                Some(Settlement { drafts: vec![Draft::successor(id, edit, &discard)], discard })
            }
        })
    }

    /// Whether `version` already holds the changes in `file`, as after an official peer's merge, so that nothing of
    /// it is lost.
    pub(crate) async fn has_taken_in(
        &self,
        id: &DocId,
        subject: &Subject,
        version: &Version,
        file: &Seen,
    ) -> Result<bool, Error> {
        match subject.synced.as_ref().filter(|synced| file.digest == Some(synced.digest)) {
            // It was not merged, so if it counts as an ancestor then it was discarded.
            Some(synced) if !subject.follows(version, &synced.rev) => {
                let documents = [(id.clone(), subject.tree.clone())];
                Branches::new(self, &documents).holds(version.rev(), &synced.rev).await
            }
            _ => Ok(false),
        }
    }

    async fn have_equal_bytes(&self, one: &Version, other: &Version) -> Result<bool, Error> {
        if ContentKey::of(&one.file) == ContentKey::of(&other.file) {
            return Ok(true);
        }
        if one.file.size != other.file.size {
            return Ok(false);
        }
        let digests = self.digests(vec![one.file.clone(), other.file.clone()]).await?;
        Ok(digests[0].is_ok() && digests[0] == digests[1])
    }

    /// A version as a file of its own, named alike by every device.
    pub(crate) fn conflict_copy(&self, version: &Version) -> Option<Draft> {
        let path = version.file.vault_path().ok()?;
        let name = path.as_str().rfind('/').map_or(0, |slash| slash + 1);
        let dot = path.as_str().rfind('.').filter(|dot| *dot > name).unwrap_or(path.as_str().len());
        let (stem, suffix) = path.as_str().split_at(dot);
        let tag: String = version.rev().hash().chars().filter(char::is_ascii_alphanumeric).take(8).collect();
        let path = VaultPath::new(&format!("{stem} (conflict {tag}){suffix}")).ok()?.prefixed();
        let id = self.0.session.codec.doc_id(&path);
        let file = Metadata { path, ..Metadata::clone(&version.file) };
        Some(Draft { origin: version.rev().to_string(), ..Draft::new(&id, None, file) })
    }
}
