//! From a document's revisions and the changes that this device saw to the lines of a log. It does no I/O.

use std::collections::{HashMap, HashSet};

use datastructure::{DocId, Entry, Metadata, Namespace, Node, Rev, RevTree};
use reconciler::{Link, same_name};

use super::{ChangeKind, Logged};
use crate::state::{Change, Shown};
use crate::timeline::Move;

/// A line of the log, before its content has been looked for.
pub(super) struct Line<'a> {
    pub id: &'a DocId,
    pub logged: Logged,
    /// What it is sorted by: its time, but never later than that of a revision that came after it.
    pub order: i64,
    /// The version that it replaced.
    pub parent: Option<(&'a DocId, Rev)>,
}

/// One line for each change that this device saw, and for each other revision. `typed` names a file without metadata.
pub(super) fn lines_of<'a>(
    id: &'a DocId,
    tree: &RevTree<Entry>,
    changes: &[Change],
    typed: &str,
) -> Vec<Line<'a>> {
    let shown_name = changes.last().and_then(|change| change.after.as_ref().or(change.before.as_ref()));
    let name = tree.nodes().iter().rev().find_map(Node::file).map(Metadata::bare_path);
    let name = name.or(shown_name.map(|shown| shown.path.as_str())).unwrap_or(Namespace::split(typed).1);
    let (mut lines, mut seen_with) = (Vec::new(), HashMap::new());

    let mut later = i64::MAX;
    for change @ Change { before, after, at, .. } in changes.iter().rev() {
        let Some(shown) = after.as_ref().or(before.as_ref()) else { continue };
        let rev = change.deletion.as_ref().unwrap_or(&shown.rev);
        // A sync may bring several revisions at once, and shows only the last.
        let is_new = |node: &&Node<Entry>| match before {
            Some(before) => node.rev.generation() > before.rev.generation(),
            None => node.rev == *rev || !(change.is_late || is_deletion(node)),
        };
        let brought: Vec<_> = tree.lineage(rev).take_while(is_new).collect();
        later = later.min(*at);
        seen_with.extend(brought.iter().map(|node| (&node.rev, (*at, later))));
        let skipped = brought.get(1).filter(|node| node.file().is_some_and(|file| !file.deleted));
        let parent = skipped.map(|node| &node.rev).or(before.as_ref().map(|before| &before.rev));
        let from = before.as_ref().filter(|before| !same_name(before.path.as_str(), shown.path.as_str()));
        let mut logged = shown_as(shown, kind(after.is_none(), parent.is_some(), from.is_some()));
        (logged.rev, logged.time, logged.here) = (rev.clone(), Some(*at), Some(change.is_own));
        logged.mtime = tree.get(rev).and_then(Node::file).map(|file| file.mtime).or(logged.mtime);
        logged.from = from.map(|before| before.path.to_string());
        lines.push(Line { id, logged, order: later, parent: parent.map(|rev| (id, rev.clone())) });
    }

    // What was on the disk before the first change may be all that is left of its revision.
    let mut orders: HashMap<_, _> = lines.iter().map(|line| (line.logged.rev.clone(), line.order)).collect();
    let mut unlisted = HashMap::new();
    for Change { before, at, .. } in changes.iter().rev() {
        unlisted
            .extend(before.iter().filter(|it| !orders.contains_key(&it.rev)).map(|it| (&it.rev, (it, *at))));
    }
    let listed: HashSet<_> = orders.keys().cloned().collect();
    for (shown, replaced_at) in
        unlisted.values().filter(|(shown, _)| tree.get(&shown.rev).and_then(Node::file).is_none())
    {
        let logged = shown_as(shown, kind(false, shown.rev.generation() > 1, false));
        let order = logged.time.unwrap_or(i64::MAX).min(replaced_at - 1);
        orders.insert(shown.rev.clone(), order);
        lines.push(Line { id, logged, order, parent: None });
    }

    let was_shown = |file: &Metadata, rev: &Rev| {
        let mut shown = changes.iter().filter_map(|change| change.after.as_ref());
        shown.any(|shown| shown.rev != *rev && (shown.mtime, shown.size) == (Some(file.mtime), file.size))
    };

    // Children come before their parents here, so each parent finds the order of its child.
    let mut before_child: HashMap<&Rev, i64> = HashMap::new();
    for node in tree.nodes().iter().rev() {
        let (file, seen) = (node.file(), seen_with.get(&node.rev));
        let time = seen.map(|(at, _)| *at).or(file.map(|file| file.mtime)).filter(|_| file.is_some());
        let limit = before_child.get(&node.rev).copied();
        let guess = seen.map(|(_, order)| *order).or(time).into_iter().chain(limit).min().unwrap_or(i64::MIN);
        let order = orders.get(&node.rev).copied().unwrap_or(guess);
        if let Some(parent) = node.parent.as_ref().filter(|_| order > i64::MIN) {
            before_child.entry(parent).and_modify(|known| *known = order.min(*known)).or_insert(order);
        }
        // A tombstone may only end a side of a conflict or an old deletion, a forwarding repeats a move, and a rebuild
        // gives a version that is listed already a new first revision.
        let follows_deletion = node.parent.as_ref().and_then(|rev| tree.get(rev)).is_some_and(is_deletion);
        let is_repeat = (node.tombstone && (follows_deletion || !tree.live_leaves().is_empty()))
            || matches!(Link::of(&node.rev), Some(Link::Forwarded { .. }))
            || (node.parent.is_none() && file.is_some_and(|file| was_shown(file, &node.rev)));
        if is_repeat || listed.contains(&node.rev) || orders.contains_key(&node.rev) {
            continue;
        }
        let parent = node.parent.as_ref().filter(|rev| !tree.get(rev).is_some_and(is_deletion));
        let path = file.map_or(name, Metadata::bare_path);
        let from = parent.and_then(|rev| tree.get(rev)?.file()).map(Metadata::bare_path);
        let from = from.filter(|from| file.is_some() && !same_name(from, path));
        let logged = Logged {
            path: path.to_owned(),
            rev: node.rev.clone(),
            change: kind(is_deletion(node), parent.is_some(), from.is_some()),
            from: from.map(str::to_owned),
            time,
            here: seen.map(|_| false),
            mtime: file.map(|file| file.mtime),
            size: file.map(|file| file.size),
            deleted: is_deletion(node),
            available: false,
            diff: None,
        };
        lines.push(Line { id, logged, order, parent: parent.map(|rev| (id, rev.clone())) });
    }
    lines
}

/// Makes one line of the two halves of each move, and keeps the lines of which a half is in scope.
pub(super) fn join_moves<'a>(
    mut lines: Vec<Line<'a>>,
    moves: &[&Move],
    is_in_scope: impl Fn(&DocId, &Rev) -> bool,
) -> Vec<Line<'a>> {
    let places: HashMap<_, _> =
        lines.iter().enumerate().map(|(at, line)| ((line.id, line.logged.rev.clone()), at)).collect();
    let mut wanted: Vec<_> = lines.iter().map(|line| is_in_scope(line.id, &line.logged.rev)).collect();
    for Move { from, departure, to, arrival } in moves {
        let (Some(&gone), Some(&new)) =
            (places.get(&(from, departure.clone())), places.get(&(to, arrival.clone())))
        else {
            continue;
        };
        let Ok([old, line]) = lines.get_disjoint_mut([gone, new]) else { continue };
        // A moved file keeps its mtime, so only the deletion tells when it was moved.
        if line.logged.here.is_none() && old.logged.time.is_some() {
            (line.order, line.logged.time, line.logged.here) = (old.order, old.logged.time, old.logged.here);
        }
        (line.logged.change, line.logged.from) = (ChangeKind::Moved, Some(old.logged.path.clone()));
        line.parent = old.parent.clone();
        (wanted[new], wanted[gone]) = (wanted[new] || wanted[gone], false);
    }
    lines.into_iter().zip(wanted).filter_map(|(line, is_wanted)| is_wanted.then_some(line)).collect()
}

fn shown_as(Shown { path, rev, size, mtime, .. }: &Shown, change: ChangeKind) -> Logged {
    let (path, rev, size, deleted) =
        (path.to_string(), rev.clone(), Some(*size), change == ChangeKind::Deleted);
    Logged {
        path,
        rev,
        change,
        from: None,
        time: *mtime,
        here: None,
        mtime: *mtime,
        size,
        deleted,
        available: false,
        diff: None,
    }
}

fn kind(is_deleted: bool, has_parent: bool, is_renamed: bool) -> ChangeKind {
    match (is_deleted, has_parent, is_renamed) {
        (true, ..) => ChangeKind::Deleted,
        (false, false, _) => ChangeKind::Added,
        (false, true, false) => ChangeKind::Changed,
        (false, true, true) => ChangeKind::Moved,
    }
}

fn is_deletion(node: &Node<Entry>) -> bool {
    node.tombstone
        || node.file().is_some_and(|file| file.deleted)
        || matches!(Link::of(&node.rev), Some(Link::Moved { .. }))
}
