//! Reading files from the local database, as of the last sync.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use datastructure::{DocId, Entry, Metadata, Namespace, Rev, RevTree};
use reconciler::{Checked, Sink, Version, live_versions};
use replicator::ports::Replica;
use serde::{Deserialize, Serialize};

use crate::{Client, Error, Observer};

/// The files that the database holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ListRequest {
    /// Only paths that begin with this. `i:` and `ix:` select hidden and customisation files.
    pub prefix: String,
    /// Lists those too.
    pub all: bool,
}

/// One revision of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    /// Its path, with any namespace prefix.
    pub path: String,
    /// Bytes.
    pub size: u64,
    /// Unix milliseconds.
    pub mtime: i64,
    /// The revision.
    pub rev: Rev,
    /// Whether other leaves are live.
    pub conflicted: bool,
}

/// Details of one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InfoRequest {
    /// Its path, with a prefix for a customisation file.
    pub path: String,
}

/// The answer to an [`InfoRequest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Info {
    /// The winner.
    #[serde(flatten)]
    pub file: Listed,
    /// Its document.
    pub id: DocId,
    /// Unix milliseconds, or 0.
    pub ctime: i64,
    /// The other live leaves.
    pub conflicts: Vec<Rev>,
    /// Its ancestors, newest first.
    pub revisions: Vec<Rev>,
    /// Its chunks.
    pub children: Vec<datastructure::ChunkId>,
}

/// A file's content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadRequest {
    /// As in [`InfoRequest`].
    pub path: String,
    /// Another revision than the winner.
    pub rev: Option<Rev>,
    /// An existing file to write it into. If the request fails, what this holds is not to be used.
    pub into: PathBuf,
}

impl Listed {
    pub(crate) fn new(version: &Version, conflicted: bool) -> Self {
        let Metadata { path, size, mtime, .. } = &*version.file;
        Self { path: path.clone(), size: *size, mtime: *mtime, rev: version.rev().clone(), conflicted }
    }
}

/// The winner, unless it is a deletion that lost to an edit.
pub(crate) fn current(tree: &RevTree<Entry>) -> Option<Version> {
    live_versions(tree).into_iter().find(|version| !version.file.deleted)
}

impl Client {
    /// See [`ListRequest`].
    pub async fn list(
        &self,
        ListRequest { prefix, all }: ListRequest,
        _: &Observer,
    ) -> Result<Vec<Listed>, Error> {
        self.ensure_complete()?;
        let prefix = prefixed(&prefix);
        let is_wanted = |file: &Metadata| {
            file.path.starts_with(&prefix) && (all || file.namespace() == Namespace::split(&prefix).0)
        };
        let mut files = Vec::new();
        self.state.trees(|_, tree| {
            files.extend(
                current(&tree)
                    .filter(|version| is_wanted(&version.file))
                    .map(|version| Listed::new(&version, tree.is_conflicted())),
            );
        })?;
        files.sort_by_cached_key(|file| (file.path.to_lowercase(), file.path.clone()));
        Ok(files)
    }

    /// See [`InfoRequest`].
    pub async fn info(&self, InfoRequest { path }: InfoRequest, _: &Observer) -> Result<Info, Error> {
        let (id, tree) = self.document(&path)?;
        let version = current(&tree).ok_or_else(|| deleted(&path))?;
        Ok(Info {
            file: Listed::new(&version, tree.is_conflicted()),
            id,
            ctime: version.file.ctime,
            conflicts: tree
                .live_leaves()
                .iter()
                .map(|leaf| leaf.rev.clone())
                .filter(|rev| rev != version.rev())
                .collect(),
            revisions: version.history.revs().skip(1).collect(),
            children: version.file.children.clone(),
        })
    }

    /// See [`ReadRequest`].
    pub async fn read(
        &self,
        ReadRequest { path, rev, into }: ReadRequest,
        _: &Observer,
    ) -> Result<Listed, Error> {
        let (id, tree) = self.document(&path)?;
        let version = match rev {
            None => current(&tree).ok_or_else(|| deleted(&path))?,
            Some(rev) => self.revision(&id, &tree, &rev).await?,
        };
        let written = self.reader()?.read_into(vec![version.file.clone()], IntoFile(into)).await?;
        written.into_iter().try_for_each(|result| result.map_err(|cause| Error::Path(cause.at(&path))))?;
        Ok(Listed::new(&version, tree.is_conflicted()))
    }

    /// The document of a path as a user names it, deleted or not.
    pub(crate) fn document(&self, path: &str) -> Result<(DocId, RevTree<Entry>), Error> {
        let (id, tree) =
            self.find(path)?.ok_or_else(|| Error::NotFound(format!("the database has no file {path}")))?;
        match tree.winner().and_then(|winner| winner.body.as_ref()) {
            Some(Entry::Unreadable(cause)) => {
                Err(Error::Path(reconciler::Cause::Undecodable(cause.clone()).at(path)))
            }
            _ => Ok((id, tree)),
        }
    }

    /// The same, even if it cannot be read.
    pub(crate) fn find(&self, path: &str) -> Result<Option<(DocId, RevTree<Entry>)>, Error> {
        self.ensure_complete()?;
        let prefixed = prefixed(path);
        let (codec, mut found) = (self.peer.codec()?, Vec::new());
        if codec.can_derive_ids() {
            for id in codec.doc_id_candidates(&prefixed) {
                found.push((id.clone(), self.state.tree(&id)?));
            }
        } else {
            let has_the_path = |tree: &RevTree<Entry>| {
                live_versions(tree).iter().any(|version| version.file.path == prefixed)
            };
            self.state.trees(|id, tree| found.extend(has_the_path(&tree).then_some((id, tree))))?;
        }
        found.retain(|(_, tree)| tree.winner().is_some());
        found.sort_by_key(|(_, tree)| current(tree).is_none());
        Ok(found.into_iter().next())
    }

    /// Any revision of a file, from the server if its metadata is not held here.
    pub(crate) async fn revision(
        &self,
        id: &DocId,
        tree: &RevTree<Entry>,
        rev: &Rev,
    ) -> Result<Version, Error> {
        if tree.get(rev).is_none() {
            return Err(Error::NotFound(format!("the file has no revision {rev}")));
        }
        if self.state.entry(id, rev)?.is_none() {
            self.peer.reader()?.pull_revisions(vec![(id.clone(), rev.clone())]).await?;
        }
        match self.state.entry(id, rev)? {
            Some(Entry::File(file)) => Ok(Version { history: tree.history(rev), file: file.into() }),
            _ => Err(Error::NotFound(format!(
                "revision {rev} is no longer available: the server has compacted it away"
            ))),
        }
    }
}

/// A path, or the start of one, as metadata records it.
fn prefixed(typed: &str) -> String {
    let namespace = if typed.starts_with('.') { Namespace::Hidden } else { Namespace::Vault };
    [namespace.prefix(), typed].concat()
}

fn deleted(path: &str) -> Error {
    Error::NotFound(format!("{path} is deleted"))
}

struct IntoFile(PathBuf);

impl Sink for IntoFile {
    type Writer = File;
    type Output = ();

    fn open(&mut self) -> io::Result<File> {
        File::options().write(true).truncate(true).open(&self.0)
    }

    fn close(&mut self, _: File, _: &Metadata, _: Checked) -> io::Result<()> {
        Ok(())
    }
}
