//! The decoded copy of the database.

use std::collections::BTreeMap;
use std::sync::Arc;

use datastructure::limits::REVISIONS;
use datastructure::{Chunk, ChunkId, DocId, Document, Entry, Family, LocalDoc, Node, Rev, RevTree, Seq};
use local_store::{Body, Database, StoreError};
use reconciler::ports::Ledger;
use replicator::ports::Replica;
use replicator::{Membership, StorageError};

use super::upkeep::SPARE;
use super::{State, json, parse, tree_of};

/// Begins the body of a chunk, which is stored as it is. Any other body is JSON.
const CHUNK_TAG: u8 = b'c';
/// Begins the name under which a pack is noted. The notes are kept with the chunks, so that a fetch discards both.
const PACK: &str = "pack/";
/// A write takes several times its size in memory, and a bucket's pack can hold ten thousand chunks.
const CHUNKS_AT_ONCE: usize = 1_000;

impl Replica for State {
    fn put(&self, docs: &[LocalDoc]) -> Result<(), StorageError> {
        let (chunks, others): (Vec<_>, Vec<_>) =
            docs.iter().partition(|doc| doc.id.family() == Family::Chunk);
        for chunks in chunks.chunks(CHUNKS_AT_ONCE) {
            self.chunks().put(&encoded(chunks)?)?;
        }
        // A tree forgets the revisions that are far behind its leaves, and the one on this disk may be among them.
        let mut far_behind = Vec::new();
        for doc in others.iter().filter(|doc| doc.rev().generation() > REVISIONS as u64) {
            let shown = self.record(&doc.id)?.synced.map(|synced| synced.rev);
            let is_far =
                |shown: &Rev| doc.rev().generation().saturating_sub(shown.generation()) >= REVISIONS as u64;
            far_behind.extend(shown.filter(is_far).map(|shown| (doc.id.clone(), shown)));
        }
        self.remember_shown(&far_behind)?;
        Ok(self.metadata().put(&encoded(&others)?)?)
    }

    fn unknown(&self, id: &DocId, mut revs: Vec<Rev>) -> Result<Vec<Rev>, StorageError> {
        let tree = tree_of(&self.database_of(id), id)?;
        revs.retain(|rev| tree.get(rev).is_none_or(|node| node.body.is_none()));
        Ok(revs)
    }

    fn tree(&self, id: &DocId) -> Result<RevTree<Entry>, StorageError> {
        let database = self.database_of(id);
        with_leaves(&database, id, &tree_of(&database, id)?)
    }

    fn winner(&self, id: &DocId) -> Result<Option<(Rev, bool)>, StorageError> {
        Ok(tree_of(&self.database_of(id), id)?.winner().map(|winner| (winner.rev.clone(), winner.tombstone)))
    }

    fn entry(&self, id: &DocId, rev: &Rev) -> Result<Option<Entry>, StorageError> {
        let database = self.database_of(id);
        tree_of(&database, id)?.get(rev).map_or(Ok(None), |node| read(&database, id, node))
    }

    fn chunk(&self, chunk: &ChunkId) -> Result<Option<Chunk>, StorageError> {
        let database = self.chunks();
        if database.counts().seq == 0 {
            return self.kept_chunk(chunk);
        }
        let id = DocId::from(chunk.clone());
        for node in tree_of(&database, &id)?.nodes().iter().rev().filter(|node| !node.tombstone) {
            if let Some(Entry::Chunk(chunk)) = read(&database, &id, node)? {
                return Ok(Some(chunk));
            }
        }
        self.kept_chunk(chunk)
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

    fn packs(&self) -> Result<BTreeMap<String, String>, StorageError> {
        let note = |(name, note): (String, Vec<u8>)| Ok((name[PACK.len()..].to_owned(), parse(&note)?));
        self.chunks().locals(PACK).map(|local| note(local?)).collect()
    }

    fn add_pack(&self, name: &str, note: &str) -> Result<(), StorageError> {
        Ok(self.chunks().set_local(&format!("{PACK}{name}"), Some(&json(&note)?))?)
    }

    fn add_spare_bytes(&self, bytes: u64) -> Result<(), StorageError> {
        let spare = self.spare_bytes()?.saturating_add(bytes);
        self.set_value(SPARE, Some(&spare).filter(|spare| **spare > 0))
    }

    fn membership(&self) -> Result<Option<Membership>, StorageError> {
        self.value("membership")
    }

    fn set_membership(&self, membership: &Membership) -> Result<(), StorageError> {
        self.set_value("membership", Some(membership))
    }

    fn flush(&self) -> Result<(), StorageError> {
        Ok(self.store.flush()?)
    }
}

impl State {
    /// Every document but chunks, with the bodies of its leaves.
    pub(crate) fn trees(&self, mut each: impl FnMut(DocId, RevTree<Entry>)) -> Result<(), StorageError> {
        let metadata = self.metadata();
        metadata.documents("").try_for_each(|document| {
            let (id, stored) = document?;
            with_leaves(&metadata, &id, &stored.tree).map(|tree| each(id, tree))
        })
    }

    /// The same documents, with only the ids of their revisions.
    pub(crate) fn revisions(
        &self,
        mut each: impl FnMut(&DocId, &mut dyn Iterator<Item = &Rev>),
    ) -> Result<(), StorageError> {
        self.metadata().documents("").try_for_each(|document| {
            let (id, stored) = document?;
            each(&id, &mut stored.tree.nodes().iter().map(|node| &node.rev));
            Ok(())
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
        let listed = chunks.documents(start).filter_map(|document| document.map(live).transpose());
        Ok(listed.take(limit).collect::<Result<_, _>>()?)
    }

    /// Up to `limit` documents other than chunks that changed after `mark`, and the mark to go on from.
    pub(crate) fn changes_page(&self, mark: u64, limit: usize) -> Result<(Vec<DocId>, u64), StorageError> {
        let metadata = self.metadata();
        let until = metadata.counts().seq;
        let changes = metadata
            .changes(mark, until)
            .take(limit)
            .map(|change| change.map(|(id, stored)| (id, stored.seq)));
        let (ids, seqs): (Vec<_>, Vec<_>) = changes.collect::<Result<_, _>>()?;
        Ok((ids, seqs.last().copied().filter(|_| seqs.len() == limit).unwrap_or(until)))
    }

    /// A document with every body that is held.
    pub(crate) fn whole_tree(&self, id: &DocId) -> Result<RevTree<Entry>, StorageError> {
        let metadata = self.metadata();
        let tree = tree_of(&metadata, id)?;
        tree.try_map(|rev, _| tree.get(rev).map_or(Ok(None), |node| read(&metadata, id, node)))
    }

    pub(super) fn database_of(&self, id: &DocId) -> Arc<Database> {
        if id.family() == Family::Chunk { self.chunks() } else { self.metadata() }
    }
}

fn encoded(docs: &[&LocalDoc]) -> Result<Vec<Document<Vec<u8>>>, StorageError> {
    let encode = |Document { id, history, tombstone, body }: &LocalDoc| {
        let body = match body {
            Entry::Chunk(chunk) => [&[CHUNK_TAG], chunk.data.as_bytes()].concat(),
            other => json(other)?,
        };
        Ok(Document { id: id.clone(), history: history.clone(), tombstone: *tombstone, body })
    };
    docs.iter().copied().map(encode).collect()
}

pub(super) fn read(
    database: &Database,
    id: &DocId,
    node: &Node<Body>,
) -> Result<Option<Entry>, StorageError> {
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

fn with_leaves(
    database: &Database,
    id: &DocId,
    tree: &RevTree<Body>,
) -> Result<RevTree<Entry>, StorageError> {
    let leaves = tree.leaves();
    tree.try_map(|rev, _| {
        leaves.iter().find(|leaf| leaf.rev == *rev).map_or(Ok(None), |leaf| read(database, id, leaf))
    })
}
