//! What each record does to the index and the catalogue. Writing, replaying and compacting all go through here.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::convert::Infallible;

use datastructure::{DocId, Rev, RevTree};

use crate::catalogue::Catalogue;
use crate::frame::Place;
use crate::index::{Index, Write};
use crate::keys::Table;
use crate::record::{Extent, Record};
use crate::sequence::Runs;
use crate::{Body, StoreError, Stored};

/// Changes that stay invisible until they are written to the index. Each document is read and written once.
pub(crate) struct Batch<'a> {
    pub catalogue: Catalogue,
    /// How many revisions and `_local` documents it holds in memory.
    pub weight: usize,
    index: &'a Index,
    /// The changed documents, each with the sequence number that the index still has for it.
    documents: BTreeMap<(u32, DocId), (u64, Stored)>,
    locals: BTreeMap<(u32, String), Option<Vec<u8>>>,
}

impl<'a> Batch<'a> {
    pub fn new(index: &'a Index, catalogue: Catalogue) -> Self {
        Self { catalogue, weight: 0, index, documents: BTreeMap::new(), locals: BTreeMap::new() }
    }

    /// A document as of the records so far. One that does not exist has no revisions.
    pub fn document(&mut self, database: u32, id: DocId) -> Result<&mut Stored, StoreError> {
        let slot = match self.documents.entry((database, id)) {
            Entry::Occupied(known) => return Ok(&mut known.into_mut().1),
            Entry::Vacant(slot) => slot,
        };
        let key = Table::Documents.key(database, slot.key().1.as_str());
        let value = self.index.get(&key)?;
        let stored: Stored = value.as_deref().map(postcard::from_bytes).transpose()?.unwrap_or_default();
        let summary = self.catalogue.summary(database);
        summary.count_record(&key, value.as_ref(), -1);
        summary.count_tree(&stored.tree, -1);
        self.weight += stored.tree.nodes().len();
        Ok(&mut slot.insert((stored.seq, stored)).1)
    }

    pub fn apply(&mut self, record: Record, place: Place) -> Result<(), StoreError> {
        let bytes = place.end.offset - place.start.offset;
        self.weight += 1;
        self.catalogue.log_bytes += bytes;
        if let Some(database) = record.database() {
            let summary = self.catalogue.summary(database);
            summary.log_bytes += bytes;
            if place.start.segment.is_base || matches!(record, Record::MarkCompact { .. }) {
                summary.compacted_bytes = summary.log_bytes;
            }
        }
        let mut next_body = place.bodies;
        let mut locate = |extent: Extent| {
            let position = next_body;
            next_body = position.plus(extent.length.into());
            Body { position, extent }
        };
        match record {
            Record::Create { database, name, seq } => {
                // Another database can have this name only if the record of its deletion was lost in a gap.
                self.catalogue
                    .databases
                    .retain(|number, summary| *number == database || *summary.name != name);
                let summary = self.catalogue.summary(database);
                (summary.name, summary.counts.seq) = (name.into(), seq);
            }
            Record::Delete { database } => drop(self.catalogue.databases.remove(&database)),
            Record::Revision { database, id, seq, history, tombstone, body } => {
                let body = body.map(locate);
                self.change(database, id, seq, |tree| {
                    // A second body for the same revision is written only to replace a damaged one.
                    if body.is_some() && tree.get(history.rev()).is_some_and(|node| node.body.is_some()) {
                        *tree = map_bodies(tree, |rev, held| (rev != history.rev()).then_some(*held));
                    }
                    tree.insert(&history, tombstone, body);
                })?;
            }
            Record::Document { database, id, stored } => {
                self.weight += stored.tree.nodes().len();
                let whole = map_bodies(&stored.tree, |_, extent| Some(locate(*extent)));
                self.change(database, id, stored.seq, |tree| *tree = whole)?;
            }
            Record::Purge { database, id, seq } => {
                self.change(database, id, seq, |tree| *tree = RevTree::default())?
            }
            Record::Local { database, name, value } => {
                self.weight += value.as_ref().map_or(0, Vec::len) / 200;
                self.locals.insert((database, name), value);
            }
            Record::Gap(gap) => self.catalogue.gaps.push(gap),
            Record::Dismiss(starts) => self.catalogue.gaps.retain(|gap| !starts.contains(&gap.start)),
            Record::MarkCompact { .. } | Record::End => {}
        }
        Ok(())
    }

    fn change(
        &mut self,
        database: u32,
        id: DocId,
        seq: u64,
        change: impl FnOnce(&mut RevTree<Body>),
    ) -> Result<(), StoreError> {
        let counts = &mut self.catalogue.summary(database).counts;
        counts.seq = counts.seq.max(seq);
        let stored = self.document(database, id)?;
        // Writes go on while a base is made, so it may already hold this change.
        if seq > stored.seq {
            stored.seq = seq;
            change(&mut stored.tree);
        }
        Ok(())
    }

    /// The writes for the index, and the catalogue that goes with them.
    pub fn finish(self) -> Result<(Vec<Write>, Catalogue), StoreError> {
        let Self { mut catalogue, index, documents, locals, .. } = self;
        let (mut writes, mut runs) = (Vec::new(), Runs::default());
        for ((database, id), (indexed_seq, stored)) in documents {
            let Some(summary) = catalogue.databases.get_mut(&database) else { continue };
            let key = Table::Documents.key(database, id.as_str());
            let exists = !stored.tree.nodes().is_empty();
            let value = exists.then(|| encode(&stored)).transpose()?;
            summary.count_record(&key, value.as_ref(), 1);
            summary.count_tree(&stored.tree, 1);
            if stored.seq != indexed_seq {
                runs.remove(database, indexed_seq);
                if exists {
                    runs.add(database, stored.seq, &id)?;
                }
                writes.push((key, value));
            }
        }
        for ((database, name), value) in locals {
            let Some(summary) = catalogue.databases.get_mut(&database) else { continue };
            let key = Table::Local.key(database, name);
            let before = index.get(&key)?;
            summary.locals =
                (summary.locals + u64::from(value.is_some())).saturating_sub(before.is_some().into());
            summary.count_record(&key, before.as_ref(), -1);
            summary.count_record(&key, value.as_ref(), 1);
            writes.push((key, value));
        }
        writes.extend(runs.finish(index)?);
        Ok((writes, catalogue))
    }
}

fn encode(stored: &Stored) -> postcard::Result<Vec<u8>> {
    /// Enough for a document with a single revision, such as a chunk.
    const FIRST_BYTES: usize = 72;
    postcard::to_extend(stored, Vec::with_capacity(FIRST_BYTES))
}

fn map_bodies<A, B>(tree: &RevTree<A>, mut convert: impl FnMut(&Rev, &A) -> Option<B>) -> RevTree<B> {
    let Ok(tree) = tree.try_map(|rev, body| Ok::<_, Infallible>(convert(rev, body)));
    tree
}
