//! The local store as the policy crates see it. `docs/local-state.md` describes what it holds.

mod collected;
mod feed;
mod history;
mod ids;
mod ledger;
mod replica;
mod upkeep;

use std::sync::Arc;

use datastructure::{DocId, Document, History, RevTree, Seq};
use local_store::{Body, Database, Store, StoreError};
use parking_lot::{Mutex, RwLock};
use rebuilder::Checkpoint;
use reconciler::ports::Ledger;
use replicator::StorageError;
use replicator::ports::Replica;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::history::{Change, Retention, Shown};

const METADATA: &str = "metadata";
const CHUNKS: &str = "chunks";
const LEDGER: &str = "ledger";
const COLLECTED: &str = "collected";
const HISTORY: &str = "history";

/// A device's replica and ledger, in one store so that their writes share one order.
pub struct State {
    store: Store,
    metadata: RwLock<Arc<Database>>,
    chunks: RwLock<Arc<Database>>,
    /// Merge bases as documents, and everything else as `_local` ones. It outlives a fetch.
    ledger: Arc<Database>,
    /// What garbage collection took, in batches whose ids begin with the time.
    collected: Arc<Database>,
    /// The versions that this device has shown. It outlives a fetch.
    history: Arc<Database>,
    recorder: Mutex<history::Recorder>,
    recent_texts: Mutex<history::RecentTexts>,
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, StorageError> {
    serde_json::from_slice(json).map_err(|_| StoreError::Damaged("a record is malformed").into())
}

fn json(value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    Ok(serde_json::to_vec(value).map_err(std::io::Error::from)?)
}

impl State {
    /// Takes over a store, new or used.
    pub fn new(store: Store) -> Result<Self, StoreError> {
        let (metadata, chunks, ledger) =
            (store.database(METADATA)?, store.database(CHUNKS)?, store.database(LEDGER)?);
        let (collected, history) = (store.database(COLLECTED)?, store.database(HISTORY)?);
        let ((recorder, recent_texts), metadata, chunks) =
            (Default::default(), metadata.into(), chunks.into());
        Ok(Self { store, metadata, chunks, ledger, collected, history, recorder, recent_texts })
    }

    /// Discards every document. The records stay, but none vouches for its file until it has been looked at again.
    pub fn reset(&self) -> Result<(), StorageError> {
        self.doubt_records()?;
        for (name, database) in [(METADATA, &self.metadata), (CHUNKS, &self.chunks)] {
            self.store.delete(name)?;
            *database.write() = self.store.database(name)?;
        }
        self.begin_afresh()
    }

    /// As [`Self::reset`], but it keeps the documents. Among peers, no other device may have them.
    pub(crate) fn reset_in_place(&self) -> Result<(), StorageError> {
        self.doubt_records().and_then(|()| self.begin_afresh())
    }

    fn doubt_records(&self) -> Result<(), StorageError> {
        let mut shown = Vec::new();
        for (id, mut record) in self.records()? {
            record.synced.iter_mut().for_each(|synced| synced.stat = None);
            self.store_record(&id, &record)?;
            shown.extend(record.synced.map(|synced| (id, synced.rev)));
        }
        self.remember_shown(&shown)?;
        self.set_reconciled_up_to(0)?;
        self.set_checkpoint(&Seq::start())
    }

    fn begin_afresh(&self) -> Result<(), StorageError> {
        // The fetch that follows makes up for whatever the log has lost.
        self.store.dismiss_gaps()?;
        self.store.flush()?;
        if self.store.has_doubled() { self.compact() } else { Ok(()) }
    }

    /// A small value that outlives a fetch.
    pub(crate) fn value<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StorageError> {
        self.ledger.local(name)?.map(|bytes| parse(&bytes)).transpose()
    }

    pub(crate) fn set_value(&self, name: &str, value: Option<&impl Serialize>) -> Result<(), StorageError> {
        Ok(self.ledger.set_local(name, value.map(json).transpose()?.as_deref())?)
    }

    /// How far an unfinished fetch has come.
    pub(crate) fn fetch_checkpoint(&self) -> Result<Option<Checkpoint>, StorageError> {
        self.value("fetch-checkpoint")
    }

    /// The store keeps its writes in order, so the documents before it are durable with it.
    pub(crate) fn set_fetch_checkpoint(&self, checkpoint: Option<&Checkpoint>) -> Result<(), StorageError> {
        self.set_value("fetch-checkpoint", checkpoint).and_then(|()| self.flush())
    }

    /// When the last round that took in all changes ended, in Unix milliseconds.
    pub(crate) fn synced_at(&self) -> Result<Option<i64>, StorageError> {
        self.value("synced-at")
    }

    fn metadata(&self) -> Arc<Database> {
        self.metadata.read().clone()
    }

    fn chunks(&self) -> Arc<Database> {
        self.chunks.read().clone()
    }
}

/// Bytes under a name, as a document that has only ever one revision.
fn blob<B>(id: DocId, body: B) -> Document<B> {
    Document { id, history: History::root([0; 16]), tombstone: false, body }
}

fn read_blob(database: &Database, id: &DocId) -> Result<Option<Vec<u8>>, StorageError> {
    Ok(tree_of(database, id)?.winner().map_or(Ok(None), |node| database.body(id, node))?)
}

/// A document's revisions, or none if it is unknown.
fn tree_of(database: &Database, id: &DocId) -> Result<RevTree<Body>, StoreError> {
    Ok(database.get(id)?.unwrap_or_default().tree)
}

fn ids(database: &Database) -> Result<Vec<DocId>, StoreError> {
    database.documents("").map(|document| document.map(|(id, _)| id)).collect()
}
