//! The replica as peers read it.

use std::sync::Arc;

use datastructure::{DocId, Document, LocalDoc, Rev};
use local_store::{Database, Stored};
use replicator::StorageError;
use replicator::peers::ports::{Feed, Part, Row};

use super::replica::read;
use super::{State, tree_of};

/// Begins the name of a note. The notes are kept with the chunks, so that whatever discards those discards both.
const NOTE: &str = "peer/";

impl Feed for State {
    fn end(&self, part: Part) -> u64 {
        self.part(part).counts().seq
    }

    fn rows(&self, part: Part, since: u64, until: u64, limit: usize) -> Result<Vec<Row>, StorageError> {
        let row = |(id, Stored { seq, tree }): (DocId, Stored)| {
            let held =
                tree.leaves().into_iter().filter_map(|leaf| Some((leaf.rev.clone(), leaf.body?.size())));
            let (leaves, sizes): (Vec<_>, Vec<_>) = held.unzip();
            let deleted = tree.winner().is_some_and(|winner| winner.tombstone);
            Row { id, seq, leaves, deleted, bytes: sizes.iter().sum() }
        };
        let database = self.part(part);
        Ok(database
            .changes(since, until)
            .take(limit)
            .map(|change| change.map(row))
            .collect::<Result<_, _>>()?)
    }

    fn list_again(&self, id: &DocId) -> Result<(), StorageError> {
        Ok(self.database_of(id).touch(id)?)
    }

    fn revision(&self, id: &DocId, rev: &Rev) -> Result<Option<LocalDoc>, StorageError> {
        let database = self.database_of(id);
        let tree = tree_of(&database, id)?;
        let Some(node) = tree.get(rev) else { return Ok(None) };
        let document =
            |body| Document { id: id.clone(), history: tree.history(rev), tombstone: node.tombstone, body };
        Ok(read(&database, id, node)?.map(document))
    }

    fn notes(&self, prefix: &str) -> Result<Vec<String>, StorageError> {
        let prefix = format!("{NOTE}{prefix}");
        self.chunks().locals(&prefix).map(|note| Ok(note?.0[prefix.len()..].to_owned())).collect()
    }

    fn note(&self, name: &str) -> Result<Option<Vec<u8>>, StorageError> {
        Ok(self.chunks().local(&format!("{NOTE}{name}"))?)
    }

    fn set_note(&self, name: &str, note: Option<&[u8]>) -> Result<(), StorageError> {
        Ok(self.chunks().set_local(&format!("{NOTE}{name}"), note)?)
    }
}

impl State {
    fn part(&self, part: Part) -> Arc<Database> {
        match part {
            Part::Chunks => self.chunks(),
            Part::Metadata => self.metadata(),
        }
    }
}
