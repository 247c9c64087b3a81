//! What a file was at some time, or before it was deleted.

use std::collections::HashSet;
use std::sync::Arc;

use codec::Codec;
use datastructure::{DocId, Entry, Metadata, Namespace, Node, Rev, RevTree};
use reconciler::Cause;
use reconciler::ports::Ledger;

use crate::state::{Change, Shown};
use crate::timeline::Timeline;
use crate::{Error, State};

/// What a file is to become.
pub(super) enum Wish {
    AsItIs,
    Like(Arc<Metadata>),
    Gone,
    Unknown(Cause),
}

pub(super) struct Past<'a> {
    pub timeline: &'a Timeline<'a>,
    pub state: &'a State,
    pub codec: &'a Codec,
    pub database_created: Option<i64>,
}

impl Past<'_> {
    /// The documents that must go back to `at` along with these: the other ends of later moves, and all that was
    /// changed by the restore which this one undoes.
    pub fn companions(&self, ids: &[&DocId], at: i64) -> Result<Vec<DocId>, Error> {
        let is_undone = |changes: &[Change]| changes.iter().any(|change| change.undo_at == Some(at));
        let undoes = ids.iter().any(|id| is_undone(self.timeline.changes(id)));
        let undone = self.timeline.changed().filter(|(_, changes)| undoes && is_undone(changes));
        let mut next: Vec<_> = undone.map(|(id, _)| id).chain(ids.iter().copied()).collect();
        let mut found = HashSet::new();
        while let Some(id) = next.pop() {
            for it in self.timeline.moves(id).filter(|_| !found.contains(id)) {
                if self.timeline.time_of(it)? > Some(at) {
                    next.extend([&it.from, &it.to]);
                }
            }
            found.insert(id);
        }
        ids.iter().for_each(|id| _ = found.remove(id));
        Ok(found.into_iter().cloned().collect())
    }

    /// Whether a file may have changed after `at`. It needs only the tree's leaves.
    pub fn has_changed(&self, id: &DocId, tree: &RevTree<Entry>, at: i64) -> Result<bool, Error> {
        if let Some(last) =
            self.timeline.changes(id).last().filter(|last| last.at > at || last.after.is_none())
        {
            return Ok(last.at > at);
        }
        // The record of a file that is left out or blocked may be far behind, and says nothing of when it changed.
        let record = self.state.record(id)?;
        let is_followed = self.is_covered(at) && !record.left_out && !self.state.is_pending(id)?;
        Ok(match record.synced.filter(|_| is_followed) {
            Some(synced) => !tree.live_leaves().iter().any(|leaf| leaf.rev == synced.rev),
            None => {
                tree.winner().map_or(Ok(None), |winner| self.date(id, winner))?.is_none_or(|date| date > at)
            }
        })
    }

    /// What this device showed at that time. Before its history begins, the revisions' own times decide.
    pub fn as_of(&self, id: &DocId, tree: &RevTree<Entry>, at: i64) -> Result<Wish, Error> {
        let changes = self.timeline.changes(id);
        let earlier = changes.iter().rposition(|change| change.at <= at).map_or(0, |last| last + 1);
        let is_covered = self.is_covered(at);
        let start = match changes.get(earlier) {
            // This device did not follow the file until then, so only the revisions tell what it was.
            Some(change @ Change { is_late: true, .. }) => {
                match change.after.as_ref().map(|it| &it.rev).or(change.deletion.as_ref()) {
                    Some(rev) => rev,
                    None => return Ok(Wish::AsItIs),
                }
            }
            Some(Change { before: Some(shown), .. }) => {
                let is_arrival = self.timeline.moves(id).any(|it| it.arrival == shown.rev);
                if is_covered || (!is_arrival && shown.mtime.is_some_and(|mtime| mtime <= at)) {
                    return self.like(id, tree, shown);
                }
                &shown.rev
            }
            Some(change) if earlier > 0 || (change.is_own && is_covered) => return Ok(Wish::Gone),
            // A file that is new here may have been on the server for long, and then it must not be deleted.
            Some(Change { after: Some(Shown { rev, .. }), .. }) => {
                match tree.get(rev).and_then(|node| node.parent.as_ref()) {
                    None if rev.generation() == 1 => return Ok(Wish::Gone),
                    parent => parent.unwrap_or(rev),
                }
            }
            _ => match (self.state.shown(id, self.state.record(id)?.synced)?, tree.winner()) {
                (Some((shown, _)), _) if is_covered => return self.like(id, tree, &shown),
                (_, Some(winner)) => &winner.rev,
                (_, None) => return Ok(Wish::AsItIs),
            },
        };
        self.by_mtime(id, tree, start, at)
    }

    /// An ordinary file's deletion still names its chunks, so it serves where the server has compacted its parent away.
    pub fn before_deletion(&self, id: &DocId, tree: &RevTree<Entry>) -> Result<Wish, Error> {
        let lineage = tree.winner().into_iter().flat_map(|winner| tree.lineage(&winner.rev));
        let mut bodies =
            lineage.filter(|node| !node.tombstone || node.file().is_some()).map_while(Node::file);
        let last_seen = bodies.next();
        let has_content = |file: &&Metadata| {
            !file.deleted
                || (file.namespace() == Namespace::Vault && (file.size == 0) == file.children.is_empty())
        };
        let earlier = last_seen.into_iter().chain(bodies).find(|file| !file.deleted);
        match (earlier.or(last_seen.filter(has_content)), self.timeline.changes(id).last()) {
            (Some(file), _) => Ok(Wish::Like(file.clone().into())),
            (None, Some(Change { before: Some(shown), after: None, .. })) => self.like(id, tree, shown),
            (None, _) => Ok(Wish::Unknown(Cause::Compacted)),
        }
    }

    fn is_covered(&self, at: i64) -> bool {
        self.timeline.since.is_some_and(|since| since <= at)
    }

    fn like(&self, id: &DocId, tree: &RevTree<Entry>, shown: &Shown) -> Result<Wish, Error> {
        Ok(self
            .timeline
            .metadata(id, tree, shown, self.codec)?
            .map_or(Wish::Unknown(Cause::Compacted), Wish::Like))
    }

    /// A revision's mtime. A moved file keeps that, so its arrival is dated by the move.
    fn date(&self, id: &DocId, node: &Node<Entry>) -> Result<Option<i64>, Error> {
        let arrival = self.timeline.moves(id).find(|it| it.to == *id && it.arrival == node.rev);
        let moved = arrival.map_or(Ok(None), |it| self.timeline.time_of(it))?;
        Ok(moved.or(node.file().map(|file| file.mtime)))
    }

    /// Goes back from `start` to the first revision that is dated `at` or earlier.
    fn by_mtime(&self, id: &DocId, tree: &RevTree<Entry>, start: &Rev, at: i64) -> Result<Wish, Error> {
        // Whatever its own date says, a revision was there before the one that replaced it.
        let (mut oldest, mut replaced_at) = (None, i64::MAX);
        for node in tree.lineage(start).filter(|node| !node.tombstone) {
            match (self.date(id, node)?, node.file()) {
                (Some(date), _) if date.min(replaced_at - 1) > at => {
                    (oldest, replaced_at) = (Some(node), date.min(replaced_at));
                }
                (_, Some(file)) if file.deleted => return Ok(Wish::Gone),
                (_, Some(file)) => return Ok(Wish::Like(file.clone().into())),
                (_, None) => return Ok(Wish::Unknown(Cause::Compacted)),
            }
        }
        Ok(match oldest {
            None if tree.get(start).is_some() => Wish::AsItIs,
            // A rebuild gives every file a first revision, however old the file is.
            _ if self.database_created.is_some_and(|created| at < created) => {
                Wish::Unknown(Cause::BeforeDatabase)
            }
            Some(first) if first.rev.generation() == 1 => Wish::Gone,
            _ => Wish::Unknown(Cause::Compacted),
        })
    }
}
