//! The requests of replication. Ids travel in JSON bodies wherever CouchDB allows, since proxies decode `%2F`.

use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use datastructure::{DocId, History, RemoteBody, RemoteDoc, Rev, Seq, limits};
use hyper::Method;
use replicator::RemoteError;
use replicator::ports::{Change, Changes, CouchDb, Presence, Wanted};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use streaming_fetch::PageStyle;
use streaming_fetch::ports::ChangesFeed;
use tokio::time::Instant;

use crate::Database;
use crate::http::encoded;
use crate::lookup::FILTERED_IDS;
use crate::response::ANSWER_BYTES;
use crate::retry::too_large_if_cut;

#[async_trait]
impl CouchDb for Database {
    fn url(&self) -> &str {
        &self.0.url
    }

    async fn changes(
        &self,
        since: &Seq,
        limit: usize,
        wait: Option<Duration>,
    ) -> Result<Changes, RemoteError> {
        let feed =
            wait.map(|wait| format!("&feed=longpoll&timeout={}", wait.as_millis())).unwrap_or_default();
        let since = encoded(since.as_since()).to_string();
        let ask = |limit| {
            let url = format!(
                "{}/_changes?style=all_docs&since={since}&limit={limit}&seq_interval={limit}{feed}",
                self.url()
            );
            async move {
                let response =
                    self.send_to(Method::GET, &url, Bytes::new(), wait.unwrap_or_default()).await?;
                response.json(limits::DOCUMENT_BYTES).await
            }
        };
        let (FeedPage { results, last_seq, pending }, limit) = match wait {
            // Whoever waits on the feed has a backoff of its own, and must learn at once that it is offline.
            Some(_) => (ask(limit).await?, limit),
            None => self.0.http.retries.run_sized(&self.0.rows, limit, ask).await?,
        };
        let has_more = results.len() >= limit || pending != Some(0);
        let change = |FeedRow { id, changes, deleted }| Change {
            id,
            leaves: changes.into_iter().map(|leaf| leaf.rev).collect(),
            deleted,
        };
        Ok(Changes { rows: results.into_iter().map(change).collect(), last_seq, has_more })
    }

    async fn list(
        &self,
        start: &str,
        end: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(DocId, Rev)>, RemoteError> {
        #[derive(Deserialize)]
        struct Row {
            id: DocId,
            value: Leaf,
        }
        let key = |text: &str| encoded(&Value::from(text).to_string()).to_string();
        let end = end.map(|end| format!("&endkey={}&inclusive_end=false", key(end))).unwrap_or_default();
        let mut listed: Vec<(DocId, Rev)> = Vec::new();
        while listed.len() < limit {
            // A later part starts at the last id of the one before, which may have gone since.
            let last = listed.last().map(|(id, _)| id.clone());
            let (start, overlap) =
                (key(last.as_ref().map_or(start, DocId::as_str)), usize::from(last.is_some()));
            let ask = |count| {
                let path = format!("/_all_docs?startkey={start}{end}&limit={}", count + overlap);
                async move { self.send(Method::GET, &path, "").await?.json(limits::DOCUMENT_BYTES).await }
            };
            let (Rows::<Row> { rows }, count) =
                self.0.http.retries.run_sized(&self.0.rows, limit - listed.len(), ask).await?;
            let is_last = rows.len() < count + overlap;
            listed.extend(
                rows.into_iter()
                    .filter(|row| Some(&row.id) != last.as_ref())
                    .take(count)
                    .map(|row| (row.id, row.value.rev)),
            );
            if is_last {
                break;
            }
        }
        Ok(listed)
    }

    async fn lookup(&self, ids: &[DocId]) -> Result<Vec<Presence>, RemoteError> {
        let mut found = Vec::with_capacity(ids.len());
        while let ids @ [_, ..] = &ids[found.len()..] {
            let ask = |count| async move {
                match FILTERED_IDS.contains(&count) && self.0.has_quick_id_filter.load(Ordering::Relaxed) {
                    true => self.lookup_in_feed(&ids[..count]).await,
                    false => self.lookup_by_keys(&ids[..count]).await,
                }
            };
            found.extend(self.0.http.retries.run_sized(&self.0.rows, ids.len(), ask).await?.0);
        }
        Ok(found)
    }

    async fn fetch(&self, wanted: &[(DocId, Wanted)], ancestry: bool) -> Result<Vec<RemoteDoc>, RemoteError> {
        let ask = || async {
            self.bulk_get(wanted, ancestry).await.map_err(|error| too_large_if_cut(error, wanted.len()))
        };
        self.0.http.retries.run(ask).await
    }

    fn last_received(&self) -> Option<Instant> {
        *self.0.last_received.lock()
    }

    fn feed(&self) -> &dyn ChangesFeed {
        self
    }

    /// Continuous pages end promptly from CouchDB 3.4 on.
    async fn page_style(&self) -> PageStyle {
        // A proxy may hide the server's root.
        let welcome = self.server_json("/").await.unwrap_or_default();
        let numbers = welcome["version"].as_str().unwrap_or_default().split('.');
        let version: Vec<u32> = numbers.map_while(|number| number.parse().ok()).collect();
        if version[..] >= [3, 4][..] { PageStyle::Continuous } else { PageStyle::Normal }
    }
}

impl Database {
    async fn bulk_get(
        &self,
        wanted: &[(DocId, Wanted)],
        ancestry: bool,
    ) -> Result<Vec<RemoteDoc>, RemoteError> {
        #[derive(Serialize)]
        struct Request<'a> {
            docs: Vec<Item<'a>>,
        }
        #[derive(Serialize)]
        struct Item<'a> {
            id: &'a DocId,
            #[serde(skip_serializing_if = "Option::is_none")]
            rev: Option<&'a Rev>,
        }
        #[derive(Deserialize)]
        struct Answer {
            results: Vec<Found>,
        }
        #[derive(Deserialize)]
        struct Found {
            docs: Vec<Outcome>,
        }
        #[derive(Deserialize)]
        struct Outcome {
            ok: Option<RemoteDoc>,
            error: Option<Failed>,
        }
        /// The embedded server describes a revision whose body is damaged.
        #[derive(Deserialize)]
        struct Failed {
            error: String,
            id: Option<Value>,
            revisions: Option<History>,
            #[serde(default)]
            deleted: bool,
        }
        let docs = wanted.iter().map(|(id, wanted)| Item {
            id,
            rev: match wanted {
                Wanted::Leaves => None,
                Wanted::Revision(rev) => Some(rev),
            },
        });
        let request = serde_json::to_vec(&Request { docs: docs.collect() }).map_err(unencodable)?;
        let mut response = self
            .send(Method::POST, if ancestry { "/_bulk_get?revs=true" } else { "/_bulk_get" }, request)
            .await?;
        response.last_received = Some(self.0.last_received.clone());
        let Answer { results } =
            response.json(if wanted.len() > 1 { ANSWER_BYTES } else { limits::DOCUMENT_BYTES }).await?;

        let mut docs = Vec::with_capacity(wanted.len());
        for Outcome { ok, error } in results.into_iter().flat_map(|found| found.docs) {
            match error {
                Some(Failed { error, id: Some(Value::String(id)), revisions: Some(history), deleted })
                    if error == "damaged" =>
                {
                    docs.push(RemoteDoc {
                        id: DocId::new(id),
                        history,
                        tombstone: deleted,
                        body: RemoteBody::damaged(),
                    });
                }
                // A shard that timed out is reported here too, and must not pass for absence.
                Some(Failed { error, .. }) if !matches!(error.as_str(), "not_found" | "illegal_docid") => {
                    return Err(RemoteError::Busy { status: 500, retry_after: None });
                }
                _ => {}
            }
            docs.extend(ok);
        }
        Ok(docs)
    }
}

#[derive(Deserialize)]
pub(crate) struct FeedPage {
    pub results: Vec<FeedRow>,
    last_seq: Seq,
    pending: Option<u64>,
}

#[derive(Deserialize)]
pub(crate) struct FeedRow {
    pub id: DocId,
    pub changes: Vec<Leaf>,
    #[serde(default)]
    pub deleted: bool,
}

#[derive(Deserialize)]
pub(crate) struct Rows<R> {
    pub rows: Vec<R>,
}

#[derive(Deserialize)]
pub(crate) struct Leaf {
    pub rev: Rev,
    #[serde(default)]
    pub deleted: bool,
}

pub(crate) fn unencodable(_: serde_json::Error) -> RemoteError {
    RemoteError::Protocol("a request has no JSON form".to_owned())
}
