use std::num::NonZeroU64;
use std::sync::Arc;

use datastructure::Seq;

use crate::framing::{Frame, Frames, Terminator};
use crate::ports::{BatchWriter, ChangesFeed, Decoder};
use crate::{Failure, FeedRequest, PageStyle, Stage, feed_start};

/// The most rows that one page asks for, unless chunks are left out.
pub const PAGE_ROWS: u64 = 10_000;
/// CouchDB's own default, which no page reaches. When a filtered page does reach its limit, its `last_seq` can lie
/// beyond a row that was never sent: a shard's next match is dropped, yet a rejected row behind it still counts.
const ALL_ROWS: u64 = 1_000_000_000_000_000;

/// A fetch and its collaborators.
pub struct StreamingFetch<'a> {
    /// Where rows come from.
    pub feed: &'a dyn ChangesFeed,
    /// Decrypts and decodes their documents.
    pub decoder: Arc<dyn Decoder>,
    /// Stores the documents and the checkpoint.
    pub writer: &'a dyn BatchWriter,
    /// The kind of page, and the size of batches.
    pub options: Options,
}

/// How to fetch. The defaults are upstream's.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How pages are asked for.
    pub page_style: PageStyle,
    /// Whether to fetch chunks as well. Without them, all rows come in one normal page, whatever the style.
    pub chunks: bool,
    /// Lets CouchDB leave out most rows' sequences, which about halves its work. A batch is checkpointed only if
    /// one of its rows carries a sequence, so [`PAGE_ROWS`] here means about one checkpoint a page.
    pub seq_interval: Option<NonZeroU64>,
    /// A batch ends at this many rows. It also bounds each call of [`ChangesFeed::revisions`].
    pub batch_docs: usize,
    /// A batch ends once its rows have this many bytes.
    pub batch_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        let page_style = PageStyle::default();
        Self { page_style, chunks: true, seq_interval: None, batch_docs: 100, batch_bytes: 2 << 20 }
    }
}

/// How far this run has come.
#[derive(Clone, Debug)]
pub struct Progress {
    /// Rows stored.
    pub rows: u64,
    /// Their size on the wire.
    pub bytes: u64,
    /// An estimate of all rows. It grows with new writes, and counts the chunks ahead even if they are left out.
    pub total: u64,
    /// Where the server stood at the start. It is for display only.
    pub target: Seq,
}

/// A completed fetch.
#[derive(Clone, Debug)]
pub struct Fetched {
    /// Where ordinary replication can carry on.
    pub checkpoint: Seq,
    /// Rows stored by this run.
    pub rows: u64,
}

impl StreamingFetch<'_> {
    /// Fetches everything after `since`. After a failure or a drop, run it again from the last checkpoint.
    pub async fn run(
        &self,
        since: Seq,
        mut report: impl FnMut(&Progress) + Send,
    ) -> Result<Fetched, Failure> {
        let mut since = feed_start(since);
        let Options { page_style, chunks, seq_interval, .. } = self.options;
        let (page_style, most_rows) =
            if chunks { (page_style, PAGE_ROWS) } else { (PageStyle::Normal, ALL_ROWS) };
        let continuous = page_style == PageStyle::Continuous;
        let target = self.probe(Seq::now()).await?.1.last_seq;
        let mut progress = Progress { rows: 0, bytes: 0, total: 0, target };
        loop {
            let (mut limit, mut row_promised) = (most_rows, false);
            // Normal pages need a probe only for the first estimate.
            if continuous || progress.rows == 0 {
                let (rows, Terminator { pending, .. }) = self.probe(since.clone()).await?;
                let no_count =
                    || Failure::terminal(Stage::Protocol, "the changes feed gave no pending count");
                let available = rows.saturating_add(pending.ok_or_else(no_count)?);
                if available == 0 {
                    break;
                }
                progress.total = progress.rows.saturating_add(available);
                report(&progress);
                // `pending` ignores the filter, so under one it promises nothing.
                row_promised = chunks;
                if continuous {
                    limit = available.min(PAGE_ROWS);
                }
            }

            let request =
                FeedRequest { style: page_style, since, limit, include_docs: true, chunks, seq_interval };
            let before = progress.rows;
            let committed = |rows, bytes| {
                progress.rows += rows;
                progress.bytes += bytes;
                progress.total = progress.total.max(progress.rows);
                report(&progress);
            };
            let Terminator { last_seq, pending } = self.page(&request, committed).await?;
            let rows = progress.rows - before;
            if rows == 0 && (row_promised || (chunks && pending.is_some_and(|pending| pending > 0))) {
                return Err(Failure::transient("the server announced changes but sent none"));
            }
            self.checkpoint(&last_seq).await?;
            since = last_seq;
            // A short normal page with nothing pending says all that a closing probe would.
            if rows == 0 || (!continuous && rows < limit && pending == Some(0)) {
                break;
            }
            progress.total = pending.map_or(progress.total, |pending| progress.rows.saturating_add(pending));
        }
        progress.total = progress.rows;
        report(&progress);
        Ok(Fetched { checkpoint: since, rows: progress.rows })
    }

    /// Asks for one row, since releases disagree on what `limit=0` means.
    pub(crate) async fn probe(&self, since: Seq) -> Result<(u64, Terminator), Failure> {
        let request = FeedRequest {
            style: PageStyle::Normal,
            since,
            limit: 1,
            include_docs: false,
            chunks: true,
            seq_interval: None,
        };
        let mut frames = Frames::open(self.feed, &request).await?;
        let mut rows = 0;
        loop {
            match frames.next().await? {
                Frame::Row(_) => rows += 1,
                Frame::End(terminator) => return Ok((rows, terminator)),
            }
        }
    }
}
