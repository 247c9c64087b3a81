//! A bucket's vault in the form that CouchDB holds, which is that of a backup.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use codec::{Codec, Format};
use datastructure::{
    DocId, Document, Entry, Family, History, LocalDoc, Namespace, RemoteBody, RemoteDoc, RevTree,
};
use futures_util::TryStreamExt;
use serde::Serialize;
use tokio::sync::mpsc::Sender;
use xxhash_rust::xxh3::xxh3_128;

use super::ObjectStorage;
use super::milestone::{adapt_milestone, version_document};
use super::packs::{self, Opened};
use crate::control::fields;
use crate::task::blocking;
use crate::{Error, Exported, Refusal, verify};

/// A send fails only if the receiver has failed, and the receiver reports that.
pub(super) async fn all(
    remote: &ObjectStorage,
    out: &Sender<Vec<Exported>>,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<(), Error> {
    let verified = verify(remote, remote.secrets.clone(), &Format::default()).await?;
    let (mut control, codec) = (verified.control, verified.codec);
    control.milestone.iter_mut().for_each(|milestone| adapt_milestone(milestone, &codec, false));
    // The packs hid the names of hidden files, so the backup must too.
    let sealing = Format { encrypt_internal_metadata: true, ..codec.format().clone() };
    let sealing = Codec::new(sealing, verified.secrets, control.identity().salt.as_deref());
    let sealing = Arc::new(sealing.map_err(Refusal::from)?);
    let _ =
        out.send([local(control.parameters), local(control.milestone)].into_iter().flatten().collect()).await;

    let survey = remote.journal.survey().await?;
    let mut opened = packs::read_all(&remote.journal, survey.packs.clone(), codec.clone(), &survey);
    let (mut sorter, mut done) =
        (Sorter { codec: sealing, chunks: HashMap::new(), trees: BTreeMap::new() }, 0);
    while let Some((pack, Opened { docs, damage })) = opened.try_next().await?.filter(|_| !out.is_closed()) {
        let mut items;
        (items, sorter) = blocking(move || (sorter.take(docs), sorter)).await;
        items.extend(damage.map(|_| Exported::Leaf(damaged(DocId::new(pack.name), History::root([0; 16])))));
        let _ = out.send(items).await;
        done += 1;
        progress(done);
    }
    for (id, tree) in &sorter.trees {
        let _ = out.send(sorter.revisions(id, tree)).await;
    }
    let has_hidden_files = sorter.trees.keys().any(|id| id.family() != Family::Metadata(Namespace::Vault));
    let version = version_document(if has_hidden_files { &sorter.codec } else { &codec }.format());
    let _ = out.send(vec![Exported::Leaf(version)]).await;
    Ok(())
}

/// Passes each chunk on once, and keeps the metadata, since only the last pack tells which revisions are leaves.
struct Sorter {
    codec: Arc<Codec>,
    /// By the hash of their ids. One that does not fit its id keeps its revision, for a sound copy to follow.
    chunks: HashMap<u128, Option<Box<History>>>,
    trees: BTreeMap<DocId, RevTree<Entry>>,
}

impl Sorter {
    fn take(&mut self, docs: Vec<LocalDoc>) -> Vec<Exported> {
        let mut items = Vec::new();
        for doc in docs {
            if let Entry::Chunk(chunk) = &doc.body {
                let (key, fits) =
                    (xxh3_128(doc.id.as_str().as_bytes()), doc.history == packs::fitting_history());
                let history = match self.chunks.get(&key) {
                    None => self.codec.chunk_history(&doc.id.clone().into(), chunk),
                    Some(Some(unsound)) if fits => unsound.child([0xFF; 16]),
                    Some(_) => continue,
                };
                self.chunks.insert(key, (!fits).then(|| history.clone().into()));
                items.push(Exported::Leaf(self.encode(Document { history, ..doc })));
            } else if doc.id.family() != Family::Control {
                self.trees.entry(doc.id).or_default().insert(&doc.history, doc.tombstone, Some(doc.body));
            }
        }
        items
    }

    fn revisions(&self, id: &DocId, tree: &RevTree<Entry>) -> Vec<Exported> {
        let (mut nodes, leaves) = (Vec::from_iter(tree.nodes()), tree.leaves());
        nodes.sort_by_key(|node| node.rev.generation());
        let revisions = nodes.into_iter().filter_map(|node| {
            let (history, body) = (tree.history(&node.rev), node.body.clone()?);
            let doc = self.encode(Document { id: id.clone(), history, tombstone: node.tombstone, body });
            let is_leaf = leaves.iter().any(|leaf| leaf.rev == node.rev);
            Some(if is_leaf { Exported::Leaf(doc) } else { Exported::Ancestor(doc) })
        });
        revisions.collect()
    }

    fn encode(&self, doc: LocalDoc) -> RemoteDoc {
        let (id, history) = (doc.id.clone(), doc.history.clone());
        self.codec.encode(doc).unwrap_or_else(|_| damaged(id, history))
    }
}

fn damaged(id: DocId, history: History) -> RemoteDoc {
    Document { id, history, tombstone: false, body: RemoteBody::damaged() }
}

fn local(doc: Option<impl Serialize>) -> Option<Exported> {
    let mut doc = fields(&doc?);
    doc.remove("_rev");
    Some(Exported::Local(doc))
}
