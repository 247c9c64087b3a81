//! Reading files from the local database, as of the last sync.

use crate::State;
use crate::catalog::Catalog;
use crate::catalog::current;
use crate::catalog::prefixed;
use crate::guards::Guards;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use datastructure::{DocId, Metadata, Namespace, Rev};
use reconciler::{Cause, Checked, Sink, Unchecked, Version, plain_spelling};
use replicator::ports::Replica;
use serde::{Deserialize, Serialize};

use crate::Error;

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
    /// Another revision than the winner, by the start of its id.
    pub rev: Option<String>,
    /// Reads it even if it has the wrong size, or chunks that do not match their ids.
    #[serde(default)]
    pub unchecked: bool,
    /// An existing file to write it into. If the request fails, what this holds is not to be used.
    pub into: PathBuf,
}

impl Listed {
    pub(crate) fn new(version: &Version, conflicted: bool) -> Self {
        let Metadata { path, size, mtime, .. } = &*version.file;
        Self { path: path.clone(), size: *size, mtime: *mtime, rev: version.rev().clone(), conflicted }
    }
}

pub(crate) struct Files<'a> {
    pub catalog: &'a Catalog,
    pub guards: &'a Guards,
    pub state: &'a Arc<State>,
}

impl Files<'_> {
    pub async fn list(&self, ListRequest { prefix, all }: ListRequest) -> Result<Vec<Listed>, Error> {
        self.guards.ensure_complete()?;
        let prefix = prefixed(&plain_spelling(&prefix));
        let is_wanted = |file: &Metadata| {
            plain_spelling(&file.path).starts_with(&prefix)
                && (all || file.namespace() == Namespace::split(&prefix).0)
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

    pub async fn info(&self, InfoRequest { path }: InfoRequest) -> Result<Info, Error> {
        let (id, tree) = self.catalog.document(&path)?;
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

    pub async fn read(
        &self,
        ReadRequest { path, rev, unchecked, into }: ReadRequest,
    ) -> Result<Listed, Error> {
        let is_old = rev.is_some();
        let (id, version) = match rev {
            Some(rev) => self.catalog.revision(&path, &rev).await?,
            None => {
                let (id, tree) = self.catalog.document(&path)?;
                (id, current(&tree).ok_or_else(|| deleted(&path))?)
            }
        };
        if is_old {
            self.state.recall_collected(&version.file, self.catalog.reader()?.session()).await?;
        }
        let (reader, files) = (self.catalog.reader()?, vec![version.file.clone()]);
        let written = match unchecked {
            true => reader.read_into(files, Unchecked(IntoFile(into))).await?,
            false => reader.read_into(files, IntoFile(into)).await?,
        };
        written.into_iter().try_for_each(|result| result).map_err(|cause| match cause {
            Cause::MissingChunk(_) if is_old => Error::NotFound(format!(
                "revision {} is no longer available, here or on the server",
                version.rev()
            )),
            cause => Error::Path(cause.at(&path)),
        })?;
        Ok(Listed::new(&version, self.state.tree(&id)?.is_conflicted()))
    }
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
