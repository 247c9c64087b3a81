use std::cmp::Reverse;
use std::sync::Arc;

use datastructure::{Entry, Metadata, Namespace, Node, Rev};
use reconciler::Version;
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, current, histories};
use crate::{Error, State};

/// The history of a file, a folder or the vault, newest first, as far as this device or the server still has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogRequest {
    /// A file or a folder. Empty for the whole vault.
    pub path: String,
    /// Only this revision.
    pub rev: Option<Rev>,
    /// Only revisions up to this time, in Unix milliseconds.
    pub at: Option<i64>,
    /// Only the deletions of files that are still deleted.
    pub deleted: bool,
    /// At most this many.
    pub limit: usize,
    /// Whether to fill in [`Logged::diff`] where `path` is a file.
    pub diff: bool,
}

/// One revision.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Logged {
    /// The file.
    pub path: String,
    /// The revision.
    pub rev: Rev,
    /// Unix milliseconds. Absent once the server has compacted the revision away.
    pub mtime: Option<i64>,
    /// Bytes, as far as they are known.
    pub size: Option<u64>,
    /// Whether it is a deletion.
    pub deleted: bool,
    /// Whether its content can still be had.
    pub available: bool,
    /// The lines that it changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

pub(crate) struct Log<'a> {
    pub catalog: &'a Catalog,
    pub state: &'a Arc<State>,
}

impl Log<'_> {
    pub async fn log(&self, request: LogRequest) -> Result<Vec<Logged>, Error> {
        let LogRequest { path, rev, at, deleted, limit, diff } = request;
        let file = self.catalog.find(&path)?;
        let mut documents = self.catalog.documents_at(&path)?;
        documents.retain(|(_, tree)| !deleted || current(tree).is_none());
        if at.is_none() {
            documents.sort_by_key(|(_, tree)| Reverse(tree.leaves().into_iter().filter_map(time_of).max()));
            documents.truncate(limit);
        }
        let depth = if at.is_some() || rev.is_some() { usize::MAX } else { limit.saturating_add(1) };
        let session = self.catalog.reader()?.session().clone();
        let documents =
            histories(&session, self.state, documents.into_iter().map(|(id, _)| id).collect(), depth).await?;

        let mut revisions = Vec::new();
        for (_, tree) in &documents {
            // A tombstone with a live body only ends a side of a conflict, and repeats its parent.
            let is_an_event = |node: &Node<Entry>| !node.tombstone || tree.live_leaves().is_empty();
            let is_shown = |node: &&Node<Entry>| match time_of(node) {
                _ if deleted => tree.winner().is_some_and(|winner| winner.rev == node.rev),
                _ if rev.is_some() => Some(&node.rev) == rev.as_ref(),
                Some(time) => is_an_event(node) && at.is_none_or(|at| time <= at),
                None => file.is_some() && at.is_none(),
            };
            revisions.extend(tree.nodes().iter().rev().filter(is_shown).map(|node| (tree, node)));
        }
        if file.is_none() {
            revisions.sort_by_key(|(_, node)| Reverse(time_of(node)));
        }
        revisions.truncate(limit);

        let versions: Vec<_> = revisions.iter().map(|(tree, node)| Version::of(tree, node)).collect();
        let files: Vec<_> = versions.iter().flatten().map(|version| &*version.file).collect();
        let mut lost = self.catalog.lost_chunks(&session, &files).await?.into_iter();
        let mut log = Vec::new();
        for ((tree, node), version) in revisions.into_iter().zip(versions) {
            let named = node.file().or_else(|| tree.nodes().iter().rev().find_map(Node::file));
            let mut entry = Logged {
                path: named.map_or(Namespace::split(&path).1, Metadata::bare_path).to_owned(),
                rev: node.rev.clone(),
                mtime: time_of(node),
                size: version.as_ref().map(|version| version.file.size),
                deleted: node.tombstone || version.as_ref().is_some_and(|version| version.file.deleted),
                available: false,
                diff: None,
            };
            if let Some(version) = version {
                entry.available = lost.next().flatten().is_none();
                let parent = tree.lineage(&node.rev).nth(1).and_then(|parent| Version::of(tree, parent));
                if let Some(parent) = parent.filter(|_| diff && file.is_some() && entry.available) {
                    entry.diff = self.catalog.diff(&parent, &version).await?;
                }
            }
            log.push(entry);
        }
        Ok(log)
    }
}

fn time_of(node: &Node<Entry>) -> Option<i64> {
    Some(node.file()?.mtime)
}
