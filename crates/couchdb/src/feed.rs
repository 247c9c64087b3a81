//! The requests of Fast Fetch. Each is retried by itself: a page takes many, so on a link that fails now and then
//! no attempt might reach a checkpoint.

use std::sync::Arc;

use async_trait::async_trait;
use datastructure::{DocId, RemoteDoc, Rev};
use futures_util::stream;
use hyper::Method;
use replicator::{leaves_of, retry};
use streaming_fetch::ports::{BoxError, ChangesFeed, Response};
use streaming_fetch::{Failure, FeedRequest};

use crate::Database;

const READ_BYTES: usize = 64 << 10;

#[async_trait]
impl ChangesFeed for Database {
    async fn changes(&self, request: &FeedRequest) -> Result<Response, Failure> {
        let method = if request.body().is_some() { Method::POST } else { Method::GET };
        let path = format!("/_changes?{}", request.query());
        let open = || async {
            let response = self.send(method.clone(), &path, request.body().unwrap_or_default()).await?;
            let is_busy = Failure::from_status(response.status.as_u16(), None).retryable;
            if is_busy { Err(response.failure().await.0) } else { Ok(response) }
        };
        let response = retry(open).await?;
        let (status, retry_after) = (response.status.as_u16(), response.retry_after());
        let body = stream::try_unfold(Some(response), |response| async {
            let Some(response) = response else { return Ok(None) };
            let (bytes, rest) = response.read(READ_BYTES).await?;
            Ok::<_, BoxError>(Some((bytes.into(), rest)))
        });
        Ok(Response { status, retry_after, body: Box::pin(body) })
    }

    async fn revisions(&self, wanted: &[(DocId, Rev)]) -> Result<Vec<RemoteDoc>, Failure> {
        // The present leaves stand in for those that the row named.
        let mut ids: Vec<_> = wanted.iter().map(|(id, _)| id.clone()).collect();
        ids.dedup();
        Ok(leaves_of(Arc::new(self.clone()), &ids).await?)
    }
}
