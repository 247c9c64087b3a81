//! `gc`'s inventory and sweeper.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datastructure::{ChunkId, DocId, Entry, History, Rev, RevTree, Seq};
use gc::ports::{BoxError, DocumentPage, Inventory, StoredChunk, Sweeper};
use parking_lot::Mutex;
use reconciler::Round;
use replicator::RemoteError;
use replicator::ports::{Replica, Wanted};

use crate::history::histories;
use crate::{Error, State};

const CHUNK_PAGE: usize = 10_000;
const DOCUMENT_PAGE: usize = 2_000;

/// What a garbage collection reads and changes.
///
/// The replica holds every leaf of all metadata in either chunk mode, so a pull brings the inventory of documents up
/// to date. Tombstones go straight to the server, so there is nothing to push.
pub struct Collection {
    /// A round that may write.
    pub round: Round,
    /// Its replica.
    pub state: Arc<State>,
    /// Whether the replica holds every chunk. Otherwise the server lists them.
    pub all_chunks: bool,
    /// Whether every document's older revisions matter, and not only a conflict's.
    pub with_history: bool,
    /// Unix milliseconds, from which the grace period counts.
    pub now_ms: i64,
}

impl Collection {
    pub(crate) async fn chunk_page(&self, after: Option<ChunkId>) -> Result<Vec<StoredChunk>, Error> {
        let start = after.as_ref().map_or("h:", ChunkId::as_str);
        let listed = if self.all_chunks {
            self.state.live_chunks(start, CHUNK_PAGE)?
        } else {
            let listed = self.round.session().remote.list(start, Some("h;"), CHUNK_PAGE).await?;
            listed.into_iter().map(|(id, rev)| (id, rev, 0)).collect()
        };
        let chunks = listed.into_iter().map(|(id, rev, bytes)| StoredChunk { id: id.into(), rev, bytes });
        Ok(chunks.filter(|chunk| Some(&chunk.id) != after.as_ref()).collect())
    }

    /// Its sequences are the replica's own.
    pub(crate) async fn document_page(&self, since: &Seq) -> Result<DocumentPage, Error> {
        let (ids, next) = self.state.changes_page(since.as_since().parse().unwrap_or(0), DOCUMENT_PAGE)?;
        let documents = self.with_ancestors(&ids).await?;
        Ok(DocumentPage { documents, next: Seq::new(next.to_string()), last: ids.len() < DOCUMENT_PAGE })
    }

    async fn with_ancestors(&self, ids: &[DocId]) -> Result<Vec<(DocId, RevTree<Entry>)>, Error> {
        let (mut documents, mut deep) = (Vec::new(), Vec::new());
        for id in ids {
            let tree = self.state.tree(id)?;
            if tree.nodes().len() > 1 && (self.with_history || tree.is_conflicted()) {
                deep.push(id.clone());
            } else {
                documents.push((id.clone(), tree));
            }
        }
        documents.extend(histories(self.round.session(), &self.state, deep, usize::MAX).await?);
        Ok(documents)
    }

    async fn keep_chunks(&self, ids: &[ChunkId]) -> Result<Vec<(ChunkId, RevTree<()>)>, Error> {
        let trees = Arc::new(Mutex::new(Vec::new()));
        let (codec, state, kept, now_ms) =
            (self.round.session().codec.clone(), self.state.clone(), trees.clone(), self.now_ms);
        let keep = move |leaves: Vec<datastructure::RemoteDoc>| {
            let mut found = BTreeMap::<ChunkId, (RevTree<()>, _)>::new();
            for leaf in leaves {
                let (tree, content) = found.entry(leaf.id.clone().into()).or_default();
                tree.insert(&leaf.history, leaf.tombstone, Some(()));
                if let Ok(Entry::Chunk(chunk)) = codec.decode(leaf).map(|doc| doc.body) {
                    *content = Some(chunk);
                }
            }
            // A chunk that cannot be copied could not be revived, so it is not collected.
            let copied = found
                .into_iter()
                .filter_map(|(id, (tree, content))| Some(((id.clone(), tree), (id, content?))));
            let (trees, chunks): (Vec<_>, Vec<_>) = copied.unzip();
            state.keep_collected(&chunks, now_ms)?;
            kept.lock().extend(trees);
            Ok::<_, Error>(())
        };
        self.round
            .session()
            .fetch_each(ids.iter().map(|id| (id.clone().into(), Wanted::Leaves)).collect(), keep)
            .await?;
        Ok(std::mem::take(&mut trees.lock()))
    }
}

#[async_trait]
impl Inventory for Collection {
    async fn chunks(&self, after: Option<ChunkId>) -> Result<Vec<StoredChunk>, BoxError> {
        Ok(self.chunk_page(after).await?)
    }

    async fn documents(&self, since: &Seq) -> Result<DocumentPage, BoxError> {
        Ok(self.document_page(since).await?)
    }
}

#[async_trait]
impl Sweeper for Collection {
    async fn expire(&self, files: &[(DocId, Rev)]) -> Result<(), BoxError> {
        let refused = self.round.discard(files).await.map_err(Error::from)?.pop();
        refused.map_or(Ok(()), |(id, cause)| Err(Error::Path(cause.at(id)).into()))
    }

    async fn keep(&self, ids: &[ChunkId]) -> Result<Vec<(ChunkId, RevTree<()>)>, BoxError> {
        Ok(self.keep_chunks(ids).await?)
    }

    async fn tombstone(&self, leaves: &[(ChunkId, History)]) -> Result<(), BoxError> {
        let refused = self.round.session().end_chunks(leaves).await.map_err(Error::from)?.pop();
        refused.map_or(Ok(()), |rejection| Err(Error::from(RemoteError::Denied(rejection.reason)).into()))
    }

    async fn revive(&self, ids: &[ChunkId]) -> Result<(), BoxError> {
        let lost = self.round.revive(ids.to_vec()).await.map_err(Error::from)?;
        lost.iter().next().map_or(Ok(()), |id| Err(format!("chunk {id} could not be revived").into()))
    }

    /// No record that the server has a chunk outlives an upload, so only the replica's space is at stake.
    async fn clear_caches(&self) -> Result<(), BoxError> {
        let state = self.state.clone();
        Ok(replicator::task::blocking(move || state.drop_dead_chunks()).await?)
    }
}
