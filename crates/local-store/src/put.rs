//! Adding revisions. Each goes into the log with only the ancestry that its tree lacks, so it costs its own size.

use datastructure::{DocId, Document, History, RevTree};

use crate::record::{Extent, Record};
use crate::{Body, Database, StoreError};

/// A record names this many more ancestors than it must. If the previous record is lost in a gap, the tree then stays
/// connected, and an old revision does not come back as a leaf.
const SPARE_ANCESTORS: usize = 1;

impl Database {
    /// Adds revisions as CouchDB does with `new_edits: false`. Repeating it changes nothing, except that it replaces
    /// a damaged body.
    pub fn put(&self, docs: &[Document<impl AsRef<[u8]>>]) -> Result<(), StoreError> {
        if docs.is_empty() {
            return Ok(());
        }
        // Checksums are computed before other writers have to wait.
        let extents = docs.iter().map(|doc| Ok((doc, Extent::of(doc.body.as_ref())?)));
        let mut docs = extents.collect::<Result<Vec<_>, StoreError>>()?;
        docs.sort_by_key(|(doc, _)| &doc.id);
        let database = self.number;
        self.write(&docs[..], |transaction, docs| {
            for revisions in docs.chunk_by(|(one, _), (other, _)| one.id == other.id) {
                let id = &revisions[0].0.id;
                let tree = &transaction.batch.document(database, id.clone())?.tree;
                let were_held = revisions.iter().map(|(doc, _)| self.holds(tree, doc));
                for (&(doc, extent), was_held) in
                    revisions.iter().zip(were_held.collect::<Result<Vec<_>, _>>()?)
                {
                    let tree = &transaction.batch.document(database, id.clone())?.tree;
                    let node = tree.get(doc.rev());
                    // A held revision that the tree has since forgotten would come back as a leaf without a body.
                    if was_held == Some(true) && node.is_none() {
                        continue;
                    }
                    let needs_body = was_held == Some(false) || node.is_none_or(|node| node.body.is_none());
                    let Some(ancestors) = new_ancestry(tree, &doc.history).or(needs_body.then_some(0)) else {
                        continue;
                    };
                    let record = Record::Revision {
                        database,
                        id: id.clone(),
                        seq: transaction.next_seq(database),
                        history: doc.history.truncated(ancestors + SPARE_ANCESTORS),
                        tombstone: doc.tombstone,
                        body: needs_body.then_some(extent),
                    };
                    transaction.add(record, if needs_body { doc.body.as_ref() } else { &[] })?;
                }
            }
            Ok(())
        })
    }

    /// Gives a document a new sequence number, and changes nothing else.
    pub fn touch(&self, id: &DocId) -> Result<(), StoreError> {
        let database = self.number;
        self.write(id, |transaction, id| {
            let tree = &transaction.batch.document(database, id.clone())?.tree;
            let Some(winner) = tree.winner() else { return Ok(()) };
            let (history, tombstone) =
                (tree.history(&winner.rev).truncated(SPARE_ANCESTORS), winner.tombstone);
            let seq = transaction.next_seq(database);
            transaction
                .add(Record::Revision { database, id: id.clone(), seq, history, tombstone, body: None }, &[])
        })
    }

    /// Whether the body that the tree holds for this revision is intact, if it holds one.
    fn holds<B>(&self, tree: &RevTree<Body>, doc: &Document<B>) -> Result<Option<bool>, StoreError> {
        let Some(body) = tree.get(doc.rev()).and_then(|node| node.body) else { return Ok(None) };
        Ok(Some(self.engine.log.read(body)?.is_some_and(|bytes| body.extent.matches(&bytes))))
    }
}

/// How many ancestors the record must name to add all that the tree lacks, or `None` if it lacks nothing.
fn new_ancestry(tree: &RevTree<Body>, history: &History) -> Option<usize> {
    let (mut revs, mut needed) = (history.revs().enumerate().peekable(), None);
    while let Some((depth, rev)) = revs.next() {
        let node = tree.get(&rev);
        match (node.and_then(|node| node.parent.as_ref()), revs.peek()) {
            // The tree keeps the parent that it knows, and reads no further.
            (Some(known), Some((_, parent))) if known != parent => break,
            (None, Some(_)) => needed = Some(depth + 1),
            (None, None) if node.is_none() => needed = Some(depth),
            _ => {}
        }
    }
    needed
}
