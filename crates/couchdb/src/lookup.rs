//! Two ways to ask what the server holds under many ids.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use datastructure::DocId;
use hyper::Method;
use replicator::RemoteError;
use replicator::ports::Presence;
use serde::Deserialize;
use serde_json::json;

use crate::Database;
use crate::replication::{FeedPage, Leaf, Rows};
use crate::response::ANSWER_BYTES;

/// The numbers of ids for which the feed is quicker. With more, CouchDB reads it whole.
pub(crate) const FILTERED_IDS: RangeInclusive<usize> = 20..=1_000;

impl Database {
    /// It takes an eighth of the CPU of `_all_docs`, which opens each document by itself.
    pub(crate) async fn lookup_in_feed(&self, ids: &[DocId]) -> Result<Vec<Presence>, RemoteError> {
        let path = format!("/_changes?filter=_doc_ids&seq_interval={}", ids.len());
        let response = self.send(Method::POST, &path, json!({ "doc_ids": ids }).to_string()).await?;
        let FeedPage { results, .. } = response.json(ANSWER_BYTES).await?;
        let rows: HashMap<_, _> = results.iter().map(|row| (&row.id, row)).collect();
        let presence = |id| match rows.get(id).and_then(|row| Some((row.deleted, row.changes.first()?))) {
            Some((true, winner)) => Presence::Dead(winner.rev.clone()),
            Some((false, _)) => Presence::Live,
            None => Presence::Absent,
        };
        Ok(ids.iter().map(presence).collect())
    }

    pub(crate) async fn lookup_by_keys(&self, ids: &[DocId]) -> Result<Vec<Presence>, RemoteError> {
        #[derive(Deserialize)]
        struct Row {
            key: DocId,
            value: Option<Leaf>,
            error: Option<String>,
        }
        let response = self.send(Method::POST, "/_all_docs", json!({ "keys": ids }).to_string()).await?;
        let Rows::<Row> { rows } = response.json(ANSWER_BYTES).await?;
        if !rows.iter().map(|row| &row.key).eq(ids) {
            return Err(RemoteError::Protocol("_all_docs did not answer for each key in order".to_owned()));
        }
        let presence = |row: Row| match (row.value, row.error.as_deref()) {
            (Some(Leaf { rev, deleted: true }), _) => Ok(Presence::Dead(rev)),
            (Some(_), _) => Ok(Presence::Live),
            (None, Some("not_found")) => Ok(Presence::Absent),
            (None, _) => Err(RemoteError::Busy { status: 500, retry_after: None }),
        };
        rows.into_iter().map(presence).collect()
    }
}
