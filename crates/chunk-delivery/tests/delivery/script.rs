use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chunk_delivery::ports::*;
use chunk_delivery::*;
use datastructure::{Chunk, ChunkId, History};
use mockall::{Sequence, automock};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

type Later<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;

/// Both ports, with answers that can take time.
#[automock]
pub trait Ports {
    fn read(&self, ids: &[ChunkId]) -> Later<Vec<Option<Arc<Chunk>>>>;
    fn persist(&self, chunks: &[Fetched]) -> Later<()>;
    fn fetch(&self, ids: &[ChunkId]) -> Later<Vec<Verdict>>;
}

#[async_trait]
impl ChunkStore for MockPorts {
    async fn read(&self, ids: &[ChunkId]) -> Result<Vec<Option<Arc<Chunk>>>, BoxError> {
        Ports::read(self, ids).await
    }

    async fn persist(&self, chunks: &[Fetched]) -> Result<(), BoxError> {
        Ports::persist(self, chunks).await
    }
}

#[async_trait]
impl RemoteSource for MockPorts {
    async fn fetch(&self, ids: &[ChunkId]) -> Result<Vec<Verdict>, BoxError> {
        Ports::fetch(self, ids).await
    }
}

pub const NEVER: u64 = 1 << 24;
pub const NO_REQUEST: ReadOptions = ReadOptions { wait: Wait::Always, prevent_remote_request: true };

pub async fn pass(seconds: u64) {
    if seconds > 0 {
        sleep(Duration::from_secs(seconds)).await;
    }
}

pub fn after<T: Send + 'static>(seconds: u64, result: Result<T, BoxError>) -> Later<T> {
    Box::pin(async move {
        pass(seconds).await;
        result
    })
}

/// Each letter is an id, and also its chunk's content.
pub fn ids(letters: &str) -> Vec<ChunkId> {
    letters.chars().map(|letter| ChunkId::new(letter.to_string())).collect()
}

pub fn chunk(id: &ChunkId) -> Chunk {
    Chunk { data: id.to_string() }
}

pub fn found(id: &ChunkId) -> Verdict {
    Verdict::Found { history: History::root([1; 16]), chunk: chunk(id) }
}

/// Expects calls in the order in which they are scripted, and no others.
pub struct Script {
    pub ports: MockPorts,
    pub order: Sequence,
    pub config: Config,
    pub direct_fetch: bool,
}

pub fn script() -> Script {
    let config = Config { interval: Duration::ZERO, ..Config::default() };
    Script { ports: MockPorts::new(), order: Sequence::new(), config, direct_fetch: true }
}

impl Script {
    pub fn reads(mut self, asked: &'static str, held: &str, seconds: u64) -> Self {
        let stored =
            ids(asked).iter().map(|id| held.contains(id.as_str()).then(|| Arc::new(chunk(id)))).collect();
        let read = self.ports.expect_read().once().in_sequence(&mut self.order);
        read.withf(move |given| given == ids(asked)).return_once(move |_| after(seconds, Ok(stored)));
        self
    }

    pub fn misses(self, asked: &'static str) -> Self {
        self.reads(asked, "", 0)
    }

    pub fn answers(
        mut self,
        asked: &'static str,
        seconds: u64,
        verdicts: Result<Vec<Verdict>, BoxError>,
    ) -> Self {
        let fetch = self.ports.expect_fetch().once().in_sequence(&mut self.order);
        fetch.withf(move |given| given == ids(asked)).return_once(move |_| after(seconds, verdicts));
        self
    }

    pub fn fetches(self, asked: &'static str, seconds: u64) -> Self {
        self.answers(asked, seconds, Ok(ids(asked).iter().map(found).collect()))
    }

    pub fn persists(mut self, expected: &'static str, seconds: u64) -> Self {
        let persist = self.ports.expect_persist().once().in_sequence(&mut self.order);
        let persist = persist.withf(move |chunks| chunks.iter().map(|chunk| &chunk.id).eq(&ids(expected)));
        persist.return_once(move |_| after(seconds, Ok(())));
        self
    }

    pub fn start(self) -> Running {
        let (ports, activity) = (Arc::new(self.ports), Activity::default());
        let remote = self.direct_fetch.then(|| ports.clone() as Arc<dyn RemoteSource>);
        let delivery = Arc::new(ChunkDelivery::new(ports.clone(), remote, activity.clone(), self.config));
        Running { delivery, activity, start: Instant::now(), _ports: ports }
    }
}

pub struct Running {
    pub delivery: Arc<ChunkDelivery>,
    pub activity: Activity,
    start: Instant,
    _ports: Arc<MockPorts>,
}

/// A read under way: its outcomes in short, and the second at which it ended.
pub struct Read(pub JoinHandle<(String, u64)>);

impl Running {
    pub fn read(&self, letters: &str) -> Read {
        self.read_with(letters, ReadOptions::default())
    }

    pub fn read_with(&self, letters: &str, options: ReadOptions) -> Read {
        let (delivery, ids, start) = (self.delivery.clone(), ids(letters), self.start);
        Read(tokio::spawn(async move {
            let outcomes: Vec<_> = delivery.read(&ids, options).await.iter().map(short).collect();
            (outcomes.join(" "), start.elapsed().as_secs())
        }))
    }

    pub fn replicate_for(&self, seconds: u64) {
        let guard = self.activity.finite_replication();
        tokio::spawn(async move {
            pass(seconds).await;
            drop(guard);
        });
    }
}

impl Read {
    pub async fn gives(self, outcomes: &str, second: u64) {
        let ended = tokio::time::timeout(Duration::from_secs(NEVER), self.0).await.expect("the read ends");
        assert_eq!(ended.expect("the script was followed"), (outcomes.to_owned(), second));
    }
}

fn short(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Found(chunk) => chunk.data.clone(),
        Outcome::Absent => "Absent".into(),
        Outcome::Invalid(cause) => format!("Invalid({cause})"),
        Outcome::Unavailable(Unavailable::Request(error)) => format!("Request({error})"),
        Outcome::Unavailable(Unavailable::Store(error)) => format!("Store({error})"),
        Outcome::Unavailable(reason) => format!("{reason:?}"),
    }
}
