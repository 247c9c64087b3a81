//! Fast Fetch: `streaming-fetch`, with a session as its ports.

use std::num::NonZeroU64;
use std::sync::Arc;

use async_trait::async_trait;
use codec::{Codec, DecodeError};
use datastructure::{DocId, LocalDoc, RemoteDoc, Seq};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use streaming_fetch::ports::{BatchWriter, BoxError, Decoder, Listing, WriteResult};
use streaming_fetch::{Failure, Options, PAGE_ROWS, Progress, StreamingFetch};

use super::bulk::{Bulk, leaves};
use crate::task::blocking;
use crate::{Error, FullCopy, RemoteError, Session};

const BATCH_DOCS: usize = 1_000;

/// Returns where the feed ended.
pub(super) async fn run(bulk: &Bulk, session: &Session, copy: &FullCopy<'_>) -> Result<Seq, Error> {
    let writer = Writer { session, copy: Some(copy), saved: Mutex::default() };
    let mut fetch = streaming_fetch(bulk, &writer, true);
    let report = |Progress { rows, total, target, .. }: &Progress| {
        tracing::debug!(
            "fetched {rows} of about {total} rows, on the way to sequence {:.16}",
            target.as_since()
        );
        (copy.progress)(*rows, *total);
    };
    let listing = async {
        match copy.control.info.is_single_copy && !session.all_chunks {
            true => fetch.list(bulk, copy.from.clone(), copy.known.clone(), report).await,
            false => Ok(copy.from.clone()),
        }
    };
    let since;
    (since, fetch.options.page_style) = tokio::join!(listing, bulk.database.page_style());
    let mut since = since?;
    loop {
        writer.saved.lock().take();
        let failure = match fetch.run(since.clone(), report).await {
            Err(failure) if failure.retryable && failure.source.as_ref().is_some_and(is_cut_short) => failure,
            fetched => return Ok(fetched?.checkpoint),
        };
        // On a link that cuts every long answer, no page might ever end. With a sequence on each row, each piece of a
        // page moves the checkpoint, and the next piece need not wait for `rebuilder`'s pause.
        let had_interval = fetch.options.seq_interval.take().is_some();
        since = writer.saved.lock().take().or(had_interval.then_some(since)).ok_or(failure)?;
    }
}

fn is_cut_short(error: &BoxError) -> bool {
    matches!(error.downcast_ref(), Some(RemoteError::CutShort))
}

/// Copies all metadata that the server lists. What does not decode is set aside, and no checkpoint moves.
pub(super) async fn list(bulk: &Bulk, session: &Session) -> Result<(), Error> {
    let writer = Writer { session, copy: None, saved: Mutex::default() };
    streaming_fetch(bulk, &writer, false).list(bulk, Seq::start(), Vec::new(), |_| ()).await?;
    Ok(())
}

fn streaming_fetch<'a>(bulk: &'a Bulk, writer: &'a Writer, stops_at_damage: bool) -> StreamingFetch<'a> {
    let (chunks, seq_interval) = (writer.session.all_chunks, NonZeroU64::new(PAGE_ROWS));
    let options = Options { chunks, seq_interval, batch_docs: BATCH_DOCS, ..Options::default() };
    let decoder = Arc::new(Decoding { codec: writer.session.codec.clone(), stops_at_damage });
    StreamingFetch { feed: bulk.database.feed(), decoder, writer, options }
}

#[async_trait]
impl Listing for Bulk {
    async fn ids(&self, start: &str, end: Option<&str>, limit: usize) -> Result<Vec<DocId>, Failure> {
        Ok(self.database.list(start, end, limit).await?.into_iter().map(|(id, _)| id).collect())
    }

    async fn leaves(&self, ids: &[DocId]) -> Result<Vec<RemoteDoc>, Failure> {
        Ok(self.fetch(leaves(ids.iter().cloned())).try_concat().await?)
    }
}

struct Decoding {
    codec: Arc<Codec>,
    stops_at_damage: bool,
}

impl Decoder for Decoding {
    /// A document that is unencrypted, or that the server cannot read, is no sign of a wrong key. So it is always set
    /// aside, and its path is reported.
    fn decode(&self, doc: RemoteDoc) -> Result<LocalDoc, BoxError> {
        match self.codec.decode_or_set_aside(doc) {
            (doc, Some(DecodeError::Unencrypted | DecodeError::DamagedOnServer)) => Ok(doc),
            (_, Some(cause)) if self.stops_at_damage => Err(cause.into()),
            (doc, _) => Ok(doc),
        }
    }
}

struct Writer<'a> {
    session: &'a Session,
    copy: Option<&'a FullCopy<'a>>,
    /// The last checkpoint.
    saved: Mutex<Option<Seq>>,
}

#[async_trait]
impl BatchWriter for Writer<'_> {
    async fn write(&self, docs: Vec<LocalDoc>) -> Result<Vec<WriteResult>, BoxError> {
        let session = self.session.clone();
        blocking(move || session.receive(docs)).await?;
        Ok(Vec::new())
    }

    async fn checkpoint(&self, seq: &Seq) -> Result<(), BoxError> {
        let (Some(save), seq) = (self.copy.map(|copy| copy.save.clone()), seq.clone()) else { return Ok(()) };
        let position = seq.clone();
        blocking(move || save(position)).await?;
        *self.saved.lock() = Some(seq);
        Ok(())
    }
}
