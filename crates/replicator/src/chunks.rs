//! Reading chunks through `chunk-delivery`, with the replica and the remote as its ports.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chunk_delivery::ports::{BoxError, ChunkStore, Fetched, RemoteSource, Verdict};
use chunk_delivery::{Activity, ChunkDelivery, Config, Outcome, ReadOptions, Unavailable, Wait};
use datastructure::{Chunk, ChunkId, Document, Entry, LocalDoc};
use tokio::time::Instant;

use crate::task::{IN_FLIGHT, blocking};
use crate::{Connection, Error, Lookup, Member, RemoteError};

const BATCH_IDS: usize = 1_000;

/// Where a session gets chunks. Clones share one delivery.
#[derive(Clone)]
pub struct Chunks {
    delivery: Arc<ChunkDelivery>,
    source: Option<Arc<Source>>,
    /// Set if only what this connection's remote has counts.
    only_from: Option<Arc<dyn Connection>>,
}

/// Why one chunk cannot be had, although the remote could be asked.
#[derive(Clone, Debug)]
pub enum ChunkFault {
    /// Neither the replica nor the remote has it.
    Missing,
    /// The remote's copy does not decode, for this reason.
    Invalid(String),
}

impl Chunks {
    pub(crate) fn new(member: Arc<Member>, connection: &dyn Connection, activity: Activity) -> Self {
        let source = connection.lookup().map(|lookup| Arc::new(Source { lookup, member: member.clone() }));
        let remote = source.clone().map(|source| source as Arc<dyn RemoteSource>);
        let remote = remote.or_else(|| connection.chunk_source(&member));
        let config = Config { batch_size: BATCH_IDS, concurrency: IN_FLIGHT, interval: Duration::ZERO };
        Self {
            delivery: Arc::new(ChunkDelivery::new(member, remote, activity, config)),
            source,
            only_from: None,
        }
    }

    /// One result for each id, in order. An error says nothing about any of them.
    pub async fn read(&self, ids: &[ChunkId]) -> Result<Vec<Result<Arc<Chunk>, ChunkFault>>, Error> {
        if let Some(source) = self.source.as_ref().filter(|_| self.only_from.is_some()) {
            let result = |verdict| match verdict {
                Verdict::Found { chunk, .. } => Ok(Arc::new(chunk)),
                Verdict::Absent => Err(ChunkFault::Missing),
                Verdict::Invalid(error) => Err(ChunkFault::Invalid(error.to_string())),
            };
            return Ok(source.verdicts(ids).await?.into_iter().map(result).collect());
        }
        let is_lost = |id: &ChunkId| {
            self.only_from.as_ref().is_some_and(|remote| remote.lacks(&id.clone().into(), None))
        };
        let result = |(id, outcome)| match outcome {
            _ if is_lost(id) => Ok(Err(ChunkFault::Missing)),
            Outcome::Found(chunk) => Ok(Ok(chunk)),
            Outcome::Absent | Outcome::Unavailable(Unavailable::NoProducer) => Ok(Err(ChunkFault::Missing)),
            Outcome::Invalid(error) => Ok(Err(ChunkFault::Invalid(error.to_string()))),
            Outcome::Unavailable(Unavailable::Request(error)) => Err(error
                .downcast_ref::<RemoteError>()
                .cloned()
                .map_or(Error::Delivery(Unavailable::Request(error.clone())), Error::Remote)),
            Outcome::Unavailable(other) => Err(Error::Delivery(other)),
        };
        let options = ReadOptions { wait: Wait::Always, ..ReadOptions::default() };
        ids.iter().zip(self.delivery.read(ids, options).await).map(result).collect()
    }

    /// The same, but asking the remote even for what the replica has, where the remote can be asked.
    pub(crate) fn server_only(&self, connection: Arc<dyn Connection>) -> Self {
        Self { only_from: Some(connection), ..self.clone() }
    }

    /// Hands the chunks among `docs`, which the replica has just stored, to whoever waits for them.
    pub(crate) fn announce(&self, docs: &[LocalDoc]) {
        self.delivery.announce(docs.iter().filter_map(|doc| match &doc.body {
            Entry::Chunk(chunk) if !doc.tombstone => Some((doc.id.clone().into(), chunk)),
            _ => None,
        }));
    }
}

#[async_trait]
impl ChunkStore for Member {
    async fn read(&self, ids: &[ChunkId]) -> Result<Vec<Option<Arc<Chunk>>>, BoxError> {
        ids.iter().map(|id| Ok(self.replica.chunk(id)?.map(Arc::new))).collect()
    }

    async fn persist(&self, chunks: &[Fetched]) -> Result<(), BoxError> {
        if !self.options().all_chunks {
            return Ok(());
        }
        let document = |Fetched { id, history, chunk }: &Fetched| Document {
            id: id.clone().into(),
            history: history.clone(),
            tombstone: false,
            body: Entry::Chunk(Chunk::clone(chunk)),
        };
        let (replica, docs): (_, Vec<_>) = (self.replica.clone(), chunks.iter().map(document).collect());
        blocking(move || replica.put(&docs)).await
    }
}

struct Source {
    lookup: Arc<dyn Lookup>,
    member: Arc<Member>,
}

impl Source {
    async fn verdicts(&self, ids: &[ChunkId]) -> Result<Vec<Verdict>, Error> {
        let codec = self.member.codec(&self.member.membership()?)?;
        Ok(self.lookup.chunks(ids, &codec, self.member.options().all_chunks).await?)
    }
}

#[async_trait]
impl RemoteSource for Source {
    fn last_progress(&self) -> Option<Instant> {
        self.lookup.last_received()
    }

    async fn fetch(&self, ids: &[ChunkId]) -> Result<Vec<Verdict>, BoxError> {
        self.verdicts(ids).await.map_err(Error::into_delivery)
    }
}

impl Error {
    /// The form in which [`Chunks::read`] finds a remote's failure again.
    pub(crate) fn into_delivery(self) -> BoxError {
        match self {
            Self::Remote(error) => error.into(),
            error => error.into(),
        }
    }
}
