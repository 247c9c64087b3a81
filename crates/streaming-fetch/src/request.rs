use std::num::NonZeroU64;

use datastructure::Seq;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Selecting by `type` instead would also drop every bare tombstone.
const ALL_BUT_CHUNKS: &str = r#"{"selector":{"_id":{"$not":{"$regex":"^h:"}}}}"#;

/// How a page is asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PageStyle {
    /// A one-row probe, then a finite `feed=continuous`. Before CouchDB 3.4 such a page idles for a second, and
    /// stays open for as long as someone keeps writing.
    #[default]
    Continuous,
    /// `feed=normal`, parsed as it streams. It ends promptly on every release.
    Normal,
}

/// One request to `_changes`.
#[derive(Clone, Debug)]
pub struct FeedRequest {
    /// The kind of feed.
    pub style: PageStyle,
    /// Where it starts.
    pub since: Seq,
    /// The most rows that it may return.
    pub limit: u64,
    /// Whether rows carry the winner's body.
    pub include_docs: bool,
    /// Whether chunks are listed.
    pub chunks: bool,
    /// How often a row carries its sequence, if not always.
    pub seq_interval: Option<NonZeroU64>,
}

impl FeedRequest {
    /// What follows `_changes?`, percent-encoded.
    pub fn query(&self) -> String {
        let Self { limit, include_docs, .. } = self;
        let feed = match self.style {
            // A heartbeat would override the timeout, and the page would never end on CouchDB 3.2.
            PageStyle::Continuous => "continuous&timeout=1000",
            PageStyle::Normal => "normal",
        };
        let since = utf8_percent_encode(self.since.as_since(), RESERVED);
        let filter = if self.chunks { "" } else { "&filter=_selector" };
        let interval = self.seq_interval.map(|rows| format!("&seq_interval={rows}")).unwrap_or_default();
        format!(
            "feed={feed}&style=all_docs&since={since}&limit={limit}&include_docs={include_docs}{filter}{interval}"
        )
    }

    /// The JSON to `POST`. Without one, the request is a `GET`.
    pub fn body(&self) -> Option<&'static str> {
        (!self.chunks).then_some(ALL_BUT_CHUNKS)
    }
}
