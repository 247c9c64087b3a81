use std::collections::BTreeSet;

use datastructure::{ChunkId, Entry, Metadata, Namespace, Node, Rev, RevTree};
use serde_json::Value;

/// How much history to keep. Times are Unix milliseconds, compared with each revision's `mtime`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// Protects every available revision that was current at some time since then.
    pub history_since: Option<i64>,
    /// Tombstones the ordinary files that were soft-deleted before then, unless they are conflicted.
    pub expire_deleted_before: Option<i64>,
}

/// What one document needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reachable<'a> {
    /// The ids of the chunks that it protects.
    pub chunks: BTreeSet<&'a str>,
    /// Its soft deletion, if that has expired. It must be tombstoned before any chunk is collected.
    pub expired: Option<&'a Rev>,
}

/// A revision whose chunks must stay, but whose list of chunks cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its revision {:?} cannot be read", .0.to_string())]
pub struct UnreadableRevision(pub Rev);

/// The chunks that a document protects, whatever its namespace and even if it is soft-deleted: those of every live
/// leaf and, in a conflict, of each available revision on either side and the nearest available shared one.
pub fn reachability(
    tree: &RevTree<Entry>,
    retention: Retention,
) -> Result<Reachable<'_>, UnreadableRevision> {
    let leaves = tree.live_leaves();
    if let Some(leaf) = leaves.iter().find(|leaf| leaf.body.is_none()) {
        return Err(UnreadableRevision(leaf.rev.clone()));
    }
    let mut reachable = Reachable::default();
    let mut needed = Vec::new();
    match leaves.as_slice() {
        [] => {}
        [only] if only.file().is_some_and(|file| has_expired(file, retention)) => {
            reachable.expired = Some(&only.rev)
        }
        [winner, losers @ ..] => {
            needed.push(*winner);
            for loser in losers {
                let mut shared = tree.shared_lineage(&winner.rev, &loser.rev).peekable();
                let fork = shared.peek().map(|node| &node.rev);
                for side in [winner, loser] {
                    needed.extend(tree.lineage(&side.rev).take_while(|node| Some(&node.rev) != fork));
                }
                needed.extend(shared.find(|node| node.body.is_some()));
            }
        }
    }
    if let Some(since) = retention.history_since {
        let may_be_recent = |node: &&Node<Entry>| match &node.body {
            Some(Entry::File(file)) => file.mtime >= since,
            other => matches!(other, Some(Entry::Unreadable(_))),
        };
        for recent in tree.nodes().iter().filter(may_be_recent) {
            // Its predecessor was current until this revision was made, so it is kept too.
            needed.extend(tree.lineage(&recent.rev).filter(|node| node.body.is_some()).take(2));
        }
    }
    for node in needed {
        reachable.chunks.extend(children(node).ok_or_else(|| UnreadableRevision(node.rev.clone()))?);
    }
    Ok(reachable)
}

/// Only ordinary files expire, since the other namespaces keep their own records. An `mtime` of 0 is unknown.
fn has_expired(file: &Metadata, retention: Retention) -> bool {
    file.deleted
        && file.namespace() == Namespace::Vault
        && retention.expire_deleted_before.is_some_and(|limit| (1..limit).contains(&file.mtime))
        && retention.history_since.is_none_or(|since| file.mtime < since)
}

fn children(node: &Node<Entry>) -> Option<Vec<&str>> {
    match &node.body {
        None | Some(Entry::Chunk(_)) => Some(Vec::new()),
        Some(Entry::File(file)) => Some(file.children.iter().map(ChunkId::as_str).collect()),
        Some(Entry::Other(fields)) => match fields.get("children") {
            None | Some(Value::Null) => Some(Vec::new()),
            Some(children) => children.as_array()?.iter().map(Value::as_str).collect(),
        },
        Some(Entry::Unreadable(_)) => None,
    }
}
