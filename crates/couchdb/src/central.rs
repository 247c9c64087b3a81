//! Requests about the database as a whole: its control documents, its writes and its life cycle.

use std::sync::atomic::Ordering;

use async_trait::async_trait;
use bytes::Bytes;
use datastructure::{DocId, Fields, RemoteDoc};
use hyper::{Method, StatusCode};
use replicator::ports::{CouchDb, DatabaseInfo, Rejection};
use replicator::{Central, RemoteError};
use serde::Deserialize;
use serde_json::Value;

use crate::Database;
use crate::http::encoded;
use crate::replication::unencodable;
use crate::response::{ANSWER_BYTES, Complaint};

/// A proxy may close the connection on a body that it finds too large. Below this size, assume another cause.
const SUSPECT_WRITE_BYTES: usize = 32 << 10;
/// A database with more design documents than this does not count as empty.
const DESIGN_DOCUMENTS: usize = 100;

#[async_trait]
impl Central for Database {
    async fn info(&self) -> Result<DatabaseInfo, RemoteError> {
        let info = self.read("").await?;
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
            ..DatabaseInfo::default()
        };
        // A replica's feed may lag. Before 3.3, which brought the start time, more than 100 ids make it read every row.
        self.0.has_quick_id_filter.store(info.is_single_copy && info.started.is_some(), Ordering::Relaxed);
        Ok(info)
    }

    async fn own_documents(&self) -> Result<u64, RemoteError> {
        Ok(self.list("_design/", Some("_design0"), DESIGN_DOCUMENTS).await?.len() as u64)
    }

    async fn get(&self, id: &str) -> Result<Option<Fields>, RemoteError> {
        let ask = || async {
            let response = self.send(Method::GET, &document_path(id), "").await?;
            if response.status != StatusCode::NOT_FOUND {
                return response.json(ANSWER_BYTES).await.map(Some);
            }
            match response.failure().await {
                (_, Some(reason)) if reason == "missing" || reason == "deleted" => Ok(None),
                (error, _) => Err(error),
            }
        };
        self.0.http.retries.run(ask).await
    }

    async fn put(&self, id: &str, doc: &Fields) -> Result<bool, RemoteError> {
        let body = serde_json::to_vec(doc).map_err(unencodable)?;
        self.change(Method::PUT, &document_path(id), body.into(), Some(StatusCode::CONFLICT)).await
    }

    async fn store(&self, mut docs: &[RemoteDoc]) -> Result<Vec<Rejection>, RemoteError> {
        let mut rejections = Vec::new();
        while !docs.is_empty() {
            let (count, rejected) = match self.0.http.retries.run(|| self.bulk_docs(docs)).await {
                Err(RemoteError::TooLarge) => continue,
                stored => stored?,
            };
            rejections.extend(rejected);
            docs = &docs[count..];
        }
        Ok(rejections)
    }

    async fn is_admin(&self) -> Result<bool, RemoteError> {
        let session = self.0.http.retries.run(|| self.server_json("/_session")).await?;
        Ok(session["userCtx"]["roles"].as_array().is_some_and(|roles| roles.contains(&"_admin".into())))
    }

    async fn create(&self) -> Result<bool, RemoteError> {
        self.change(Method::PUT, "", Bytes::new(), Some(StatusCode::PRECONDITION_FAILED)).await
    }

    async fn delete(&self) -> Result<(), RemoteError> {
        self.change(Method::DELETE, "", Bytes::new(), None).await.map(drop)
    }

    async fn security(&self) -> Result<Value, RemoteError> {
        self.read("/_security").await
    }

    async fn set_security(&self, security: &Value) -> Result<(), RemoteError> {
        self.change(Method::PUT, "/_security", security.to_string().into(), None).await.map(drop)
    }

    async fn compact(&self) -> Result<(), RemoteError> {
        self.change(Method::POST, "/_compact", Bytes::new(), None).await.map(drop)
    }
}

impl Database {
    async fn read(&self, path: &str) -> Result<Value, RemoteError> {
        let ask = || async { self.send(Method::GET, path, "").await?.json(ANSWER_BYTES).await };
        self.0.http.retries.run(ask).await
    }

    /// Sends a request that changes something. It gives `false` if the server answers with `declined`.
    async fn change(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        declined: Option<StatusCode>,
    ) -> Result<bool, RemoteError> {
        let ask = || async {
            let response = self.send(method.clone(), path, body.clone()).await?;
            if Some(response.status) == declined { Ok(false) } else { response.accept().await.map(|()| true) }
        };
        self.0.http.retries.run(ask).await
    }

    /// Sends as many of `docs` as one request may hold, and tells how many those were and which were rejected.
    async fn bulk_docs(&self, docs: &[RemoteDoc]) -> Result<(usize, Vec<Rejection>), RemoteError> {
        #[derive(Deserialize)]
        struct Row {
            id: DocId,
            #[serde(flatten)]
            complaint: Option<Complaint>,
        }
        let (request, count) = request_for(docs, self.0.write_bytes.get())?;
        let size = request.len();
        let ask = async {
            self.send(Method::POST, "/_bulk_docs", request).await?.json::<Vec<Row>>(ANSWER_BYTES).await
        };
        match ask.await {
            Ok(rows) => {
                self.0.write_bytes.grow();
                let rejection = |row: Row| Some(Rejection { id: row.id, reason: row.complaint?.text() });
                Ok((count, rows.into_iter().filter_map(rejection).collect()))
            }
            Err(RemoteError::TooLarge) if count == 1 => {
                let reason = format!("the server or a proxy refuses a document of {size} bytes");
                Ok((1, vec![Rejection { id: docs[0].id.clone(), reason }]))
            }
            Err(error) => {
                let is_dropped =
                    matches!(error, RemoteError::Unreachable(_)) && count > 1 && size > SUSPECT_WRITE_BYTES;
                if is_dropped || matches!(error, RemoteError::TooLarge) {
                    self.0.write_bytes.halve(size);
                    return Err(RemoteError::TooLarge);
                }
                Err(error)
            }
        }
    }
}

/// A request with as many of `docs` as fit in `limit` bytes, and at least one.
fn request_for(docs: &[RemoteDoc], limit: usize) -> Result<(Vec<u8>, usize), RemoteError> {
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
