//! Answers, whole or a page at a time.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use local_store::Database;
use serde::Serialize;
use serde_json::Value;

use super::{Refusal, Result};
use crate::app::App;
use crate::catalogue::Db;

/// A page ends with the row that passes this size. Each slow reader keeps one in memory.
const PAGE_BYTES: usize = 64 << 10;
/// Writers wait while a page is read, so it also ends after looking at this many documents.
const PAGE_DOCUMENTS: usize = 2_000;

pub type Reply = hyper::Response<UnsyncBoxBody<Bytes, Refusal>>;

pub fn json(status: StatusCode, value: &Value) -> Reply {
    whole(status, format!("{value}\n").into())
}

pub fn whole(status: StatusCode, bytes: Vec<u8>) -> Reply {
    with_body(status, Full::from(bytes).map_err(|never| match never {}).boxed_unsync())
}

/// An error cuts the connection, so that a client cannot take part of an answer for all of it.
pub fn streamed(pages: impl Stream<Item = Result<Vec<u8>>> + Send + 'static) -> Reply {
    with_body(StatusCode::OK, StreamBody::new(pages.map_ok(|page| Frame::data(page.into()))).boxed_unsync())
}

fn with_body(status: StatusCode, body: UnsyncBoxBody<Bytes, Refusal>) -> Reply {
    let mut reply = Reply::new(body);
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

/// Answers with the rows that `fill` writes, between `open` and `close`. `fill` is called for each page, as
/// fast as the client reads, until it returns `true`.
pub async fn paged<F>(app: &Arc<App>, db: Arc<Db>, open: &str, close: &'static str, fill: F) -> Result<Reply>
where
    F: FnMut(&Database, &mut Page) -> Result<bool> + Send + 'static,
{
    let app = app.clone();
    let next = move |(mut fill, mut page): (F, Page)| {
        let (app, db) = (app.clone(), db.clone());
        async move {
            let read = app.read(&db, move |database| {
                let is_last = fill(database, &mut page)?;
                page.text(if is_last { close } else { "" });
                Ok((page.take(), (!is_last).then_some((fill, page))))
            });
            read.await
        }
    };
    let mut page = Page::default();
    page.text(open);
    match next((fill, page)).await? {
        (first, None) => Ok(whole(StatusCode::OK, first)),
        (first, rest) => {
            let rest = stream::try_unfold(rest, move |state| {
                let page = state.map(&next);
                async { if let Some(page) = page { page.await.map(Some) } else { Ok(None) } }
            });
            Ok(streamed(stream::iter([Ok(first)]).chain(rest)))
        }
    }
}

/// The part of an answer's JSON that is not yet sent. Stored bodies are copied into it unparsed.
#[derive(Default)]
pub struct Page {
    bytes: Vec<u8>,
    looked_at: usize,
    has_rows: bool,
}

impl Page {
    /// Call it once before each document: it also counts them.
    pub fn is_full(&mut self) -> bool {
        self.looked_at += 1;
        self.bytes.len() >= PAGE_BYTES || self.looked_at > PAGE_DOCUMENTS
    }

    /// Begins an element of the answer's array.
    pub fn row(&mut self) -> &mut Self {
        let is_first = !std::mem::replace(&mut self.has_rows, true);
        self.text(if is_first { "" } else { ",\n" })
    }

    pub fn text(&mut self, json: impl AsRef<[u8]>) -> &mut Self {
        // Reserving room for the end of the row avoids copying a large body again.
        self.bytes.reserve(json.as_ref().len() + 256);
        self.bytes.extend_from_slice(json.as_ref());
        self
    }

    pub fn value(&mut self, value: &impl Serialize) -> &mut Self {
        // Only a map whose keys are not text can fail, and no answer has one.
        let _ = serde_json::to_writer(&mut self.bytes, value);
        self
    }

    pub fn take(&mut self) -> Vec<u8> {
        self.looked_at = 0;
        // A slow reader may keep it for long.
        self.bytes.shrink_to_fit();
        std::mem::take(&mut self.bytes)
    }
}
