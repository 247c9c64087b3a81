mod lines;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datastructure::{DocId, Entry, Node, Rev, RevTree};
use reconciler::ports::Ledger;
use replicator::Session;
use serde::{Deserialize, Serialize};

use self::lines::{Line, join_moves, lines_of};
use crate::catalog::{Catalog, current, histories};
use crate::timeline::Timeline;
use crate::{Error, State};

/// The history of a file, a folder or the vault, newest first, as far as this device or the server still has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogRequest {
    /// A file or a folder. Empty for the whole vault.
    pub path: String,
    /// Only the revision whose id begins with this.
    pub rev: Option<String>,
    /// Only revisions up to this time, in Unix milliseconds.
    pub at: Option<i64>,
    /// Only revisions after this time.
    pub since: Option<i64>,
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
    /// What happened to the file.
    pub change: ChangeKind,
    /// The path that it was moved from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Its date in Unix milliseconds: when this device saw it, or for an earlier revision its `mtime`.
    pub time: Option<i64>,
    /// Whether it was made on this device. Absent if this device did not see it happen.
    pub here: Option<bool>,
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

/// What a revision did to its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// It made the file, or brought it back.
    Added,
    /// It gave the file new content.
    Changed,
    /// It gave the file a new path, and perhaps new content too.
    Moved,
    /// It deleted the file.
    Deleted,
}

pub(crate) struct Log<'a> {
    pub catalog: &'a Catalog,
    pub state: &'a Arc<State>,
}

type Trees = BTreeMap<DocId, RevTree<Entry>>;

impl Log<'_> {
    pub async fn log(&self, request: LogRequest) -> Result<Vec<Logged>, Error> {
        let LogRequest { path, rev, at, since, deleted, limit, diff } = request;
        let timeline = Timeline::load(self.state)?;
        let mut documents = self.catalog.documents_at(&path, &timeline)?;
        let file = self.catalog.file(&path, &timeline)?.filter(|_| documents.len() == 1).map(|(id, _)| id);
        let rev = match (rev, &file) {
            (Some(typed), Some(id)) => Some(timeline.find_revision(id, &typed)?.1),
            (Some(_), None) => return Err(Error::Usage(format!("{path} is a folder, and has no revisions"))),
            (None, _) => None,
        };

        let scope = match file.as_ref().filter(|_| !deleted) {
            Some(id) => timeline.origins(id),
            None => {
                let latest = |(id, tree): &(DocId, RevTree<Entry>)| {
                    let seen = timeline.changes(id).iter().map(|change| change.at).max();
                    seen.max(tree.leaves().into_iter().filter_map(|leaf| Some(leaf.file()?.mtime)).max())
                };
                let mut wanted: Vec<_> = documents
                    .iter()
                    .filter(|(id, tree)| {
                        !deleted || (current(tree).is_none() && !timeline.has_moved_away(id, tree))
                    })
                    .filter(|document| since.is_none() || latest(document) > since)
                    .collect();
                if at.is_none() {
                    wanted.sort_by_cached_key(|document| Reverse(latest(document)));
                    // The two documents of a move make one line.
                    wanted.truncate(limit.saturating_mul(2));
                }
                wanted.into_iter().map(|(id, _)| (id.clone(), u64::MAX)).collect()
            }
        };
        documents.clear();
        let other_ends = scope.keys().flat_map(|id| timeline.moves(id)).flat_map(|it| [&it.from, &it.to]);
        let ids: HashSet<_> = other_ends.chain(scope.keys()).cloned().collect();
        let depth = if at.is_some() || rev.is_some() { usize::MAX } else { limit.saturating_add(1) };
        let session = self.catalog.reader()?.session().clone();
        let trees: Trees =
            histories(&session, self.state, ids.into_iter().collect(), depth).await?.into_iter().collect();

        let mut lines = Vec::new();
        for (id, tree) in &trees {
            lines.extend(lines_of(id, tree, timeline.changes(id), &path));
        }
        let is_in_scope = |id: &DocId, rev: &Rev| scope.get(id).is_some_and(|last| rev.generation() <= *last);
        let moves: Vec<_> =
            trees.keys().flat_map(|id| timeline.moves(id).filter(move |it| it.to == *id)).collect();
        let mut lines = join_moves(lines, &moves, is_in_scope);
        lines.sort_by_key(|line| Reverse((line.order, line.logged.rev.generation())));
        let mut listed = HashSet::new();
        lines.retain(|Line { id, logged, order, .. }| match logged.time {
            _ if deleted && !(logged.deleted && listed.insert(*id)) => false,
            _ if rev.is_some() => Some(&logged.rev) == rev.as_ref(),
            Some(_) => at.is_none_or(|at| *order <= at) && since.is_none_or(|since| *order > since),
            None => deleted || (file.is_some() && at.is_none() && since.is_none()),
        });
        lines.truncate(limit);
        self.with_content(lines, &trees, &timeline, &session, diff && file.is_some()).await
    }

    /// Fills in whether each line's content can be had, and with `diff` what it changed.
    async fn with_content(
        &self,
        lines: Vec<Line<'_>>,
        trees: &Trees,
        timeline: &Timeline<'_>,
        session: &Session,
        diff: bool,
    ) -> Result<Vec<Logged>, Error> {
        let metadata = |id: &DocId, rev: &Rev| match (
            trees[id].get(rev).and_then(Node::file),
            timeline.shown(id, rev),
        ) {
            (Some(file), _) => Ok(Some(Arc::new(file.clone()))),
            (None, Some(shown)) => timeline.metadata(id, &trees[id], shown, &session.codec),
            (None, None) => Ok(None),
        };
        let (mut log, mut unsure) = (Vec::new(), Vec::new());
        for (index, Line { id, logged, .. }) in lines.iter().enumerate() {
            // A deletion's content is that of the version before it.
            let rev =
                lines[index].parent.as_ref().filter(|_| logged.deleted).map_or(&logged.rev, |(_, rev)| rev);
            let kept = timeline.shown(id, rev).and_then(|shown| shown.content);
            let mut available = kept.map_or(Ok(false), |key| self.state.has_base(key))?;
            if !available && let Some(file) = metadata(id, rev)?.or(metadata(id, &logged.rev)?) {
                unsure.push((index, file));
                available = true;
            }
            log.push(Logged { available, ..logged.clone() });
        }
        let files: Vec<_> = unsure.iter().map(|(_, file)| &**file).collect();
        for ((index, _), lost) in unsure.iter().zip(self.catalog.lost_chunks(session, &files).await?) {
            log[*index].available = lost.is_none();
        }
        for (Line { id, parent, .. }, logged) in lines.iter().zip(&mut log).filter(|_| diff) {
            if let Some((parent_id, parent)) = parent.as_ref().filter(|_| logged.available && !logged.deleted)
                && let (Some(new), Some(old)) = (metadata(id, &logged.rev)?, metadata(parent_id, parent)?)
            {
                logged.diff = self.catalog.diff(&old, &new).await?;
            }
        }
        Ok(log)
    }
}
