//! Following the files to their new ids, after the passphrase or the obfuscation has changed.

use std::collections::HashMap;

use codec::Codec;
use datastructure::{DocId, VaultPath};
use reconciler::ports::Ledger;
use reconciler::{Intent, Record, Replaced};
use replicator::StorageError;
use replicator::ports::Replica;

use super::State;

impl State {
    /// Moves what the ledger knows of each file to the id that `codec` gives its path. It is safe to repeat.
    ///
    /// A `rekey` keeps every revision's id, so a record still tells an edit here from a file that is behind.
    pub(crate) fn follow_ids(&self, codec: &Codec) -> Result<(), StorageError> {
        if !codec.can_derive_ids() {
            return Ok(());
        }
        let mut pending: HashMap<_, _> = self.pending()?.into_iter().collect();
        for (old, record) in self.records()? {
            let intended = match &record.intent {
                Some(Intent::Upload(synced) | Intent::Write(synced)) => Some(synced),
                _ => None,
            };
            let Some(synced) = record.synced.as_ref().or(intended) else { continue };
            let Some(new) = self.new_id(codec, &old, &synced.path)? else { continue };
            if self.record(&new)?.synced.is_none() {
                self.store_record(&new, &Record { moved_to: None, ..record })?;
                self.set_pending(&new, &pending.remove(&old).unwrap_or_default())?;
            }
            self.set_pending(&old, &[])?;
            self.store_record(&old, &Record::default())?;
        }
        for (name, replaced) in self.replaced()? {
            if let Some(id) = self.new_id(codec, &replaced.id, &replaced.path)? {
                self.set_replaced(&name, Some(&Replaced { id, ..replaced }))?;
            }
        }
        self.forget_attachments_of_other_keys(codec)?;
        self.rename_in_history(|id, path| self.new_id(codec, id, path))
    }

    /// `None` if the old one still holds.
    fn new_id(&self, codec: &Codec, old: &DocId, path: &VaultPath) -> Result<Option<DocId>, StorageError> {
        let candidates = codec.doc_id_candidates(&path.prefixed());
        if candidates.contains(old) {
            return Ok(None);
        }
        for id in candidates {
            if self.tree(&id)?.winner().is_some() {
                return Ok(Some(id));
            }
        }
        Ok(Some(codec.doc_id(&path.prefixed())))
    }
}
