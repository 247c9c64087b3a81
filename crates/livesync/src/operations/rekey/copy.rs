//! Copying a database under another key, into a backup file.
//!
//! Every leaf keeps its revision id and ancestry, so conflicts stay open, and other devices can still tell their own
//! edits from files that are behind. Earlier revisions lose their content.

use std::collections::HashSet;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use codec::{Codec, Piece, content_kind};
use datastructure::{
    ChunkId, ContentKind, DocId, Document, Entry, Family, Fields, LocalDoc, Metadata, RevTree,
};
use parking_lot::Mutex;
use reconciler::{Cause, Checked, Phase, Progress, Round, Sink, Version};
use replicator::Exported;
use replicator::ports::Replica;
use serde_json::{Value, json};
use tempfile::SpooledTempFile;

use super::Rekeyer;
use crate::attempt::{Attempt, copy_path, make_folder, sync_parameters};
use crate::backup::Writer;
use crate::catalog::{label, listed_documents};
use crate::{Error, State};

const DOCUMENTS_AT_ONCE: usize = 5_000;
/// A larger file waits on the disk until it has been checked.
const SPOOL_BYTES: usize = 4 << 20;

impl Rekeyer<'_> {
    /// Writes everything that the server has to [`copy_path`], sealed by `new`. It stops at a current file that it
    /// cannot read and check.
    pub(super) async fn copy_database(
        &self,
        round: &Round,
        attempt: &Attempt,
        new: &Arc<Codec>,
    ) -> Result<(), Error> {
        let Self { root, state, .. } = *self;
        let (ids, spool_dir) = (listed_documents(round).await?, make_folder(root)?);
        if let Some(flaw) = round.session().flaws().into_iter().find(|flaw| flaw.is_pack) {
            return Err(Error::Uncopied(Cause::BadObject(flaw.reason).at(flaw.name)));
        }
        let mut file = Writer::create(&copy_path(root))?;
        let salt = attempt.rekey.as_ref().map_or("", |rekey| &rekey.salt);
        file.push(&local(DocId::SYNC_PARAMETERS, sync_parameters(salt)))?;
        file.push(&local(DocId::MILESTONE, json!(attempt.milestone(&self.peer.device().node))))?;
        let copy = Copy {
            codec: new.clone(),
            spool_dir,
            output: Arc::new(Mutex::new(Some((file, HashSet::new())))),
        };

        // With it, the copy is a whole backup, from which `restore-backup` can make a database too.
        let (id, version) = (DocId::new(DocId::VERSION), state.tree(&DocId::new(DocId::VERSION))?);
        if let Some((rev, Some(body))) = version.winner().map(|winner| (&winner.rev, winner.body.clone())) {
            copy.push(Document { id, history: version.history(rev), tombstone: false, body })?;
        }
        for (batch, ids_now) in ids.chunks(DOCUMENTS_AT_ONCE).enumerate() {
            let (done, total) = ((batch * DOCUMENTS_AT_ONCE) as u64, ids.len() as u64);
            (self.observer)(Progress { phase: Phase::Fetching, done, total });
            let mut versions = Vec::new();
            for id in ids_now {
                versions.extend(leaves_to_copy(state, id, &round.session().codec, &copy)?);
            }
            let files = versions.iter().map(|(_, version)| version.file.clone()).collect();
            let resealed = round.server_only().read_into(files, copy.clone()).await?;
            for ((id, version), resealed) in versions.into_iter().zip(resealed) {
                let file = match resealed {
                    Ok(file) => file,
                    // The deletion must still reach the other devices, although its content is gone.
                    Err(cause) if version.file.deleted && !matches!(cause, Cause::Unwritable(_)) => {
                        without_content(&version.file)
                    }
                    Err(cause) => return Err(Error::Uncopied(cause.at(label(&version)))),
                };
                copy.push(Document {
                    id,
                    history: version.history,
                    tombstone: false,
                    body: Entry::File(file),
                })?;
            }
        }
        let output = copy.output.lock().take();
        output.ok_or(Error::DamagedBackup("it was closed early"))?.0.finish().map(drop)
    }
}

/// Copies a document's tombstones, and gives its live versions with their new id.
fn leaves_to_copy(
    state: &State,
    id: &DocId,
    old: &Codec,
    copy: &Copy,
) -> Result<Vec<(DocId, Version)>, Error> {
    let tree = state.tree(id)?;
    for leaf in tree.live_leaves() {
        match &leaf.body {
            Some(Entry::Unreadable(cause)) => {
                return Err(Error::Uncopied(Cause::Undecodable(cause.clone()).at(state.known_path(id)?)));
            }
            Some(Entry::File(file)) if !file.deleted && !old.is_addressed(id, &file.path) => {
                return Err(Error::Uncopied(Cause::Misaddressed.at(&file.path)));
            }
            _ => {}
        }
    }
    // Older revisions name the file where its only leaves are bare tombstones.
    let named = |tree: &RevTree<Entry>| {
        let mut files = tree.nodes().iter().rev().filter_map(|node| node.file());
        files.find(|file| old.is_addressed(id, &file.path)).map(|file| file.path.clone())
    };
    let path = match named(&tree) {
        None => named(&state.whole_tree(id)?),
        path => path,
    };
    let Some(path) = path.filter(|_| matches!(id.family(), Family::Metadata(_))) else {
        return Ok(Vec::new());
    };
    // A name that the official CLI did not normalise keeps the id of its exact spelling.
    let exact = copy.codec.doc_id_candidates(&path).into_iter().next().filter(|_| old.doc_id(&path) != *id);
    let new_id = exact.unwrap_or_else(|| copy.codec.doc_id(&path));

    let mut versions = Vec::new();
    for leaf in tree.leaves() {
        if leaf.tombstone {
            let (history, body) = (tree.history(&leaf.rev), Entry::Other(Fields::new()));
            copy.push(Document { id: new_id.clone(), history, tombstone: true, body })?;
        } else if let Some(mut version) = Version::of(&tree, leaf) {
            if !old.is_addressed(id, &version.file.path) {
                // A deletion with another path. One such document locks every official peer out.
                version.file = Arc::new(Metadata { path: path.clone(), ..without_content(&version.file) });
            }
            versions.push((new_id.clone(), version));
        }
    }
    Ok(versions)
}

/// Takes each file once it has been checked, and writes its chunks. Clones share the output.
#[derive(Clone)]
struct Copy {
    codec: Arc<Codec>,
    spool_dir: PathBuf,
    output: Arc<Mutex<Option<Output>>>,
}

/// The backup, and the chunks that it holds.
type Output = (Writer, HashSet<ChunkId>);

impl Copy {
    fn push(&self, doc: LocalDoc) -> Result<(), Error> {
        let leaf = Exported::Leaf(self.codec.encode(doc).map_err(replicator::Error::from)?);
        self.output.lock().as_mut().map_or(Ok(()), |(file, _)| file.push(&leaf))
    }
}

impl Sink for Copy {
    type Writer = SpooledTempFile;
    type Output = Metadata;

    fn open(&mut self) -> io::Result<SpooledTempFile> {
        Ok(tempfile::spooled_tempfile_in(SPOOL_BYTES, &self.spool_dir))
    }

    fn close(&mut self, mut content: SpooledTempFile, old: &Metadata, _: Checked) -> io::Result<Metadata> {
        let mut file = Metadata { size: content.stream_position()?, ..without_content(old) };
        content.rewind()?;
        // The splitter goes by the suffix, but a customisation document is text whatever its name.
        let name = if file.kind == ContentKind::Text { "text.md" } else { &old.path };
        for piece in self.codec.split(name, file.size, content) {
            let Piece { id, chunk } = piece.map_err(io::Error::other)?;
            file.children.push(id.clone());
            if self.output.lock().as_mut().is_some_and(|(_, written)| written.insert(id.clone())) {
                let history = self.codec.chunk_history(&id, &chunk);
                self.push(Document { id: id.into(), history, tombstone: false, body: Entry::Chunk(chunk) })
                    .map_err(|error| io::Error::other(error.describe()))?;
            }
        }
        Ok(file)
    }
}

fn without_content(file: &Metadata) -> Metadata {
    let kind = if file.kind == ContentKind::Text { file.kind } else { content_kind(&file.path) };
    Metadata { kind, size: 0, children: Vec::new(), eden: Default::default(), ..file.clone() }
}

fn local(id: &str, doc: Value) -> Exported {
    let mut fields = doc.as_object().cloned().unwrap_or_default();
    fields.insert("_id".to_owned(), id.into());
    Exported::Local(fields)
}
