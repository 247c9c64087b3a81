use std::time::Duration;

use async_trait::async_trait;
use datastructure::{DocId, Fields, RemoteDoc, Rev, Seq};

use crate::RemoteError;
use crate::ports::{Changes, DatabaseInfo, Presence, Rejection, Remote, Wanted};

pub(crate) const PAUSES: [Duration; 4] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(3)];

/// A server that asks for a longer pause gets a visible failure in place of a silent wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A [`Remote`] that repeats a request after a transient failure, a few times. A refused account is never retried.
pub struct Retrying<R>(pub R);

/// Repeats one request as [`Retrying`] does.
pub async fn retry<T, F>(request: impl Fn() -> F) -> Result<T, RemoteError>
where
    F: Future<Output = Result<T, RemoteError>>,
{
    for pause in PAUSES {
        match request().await {
            Err(error) if error.is_transient() && error.retry_after() <= Some(LONGEST_PAUSE) => {
                tracing::debug!("{error}; trying again");
                tokio::time::sleep(error.retry_after().unwrap_or(pause)).await;
            }
            result => return result,
        }
    }
    request().await
}

#[async_trait]
impl<R: Remote> Remote for Retrying<R> {
    async fn info(&self) -> Result<DatabaseInfo, RemoteError> {
        retry(|| self.0.info()).await
    }

    async fn changes(
        &self,
        since: &Seq,
        limit: usize,
        wait: Option<Duration>,
    ) -> Result<Changes, RemoteError> {
        match wait {
            // Whoever waits on the feed has a backoff of its own, and must learn at once that it is offline.
            Some(_) => self.0.changes(since, limit, wait).await,
            None => retry(|| self.0.changes(since, limit, wait)).await,
        }
    }

    async fn list(
        &self,
        start: &str,
        end: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(DocId, Rev)>, RemoteError> {
        retry(|| self.0.list(start, end, limit)).await
    }

    async fn lookup(&self, ids: &[DocId]) -> Result<Vec<Presence>, RemoteError> {
        retry(|| self.0.lookup(ids)).await
    }

    async fn fetch(&self, wanted: &[(DocId, Wanted)], ancestry: bool) -> Result<Vec<RemoteDoc>, RemoteError> {
        retry(|| self.0.fetch(wanted, ancestry)).await
    }

    async fn store(&self, docs: &[RemoteDoc]) -> Result<Vec<Rejection>, RemoteError> {
        retry(|| self.0.store(docs)).await
    }

    async fn get(&self, id: &str) -> Result<Option<Fields>, RemoteError> {
        retry(|| self.0.get(id)).await
    }

    async fn put(&self, id: &str, doc: &Fields) -> Result<bool, RemoteError> {
        retry(|| self.0.put(id, doc)).await
    }
}
