//! Copying metadata by listing ids. The feed has a row for every chunk that a database has ever held, and the server
//! reads each one even to leave it out. A listing skips them all.

use datastructure::{DocId, Family, Seq};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::batch::Batch;
use crate::page::PREPARING;
use crate::ports::Listing;
use crate::{Failure, PAGE_ROWS, Progress, StreamingFetch};

/// The ids that are not chunks lie on either side of `h:`.
const METADATA_RANGES: [(&str, Option<&str>); 2] = [("", Some("h:")), ("h;", None)];
/// Begins the checkpoint of an unfinished listing. The feed's start and the last id that was copied follow as JSON.
const UNFINISHED: &str = "listing ";

/// Where the changes feed must start, given any checkpoint of this crate. An unfinished listing has not moved it.
pub fn feed_start(checkpoint: Seq) -> Seq {
    if checkpoint.as_since().starts_with(UNFINISHED) { Seq::start() } else { checkpoint }
}

impl StreamingFetch<'_> {
    /// Copies every live document but chunks, and returns the checkpoint from which [`Self::run`] has the rest.
    /// After a failure or a drop, call it again with the last checkpoint. It does nothing once the feed has begun.
    ///
    /// A listing omits tombstoned documents, so name in `also` any that matter. Use it only on a database with a
    /// single copy: in a cluster, the copy that lists may be behind the one that gave the feed's start.
    pub async fn list(
        &self,
        listing: &dyn Listing,
        checkpoint: Seq,
        also: Vec<DocId>,
        mut report: impl FnMut(&Progress) + Send,
    ) -> Result<Seq, Failure> {
        let unfinished = checkpoint.as_since().strip_prefix(UNFINISHED);
        let (start, copied_to) = match unfinished.and_then(|json| serde_json::from_str(json).ok()) {
            Some(position) => position,
            None if unfinished.is_none() && checkpoint.as_since() != Seq::start().as_since() => {
                return Ok(checkpoint);
            }
            // It is noted first, so the feed repeats whatever changes during the listing.
            None => (self.probe(Seq::now()).await?.1.last_seq, DocId::new("")),
        };
        let [low, high] = METADATA_RANGES.map(|(start, end)| all_ids(listing, start, end));
        let (low, high) = tokio::try_join!(low, high)?;
        let mut ids = [low, high, also].concat();
        ids.retain(|id| *id > copied_to && id.family() != Family::Design);
        ids.sort();
        ids.dedup();

        let mut progress = Progress { rows: 0, bytes: 0, total: ids.len() as u64, target: start.clone() };
        let prepare = async |ids: &[DocId]| {
            let docs = self.decode_all(listing.leaves(ids).await?).await?;
            let position = serde_json::json!([start, ids.last()]);
            Ok(Batch {
                docs,
                seq: Some(Seq::new(format!("{UNFINISHED}{position}"))),
                rows: ids.len() as u64,
                bytes: 0,
            })
        };
        let batches: Vec<_> = ids.chunks(self.options.batch_docs.max(1)).map(&prepare).collect();
        let mut batches = stream::iter(batches).buffered(PREPARING);
        while let Some(batch) = batches.try_next().await? {
            progress.rows += batch.rows;
            self.store(batch).await?;
            report(&progress);
        }
        self.checkpoint(&start).await?;
        Ok(progress.target)
    }
}

async fn all_ids(listing: &dyn Listing, start: &str, end: Option<&str>) -> Result<Vec<DocId>, Failure> {
    let mut ids: Vec<DocId> = Vec::new();
    loop {
        let page = listing.ids(ids.last().map_or(start, DocId::as_str), end, PAGE_ROWS as usize).await?;
        let is_last = page.len() < PAGE_ROWS as usize;
        ids.extend(page);
        if is_last {
            return Ok(ids);
        }
    }
}
