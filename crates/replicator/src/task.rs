//! Work that overlaps with the caller's, and ends when the caller stops waiting for it.

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::task::{JoinError, spawn, spawn_blocking};
use tokio_util::task::AbortOnDropHandle;

/// Requests in flight at once: enough to keep CouchDB's cores busy across a slow link.
pub const IN_FLIGHT: usize = 6;

/// Runs blocking work off the runtime's threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(spawn_blocking(work).await).await
}

/// Starts a job as a task, at once.
pub fn spawned<T: Send + 'static>(job: impl Future<Output = T> + Send + 'static) -> impl Future<Output = T> {
    AbortOnDropHandle::new(spawn(job)).then(joined)
}

/// Runs up to [`IN_FLIGHT`] jobs as tasks, and yields their results in order.
pub fn overlapped<'a, F>(jobs: impl Stream<Item = F> + Send + 'a) -> BoxStream<'a, F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    jobs.map(spawned).buffered(IN_FLIGHT).boxed()
}

async fn joined<T>(result: Result<T, JoinError>) -> T {
    match result.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels the task, and it is about to drop its caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
