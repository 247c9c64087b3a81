//! Giving space back, by writing what is still needed into a new base with a new index.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datastructure::{DocId, Rev, RevTree};

use crate::base::{self, BaseWriter};
use crate::catalogue::{Catalogue, Summary};
use crate::engine::Engine;
use crate::index::Index;
use crate::keys::{Table, text};
use crate::record::{Record, Segment};
use crate::replay::Replay;
use crate::{Body, Database, Store, StoreError, Stored};

/// A compaction that frees less than this is not worth its cost.
const SLACK_BYTES: u64 = 4 << 20;
/// A healthy sled index takes up to this many times the size of its records. Anything beyond is bloat.
const INDEX_FACTOR: u64 = 3;

impl Store {
    /// Rewrites the log and the index. Each database keeps the body of every leaf, and of as many of its nearest
    /// ancestors as `ancestors` gives for the database's name.
    ///
    /// Reads and writes go on meanwhile. It needs room for a copy of what it keeps. If it fails, the copy is removed.
    pub fn compact(&self, ancestors: impl Fn(&str) -> usize) -> Result<(), StoreError> {
        let _compacting = self.engine.compactor.lock();
        let outcome = self.engine.rewrite(&ancestors);
        // After a failure the log must grow first, or each write to a nearly full disk would start another copy.
        let log_bytes = self.engine.catalogue.read().log_bytes;
        self.engine
            .retry_at_bytes
            .store(if outcome.is_ok() { 0 } else { log_bytes + log_bytes / 8 }, Relaxed);
        outcome
    }

    /// Whether the store has doubled since the last compaction, or since [`Database::mark_compact`].
    pub fn has_doubled(&self) -> bool {
        self.engine.is_twice(|summary| summary.compacted_bytes)
    }

    /// Whether a compaction that keeps only the leaves' bodies would halve the store.
    pub fn is_mostly_waste(&self) -> bool {
        self.engine.is_twice(|summary| summary.counts.leaf_bytes + summary.record_bytes)
    }
}

impl Database {
    /// Tells [`Store::has_doubled`] that nothing this database has written so far is waste.
    pub fn mark_compact(&self) -> Result<(), StoreError> {
        self.write(&(), |transaction, ()| transaction.add(Record::MarkCompact { database: self.number }, &[]))
    }

    /// How many bytes of the log are this database's.
    pub fn log_bytes(&self) -> u64 {
        self.engine.catalogue.read().databases.get(&self.number).map_or(0, |summary| summary.log_bytes)
    }
}

impl Engine {
    /// Whether the log and the index's bloat come to twice what the databases need.
    fn is_twice(&self, needed: impl Fn(&Summary) -> u64) -> bool {
        let index_bytes = self.index().disk_bytes();
        let Catalogue { databases, log_bytes, .. } = &*self.catalogue.read();
        let record_bytes: u64 = databases.values().map(|summary| summary.record_bytes).sum();
        let bloat = index_bytes.saturating_sub(INDEX_FACTOR * record_bytes);
        *log_bytes >= self.retry_at_bytes.load(Relaxed)
            && log_bytes + bloat > 2 * databases.values().map(needed).sum::<u64>() + SLACK_BYTES
    }

    fn rewrite(&self, ancestors: &dyn Fn(&str) -> usize) -> Result<(), StoreError> {
        let (segment, before) = {
            let _writing = self.writer.lock();
            (Segment::base(self.log.roll()?), self.catalogue.read().clone())
        };
        let index = Index::create(self.dir.as_deref())?;
        // A handle to a deleted database must never reach a new one.
        let mut replay =
            Replay::new(&index, Catalogue { last_number: before.last_number, ..Catalogue::default() });
        let mut writer = BaseWriter::create(&*self.log.medium, segment)?;
        self.each_needed(before, ancestors, |record, bodies| {
            let place = writer.add(&record, bodies)?;
            replay.apply(record, place)
        })?;
        let file = writer.finish()?;
        let catalogue = replay.finish()?;

        let writing = self.writer.lock();
        let mut replay = Replay::new(&index, catalogue);
        replay.read(&self.log.segments().split_off(&segment), segment.number + 1)?;
        let catalogue = replay.finish()?;
        // The base was made from the old index and is about to replace the log, so check that it lacks nothing.
        if !catalogue.has_contents_of(&self.catalogue.read()) {
            return Err(self.index().distrust().into());
        }
        self.log.install(segment, file)?;
        let replaced = std::mem::replace(&mut *self.index.write(), Arc::new(index));
        *self.catalogue.write() = catalogue;
        drop((writing, replaced));
        Ok(self.log.remove_before(segment)?)
    }

    /// Gives the records of a base. They may already hold changes that were made after `catalogue`.
    fn each_needed(
        &self,
        catalogue: Catalogue,
        ancestors: &dyn Fn(&str) -> usize,
        mut add: impl FnMut(Record, &[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let index = self.index();
        for (database, Summary { name, counts, .. }) in catalogue.databases {
            let ancestors = ancestors(&name);
            add(Record::Create { database, name: name.to_string(), seq: counts.seq }, &[])?;
            for pair in Table::Documents.walk(|| &*index, database, b"", b"") {
                let (id, stored) = pair?;
                let stored: Stored = postcard::from_bytes(&stored)?;
                let wanted = near_a_leaf(&stored.tree, ancestors);
                let (record, bodies) =
                    base::document(database, DocId::new(text(id)?), &stored, |rev, body| {
                        if wanted.binary_search(&rev).is_err() {
                            return Ok(None);
                        }
                        let bytes =
                            self.log.read(*body)?.ok_or(StoreError::Damaged("a segment is missing"))?;
                        Ok(Some((body.extent, bytes)))
                    })?;
                add(record, &bodies)?;
            }
            for pair in Table::Local.walk(|| &*index, database, b"", b"") {
                let (name, value) = pair?;
                add(Record::Local { database, name: text(name)?, value: Some(value) }, &[])?;
            }
        }
        catalogue.gaps.into_iter().try_for_each(|gap| add(Record::Gap(gap), &[]))
    }
}

/// The leaves and this many ancestors of each, sorted.
fn near_a_leaf(tree: &RevTree<Body>, ancestors: usize) -> Vec<&Rev> {
    let lineages =
        tree.leaves().into_iter().flat_map(|leaf| tree.lineage(&leaf.rev).take(ancestors.saturating_add(1)));
    let mut revs: Vec<_> = lineages.map(|node| &node.rev).collect();
    revs.sort();
    revs
}
