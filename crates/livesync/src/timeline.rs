//! The past of files: the revision trees, dated by the changes that this device has seen, and joined at moves.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use codec::{Codec, content_kind};
use datastructure::{DocId, Entry, Metadata, Rev, RevTree, VaultPath};
use reconciler::ports::Ledger;
use reconciler::{ContentKey, Link, Tag};
use replicator::ports::Replica;

use crate::state::{Change, Shown};
use crate::{Error, State};

/// The two halves of another client's move arrive at most this far apart.
const MOVE_MS: i64 = 60_000;
/// Fewer digits of a hash are more likely a slip than a choice.
const SHORTEST_HASH: usize = 4;

pub(crate) struct Timeline<'a> {
    state: &'a State,
    /// Every change from this time on is known.
    pub since: Option<i64>,
    /// Oldest first.
    changes: HashMap<DocId, Vec<Change>>,
    moves: Vec<Move>,
    /// For each document, its places in `moves`.
    moves_by_document: HashMap<DocId, Vec<usize>>,
}

/// A file went from one document to another.
pub(crate) struct Move {
    pub from: DocId,
    /// The deletion that it left behind.
    pub departure: Rev,
    pub to: DocId,
    pub arrival: Rev,
}

impl<'a> Timeline<'a> {
    pub fn load(state: &'a State) -> Result<Self, Error> {
        let all = state.changes()?;
        let mut moves = moves_by_content(&all);
        let mut changes: HashMap<_, Vec<_>> = HashMap::new();
        all.into_iter().for_each(|change| changes.entry(change.id.clone()).or_default().push(change));
        moves.extend(linked_moves(state, &changes)?);
        let mut moves_by_document: HashMap<_, Vec<_>> = HashMap::new();
        for (index, Move { from, to, .. }) in moves.iter().enumerate() {
            [from, to]
                .into_iter()
                .for_each(|id| moves_by_document.entry(id.clone()).or_default().push(index));
        }
        Ok(Self { state, since: state.history_since(), changes, moves, moves_by_document })
    }

    /// What this device has seen happen to a document, oldest first.
    pub fn changes(&self, id: &DocId) -> &[Change] {
        self.changes.get(id).map_or(&[], Vec::as_slice)
    }

    /// Every document that this device has seen change, with its changes.
    pub fn changed(&self) -> impl Iterator<Item = (&DocId, &[Change])> {
        self.changes.iter().map(|(id, changes)| (id, &changes[..]))
    }

    /// The same documents, each with its last path.
    pub fn names(&self) -> impl Iterator<Item = (&DocId, &VaultPath)> {
        self.changes.keys().filter_map(|id| Some((id, self.name(id)?)))
    }

    /// The last path that this device has seen a document change at.
    pub fn name(&self, id: &DocId) -> Option<&VaultPath> {
        let last = self.changes(id).last()?;
        Some(&last.after.as_ref().or(last.before.as_ref())?.path)
    }

    /// Whether a document's winner is the deletion that a move left behind.
    pub fn has_moved_away(&self, id: &DocId, tree: &RevTree<Entry>) -> bool {
        let last_seen = self.changes(id).last().and_then(|change| change.deletion.as_ref());
        // A collection ends an old deletion with a tombstone.
        let winner = tree.winner().map(|it| it.parent.as_ref().filter(|_| it.tombstone).unwrap_or(&it.rev));
        self.moves(id).any(|it| it.from == *id && Some(&it.departure) == winner.or(last_seen))
    }

    /// The moves to and from a document.
    pub fn moves(&self, id: &DocId) -> impl Iterator<Item = &Move> {
        self.moves_by_document.get(id).into_iter().flatten().map(|index| &self.moves[*index])
    }

    /// When a move was made, if that is known.
    pub fn time_of(&self, Move { from, departure, .. }: &Move) -> Result<Option<i64>, Error> {
        let seen = self.changes(from).iter().find(|change| change.deletion.as_ref() == Some(departure));
        Ok(match seen {
            Some(change) => Some(change.at),
            None => {
                self.state.entry(from, departure)?.as_ref().and_then(Entry::as_file).map(|file| file.mtime)
            }
        })
    }

    /// A document and those that its file came from, each with the last generation that belongs to that file.
    pub fn origins(&self, id: &DocId) -> HashMap<DocId, u64> {
        let (mut found, mut next) = (HashMap::new(), vec![(id, u64::MAX)]);
        while let Some((id, last)) = next.pop() {
            if found.get(id).is_none_or(|known| *known < last) {
                found.insert(id.clone(), last);
                let arrivals = self.moves(id).filter(|it| it.to == *id && it.arrival.generation() <= last);
                next.extend(arrivals.map(|it| (&it.from, it.departure.generation())));
            }
        }
        found
    }

    /// The revision of a file that `typed` names, under any of the file's names.
    pub fn find_revision(&self, id: &DocId, typed: &str) -> Result<(DocId, Rev), Error> {
        let mut documents = BTreeMap::new();
        for (origin, last) in self.origins(id) {
            let tree = self.state.tree(&origin)?;
            let shown = self.changes(&origin).iter().flat_map(|it| it.before.iter().chain(&it.after));
            let revs = tree.nodes().iter().map(|node| &node.rev).chain(shown.map(|shown| &shown.rev));
            documents
                .extend(revs.filter(|rev| rev.generation() <= last).map(|rev| (rev.clone(), origin.clone())));
        }
        let rev = named_revision(documents.keys(), typed)?;
        let rev = rev.ok_or_else(|| Error::NotFound(format!("the file has no revision {typed}")))?;
        Ok((documents[rev].clone(), rev.clone()))
    }

    /// What this device has shown under a revision, if it remembers that.
    pub fn shown(&self, id: &DocId, rev: &Rev) -> Option<&Shown> {
        let versions = self.changes(id).iter().flat_map(|change| change.before.iter().chain(&change.after));
        versions.rev().find(|shown| shown.rev == *rev)
    }

    /// Metadata by which a version that was shown here can be read: the tree's, or else made from what is kept.
    pub fn metadata(
        &self,
        id: &DocId,
        tree: &RevTree<Entry>,
        shown: &Shown,
        codec: &Codec,
    ) -> Result<Option<Arc<Metadata>>, Error> {
        if let Some(file) = tree.get(&shown.rev).and_then(|node| node.file()) {
            return Ok(Some(Arc::new(file.clone())));
        }
        let Some(key) = shown.content else { return Ok(None) };
        let path = shown.path.prefixed();
        let Some(text) = self.state.base(key)? else {
            return match (self.attachment(id, key)?, self.renumbered(id, shown)?) {
                (Some(file), _) => Ok(Some(Arc::new(Metadata { path, ..file }))),
                (None, Some(same)) => self.metadata(id, tree, &same, codec),
                (None, None) => Ok(None),
            };
        };
        let size = text.len() as u64;
        let children = codec.split(&path, size, &text[..]).map(|piece| piece.map(|piece| piece.id)).collect();
        let Ok(children) = children else { return Ok(None) };
        let (mtime, kind) = (shown.mtime.unwrap_or(0), content_kind(&path));
        let ctime = tree.winner().and_then(|winner| winner.file()).map_or(mtime, |file| file.ctime);
        let file = Metadata { path, kind, children, size, mtime, ctime, ..Metadata::default() };
        // Another splitter or passphrase gives the same bytes another key.
        if ContentKey::of(&file) != key {
            self.state.save_bases(&[(ContentKey::of(&file), text)])?;
        }
        Ok(Some(Arc::new(file)))
    }

    /// The same bytes under the first revision that a rebuild has given them, while they stayed on this disk.
    fn renumbered(&self, id: &DocId, shown: &Shown) -> Result<Option<Shown>, Error> {
        let changes = self.changes(id);
        let is_it = |change: &Change| change.after.as_ref().is_some_and(|after| after.rev == shown.rev);
        let Some(index) = changes.iter().rposition(is_it) else { return Ok(None) };
        let same = match changes.get(index + 1) {
            Some(next) => next.before.clone(),
            None => self.state.shown(id, self.state.record(id)?.synced)?.map(|(shown, _)| shown),
        };
        let is_new =
            |same: &Shown| changes.iter().filter_map(|it| it.after.as_ref()).all(|it| it.rev != same.rev);
        Ok(same.filter(|same| same.size == shown.size && is_new(same)))
    }

    /// The kept metadata of an attachment with this content.
    fn attachment(&self, id: &DocId, key: ContentKey) -> Result<Option<Metadata>, Error> {
        for change in self.changes(id).iter().rev() {
            if change.before.as_ref().is_some_and(|before| before.content == Some(key))
                && let Some(file) = self.state.kept_attachment(change.number, key)?
            {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }
}

/// The revision that a user means: by its id, the start of its id or of its hash, or its generation alone.
pub(crate) fn named_revision<'a>(
    revs: impl Iterator<Item = &'a Rev>,
    typed: &str,
) -> Result<Option<&'a Rev>, Error> {
    let typed = typed.trim();
    let is_meant = |rev: &&Rev| match typed.parse::<u64>() {
        Ok(generation) => rev.generation() == generation,
        Err(_) if typed.contains('-') => rev.to_string().starts_with(typed),
        Err(_) => typed.len() >= SHORTEST_HASH && rev.hash().starts_with(typed),
    };
    let found: Vec<_> = revs.filter(is_meant).collect();
    match (found.iter().find(|rev| rev.to_string() == typed), &found[..]) {
        (None, [one, other, ..]) => {
            Err(Error::Usage(format!("{typed} is the start of several revisions, such as {one} and {other}")))
        }
        (exact, _) => Ok(exact.or(found.first()).copied()),
    }
}

/// The moves whose deletion names the new document, as ours do.
fn linked_moves(state: &State, changes: &HashMap<DocId, Vec<Change>>) -> Result<Vec<Move>, Error> {
    let is_move = |rev: &Rev| matches!(Link::of(rev), Some(Link::Moved { .. }));
    let (mut departures, mut documents) = (HashSet::new(), HashMap::new());
    state.revisions(|id, revs| {
        departures.extend(revs.filter(|rev| is_move(rev)).map(|rev| (id.clone(), rev.clone())));
        documents.insert(Tag::of_document(id), id.clone());
    })?;
    for (id, changes) in changes {
        let deletions = changes.iter().filter_map(|change| change.deletion.clone());
        departures.extend(deletions.filter(is_move).map(|rev| (id.clone(), rev)));
        documents.insert(Tag::of_document(id), id.clone());
    }
    let added = changes.values().flatten().filter(|change| change.before.is_none() && !departures.is_empty());
    let arrivals: HashMap<_, _> =
        added.filter_map(|it| Some((Tag::of_rev(&it.after.as_ref()?.rev), &it.id))).collect();
    let mut moves = Vec::new();
    for (from, departure) in departures {
        let Some(Link::Moved { document, rev: tag }) = Link::of(&departure) else { continue };
        // A new passphrase changes the ids of documents, but not those of revisions.
        let Some(to) = documents.get(&document).or(arrivals.get(&tag).copied()) else { continue };
        let tree = state.tree(to)?;
        let shown =
            changes.get(to).into_iter().flatten().filter_map(|change| Some(&change.after.as_ref()?.rev));
        if let Some(arrival) =
            tree.nodes().iter().map(|node| &node.rev).chain(shown).find(|rev| Tag::of_rev(rev) == tag)
        {
            moves.push(Move { from, departure, to: to.clone(), arrival: arrival.clone() });
        }
    }
    Ok(moves)
}

/// The moves of other clients and of restores: the only file with some content went, and the only one came.
fn moves_by_content(changes: &[Change]) -> Vec<Move> {
    let mut by_content: HashMap<_, Vec<_>> = HashMap::new();
    for change in changes {
        let is_unlinked = |rev: &Rev| change.undo_at.is_some() || Link::of(rev).is_none();
        let shown = match (&change.before, &change.after) {
            (Some(gone), None) if change.deletion.as_ref().is_some_and(is_unlinked) => gone,
            (None, Some(new)) => new,
            _ => continue,
        };
        // A move keeps a file's time, and a restore does not.
        let mark = change.undo_at.or(shown.mtime);
        by_content.entry((shown.content, mark)).or_default().extend(shown.content.map(|_| change));
    }
    let groups =
        by_content.values().flat_map(|group| group.chunk_by(|one, next| next.at - one.at <= MOVE_MS));
    let pair = |group: &[&Change]| {
        let [one, other] = group else { return None };
        let (gone, new) = if one.after.is_none() { (one, other) } else { (other, one) };
        let (departure, arrival) = (gone.deletion.clone()?, new.after.as_ref()?.rev.clone());
        (gone.id != new.id).then(|| Move { from: gone.id.clone(), departure, to: new.id.clone(), arrival })
    };
    groups.filter_map(pair).collect()
}
