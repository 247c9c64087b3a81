use std::sync::Arc;

use datastructure::{DocId, Node, RevTree};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::keys::{Table, text};
use crate::{Body, Medium, StoreError};

/// How many documents a walk holds in memory at once.
pub(crate) const PAGE: usize = 1_000;
/// Room for the record of a chunk.
const RECORD_BYTES: usize = 96;

/// One database of a [`Store`](crate::Store). Readers never wait for a writer.
pub struct Database {
    pub(crate) medium: Arc<dyn Medium>,
    pub(crate) number: u32,
    /// Replaced when a write is complete.
    pub(crate) header: RwLock<Header>,
    /// Calls of [`Self::put`] share it, and take turns at `indexer`. Other writes hold it alone.
    pub(crate) writers: RwLock<()>,
    pub(crate) indexer: Mutex<()>,
    pub(crate) compactor: Mutex<()>,
}

/// A document's record in the index.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stored {
    /// The sequence number of its latest change.
    pub seq: u64,
    /// Its revisions. [`Database::body`] reads their bodies.
    pub tree: RevTree<Body>,
}

/// A database's totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// The sequence number of the latest change.
    pub seq: u64,
    /// Documents with a live leaf.
    pub live: u64,
    /// Documents whose every leaf is a tombstone.
    pub deleted: u64,
    /// Bytes in the bodies of all leaves.
    pub leaf_bytes: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub counts: Counts,
    /// The pack that new bodies go to.
    pub generation: u32,
    /// The size of the packs after the last compaction.
    pub compacted_bytes: u64,
}

impl Counts {
    /// Counts a document in (`sign` 1) or out (`sign` -1).
    pub(crate) fn tally(&mut self, tree: &RevTree<Body>, sign: i64) {
        let leaves = tree.leaves();
        let Some(winner) = leaves.first() else { return };
        let count = if winner.tombstone { &mut self.deleted } else { &mut self.live };
        *count = count.saturating_add_signed(sign);
        let bytes: u64 = leaves.iter().filter_map(|leaf| leaf.body).map(|body| body.size()).sum();
        self.leaf_bytes = self.leaf_bytes.saturating_add_signed(sign * bytes as i64);
    }
}

impl Database {
    pub(crate) fn open(medium: Arc<dyn Medium>, number: u32) -> Result<Self, StoreError> {
        let header = medium.get(&Table::Header.key(number, ""))?;
        let header: Header = header.map_or(Ok(Header::default()), |bytes| postcard::from_bytes(&bytes))?;
        let database = Self {
            medium,
            number,
            header: RwLock::new(header),
            writers: RwLock::new(()),
            indexer: Mutex::new(()),
            compactor: Mutex::new(()),
        };
        database.recount_after_torn_write()?;
        Ok(database)
    }

    /// A document's revisions.
    pub fn get(&self, id: &DocId) -> Result<Option<Stored>, StoreError> {
        let record = self.medium.get(&Table::Documents.key(self.number, id.as_str()))?;
        Ok(record.map(|bytes| postcard::from_bytes(&bytes)).transpose()?)
    }

    /// The body of a revision of `id`, unless it was never held or has been compacted away.
    pub fn body(&self, id: &DocId, node: &Node<Body>) -> Result<Option<Vec<u8>>, StoreError> {
        let Some(body) = node.body else { return Ok(None) };
        if let Some(bytes) = body.read(&*self.medium, self.number)? {
            return Ok(Some(bytes));
        }
        match self.get(id)?.as_ref().and_then(|stored| stored.tree.get(&node.rev)) {
            Some(current) if current.body == node.body => Err(StoreError::Damaged("a pack is missing")),
            Some(moved) => self.body(id, moved),
            None => Ok(None),
        }
    }

    /// The documents whose id is not below `start`, in the byte order of their ids.
    pub fn documents(
        &self,
        start: &str,
    ) -> impl Iterator<Item = Result<(DocId, Stored), StoreError>> + use<'_> {
        self.walk(Table::Documents, Vec::new(), start.into()).map(|pair| {
            let (id, record) = pair?;
            Ok((DocId::new(text(id)?), postcard::from_bytes(&record)?))
        })
    }

    /// The documents whose latest change is after `since` and not after `until`, oldest change first.
    pub fn changes(
        &self,
        since: u64,
        until: u64,
    ) -> impl Iterator<Item = Result<(DocId, Stored), StoreError>> {
        let changes =
            self.listed(since).take_while(move |change| !matches!(change, Ok((seq, _)) if *seq > until));
        changes.filter_map(|change| {
            // A torn or concurrent write leaves an entry that the record has moved on from.
            let current =
                |(seq, id)| Ok(self.get(&id)?.filter(|stored| stored.seq == seq).map(|stored| (id, stored)));
            change.and_then(current).transpose()
        })
    }

    /// The totals as of the last complete write.
    pub fn counts(&self) -> Counts {
        self.header.read().counts
    }

    /// A `_local` document.
    pub fn local(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.medium.get(&Table::Local.key(self.number, name))
    }

    /// Replaces a `_local` document, or removes it. It lies in the index, so it should be small.
    pub fn set_local(&self, name: &str, value: Option<&[u8]>) -> Result<(), StoreError> {
        self.medium.set(&Table::Local.key(self.number, name), value)
    }

    /// The `_local` documents whose name begins with `prefix`, in order.
    pub fn locals(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = Result<(String, Vec<u8>), StoreError>> + use<'_> {
        self.walk(Table::Local, prefix.into(), Vec::new())
            .map(|pair| pair.and_then(|(name, value)| Ok((text(name)?, value))))
    }

    pub(crate) fn walk(
        &self,
        table: Table,
        prefix: Vec<u8>,
        start: Vec<u8>,
    ) -> impl Iterator<Item = Result<crate::Pair, StoreError>> {
        let (mut next_start, mut limit) = (Some(start), 1);
        let pages = std::iter::from_fn(move || {
            // Pages grow, so that a short walk reads little.
            limit = PAGE.min(limit * 4);
            let page = table.scan(&*self.medium, self.number, &prefix, &next_start.take()?, limit);
            if let Some((last, _)) = page.as_ref().ok().and_then(|page| page.get(limit - 1)) {
                next_start = Some([last, &[0][..]].concat());
            }
            Some(page.map_or_else(|error| vec![Err(error)], |page| page.into_iter().map(Ok).collect()))
        });
        pages.flatten()
    }

    /// A write ends with the header, so sequence entries beyond it mean that the totals are stale.
    pub(crate) fn recount_after_torn_write(&self) -> Result<Header, StoreError> {
        let mut header = *self.header.read();
        if let Some((seq, _)) = self.listed(header.counts.seq).last().transpose()? {
            header.counts = Counts { seq, ..Counts::default() };
            for document in self.documents("") {
                header.counts.tally(&document?.1.tree, 1);
            }
            self.set_header(header)?;
        }
        Ok(header)
    }

    pub(crate) fn set_header(&self, header: Header) -> Result<(), StoreError> {
        self.medium.set(&Table::Header.key(self.number, ""), Some(&postcard::to_stdvec(&header)?))?;
        *self.header.write() = header;
        Ok(())
    }

    pub(crate) fn set_record(&self, id: &DocId, stored: Option<&Stored>) -> Result<(), StoreError> {
        let record =
            stored.map(|stored| postcard::to_extend(stored, Vec::with_capacity(RECORD_BYTES))).transpose()?;
        self.medium.set(&Table::Documents.key(self.number, id.as_str()), record.as_deref())
    }
}
