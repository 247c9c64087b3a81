use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use crate::RemoteError;

/// Pauses of 0.1, 0.3, 0.9 and 2.7 seconds.
pub(crate) const PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_factor(3.0).with_max_times(4);
/// A server that asks for a longer pause gets a visible failure in place of a silent wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Repeats one request after a transient failure, a few times. An adapter does this for each request that it sends.
pub async fn retry<T, F>(request: impl FnMut() -> F) -> Result<T, RemoteError>
where
    F: Future<Output = Result<T, RemoteError>>,
{
    request
        .retry(PAUSES)
        .when(|error| error.is_transient() && error.retry_after() <= Some(LONGEST_PAUSE))
        .adjust(|error, pause| pause.map(|pause| error.retry_after().unwrap_or(pause)))
        .notify(|error, _| tracing::debug!("{error}; trying again"))
        .await
}
