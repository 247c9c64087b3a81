//! The requests of Fast Fetch. Each is retried by itself: a page takes many, so on a link that fails now and then
//! no attempt might reach a checkpoint.

use std::sync::Arc;

use async_trait::async_trait;
use datastructure::{DocId, RemoteDoc, Rev};
use futures_util::{StreamExt, stream};
use hyper::Method;
use replicator::leaves_of;
use streaming_fetch::ports::{BoxError, ChangesFeed, Response};
use streaming_fetch::{Failure, FeedRequest};

use crate::Database;
use crate::response::web_page;

/// Enough to tell a web page from JSON.
const FIRST_BYTES: usize = 16;
const READ_BYTES: usize = 64 << 10;

#[async_trait]
impl ChangesFeed for Database {
    async fn changes(&self, request: &FeedRequest) -> Result<Response, Failure> {
        let method = if request.body().is_some() { Method::POST } else { Method::GET };
        let path = format!("/_changes?{}", request.query());
        let open = || async {
            let response = self.send(method.clone(), &path, request.body().unwrap_or_default()).await?;
            let (status, retry_after) = (response.status.as_u16(), response.retry_after());
            if status != 200 {
                return Err(response.failure().await.0);
            }
            let (first, rest) = response.read(FIRST_BYTES).await?;
            if first.trim_ascii_start().starts_with(b"<") {
                return Err(web_page());
            }
            let rest = stream::try_unfold(rest, |response| async {
                let Some(response) = response else { return Ok(None) };
                let (bytes, rest) = response.read(READ_BYTES).await?;
                Ok::<_, BoxError>(Some((bytes.into(), rest)))
            });
            Ok(Response { status, retry_after, body: Box::pin(stream::iter([Ok(first.into())]).chain(rest)) })
        };
        Ok(self.0.http.retries.run(open).await?)
    }

    async fn revisions(&self, wanted: &[(DocId, Rev)]) -> Result<Vec<RemoteDoc>, Failure> {
        // The present leaves stand in for those that the row named.
        let mut ids: Vec<_> = wanted.iter().map(|(id, _)| id.clone()).collect();
        ids.dedup();
        Ok(leaves_of(Arc::new(self.clone()), &ids).await?)
    }
}
