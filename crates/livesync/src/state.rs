//! The local store as the policy crates see it. `docs/local-state.md` describes what it holds.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use codec::Piece;
use datastructure::{
    Chunk, ChunkId, DocId, Document, Entry, Family, History, LocalDoc, Node, Rev, RevTree, Seq,
};
use local_store::{Body, Database, Store, StoreError};
use parking_lot::RwLock;
use reconciler::ports::Ledger;
use reconciler::{BASE_DEPTH, ContentKey, Problem, Record};
use replicator::ports::Replica;
use replicator::{Membership, StorageError};
use serde::Serialize;
use serde::de::DeserializeOwned;

const METADATA: &str = "metadata";
const CHUNKS: &str = "chunks";
const LEDGER: &str = "ledger";
const COLLECTED: &str = "collected";
const RECORDS: &str = "record/";
const PENDING: &str = "pending/";
/// As many generations of metadata as official peers keep.
const HISTORY_DEPTH: usize = 100;
/// How long collected chunks are kept.
const GRACE_MS: i64 = 30 * 24 * 60 * 60 * 1000;
/// sled's memory grows with the writes since its last flush.
const WRITES_PER_FLUSH: usize = 4_000;
/// Begins the body of a chunk, which is stored as it is. Any other body is JSON.
const CHUNK_TAG: u8 = b'c';

/// A device's replica and ledger, in one store so that their writes share one order.
pub struct State {
    store: Store,
    metadata: RwLock<Arc<Database>>,
    chunks: RwLock<Arc<Database>>,
    /// Merge bases as documents, and everything else as `_local` ones. It outlives a fetch.
    ledger: Arc<Database>,
    /// What garbage collection took, in lots whose ids begin with the time.
    collected: Arc<Database>,
    unflushed: AtomicUsize,
}

/// `?` for every error that the store and its JSON can give.
fn stored<T>(work: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StorageError> {
    work().map_err(StorageError::new)
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, StoreError> {
    serde_json::from_slice(json).map_err(|_| StoreError::Damaged("a record is malformed"))
}

fn json(value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    Ok(serde_json::to_vec(value).map_err(std::io::Error::from)?)
}

impl State {
    /// Takes over a store, new or used.
    pub fn new(store: Store) -> Result<Self, StoreError> {
        let (metadata, chunks, ledger) =
            (store.database(METADATA)?, store.database(CHUNKS)?, store.database(LEDGER)?);
        let collected = store.database(COLLECTED)?;
        Ok(Self {
            store,
            collected,
            metadata: metadata.into(),
            chunks: chunks.into(),
            ledger,
            unflushed: AtomicUsize::new(0),
        })
    }

    /// Discards every document. The records stay, but none vouches for its file until it has been looked at again.
    pub fn reset(&self) -> Result<(), StorageError> {
        for (id, mut record) in self.records()? {
            record.synced.iter_mut().for_each(|synced| synced.stat = None);
            self.set_record(&id, &record)?;
        }
        self.set_mark(0)?;
        self.set_checkpoint(&Seq::start())?;
        stored(|| {
            for (name, database) in [(METADATA, &self.metadata), (CHUNKS, &self.chunks)] {
                self.store.delete(name)?;
                *database.write() = self.store.database(name)?;
            }
            self.store.flush()
        })
    }

    /// Gives space back: collected chunks after their grace period and, where the packs have doubled, old bodies.
    pub fn tidy(&self, now_ms: i64) -> Result<(), StorageError> {
        stored(|| {
            let oldest = lot_id(now_ms - GRACE_MS, 0);
            let lots = self.collected.documents("").map(|lot| lot.map(|(id, _)| id));
            let expired = lots
                .take_while(|id| id.as_ref().map_or(true, |id| *id < oldest))
                .collect::<Result<Vec<_>, _>>()?;
            if !expired.is_empty() {
                self.collected.purge(&expired)?;
                self.collected.compact(0)?;
            }
            for (database, ancestors) in [(self.metadata(), HISTORY_DEPTH), (self.chunks(), 0)] {
                if database.has_doubled()? {
                    database.compact(ancestors)?;
                }
            }
            if self.ledger.has_doubled()? { self.prune_bases() } else { Ok(()) }
        })
    }

    /// Tells [`Self::tidy`] that nothing stored so far is waste, as after a first fetch or upload.
    pub(crate) fn mark_tidy(&self) -> Result<(), StorageError> {
        stored(|| {
            [&self.metadata(), &self.chunks(), &self.ledger]
                .iter()
                .try_for_each(|database| database.mark_compact())
        })
    }

    /// Every document but chunks, with the bodies of its leaves.
    pub(crate) fn trees(&self, mut each: impl FnMut(DocId, RevTree<Entry>)) -> Result<(), StorageError> {
        let metadata = self.metadata();
        stored(|| {
            metadata.documents("").try_for_each(|document| {
                let (id, stored) = document?;
                with_leaves(&metadata, &id, &stored.tree).map(|tree| each(id, tree))
            })
        })
    }

    /// Keeps chunks that are about to be collected. They are durable on return.
    pub(crate) fn keep_collected(
        &self,
        chunks: &[(ChunkId, Chunk)],
        now_ms: i64,
    ) -> Result<(), StorageError> {
        stored(|| {
            let body = json(&chunks)?;
            let id = lot_id(now_ms, xxhash_rust::xxh3::xxh3_128(&body));
            self.collected.put(&[Document {
                id,
                history: History::root([0; 16]),
                tombstone: false,
                body,
            }])?;
            self.store.flush()
        })
    }

    /// Up to `limit` live chunks of a full replica, from `start` on, with their winners and sizes.
    pub(crate) fn live_chunks(
        &self,
        start: &str,
        limit: usize,
    ) -> Result<Vec<(DocId, Rev, u64)>, StorageError> {
        let chunks = self.chunks();
        let live = |(id, stored): (DocId, local_store::Stored)| {
            let winner = stored.tree.winner().filter(|winner| !winner.tombstone)?;
            Some((id, winner.rev.clone(), winner.body.map_or(0, |body| body.size())))
        };
        stored(|| {
            chunks
                .documents(start)
                .filter_map(|document| document.map(live).transpose())
                .take(limit)
                .collect()
        })
    }

    /// Frees the bodies of a full replica's collected chunks.
    pub(crate) fn drop_dead_chunks(&self) -> Result<(), StorageError> {
        stored(|| self.chunks().compact(0))
    }

    /// Up to `limit` documents other than chunks that changed after `mark`, and the mark to go on from.
    pub(crate) fn changes_page(&self, mark: u64, limit: usize) -> Result<(Vec<DocId>, u64), StorageError> {
        let metadata = self.metadata();
        let until = metadata.counts().seq;
        let changes = metadata
            .changes(mark, until)
            .take(limit)
            .map(|change| change.map(|(id, stored)| (id, stored.seq)));
        let (ids, seqs): (Vec<_>, Vec<_>) = stored(|| changes.collect())?;
        Ok((ids, seqs.last().copied().filter(|_| seqs.len() == limit).unwrap_or(until)))
    }

    /// A document with every body that is held.
    pub(crate) fn whole_tree(&self, id: &DocId) -> Result<RevTree<Entry>, StorageError> {
        let metadata = self.metadata();
        stored(|| {
            let tree = metadata.get(id)?.unwrap_or_default().tree;
            tree.try_map(|rev, _| tree.get(rev).map_or(Ok(None), |node| read(&metadata, id, node)))
        })
    }

    /// Reads every body back, which checks it.
    pub(crate) fn check(&self) -> Result<(), StorageError> {
        stored(|| {
            for database in [&self.metadata(), &self.chunks(), &self.ledger, &self.collected] {
                for document in database.documents("") {
                    let (id, stored) = document?;
                    stored.tree.nodes().iter().try_for_each(|node| database.body(&id, node).map(drop))?;
                }
            }
            Ok(())
        })
    }

    /// A small value that outlives a fetch.
    pub(crate) fn value<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StorageError> {
        stored(|| self.ledger.local(name)?.map(|bytes| parse(&bytes)).transpose())
    }

    pub(crate) fn set_value(&self, name: &str, value: Option<&impl Serialize>) -> Result<(), StorageError> {
        stored(|| {
            self.ledger.set_local(name, value.map(json).transpose()?.as_deref())?;
            self.count_writes(1)
        })
    }

    fn values<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(DocId, T)>, StorageError> {
        let entry =
            |(name, bytes): (String, Vec<u8>)| Ok((DocId::new(&name[prefix.len()..]), parse(&bytes)?));
        stored(|| self.ledger.locals(prefix).map(|pair| pair.and_then(entry)).collect())
    }

    fn metadata(&self) -> Arc<Database> {
        self.metadata.read().clone()
    }

    fn chunks(&self) -> Arc<Database> {
        self.chunks.read().clone()
    }

    fn database_of(&self, id: &DocId) -> Arc<Database> {
        if id.family() == Family::Chunk { self.chunks() } else { self.metadata() }
    }

    fn count_writes(&self, writes: usize) -> Result<(), StoreError> {
        if self.unflushed.fetch_add(writes, Ordering::Relaxed) + writes >= WRITES_PER_FLUSH {
            self.unflushed.store(0, Ordering::Relaxed);
            self.store.flush()?;
        }
        Ok(())
    }

    fn prune_bases(&self) -> Result<(), StoreError> {
        let (metadata, mut wanted) = (self.metadata(), HashSet::new());
        for document in metadata.documents("") {
            let (id, local_store::Stored { tree, .. }) = document?;
            let leaves = tree.live_leaves();
            let record: Option<Record> =
                self.ledger.local(&format!("{RECORDS}{id}"))?.map(|bytes| parse(&bytes)).transpose()?;
            let shown = record.and_then(|record| tree.get(&record.synced?.rev));
            let recent = leaves.iter().flat_map(|leaf| tree.lineage(&leaf.rev).take(BASE_DEPTH));
            let forks = leaves
                .iter()
                .skip(1)
                .filter_map(|leaf| tree.shared_lineage(&leaves[0].rev, &leaf.rev).next());
            for node in recent.chain(forks).chain(shown) {
                wanted.extend(
                    read(&metadata, &id, node)?
                        .as_ref()
                        .and_then(Entry::as_file)
                        .map(|file| base_id(ContentKey::of(file))),
                );
            }
        }
        let ids = self
            .ledger
            .documents("")
            .map(|document| document.map(|(id, _)| id))
            .collect::<Result<Vec<_>, _>>()?;
        self.ledger.purge(&ids.into_iter().filter(|id| !wanted.contains(id)).collect::<Vec<_>>())?;
        self.ledger.compact(0)
    }
}

fn read(database: &Database, id: &DocId, node: &Node<Body>) -> Result<Option<Entry>, StoreError> {
    let entry = |mut bytes: Vec<u8>| {
        if bytes.first() != Some(&CHUNK_TAG) {
            return parse(&bytes);
        }
        bytes.remove(0);
        let data = String::from_utf8(bytes).map_err(|_| StoreError::Damaged("a chunk is not UTF-8"))?;
        Ok(Entry::Chunk(Chunk { data }))
    };
    database.body(id, node)?.map(entry).transpose()
}

fn with_leaves(database: &Database, id: &DocId, tree: &RevTree<Body>) -> Result<RevTree<Entry>, StoreError> {
    let leaves = tree.leaves();
    tree.try_map(|rev, _| {
        leaves.iter().find(|leaf| leaf.rev == *rev).map_or(Ok(None), |leaf| read(database, id, leaf))
    })
}

/// These sort by time.
fn lot_id(time_ms: i64, digest: u128) -> DocId {
    DocId::new(format!("{:020}-{digest:032x}", time_ms.max(0)))
}

fn base_id(key: ContentKey) -> DocId {
    DocId::new(key.to_string())
}

impl Replica for State {
    fn put(&self, docs: &[LocalDoc]) -> Result<(), StorageError> {
        stored(|| {
            let (mut chunks, mut others) = (Vec::new(), Vec::new());
            for Document { id, history, tombstone, body } in docs {
                let body = match body {
                    Entry::Chunk(chunk) => [&[CHUNK_TAG], chunk.data.as_bytes()].concat(),
                    other => json(other)?,
                };
                let kind = if id.family() == Family::Chunk { &mut chunks } else { &mut others };
                kind.push(Document { id: id.clone(), history: history.clone(), tombstone: *tombstone, body });
            }
            self.chunks().put(&chunks)?;
            self.metadata().put(&others)?;
            self.count_writes(2 * docs.len())
        })
    }

    fn unknown(&self, id: &DocId, mut revs: Vec<Rev>) -> Result<Vec<Rev>, StorageError> {
        let tree = stored(|| self.database_of(id).get(id))?.unwrap_or_default().tree;
        revs.retain(|rev| tree.get(rev).is_none_or(|node| node.body.is_none()));
        Ok(revs)
    }

    fn tree(&self, id: &DocId) -> Result<RevTree<Entry>, StorageError> {
        let database = self.database_of(id);
        stored(|| with_leaves(&database, id, &database.get(id)?.unwrap_or_default().tree))
    }

    fn entry(&self, id: &DocId, rev: &Rev) -> Result<Option<Entry>, StorageError> {
        let database = self.database_of(id);
        stored(|| {
            database
                .get(id)?
                .unwrap_or_default()
                .tree
                .get(rev)
                .map_or(Ok(None), |node| read(&database, id, node))
        })
    }

    fn chunk(&self, id: &ChunkId) -> Result<Option<Chunk>, StorageError> {
        let (database, id) = (self.chunks(), DocId::from(id.clone()));
        if database.counts().seq == 0 {
            return Ok(None);
        }
        stored(|| {
            for node in database
                .get(&id)?
                .unwrap_or_default()
                .tree
                .nodes()
                .iter()
                .rev()
                .filter(|node| !node.tombstone)
            {
                if let Some(Entry::Chunk(chunk)) = read(&database, &id, node)? {
                    return Ok(Some(chunk));
                }
            }
            Ok(None)
        })
    }

    fn changed_since(&self, mark: u64) -> Result<(Vec<DocId>, u64), StorageError> {
        self.changes_page(mark, usize::MAX)
    }

    fn checkpoint(&self) -> Result<Seq, StorageError> {
        Ok(self.value("checkpoint")?.unwrap_or_else(Seq::start))
    }

    fn set_checkpoint(&self, seq: &Seq) -> Result<(), StorageError> {
        self.set_value("checkpoint", Some(seq))
    }

    fn membership(&self) -> Result<Option<Membership>, StorageError> {
        self.value("membership")
    }

    fn set_membership(&self, membership: &Membership) -> Result<(), StorageError> {
        self.set_value("membership", Some(membership))
    }

    fn flush(&self) -> Result<(), StorageError> {
        self.unflushed.store(0, Ordering::Relaxed);
        stored(|| self.store.flush())
    }
}

impl Ledger for State {
    fn record(&self, id: &DocId) -> Result<Record, StorageError> {
        Ok(self.value(&format!("{RECORDS}{id}"))?.unwrap_or_default())
    }

    fn records(&self) -> Result<Vec<(DocId, Record)>, StorageError> {
        self.values(RECORDS)
    }

    fn set_record(&self, id: &DocId, record: &Record) -> Result<(), StorageError> {
        self.set_value(&format!("{RECORDS}{id}"), Some(record).filter(|record| **record != Record::default()))
    }

    fn pending(&self) -> Result<Vec<(DocId, Vec<Problem>)>, StorageError> {
        self.values(PENDING)
    }

    fn set_pending(&self, id: &DocId, problems: &[Problem]) -> Result<(), StorageError> {
        self.set_value(&format!("{PENDING}{id}"), (!problems.is_empty()).then_some(&problems))
    }

    fn mark(&self) -> Result<u64, StorageError> {
        Ok(self.value("mark")?.unwrap_or(0))
    }

    fn set_mark(&self, mark: u64) -> Result<(), StorageError> {
        self.set_value("mark", Some(&mark))
    }

    fn has_base(&self, key: ContentKey) -> Result<bool, StorageError> {
        stored(|| Ok(self.ledger.get(&base_id(key))?.is_some()))
    }

    fn base(&self, key: ContentKey) -> Result<Option<Vec<u8>>, StorageError> {
        let id = base_id(key);
        stored(|| {
            self.ledger
                .get(&id)?
                .unwrap_or_default()
                .tree
                .winner()
                .map_or(Ok(None), |node| self.ledger.body(&id, node))
        })
    }

    fn search_collected(
        &self,
        is_wanted: &dyn Fn(&ChunkId) -> bool,
        found: &mut dyn FnMut(Piece),
    ) -> Result<(), StorageError> {
        stored(|| {
            for lot in self.collected.documents("") {
                let (id, stored) = lot?;
                let Some(body) =
                    stored.tree.winner().map_or(Ok(None), |node| self.collected.body(&id, node))?
                else {
                    continue;
                };
                let chunks = parse::<Vec<(ChunkId, Chunk)>>(&body)?.into_iter();
                chunks.filter(|(id, _)| is_wanted(id)).for_each(|(id, chunk)| found(Piece { id, chunk }));
            }
            Ok(())
        })
    }

    fn keep_bases(&self, bases: &[(ContentKey, Vec<u8>)]) -> Result<(), StorageError> {
        let history = History::root([0; 16]);
        let docs = bases.iter().map(|(key, body)| Document {
            id: base_id(*key),
            history: history.clone(),
            tombstone: false,
            body,
        });
        stored(|| {
            self.ledger.put(&docs.collect::<Vec<_>>())?;
            self.count_writes(2 * bases.len())
        })
    }
}
