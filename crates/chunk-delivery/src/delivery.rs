use std::sync::Arc;
use std::time::Duration;

use datastructure::{Chunk, ChunkId};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep_until};

use crate::claim::Claim;
use crate::outcome::one_each;
use crate::ports::{ChunkStore, RemoteSource};
use crate::waiters::Waiters;
use crate::{Activity, Outcome, Unavailable};

/// Reads chunks from the store, the remote, or a replication under way. Dropping it cancels its requests.
pub struct ChunkDelivery {
    shared: Arc<Shared>,
    remote: Option<Arc<dyn RemoteSource>>,
}

/// The pace of on-demand requests. The defaults are upstream's.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The most ids in one request. Ids from separate reads never share a request.
    pub batch_size: usize,
    /// The most requests at once.
    pub concurrency: usize,
    /// The least time between the starts of two requests. It may be zero.
    pub interval: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self { batch_size: 100, concurrency: 40, interval: Duration::from_millis(50) }
    }
}

/// What a read may do about a chunk that is not in the store.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// Whether to wait for a delivery.
    pub wait: Wait,
    /// Whether to send no request. A request or a finite replication that is under way may still deliver the chunk.
    pub prevent_remote_request: bool,
}

/// Whether a read waits for a delivery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wait {
    /// Read the store and nothing else.
    Never,
    /// Wait only if there is a [`RemoteSource`].
    #[default]
    IfFetchable,
    /// Wait for a finite replication even without a [`RemoteSource`].
    Always,
}

pub(crate) struct Shared {
    pub store: Arc<dyn ChunkStore>,
    pub activity: Activity,
    pub waiters: Mutex<Waiters>,
    pub permits: Arc<Semaphore>,
    pub queue_moved: Mutex<Instant>,
    config: Config,
    next_start: Mutex<Instant>,
    closed: watch::Sender<bool>,
}

impl ChunkDelivery {
    /// `remote` is `None` for a remote without direct fetch, or when only local chunks may be used.
    pub fn new(
        store: Arc<dyn ChunkStore>,
        remote: Option<Arc<dyn RemoteSource>>,
        activity: Activity,
        config: Config,
    ) -> Self {
        let shared = Shared {
            store,
            activity,
            waiters: Mutex::default(),
            permits: Arc::new(Semaphore::new(config.concurrency.clamp(1, Semaphore::MAX_PERMITS))),
            queue_moved: Mutex::new(Instant::now()),
            config,
            next_start: Mutex::new(Instant::now()),
            closed: watch::Sender::new(false),
        };
        Self { shared: Arc::new(shared), remote }
    }

    /// One outcome for each id, in order. Ids may repeat. Requests run as tokio tasks, so dropping one read does
    /// not fail another that shares its ids.
    pub async fn read(&self, ids: &[ChunkId], options: ReadOptions) -> Vec<Outcome> {
        let before = self.epochs(&self.shared.waiters.lock());
        let stored = match self.stored(ids).await {
            Ok(stored) => stored,
            Err(reason) => return vec![Outcome::Unavailable(reason); ids.len()],
        };
        let missing: Vec<_> =
            ids.iter().zip(&stored).filter(|(_, chunk)| chunk.is_none()).map(|(id, _)| id.clone()).collect();
        let waits =
            options.wait == Wait::Always || (options.wait == Wait::IfFetchable && self.remote.is_some());
        let mut delivered = Vec::new().into_iter();
        if waits && !missing.is_empty() {
            delivered = self.wait_for(&missing, options, before).await.into_iter();
        }
        let mut miss = || delivered.next().unwrap_or(Outcome::Unavailable(Unavailable::NoProducer));
        stored.into_iter().map(|chunk| chunk.map_or_else(&mut miss, Outcome::Found)).collect()
    }

    /// Gives chunks that a replication has just stored to the reads that wait for them. Other chunks are not cloned.
    pub fn announce<'a>(&self, chunks: impl IntoIterator<Item = (ChunkId, &'a Chunk)>) {
        for (id, chunk) in chunks {
            let mut waiters = self.shared.waiters.lock();
            waiters.deliveries += 1;
            if waiters.is_awaited(&id) {
                waiters.deliver(&id, &Outcome::Found(Arc::new(chunk.clone())), false);
            }
        }
    }

    /// Cancels every request and releases every reader. Later reads see only the store.
    pub fn shut_down(&self) {
        self.shared.closed.send_replace(true);
    }

    async fn wait_for(&self, ids: &[ChunkId], options: ReadOptions, before: (u64, u64)) -> Vec<Outcome> {
        let wake = Arc::new(Notify::new());
        let remote = self.remote.as_ref().filter(|_| !options.prevent_remote_request);
        let (key, claimed, missed_a_producer) = {
            let mut waiters = self.shared.waiters.lock();
            // If a producer finished during the first read of the store, the store must be read again.
            let missed_a_producer = self.epochs(&waiters) != before;
            let key = waiters.register(ids, Arc::clone(&wake));
            let claimed: Vec<_> =
                ids.iter().filter(|id| remote.is_some() && waiters.claim(id)).cloned().collect();
            (key, claimed, missed_a_producer)
        };
        let registration = Registration { delivery: self, key, ids, wake };
        if let Some(remote) = remote {
            for batch in claimed.chunks(self.shared.config.batch_size.max(1)) {
                tokio::spawn(Claim::new(Arc::clone(&self.shared), batch.to_vec()).run(Arc::clone(remote)));
            }
        }
        let interruption = tokio::select! {
            biased;
            () = self.shared.closed() => Some(Unavailable::Cancelled),
            result = registration.until_quiet(before.0, missed_a_producer) => result.err(),
        };
        let mut outcomes = self.shared.waiters.lock().leave(key, ids);
        if let Some(reason) = interruption {
            let open = outcomes.iter_mut().filter(|outcome| !outcome.is_final());
            open.for_each(|outcome| *outcome = Outcome::Unavailable(reason.clone()));
        }
        outcomes
    }

    fn epochs(&self, waiters: &Waiters) -> (u64, u64) {
        (self.shared.activity.counts().finite_epoch, waiters.deliveries)
    }

    async fn stored(&self, ids: &[ChunkId]) -> Result<Vec<Option<Arc<Chunk>>>, Unavailable> {
        let stored = self.shared.store.read(ids).await.and_then(|stored| one_each(stored, ids.len()));
        stored.map_err(|error| Unavailable::Store(error.into()))
    }
}

impl Drop for ChunkDelivery {
    fn drop(&mut self) {
        self.shut_down();
    }
}

/// One read's registration in [`Waiters`]. Dropping it removes the registration.
struct Registration<'a> {
    delivery: &'a ChunkDelivery,
    key: u64,
    ids: &'a [ChunkId],
    wake: Arc<Notify>,
}

enum Step {
    Done,
    Wait,
    Recheck(Vec<ChunkId>),
}

impl Registration<'_> {
    /// Returns once every id has a final outcome, or no producer is left and none has run since the store was last
    /// read.
    async fn until_quiet(&self, finite_epoch: u64, missed_a_producer: bool) -> Result<(), Unavailable> {
        let shared = &self.delivery.shared;
        let mut replications = shared.activity.watch();
        let mut checked_at = (!missed_a_producer).then_some((finite_epoch, 0));
        loop {
            match self.next_step(&mut checked_at) {
                Step::Done => return Ok(()),
                Step::Wait => tokio::select! {
                    () = self.wake.notified() => {}
                    _ = replications.changed() => {}
                },
                Step::Recheck(ids) => {
                    let stored = self.delivery.stored(&ids).await?;
                    let mut waiters = shared.waiters.lock();
                    for (id, chunk) in ids.iter().zip(stored).filter_map(|(id, chunk)| Some((id, chunk?))) {
                        waiters.deliver(id, &Outcome::Found(chunk), false);
                    }
                }
            }
        }
    }

    fn next_step(&self, checked_at: &mut Option<(u64, u64)>) -> Step {
        let waiters = self.delivery.shared.waiters.lock();
        let (reader, counts) = (waiters.reader(self.key), self.delivery.shared.activity.counts());
        let now = (counts.finite_epoch, reader.claim_epoch);
        if reader.waiting == 0 {
            Step::Done
        } else if reader.claimed > 0 || counts.finite > 0 {
            Step::Wait
        } else if checked_at.replace(now) == Some(now) {
            Step::Done
        } else {
            let open = self.ids.iter().zip(&reader.outcomes).filter(|(_, outcome)| !outcome.is_final());
            Step::Recheck(open.map(|(id, _)| id.clone()).collect())
        }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.delivery.shared.waiters.lock().leave(self.key, self.ids);
    }
}

impl Shared {
    pub async fn closed(&self) {
        // The sender is ours, so the wait cannot fail.
        let _ = self.closed.subscribe().wait_for(|closed| *closed).await;
    }

    pub async fn throttle(&self) {
        let start = {
            let mut next_start = self.next_start.lock();
            let start = Instant::now().max(*next_start);
            *next_start = start + self.config.interval;
            start
        };
        if start > Instant::now() {
            sleep_until(start).await;
        }
    }
}
