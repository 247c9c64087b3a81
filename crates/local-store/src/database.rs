use std::sync::Arc;

use datastructure::{DocId, Node, RevTree};
use serde::{Deserialize, Serialize};

use crate::engine::{Engine, Transaction};
use crate::index::Pair;
use crate::keys::{Table, text};
use crate::record::Record;
use crate::{Body, Counts, StoreError};

/// One database of a [`Store`](crate::Store). Readers never wait for a writer's disk.
///
/// Once the database has been deleted, writes through this handle do nothing.
pub struct Database {
    pub(crate) engine: Arc<Engine>,
    pub(crate) number: u32,
}

/// A document as the store holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored<B = Body> {
    /// The sequence number of its latest change.
    pub seq: u64,
    /// Its revisions. [`Database::body`] reads their bodies.
    pub tree: RevTree<B>,
}

impl Default for Stored {
    fn default() -> Self {
        Self { seq: 0, tree: RevTree::default() }
    }
}

impl Database {
    /// A document's revisions.
    pub fn get(&self, id: &DocId) -> Result<Option<Stored>, StoreError> {
        let record = self.engine.index().get(&Table::Documents.key(self.number, id.as_str()))?;
        Ok(record.map(|bytes| postcard::from_bytes(&bytes)).transpose()?)
    }

    /// The body of a revision of `id`, unless it was never held or has been compacted away.
    pub fn body(&self, id: &DocId, node: &Node<Body>) -> Result<Option<Vec<u8>>, StoreError> {
        let Some(body) = node.body else { return Ok(None) };
        if let Some(bytes) = self.engine.log.read(body)?.filter(|bytes| body.extent.matches(bytes)) {
            return Ok(Some(bytes));
        }
        match self.get(id)?.as_ref().and_then(|stored| stored.tree.get(&node.rev)) {
            Some(current) if current.body == node.body => Err(StoreError::DamagedDocuments(vec![id.clone()])),
            Some(moved) => self.body(id, moved),
            None => Ok(None),
        }
    }

    /// The documents whose id is not below `start`, in the byte order of their ids.
    pub fn documents(
        &self,
        start: &str,
    ) -> impl Iterator<Item = Result<(DocId, Stored), StoreError>> + use<'_> {
        self.walk(Table::Documents, b"", start.as_bytes()).map(|pair| {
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
            // The document may have changed again since its run was read.
            let current =
                |(seq, id)| Ok(self.get(&id)?.filter(|stored| stored.seq == seq).map(|stored| (id, stored)));
            change.and_then(current).transpose()
        })
    }

    /// The database's totals, as of the last write.
    pub fn counts(&self) -> Counts {
        self.engine
            .catalogue
            .read()
            .databases
            .get(&self.number)
            .map(|summary| summary.counts)
            .unwrap_or_default()
    }

    /// A `_local` document.
    pub fn local(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.engine.index().get(&Table::Local.key(self.number, name))?)
    }

    /// Replaces a `_local` document, or removes it. The index holds a copy, so it should be small.
    pub fn set_local(&self, name: &str, value: Option<&[u8]>) -> Result<(), StoreError> {
        self.write(&(), |transaction, ()| {
            if self.local(name)?.as_deref() == value {
                return Ok(());
            }
            let (name, value) = (name.to_owned(), value.map(<[u8]>::to_vec));
            transaction.add(Record::Local { database: self.number, name, value }, &[])
        })
    }

    /// The `_local` documents whose name begins with `prefix`, in order.
    pub fn locals(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = Result<(String, Vec<u8>), StoreError>> + use<'_> {
        self.walk(Table::Local, prefix.as_bytes(), b"")
            .map(|pair| pair.and_then(|(name, value)| Ok((text(name)?, value))))
    }

    /// Removes documents without a trace. Their bodies stay in the log until it is compacted.
    pub fn purge(&self, ids: &[DocId]) -> Result<(), StoreError> {
        let database = self.number;
        // This goes in batches, since a transaction keeps every tree that it touches in memory.
        ids.chunks(2_000).try_for_each(|ids| {
            self.write(ids, |transaction, ids| {
                ids.iter().try_for_each(|id| {
                    let seq = transaction.next_seq(database);
                    transaction.add(Record::Purge { database, id: id.clone(), seq }, &[])
                })
            })
        })
    }

    pub(crate) fn walk<'a>(
        &'a self,
        table: Table,
        prefix: &[u8],
        start: &[u8],
    ) -> impl Iterator<Item = Result<Pair, StoreError>> + use<'a> {
        table.walk(|| self.engine.index(), self.number, prefix, start)
    }

    /// As [`Engine::write`], unless the database has been deleted.
    pub(crate) fn write<I: ?Sized>(
        &self,
        input: &I,
        fill: impl for<'a> FnOnce(&mut Transaction<'a>, &'a I) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.engine.write(input, |transaction, input| {
            let exists = transaction.batch.catalogue.databases.contains_key(&self.number);
            if exists { fill(transaction, input) } else { Ok(()) }
        })
    }
}
