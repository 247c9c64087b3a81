//! The one retry policy. All requests to a server share it, so that what one learns of the link serves the others.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use replicator::{Limit, RemoteError};
use tokio::time::{Instant, sleep, sleep_until};

/// Four pauses that triple, each lengthened at random by up to as much again: 3 to 6 seconds in all.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(70))
    .with_factor(3.0)
    .with_max_times(4)
    .with_jitter();
/// A server that asks for a longer pause gets a visible failure in place of a silent wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The time between two requests after the first HTTP 429, and the most that it grows to.
const FIRST_GAP: Duration = Duration::from_millis(50);
const LONGEST_GAP: Duration = Duration::from_secs(5);

/// The pace of the requests to one server.
#[derive(Default)]
pub struct Retries(Mutex<Pace>);

#[derive(Default)]
struct Pace {
    /// How many requests have succeeded.
    successes: u64,
    /// The least time between the starts of two requests.
    gap: Duration,
    next_start: Option<Instant>,
}

impl Retries {
    /// Repeats a request after transient failures. It gives up after five of them during which no other request has
    /// succeeded either.
    pub async fn run<T, F>(&self, request: impl Fn() -> F) -> Result<T, RemoteError>
    where
        F: Future<Output = Result<T, RemoteError>>,
    {
        let (mut pauses, mut successes) = (PAUSES.build(), self.0.lock().successes);
        loop {
            let gap = self.wait_to_start().await;
            let error = match request().await {
                Err(error) if error.is_transient() && error.retry_after() <= Some(LONGEST_PAUSE) => error,
                result => return result.inspect(|_| self.0.lock().speed_up()),
            };
            let latest = self.0.lock().slow_down(&error, gap);
            if std::mem::replace(&mut successes, latest) != latest {
                pauses = PAUSES.build();
            }
            let Some(pause) = pauses.next() else { return Err(error) };
            tracing::debug!("{error}; trying again");
            sleep(error.retry_after().unwrap_or(pause)).await;
        }
    }

    /// As [`Self::run`], for a request of up to `most` rows. It asks for fewer while the link cannot carry them, and
    /// tells how many it asked for.
    pub(crate) async fn run_sized<T, F>(
        &self,
        limit: &Limit,
        most: usize,
        request: impl Fn(usize) -> F,
    ) -> Result<(T, usize), RemoteError>
    where
        F: Future<Output = Result<T, RemoteError>>,
    {
        loop {
            let rows = limit.get().min(most);
            match self
                .run(|| async { request(rows).await.map_err(|error| too_large_if_cut(error, rows)) })
                .await
            {
                Err(RemoteError::TooLarge) if rows > 1 => limit.halve(rows),
                answer => return answer.map(|answer| (answer, rows)).inspect(|_| limit.grow()),
            }
        }
    }

    /// Returns the gap that was in force.
    async fn wait_to_start(&self) -> Duration {
        let (start, gap) = {
            let (mut pace, now) = (self.0.lock(), Instant::now());
            let start = pace.next_start.filter(|start| *start > now);
            pace.next_start = Some(start.unwrap_or(now) + pace.gap);
            (start, pace.gap)
        };
        if let Some(start) = start {
            sleep_until(start).await;
        }
        gap
    }
}

impl Pace {
    fn speed_up(&mut self) {
        self.successes += 1;
        self.gap = Some(self.gap * 15 / 16).filter(|gap| *gap > FIRST_GAP / 8).unwrap_or_default();
    }

    /// Doubling the `gap` that the request began with means that several refusals at once double it only once.
    /// Returns the number of successes.
    fn slow_down(&mut self, error: &RemoteError, gap: Duration) -> u64 {
        if matches!(error, RemoteError::Busy { status: 429, .. }) {
            self.gap = self.gap.max((gap * 2).clamp(FIRST_GAP, LONGEST_GAP));
        }
        self.next_start = self.next_start.max(error.retry_after().map(|pause| Instant::now() + pause));
        self.successes
    }
}

/// An answer about several documents that was cut short is asked for in parts, and not again as it was.
pub(crate) fn too_large_if_cut(error: RemoteError, documents: usize) -> RemoteError {
    if documents > 1 && matches!(error, RemoteError::CutShort) { RemoteError::TooLarge } else { error }
}
