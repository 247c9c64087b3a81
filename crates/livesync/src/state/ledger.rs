//! What each file was last in step with, the pending paths, and the merge bases.

use std::collections::HashSet;

use codec::Piece;
use datastructure::{ChunkId, DocId, Entry};
use reconciler::ports::Ledger;
use reconciler::{ContentKey, Problem, RecentDeletions, Record, Replaced, likely_bases};
use replicator::StorageError;
use serde::de::DeserializeOwned;

use super::replica::read;
use super::{State, parse};

const RECORDS: &str = "record/";
const PENDING: &str = "pending/";
const REPLACED: &str = "replaced/";

impl Ledger for State {
    fn record(&self, id: &DocId) -> Result<Record, StorageError> {
        Ok(self.value(&format!("{RECORDS}{id}"))?.unwrap_or_default())
    }

    fn records(&self) -> Result<Vec<(DocId, Record)>, StorageError> {
        self.values(RECORDS)
    }

    fn set_record(&self, id: &DocId, record: &Record) -> Result<(), StorageError> {
        self.note_change(id, record)?;
        self.store_record(id, record)
    }

    fn replaced(&self) -> Result<Vec<(String, Replaced)>, StorageError> {
        Ok(self.values(REPLACED)?.into_iter().map(|(name, replaced)| (name.to_string(), replaced)).collect())
    }

    fn set_replaced(&self, name: &str, replaced: Option<&Replaced>) -> Result<(), StorageError> {
        self.set_value(&format!("{REPLACED}{name}"), replaced)
    }

    fn pending(&self) -> Result<Vec<(DocId, Vec<Problem>)>, StorageError> {
        self.values(PENDING)
    }

    fn is_pending(&self, id: &DocId) -> Result<bool, StorageError> {
        Ok(self.ledger.local(&format!("{PENDING}{id}"))?.is_some())
    }

    fn set_pending(&self, id: &DocId, problems: &[Problem]) -> Result<(), StorageError> {
        self.set_value(&format!("{PENDING}{id}"), (!problems.is_empty()).then_some(&problems))
    }

    fn recent_deletions(&self) -> Result<RecentDeletions, StorageError> {
        Ok(self.value("recent-deletions")?.unwrap_or_default())
    }

    fn set_recent_deletions(&self, deletions: &RecentDeletions) -> Result<(), StorageError> {
        self.set_value("recent-deletions", Some(deletions))
    }

    fn reconciled_up_to(&self) -> Result<u64, StorageError> {
        Ok(self.value("mark")?.unwrap_or(0))
    }

    fn set_reconciled_up_to(&self, mark: u64) -> Result<(), StorageError> {
        self.set_value("mark", Some(&mark))
    }

    fn has_base(&self, key: ContentKey) -> Result<bool, StorageError> {
        self.has_text(key)
    }

    fn base(&self, key: ContentKey) -> Result<Option<Vec<u8>>, StorageError> {
        self.text(key)
    }

    fn search_collected(
        &self,
        is_wanted: &dyn Fn(&ChunkId) -> bool,
        found: &mut dyn FnMut(Piece),
    ) -> Result<(), StorageError> {
        self.search_batches(is_wanted, found)
    }

    fn attachment_history_bytes(&self) -> u64 {
        self.attachment_limit()
    }

    fn keep_pieces(&self, pieces: &[Piece]) -> Result<(), StorageError> {
        self.put_chunks(pieces.iter().map(|piece| (&piece.id, &piece.chunk)))
    }

    fn save_bases(&self, bases: &[(ContentKey, Vec<u8>)]) -> Result<(), StorageError> {
        self.save_texts(bases)
    }
}

impl State {
    /// The path at which a document's file was last synced, or else its id. It names one that cannot be read.
    pub(crate) fn known_path(&self, id: &DocId) -> Result<String, StorageError> {
        Ok(self.record(id)?.synced.map_or(id.to_string(), |synced| synced.path.to_string()))
    }

    /// Replaces a record without noting a change of its file.
    pub(super) fn store_record(&self, id: &DocId, record: &Record) -> Result<(), StorageError> {
        self.set_value(&format!("{RECORDS}{id}"), Some(record).filter(|record| **record != Record::default()))
    }

    pub(super) fn values<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(DocId, T)>, StorageError> {
        let entry =
            |(name, bytes): (String, Vec<u8>)| Ok((DocId::new(&name[prefix.len()..]), parse(&bytes)?));
        self.ledger.locals(prefix).map(|pair| entry(pair?)).collect()
    }

    /// The content that a merge is likely to need, and that of the files on this disk.
    pub(super) fn wanted_bases(&self) -> Result<HashSet<ContentKey>, StorageError> {
        let (metadata, mut wanted) = (self.metadata(), HashSet::new());
        for document in metadata.documents("") {
            let (id, local_store::Stored { tree, .. }) = document?;
            let shown = self.record(&id)?.synced.and_then(|synced| tree.get(&synced.rev));
            for node in likely_bases(&tree).into_iter().filter_map(|rev| tree.get(rev)).chain(shown) {
                if let Some(Entry::File(file)) = read(&metadata, &id, node)? {
                    wanted.insert(ContentKey::of(&file));
                }
            }
        }
        Ok(wanted)
    }
}
