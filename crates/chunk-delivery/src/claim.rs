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

/// How long a claim survives without progress. It bounds a leak, and is no estimate of how long a chunk takes.
pub const FUSE: Duration = Duration::from_secs(5 * 60);

/// Ids that are marked as claimed on the board. Dropping it settles them.
pub(crate) struct Claim {
    shared: Arc<Shared>,
    held: Mutex<Option<Held>>,
}

struct Held {
    ids: Vec<ChunkId>,
    progress: Instant,
    /// Absent while it is queued.
    turn: Option<OwnedSemaphorePermit>,
    _activity: ActivityGuard,
}

impl Claim {
    pub fn new(shared: Arc<Shared>, ids: Vec<ChunkId>) -> Self {
        let held = Held { ids, progress: Instant::now(), turn: None, _activity: shared.activity.bounded() };
        Self { shared, held: Mutex::new(Some(held)) }
    }

    pub async fn run(self, remote: Arc<dyn RemoteSource>) {
        let fused = async {
            let mut request = pin!(self.request(&*remote));
            tokio::select! {
                biased;
                _ = &mut request => return,
                () = self.fuse() => self.fail(Unavailable::Stalled),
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

    /// Returns `None` where it stops early.
    async fn request(&self, remote: &dyn RemoteSource) -> Option<()> {
        let turn = Arc::clone(&self.shared.turns).acquire_owned().await.ok()?;
        self.held.lock().as_mut()?.turn = Some(turn);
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
        let mut board = self.shared.board.lock();
        for (id, outcome) in ids.iter().zip(&outcomes) {
            // After the fuse the id may be under a newer claim, and only a chunk is still news.
            if held.is_some() || matches!(outcome, Outcome::Found(_)) {
                board.deliver(id, outcome, held.is_some());
            }
        }
        drop(held);
        Some(())
    }

    /// Gives up the ids that arrived, or whose readers left, while this was queued.
    fn still_awaited(&self) -> Option<Vec<ChunkId>> {
        let mut held = self.held.lock();
        let ids = &mut held.as_mut()?.ids;
        let mut board = self.shared.board.lock();
        ids.retain(|id| {
            let awaited = board.is_awaited(id);
            if !awaited {
                board.deliver(id, &Outcome::Unavailable(Unavailable::Cancelled), true);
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

    async fn fuse(&self) {
        while let Some(deadline) = self.deadline().filter(|deadline| *deadline > Instant::now()) {
            sleep_until(deadline).await;
        }
    }

    /// For a queued claim, the progress of those ahead of it counts as its own.
    fn deadline(&self) -> Option<Instant> {
        self.held.lock().as_ref().map(|held| match held.turn {
            Some(_) => held.progress + FUSE,
            None => held.progress.max(*self.shared.queue_moved.lock()) + FUSE,
        })
    }

    fn fail(&self, reason: Unavailable) {
        let Some(held) = self.held.lock().take() else { return };
        let outcome = Outcome::Unavailable(reason);
        let mut board = self.shared.board.lock();
        held.ids.iter().for_each(|id| board.deliver(id, &outcome, true));
        drop(held);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.fail(Unavailable::Cancelled);
    }
}
