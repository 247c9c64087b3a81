//! `gc`'s inventory and sweeper.

use crate::rounds::Rounds;
use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datastructure::{ChunkId, DocId, Entry, History, Rev, RevTree, Seq};
use futures_util::TryStreamExt;
use gc::ports::{BoxError, DocumentPage, Inventory, StoredChunk, Sweeper};
use reconciler::{Round, RoundOptions};
use replicator::RemoteError;
use replicator::ports::Replica;
use replicator::task::blocking;

use crate::catalog::histories;
use crate::{Error, State};

const CHUNK_PAGE: usize = 10_000;
const DOCUMENT_PAGE: usize = 2_000;

/// What a garbage collection reads and changes.
///
/// The replica holds every leaf of all metadata in either chunk mode, so a pull brings the inventory of documents up
/// to date. Tombstones go straight to the server, so there is nothing to push.
pub(crate) struct Collection {
    pub round: Round,
    pub state: Arc<State>,
    /// Whether every document's older revisions matter, and not only a conflict's.
    pub with_history: bool,
    /// Unix milliseconds, from which the grace period counts.
    pub now_ms: i64,
}

impl Collection {
    /// Begins a round. The caller holds the lock.
    pub async fn begin(
        rounds: &Rounds,
        state: &Arc<State>,
        options: RoundOptions,
        with_history: bool,
    ) -> Result<Self, Error> {
        Ok(Self {
            now_ms: options.now_ms,
            round: rounds.begin_with(options).await?,
            state: state.clone(),
            with_history,
        })
    }

    pub(crate) async fn chunk_page(&self, after: Option<ChunkId>) -> Result<Vec<StoredChunk>, Error> {
        let start = after.as_ref().map_or("h:", ChunkId::as_str);
        let listed = if self.round.session().all_chunks {
            self.state.live_chunks(start, CHUNK_PAGE)?
        } else {
            let listed = self.round.session().lookup()?.live_chunks(start, CHUNK_PAGE).await?;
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
        let mut batches = self.round.session().leaves(ids.iter().cloned().map(DocId::from).collect())?;
        let mut kept = Vec::new();
        while let Some(leaves) = batches.try_next().await? {
            let mut found = BTreeMap::<ChunkId, (RevTree<()>, _)>::new();
            for leaf in leaves {
                let (tree, content) = found.entry(leaf.id.into()).or_default();
                tree.insert(&leaf.history, leaf.tombstone, Some(()));
                if let Entry::Chunk(chunk) = leaf.body {
                    *content = Some(chunk);
                }
            }
            // A chunk that cannot be copied could not be revived, so it is not collected.
            let copied = found
                .into_iter()
                .filter_map(|(id, (tree, content))| Some(((id.clone(), tree), (id, content?))));
            let (trees, chunks): (Vec<_>, Vec<_>) = copied.unzip();
            let (state, now_ms) = (self.state.clone(), self.now_ms);
            blocking(move || state.keep_collected(&chunks, now_ms)).await?;
            kept.extend(trees);
        }
        Ok(kept)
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
        // Freeing it copies the whole store, and only a full replica has chunks.
        if !self.round.session().all_chunks {
            return Ok(());
        }
        let state = self.state.clone();
        blocking(move || state.compact()).await
    }
}
