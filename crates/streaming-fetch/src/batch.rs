//! Turns raw rows into every leaf that they list, decoded and with its ancestry.

use std::collections::HashMap;
use std::sync::Arc;

use datastructure::{DocId, Family, History, LocalDoc, RemoteDoc, Rev, Seq};
use serde::Deserialize;

use crate::ports::Decoder;
use crate::{Failure, Stage, StreamingFetch};

/// Consecutive rows, ready to be written.
#[derive(Default)]
pub(crate) struct Batch {
    pub docs: Vec<LocalDoc>,
    /// The last sequence that a row carried.
    pub seq: Option<Seq>,
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Deserialize)]
struct Row {
    seq: Option<Seq>,
    id: DocId,
    changes: Vec<Leaf>,
    doc: Option<RemoteDoc>,
}

#[derive(Deserialize)]
struct Leaf {
    rev: Rev,
}

impl StreamingFetch<'_> {
    pub(crate) async fn prepare(&self, rows: Vec<Vec<u8>>) -> Result<Batch, Failure> {
        let (mut batch, wanted) = self.off_task(move |decoder| parse(rows, decoder)).await?;
        for wanted in wanted.chunks(self.options.batch_docs.max(1)) {
            let docs = self.feed.revisions(wanted).await?;
            require_all(wanted, &docs)?;
            batch.docs.extend(self.decode_all(docs).await?);
        }
        Ok(batch)
    }

    pub(crate) async fn decode_all(&self, docs: Vec<RemoteDoc>) -> Result<Vec<LocalDoc>, Failure> {
        self.off_task(move |decoder| docs.into_iter().map(|doc| decode(decoder, doc)).collect()).await
    }

    async fn off_task<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Decoder) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let decoder = Arc::clone(&self.decoder);
        let result = tokio::task::spawn_blocking(move || work(&*decoder)).await;
        result
            .map_err(|error| Failure::terminal(Stage::Decryption, "the decoder stopped").caused_by(error))?
    }
}

/// Decodes the bodies that suffice, and lists the revisions that must be fetched.
fn parse(rows: Vec<Vec<u8>>, decoder: &dyn Decoder) -> Result<(Batch, Vec<(DocId, Rev)>), Failure> {
    let (mut batch, mut wanted) = (Batch::default(), Vec::new());
    for raw in rows {
        let row: Row = serde_json::from_slice(&raw).map_err(|error| Failure::malformed("row", &error))?;
        if row.changes.is_empty() || row.doc.as_ref().is_some_and(|doc| doc.id != row.id) {
            return Err(
                Failure::terminal(Stage::Protocol, "the changes feed has a malformed row for").about(row.id)
            );
        }
        batch.rows += 1;
        batch.bytes += raw.len() as u64;
        batch.seq = row.seq.or(batch.seq);
        match (row.doc, row.changes.as_slice()) {
            _ if row.id.family() == Family::Design => {}
            // The feed never sends ancestry, and only a first revision has none to send.
            (Some(doc), [only]) if only.rev.generation() == 1 && only.rev == *doc.rev() => {
                batch.docs.push(decode(decoder, doc)?);
            }
            _ => wanted.extend(row.changes.into_iter().map(|leaf| (row.id.clone(), leaf.rev))),
        }
    }
    Ok((batch, wanted))
}

fn decode(decoder: &dyn Decoder, doc: RemoteDoc) -> Result<LocalDoc, Failure> {
    let id = doc.id.clone();
    let failure = || Failure::terminal(Stage::Decryption, "could not decrypt or decode the document");
    decoder.decode(doc).map_err(|error| failure().about(id).caused_by(error))
}

/// A listed leaf can be missing from a replica that lags, or be superseded and compacted since. Reading the feed
/// again settles both, whereas going on would let the checkpoint pass it.
fn require_all(wanted: &[(DocId, Rev)], docs: &[RemoteDoc]) -> Result<(), Failure> {
    let mut received: HashMap<&DocId, Vec<&History>> = HashMap::new();
    for doc in docs {
        received.entry(&doc.id).or_default().push(&doc.history);
    }
    for (id, rev) in wanted {
        let mut revs = received.get(id).into_iter().flatten().flat_map(|history| {
            history.revs().take_while(|ancestor| ancestor.generation() >= rev.generation())
        });
        if !revs.any(|received| received == *rev) {
            return Err(
                Failure::transient("the server listed but did not send a revision of").about(id.clone())
            );
        }
    }
    Ok(())
}
