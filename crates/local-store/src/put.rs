//! Adding revisions: bodies first, then the index. While one caller waits for the disk, another can index.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use datastructure::{DocId, Document};

use crate::keys::Table;
use crate::pack::Appendix;
use crate::{Body, Database, PackId, StoreError, Stored};

/// Revisions whose bodies are durable, and which the index does not know yet.
struct Staged<'a, B> {
    /// The records were read after this change.
    seq: u64,
    records: BTreeMap<&'a DocId, Pending<'a, B>>,
    /// Where the bodies begin in the pack.
    offset: u64,
}

struct Pending<'a, B> {
    stored: Stored,
    /// Each with its body, unless that was held already.
    additions: Vec<(&'a Document<B>, Option<Body>)>,
}

impl Database {
    /// Adds revisions as CouchDB does with `new_edits: false`. Repeating it changes nothing.
    pub fn put(&self, docs: &[Document<impl AsRef<[u8]>>]) -> Result<(), StoreError> {
        let _writing = self.writers.read();
        // The index must never point at bytes that a power cut could still take.
        let staged = self.stage(docs)?;
        self.index(staged)
    }

    fn stage<'a, B: AsRef<[u8]>>(&self, docs: &'a [Document<B>]) -> Result<Staged<'a, B>, StoreError> {
        let header = *self.header.read();
        let pack = PackId { database: self.number, generation: header.generation };
        let mut appendix = Appendix::new(pack);
        let mut records = BTreeMap::new();
        let are_new = self.has_none_between(docs.iter().map(|doc| doc.id.as_str()))?;
        for doc in docs {
            let Pending { stored, additions } = match records.entry(&doc.id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => {
                    let stored = if are_new { None } else { self.get(&doc.id)? };
                    slot.insert(Pending {
                        stored: stored.unwrap_or_default(),
                        additions: Vec::with_capacity(1),
                    })
                }
            };
            let is_held = stored.tree.get(doc.rev()).is_some_and(|node| node.body.is_some());
            additions.push((doc, if is_held { None } else { Some(appendix.push(doc.body.as_ref())?) }));
        }
        let offset = appendix.write(&*self.medium)?;
        Ok(Staged { seq: header.counts.seq, records, offset })
    }

    /// One look that saves a lookup for each document of an upload in order of id.
    fn has_none_between<'a>(&self, ids: impl Iterator<Item = &'a str> + Clone) -> Result<bool, StoreError> {
        let (Some(least), Some(greatest)) = (ids.clone().min(), ids.max()) else { return Ok(true) };
        let next = Table::Documents.scan(&*self.medium, self.number, b"", least.as_bytes(), 1)?;
        Ok(next.first().is_none_or(|(id, _)| id.as_slice() > greatest.as_bytes()))
    }

    fn index<B>(&self, Staged { seq, mut records, offset }: Staged<B>) -> Result<(), StoreError> {
        let _indexing = self.indexer.lock();
        let mut header = self.recount_after_torn_write()?;
        // Another caller may have changed some of the records since they were read.
        if seq != header.counts.seq {
            for change in self.listed(seq) {
                let (_, id) = change?;
                if let Some(pending) = records.get_mut(&id) {
                    pending.stored = self.get(&id)?.unwrap_or_default();
                }
            }
        }

        let (mut changes, mut updated, mut superseded) = (Vec::new(), Vec::new(), Vec::new());
        for (id, Pending { mut stored, additions }) in records {
            header.counts.tally(&stored.tree, -1);
            let mut changed = false;
            for (doc, body) in additions {
                // A held revision that the tree has since forgotten would come back as a leaf without a body.
                if body.is_some() || stored.tree.get(doc.rev()).is_some() {
                    changed |=
                        stored.tree.insert(&doc.history, doc.tombstone, body.map(|body| body.at(offset)));
                }
            }
            header.counts.tally(&stored.tree, 1);
            if changed {
                header.counts.seq += 1;
                let previous = std::mem::replace(&mut stored.seq, header.counts.seq);
                superseded.extend((previous != 0).then_some(previous));
                changes.push((stored.seq, id.clone()));
                updated.push((id, stored));
            }
        }
        // In this order, every record is listed under its number wherever a crash cuts in.
        self.list(&changes)?;
        // Ascending keys leave sled's pages half full. A second pass fills them, which halves the costly splits.
        let mut passes = updated.iter().step_by(2).chain(updated.iter().skip(1).step_by(2));
        passes.try_for_each(|(id, stored)| self.set_record(id, Some(stored)))?;
        self.unlist(superseded)?;
        if header.counts == self.counts() { Ok(()) } else { self.set_header(header) }
    }
}
