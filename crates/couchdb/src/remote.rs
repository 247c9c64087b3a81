//! The requests of replication. Ids travel in JSON bodies wherever CouchDB allows, since proxies decode `%2F`.

use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use datastructure::{DocId, Fields, History, RemoteBody, RemoteDoc, Rev, Seq, limits};
use hyper::{Method, StatusCode};
use replicator::RemoteError;
use replicator::ports::{Change, Changes, DatabaseInfo, Presence, Rejection, Remote, Wanted};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Database;
use crate::database::encoded;
use crate::lookup::FILTERED_IDS;
use crate::response::{ANSWER_BYTES, Complaint};

/// A proxy may close the connection on a body that it finds too large. Below this size, assume another cause.
const SUSPECT_WRITE_BYTES: usize = 256 << 10;

#[async_trait]
impl Remote for Database {
    async fn info(&self) -> Result<DatabaseInfo, RemoteError> {
        let info: Value = self.send(Method::GET, "", "").await?.json(ANSWER_BYTES).await?;
        let number = |pointer| info.pointer(pointer).and_then(Value::as_u64);
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let no_database = || RemoteError::NotCouchDb("that address is no database".to_owned());
        let info = DatabaseInfo {
            documents: number("/doc_count").ok_or_else(no_database)?,
            tombstones: number("/doc_del_count").unwrap_or(0),
            update_seq: info.get("update_seq").map(text).ok_or_else(no_database)?,
            started: info.get("instance_start_time").map(text).filter(|time| time != "0"),
            is_single_copy: number("/cluster/n") == Some(1),
            file_bytes: number("/sizes/file").unwrap_or(0),
            active_bytes: number("/sizes/active").unwrap_or(0),
            is_compacting: info["compact_running"] == true,
        };
        // A replica's feed may lag. Before 3.3, which brought the start time, more than 100 ids make it read every row.
        self.0.has_quick_id_filter.store(info.is_single_copy && info.started.is_some(), Ordering::Relaxed);
        Ok(info)
    }

    async fn changes(
        &self,
        since: &Seq,
        limit: usize,
        wait: Option<Duration>,
    ) -> Result<Changes, RemoteError> {
        let feed =
            wait.map(|wait| format!("&feed=longpoll&timeout={}", wait.as_millis())).unwrap_or_default();
        let since = encoded(since.as_since());
        let url = format!(
            "{}/_changes?style=all_docs&since={since}&limit={limit}&seq_interval={limit}{feed}",
            self.url()
        );
        let response = self.send_to(Method::GET, &url, Bytes::new(), wait.unwrap_or_default()).await?;
        let FeedPage { results, last_seq, pending } = response.json(limits::DOCUMENT_BYTES).await?;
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
        let path = format!("/_all_docs?startkey={}{end}&limit={limit}", key(start));
        let Rows::<Row> { rows } =
            self.send(Method::GET, &path, "").await?.json(limits::DOCUMENT_BYTES).await?;
        Ok(rows.into_iter().map(|row| (row.id, row.value.rev)).collect())
    }

    async fn lookup(&self, ids: &[DocId]) -> Result<Vec<Presence>, RemoteError> {
        if FILTERED_IDS.contains(&ids.len()) && self.0.has_quick_id_filter.load(Ordering::Relaxed) {
            self.lookup_in_feed(ids).await
        } else {
            self.lookup_by_keys(ids).await
        }
    }

    async fn fetch(&self, wanted: &[(DocId, Wanted)], ancestry: bool) -> Result<Vec<RemoteDoc>, RemoteError> {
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
        let response = self
            .send(Method::POST, if ancestry { "/_bulk_get?revs=true" } else { "/_bulk_get" }, request)
            .await?;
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

    async fn store(&self, mut docs: &[RemoteDoc]) -> Result<Vec<Rejection>, RemoteError> {
        #[derive(Deserialize)]
        struct Row {
            id: DocId,
            #[serde(flatten)]
            complaint: Option<Complaint>,
        }
        let write_bytes = &self.0.write_bytes;
        let mut rejections = Vec::new();
        let mut most_docs = usize::MAX;
        while let Some(first) = docs.first() {
            let (request, count) =
                bulk_docs(&docs[..most_docs.min(docs.len())], write_bytes.load(Ordering::Relaxed))?;
            let size = request.len();
            match async {
                self.send(Method::POST, "/_bulk_docs", request).await?.json::<Vec<Row>>(ANSWER_BYTES).await
            }
            .await
            {
                Ok(rows) => rejections.extend(
                    rows.into_iter()
                        .filter_map(|row| Some(Rejection { id: row.id, reason: row.complaint?.text() })),
                ),
                Err(RemoteError::TooLarge) if count == 1 => {
                    let reason = format!("the server or a proxy refuses a document of {size} bytes");
                    rejections.push(Rejection { id: first.id.clone(), reason });
                }
                Err(RemoteError::TooLarge) => {
                    write_bytes.fetch_min(SUSPECT_WRITE_BYTES.max(size / 2), Ordering::Relaxed);
                    most_docs = count / 2;
                    continue;
                }
                Err(RemoteError::Unreachable(_)) if count > 1 && size > 2 * SUSPECT_WRITE_BYTES => {
                    write_bytes.fetch_min(size / 2, Ordering::Relaxed);
                    continue;
                }
                Err(error) => return Err(error),
            }
            (docs, most_docs) = (&docs[count..], most_docs.saturating_mul(2));
        }
        Ok(rejections)
    }

    async fn get(&self, id: &str) -> Result<Option<Fields>, RemoteError> {
        let response = self.send(Method::GET, &document_path(id), "").await?;
        if response.status != StatusCode::NOT_FOUND {
            return response.json(ANSWER_BYTES).await.map(Some);
        }
        match response.failure().await {
            (_, Some(reason)) if reason == "missing" || reason == "deleted" => Ok(None),
            (error, _) => Err(error),
        }
    }

    async fn put(&self, id: &str, doc: &Fields) -> Result<bool, RemoteError> {
        let response =
            self.send(Method::PUT, &document_path(id), serde_json::to_vec(doc).map_err(unencodable)?).await?;
        if response.status == StatusCode::CONFLICT {
            Ok(false)
        } else {
            response.accept().await.map(|()| true)
        }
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

/// A request with as many of `docs` as fit in `limit` bytes, and at least one.
fn bulk_docs(docs: &[RemoteDoc], limit: usize) -> Result<(Vec<u8>, usize), RemoteError> {
    let mut request = br#"{"new_edits":false,"docs":["#.to_vec();
    let mut count = 0;
    for doc in docs {
        let before = request.len();
        serde_json::to_writer(&mut request, doc).map_err(unencodable)?;
        request.push(b',');
        if count > 0 && request.len() > limit {
            request.truncate(before);
            break;
        }
        count += 1;
    }
    request.pop();
    request.extend_from_slice(b"]}");
    Ok((request, count))
}

fn document_path(id: &str) -> String {
    match id.strip_prefix("_local/") {
        Some(name) => format!("/_local/{}", encoded(name)),
        None => format!("/{}", encoded(id)),
    }
}

fn unencodable(_: serde_json::Error) -> RemoteError {
    RemoteError::Protocol("a request has no JSON form".to_owned())
}
