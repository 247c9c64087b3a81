//! One on-demand request, from the queue to delivery.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use datastructure::ChunkId;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until};

use crate::delivery::Shared;
use crate::outcome::one_each;
use crate::ports::{Fetched, RemoteSource, Verdict};
use crate::{ActivityGuard, Outcome, Unavailable};

/// How long a request may make no progress before its readers are released. It guards against a leak, and is not a
/// timeout for the request.
pub const FUSE: Duration = Duration::from_secs(5 * 60);

/// The ids that one request has claimed. Dropping it releases them.
pub(crate) struct Claim {
    shared: Arc<Shared>,
    held: Mutex<Option<Held>>,
}

struct Held {
    ids: Vec<ChunkId>,
    progress: Instant,
    /// `None` while the request is queued.
    permit: Option<OwnedSemaphorePermit>,
    _activity: ActivityGuard,
}

impl Claim {
    pub fn new(shared: Arc<Shared>, ids: Vec<ChunkId>) -> Self {
        let held = Held { ids, progress: Instant::now(), permit: None, _activity: shared.activity.bounded() };
        Self { shared, held: Mutex::new(Some(held)) }
    }

    pub async fn run(self, remote: Arc<dyn RemoteSource>) {
        let fused = async {
            let mut request = pin!(self.request(&*remote));
            tokio::select! {
                biased;
                _ = &mut request => return,
                () = self.fuse(&*remote) => self.fail(Unavailable::Stalled),
            }
            // The fuse frees the readers. A request that is merely slow may still bring its chunks.
            request.await;
        };
        tokio::select! {
            biased;
            () = self.shared.closed() => {}
            () = fused => {}
        }
    }

    /// Returns `None` if the request failed, or if nobody needs it any more.
    async fn request(&self, remote: &dyn RemoteSource) -> Option<()> {
        let permit = Arc::clone(&self.shared.permits).acquire_owned().await.ok()?;
        self.held.lock().as_mut()?.permit = Some(permit);
        self.progressed();
        self.shared.throttle().await;
        self.progressed();

        let ids = self.still_awaited()?;
        let verdicts = remote.fetch(&ids).await.and_then(|verdicts| one_each(verdicts, ids.len()));
        self.progressed();
        let verdicts = verdicts.map_err(|error| self.fail(Unavailable::Request(error.into()))).ok()?;

        let mut fetched = Vec::with_capacity(ids.len());
        let judge = |(id, verdict): (&ChunkId, Verdict)| match verdict {
            Verdict::Found { history, chunk } => {
                let chunk = Arc::new(chunk);
                fetched.push(Fetched { id: id.clone(), history, chunk: Arc::clone(&chunk) });
                Outcome::Found(chunk)
            }
            Verdict::Absent => Outcome::Absent,
            Verdict::Invalid(cause) => Outcome::Invalid(cause.into()),
        };
        let outcomes: Vec<_> = ids.iter().zip(verdicts).map(judge).collect();
        if !fetched.is_empty()
            && let Err(error) = self.shared.store.persist(&fetched).await
        {
            tracing::warn!(%error, "could not store fetched chunks");
        }
        self.progressed();

        let held = self.held.lock().take();
        let mut waiters = self.shared.waiters.lock();
        for (id, outcome) in ids.iter().zip(&outcomes) {
            // After the fuse has fired, a newer request may have claimed the id, so only a found chunk is passed on.
            if held.is_some() || matches!(outcome, Outcome::Found(_)) {
                waiters.deliver(id, outcome, held.is_some());
            }
        }
        drop(held);
        Some(())
    }

    /// Releases the ids that arrived, or whose readers left, while this request was queued. Returns the rest.
    fn still_awaited(&self) -> Option<Vec<ChunkId>> {
        let mut held = self.held.lock();
        let ids = &mut held.as_mut()?.ids;
        let mut waiters = self.shared.waiters.lock();
        ids.retain(|id| {
            let awaited = waiters.is_awaited(id);
            if !awaited {
                waiters.deliver(id, &Outcome::Unavailable(Unavailable::Cancelled), true);
            }
            awaited
        });
        (!ids.is_empty()).then(|| ids.clone())
    }

    fn progressed(&self) {
        if let Some(held) = self.held.lock().as_mut() {
            held.progress = Instant::now();
            *self.shared.queue_moved.lock() = held.progress;
        }
    }

    async fn fuse(&self, remote: &dyn RemoteSource) {
        let deadline = || Some(self.deadline()?).max(remote.last_progress().map(|at| at + FUSE));
        while let Some(deadline) = deadline().filter(|deadline| *deadline > Instant::now()) {
            sleep_until(deadline).await;
        }
    }

    /// When the fuse fires. A queued request counts as making progress while those ahead of it do.
    fn deadline(&self) -> Option<Instant> {
        self.held.lock().as_ref().map(|held| match held.permit {
            Some(_) => held.progress + FUSE,
            None => held.progress.max(*self.shared.queue_moved.lock()) + FUSE,
        })
    }

    fn fail(&self, reason: Unavailable) {
        let Some(held) = self.held.lock().take() else { return };
        let outcome = Outcome::Unavailable(reason);
        let mut waiters = self.shared.waiters.lock();
        held.ids.iter().for_each(|id| waiters.deliver(id, &outcome, true));
        drop(held);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.fail(Unavailable::Cancelled);
    }
}
