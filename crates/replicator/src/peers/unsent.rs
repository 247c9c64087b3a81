//! The changes made here that no peer has yet, and when a peer was last synced with.

use std::collections::HashSet;

use datastructure::{DocId, Family, LocalDoc};

use super::feed::Position;
use super::ports::Part;
use super::{Home, Peers, Shared};
use crate::{Error, Session, StorageError};

/// Begins the note on a document that was changed here.
const UNSENT: &str = "unsent/";
const EXCHANGED_AT: &str = "exchanged-at";

impl Peers {
    /// The documents with a change that was made here, and that no peer has pulled. It asks nobody.
    pub fn unsent(&self) -> Result<Vec<DocId>, Error> {
        Ok(self.0.home()?.feed.notes(UNSENT)?.into_iter().map(DocId::new).collect())
    }

    /// When a pull from a peer was last completed, in Unix milliseconds.
    pub fn exchanged_at(&self) -> Result<Option<i64>, Error> {
        Ok(self.0.home()?.note(EXCHANGED_AT)?)
    }
}

impl Shared {
    pub(super) fn note_exchange(&self) -> Result<(), Error> {
        Ok(self.home()?.set_note(EXCHANGED_AT, &(self.options.clock)())?)
    }
}

impl Home {
    /// Stores this device's own revisions. The notes go first, so that no crash leaves one without. It blocks.
    pub(super) fn store_own(&self, session: &Session, docs: Vec<LocalDoc>) -> Result<(), StorageError> {
        let _turn = self.unsent.lock();
        for doc in docs.iter().filter(|doc| matches!(doc.id.family(), Family::Metadata(_))) {
            self.feed.set_note(&format!("{UNSENT}{}", doc.id), Some(&[]))?;
        }
        session.store(docs)
    }

    /// A peer has everything up to `place`. It blocks.
    pub(super) fn note_pulled(&self, place: Position) -> Result<(), StorageError> {
        let turn = self.unsent.lock();
        let mut ids = self.feed.notes(UNSENT)?;
        if ids.is_empty() {
            return Ok(());
        }
        let end = self.feed.end(Part::Metadata);
        let later = self.feed.rows(Part::Metadata, place.metadata.min(end), end, usize::MAX)?;
        let later: HashSet<_> = later.iter().map(|row| row.id.as_str()).collect();
        ids.retain(|id| !later.contains(id.as_str()));
        ids.iter().try_for_each(|id| self.feed.set_note(&format!("{UNSENT}{id}"), None))?;
        drop(turn);
        self.member.replica.flush()
    }
}
