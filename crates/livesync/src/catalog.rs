//! The replica's files by path, as of the last sync. Nothing here changes the vault or the server, or needs the lock.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datastructure::{ChunkId, DocId, Entry, Family, Metadata, Namespace, Node, RevTree, VaultPath};
use derive_new::new;
use reconciler::ports::Ledger;
use reconciler::{
    ContentKey, Reconciler, Round, RoundOptions, Version, is_within, live_versions, plain_spelling, same_name,
};
use replicator::ports::Replica;
use replicator::{Peer, Session};

use crate::guards::Guards;
use crate::timeline::Timeline;
use crate::{Error, State};

/// Larger files are not compared line by line.
const DIFF_BYTES: u64 = 16 << 20;

#[derive(new)]
pub(crate) struct Catalog {
    state: Arc<State>,
    peer: Arc<Peer>,
    reconciler: Reconciler,
    guards: Arc<Guards>,
    /// Whether hidden files are synced.
    hidden: bool,
}

impl Catalog {
    /// A round that can only read content, and needs no handshake.
    pub fn reader(&self) -> Result<Round, Error> {
        Ok(self.reconciler.round(self.peer.reader()?, RoundOptions::new(0, 0)))
    }

    /// The document that a vault path belongs to.
    pub fn id_of(&self, path: &VaultPath) -> Result<DocId, Error> {
        Ok(self.reconciler.scanner(&*self.peer.codec()?, &*self.state).id_for(path)?)
    }

    /// The document of a path as a user names it, deleted or not.
    pub fn document(&self, path: &str) -> Result<(DocId, RevTree<Entry>), Error> {
        let (id, tree) = self.find(path)?.ok_or_else(|| no_file(path))?;
        match tree.winner().and_then(|winner| winner.body.as_ref()) {
            Some(Entry::Unreadable(cause)) => {
                Err(Error::Path(reconciler::Cause::Undecodable(cause.clone()).at(path)))
            }
            _ => Ok((id, tree)),
        }
    }

    /// The same, even if it cannot be read.
    pub fn find(&self, path: &str) -> Result<Option<(DocId, RevTree<Entry>)>, Error> {
        self.guards.ensure_complete()?;
        let prefixed = prefixed(path);
        let (codec, mut found) = (self.peer.codec()?, Vec::new());
        if codec.can_derive_ids() {
            for id in codec.doc_id_candidates(&prefixed) {
                found.push((id.clone(), self.state.tree(&id)?));
            }
        } else {
            let has_the_path = |tree: &RevTree<Entry>| {
                live_versions(tree).iter().any(|version| same_name(&version.file.path, &prefixed))
            };
            self.state.trees(|id, tree| found.extend(has_the_path(&tree).then_some((id, tree))))?;
        }
        found.retain(|(_, tree)| tree.winner().is_some());
        found.sort_by_key(|(_, tree)| current(tree).is_none());
        Ok(found.into_iter().next())
    }

    /// The document of a file that the database has or had, or that only this device's history still knows.
    pub fn file(&self, path: &str, timeline: &Timeline) -> Result<Option<(DocId, RevTree<Entry>)>, Error> {
        let has_the_path = |(_, name): &(_, &VaultPath)| same_name(name.as_str(), path);
        let remembered =
            || timeline.names().find(has_the_path).map(|(id, _)| (id.clone(), RevTree::default()));
        Ok(self.find(path)?.or_else(remembered))
    }

    /// The revision of a file whose id begins with `typed`, and the file's document. It may be from before a move.
    pub async fn revision(&self, path: &str, typed: &str) -> Result<(DocId, Version), Error> {
        let timeline = Timeline::load(&self.state)?;
        let (file_id, _) = self.file(path, &timeline)?.ok_or_else(|| no_file(path))?;
        let (id, rev) = timeline.find_revision(&file_id, typed)?;
        let (tree, codec) = (self.state.whole_tree(&id)?, self.peer.codec()?);
        let shown = timeline.shown(&id, &rev);
        let mut file = shown.map_or(Ok(None), |shown| timeline.metadata(&id, &tree, shown, &codec))?;
        if file.is_none() {
            if self.state.entry(&id, &rev)?.is_none() {
                self.peer.reader()?.pull_revisions(vec![(id.clone(), rev.clone())]).await?;
            }
            file = self.state.entry(&id, &rev)?.as_ref().and_then(Entry::as_file).cloned().map(Arc::new);
        }
        let gone = || format!("revision {rev} is no longer available, here or on the server");
        let file = file.ok_or_else(|| Error::NotFound(gone()))?;
        let file = match id != file_id && codec.is_addressed(&id, &file.path) {
            true => self.renamed(&file, &file_id, path)?,
            false => file,
        };
        Ok((file_id, Version { history: rev.into(), file }))
    }

    /// An old version of the file `id`, under the name that the file has now.
    fn renamed(&self, old: &Metadata, id: &DocId, typed: &str) -> Result<Arc<Metadata>, Error> {
        let name =
            self.state.tree(id)?.leaves().into_iter().find_map(Node::file).map(|file| file.path.clone());
        Ok(Arc::new(Metadata { path: name.unwrap_or_else(|| prefixed(typed)), ..old.clone() }))
    }

    /// For each file, a chunk that neither the server nor this device has, if that keeps it from being read.
    pub async fn lost_chunks(
        &self,
        session: &Session,
        files: &[&Metadata],
    ) -> Result<Vec<Option<ChunkId>>, Error> {
        let chunks: HashSet<_> = files.iter().flat_map(|file| file.chunks()).cloned().collect();
        let mut lost = HashSet::new();
        for id in session.missing_chunks(chunks).await? {
            lost.extend(self.state.chunk(&id)?.is_none().then_some(id));
        }
        if !lost.is_empty() {
            let wanted = lost.clone();
            self.state
                .search_collected(&|id| wanted.contains(id), &mut |piece| _ = lost.remove(&piece.id))?;
        }
        let obstacle = |file: &&Metadata| match file.chunks().find(|id| lost.contains(*id)) {
            Some(id) if !self.state.has_base(ContentKey::of(file))? => Ok(Some(id.clone())),
            _ => Ok(None),
        };
        files.iter().map(obstacle).collect()
    }

    /// The document of a file, or those of the vault's files in a folder, deleted ones included.
    pub fn documents_at(
        &self,
        path: &str,
        timeline: &Timeline,
    ) -> Result<Vec<(DocId, RevTree<Entry>)>, Error> {
        let mut documents: Vec<_> = self.file(path, timeline)?.into_iter().collect();
        if documents.iter().any(|(_, tree)| current(tree).is_some()) {
            return Ok(documents);
        }
        let is_below = |file: &VaultPath| is_within(file.as_str(), path) && !same_name(file.as_str(), path);
        let mut remembered: BTreeSet<_> =
            timeline.names().filter(|(_, name)| is_below(name)).map(|(id, _)| id).collect();
        self.state.trees(|id, tree| {
            let file = tree.leaves().into_iter().find_map(Node::file);
            let file = file.filter(|file| {
                file.namespace() == Namespace::Vault || (self.hidden && file.namespace() == Namespace::Hidden)
            });
            if remembered.remove(&id)
                || file.is_some_and(|file| file.vault_path().is_ok_and(|it| is_below(&it)))
            {
                documents.push((id, tree));
            }
        })?;
        documents.extend(remembered.into_iter().map(|id| (id.clone(), RevTree::default())));
        if documents.is_empty() && !path.is_empty() {
            return Err(Error::NotFound(format!("the database has no file or folder {path}")));
        }
        Ok(documents)
    }

    /// The lines by which two versions differ, if both are text that can still be read.
    pub async fn diff(&self, old: &Arc<Metadata>, new: &Arc<Metadata>) -> Result<Option<String>, Error> {
        let texts = self.texts(old, new).await?;
        Ok(replicator::task::blocking(move || texts.map(|[old, new]| merge::diff(&old, &new))).await)
    }

    /// The content of two versions, if both are text that can still be read and compared.
    pub async fn texts(
        &self,
        one: &Arc<Metadata>,
        other: &Arc<Metadata>,
    ) -> Result<Option<[String; 2]>, Error> {
        let files = vec![one.clone(), other.clone()];
        if files.iter().any(|file| file.deleted || file.size > DIFF_BYTES) {
            return Ok(None);
        }
        let texts =
            self.reader()?.read(files).await?.into_iter().map(|bytes| String::from_utf8(bytes.ok()?).ok());
        let texts: Option<Vec<_>> = texts.map(|text| text.filter(|text| !text.contains('\0'))).collect();
        Ok(texts.and_then(|texts| texts.try_into().ok()))
    }
}

fn no_file(path: &str) -> Error {
    Error::NotFound(format!("the database has no file {path}"))
}

/// The winner, unless it is a deletion that lost to an edit.
pub(crate) fn current(tree: &RevTree<Entry>) -> Option<Version> {
    live_versions(tree).into_iter().find(|version| !version.file.deleted)
}

/// A path, or the start of one, as metadata records it.
pub(crate) fn prefixed(typed: &str) -> String {
    let namespace = if typed.starts_with('.') { Namespace::Hidden } else { Namespace::Vault };
    [namespace.prefix(), typed].concat()
}

/// A path in a form that is the same for every spelling and case of it.
pub(crate) fn folded(path: &str) -> String {
    plain_spelling(path).to_lowercase()
}

/// A version's path as users see it.
pub(crate) fn label(version: &Version) -> String {
    version.file.path.strip_prefix(Namespace::Hidden.prefix()).unwrap_or(&version.file.path).to_owned()
}

/// Documents with the bodies of up to `depth` revisions on each branch, as far as this device or the server has them.
pub(crate) async fn histories(
    session: &Session,
    state: &State,
    ids: Vec<DocId>,
    depth: usize,
) -> Result<Vec<(DocId, RevTree<Entry>)>, Error> {
    let mut wanted = Vec::new();
    for id in &ids {
        let tree = state.tree(id)?;
        let revs = tree
            .leaves()
            .into_iter()
            .flat_map(|leaf| tree.lineage(&leaf.rev).take(depth))
            .map(|node| node.rev.clone());
        wanted.extend(state.unknown(id, revs.collect())?.into_iter().map(|rev| (id.clone(), rev)));
    }
    wanted.sort();
    wanted.dedup();
    session.pull_revisions(wanted).await?;
    ids.into_iter().map(|id| Ok((id.clone(), state.whole_tree(&id)?))).collect()
}

/// All metadata, once the replica is known to have every leaf that the server lists.
pub(crate) async fn listed_documents(round: &Round) -> Result<Vec<DocId>, Error> {
    round.pull_all().await?;
    let (mut ids, _) = round.session().replica.changed_since(0)?;
    ids.retain(|id| matches!(id.family(), Family::Metadata(_)));
    Ok(ids)
}
