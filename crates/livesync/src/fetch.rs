//! Fast Setup: `setup-orchestrator` over `rebuilder` over `streaming-fetch`, with this client as their ports.

use std::num::NonZeroU64;
use std::sync::Arc;

use async_trait::async_trait;
use codec::{Codec, DecodeError};
use datastructure::{DocId, Document, Entry, LocalDoc, RemoteDoc, Seq};
use rebuilder::ports::{BoxError, LocalDatabase, Source};
use rebuilder::{Checkpoint, Fetch, Reflection};
use reconciler::ports::Ledger;
use reconciler::{Mode, Phase, Progress, Report, Round, RoundOptions, Scope};
use replicator::ports::Replica;
use replicator::task::blocking;
use replicator::{Access, Examined, LockChange, Refusal, Session, Survey, examine};
use serde::{Deserialize, Serialize};
use setup_orchestrator::ports::Steps;
use setup_orchestrator::{Choices, FetchMethod};
use streaming_fetch::ports::{BatchWriter, Decoder, WriteResult};
use streaming_fetch::{Options, PAGE_ROWS, StreamingFetch};

use crate::rebuild::attempt::ensure_whole;
use crate::{Chunks, Client, Error, ErrorKind, Observer, State, now_ms};

const CHECKPOINT: &str = "fetch-checkpoint";
const BATCH_DOCS: usize = 1_000;

/// Replaces the local database with the remote's, then brings the folder in step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FetchRequest {
    /// Without any, those of an unfinished fetch, or else the ones that lose nothing.
    pub choices: Option<Choices>,
}

impl Client {
    /// See [`FetchRequest`]. It also joins a database that was rebuilt or restored.
    pub async fn fetch(&self, request: FetchRequest, observer: &Observer) -> Result<Report, Error> {
        self.reconciler.ensure_mounted()?;
        let expected = self.state.membership()?.map(|membership| membership.format).unwrap_or_default();
        let examined = examine(&self.remote(), self.credentials.secrets(), &expected).await?;
        if ensure_whole(&examined.survey).is_err() {
            self.ensure_no_attempt()?;
            return Err(Error::Rebuilding);
        }
        if expected.encrypt && expected.obfuscate && !examined.membership.format.obfuscate {
            // Following the server here would show it the names, and let it write metadata without the key.
            return Err(Refusal::Incompatible("usePathObfuscation").into());
        }
        let has_id_key =
            examined.codec.can_derive_ids() && examined.secrets.id_key == self.credentials.id_key;
        if !self.config.pull_only && !has_id_key {
            return Err(Refusal::MissingIdKey.into());
        }
        self.fetch_examined(examined, request.choices, observer).await
    }

    pub(crate) async fn fetch_examined(
        &self,
        examined: Examined,
        choices: Option<Choices>,
        observer: &Observer,
    ) -> Result<Report, Error> {
        let _turn = self.turn.lock().await;
        if self.peer.is_copied().await? {
            self.take_new_node_id()?;
        }
        let joining = Joining { client: self, examined, observer };
        let report = self.setup().run(&joining, choices).await?;
        self.give_up_attempt(&joining.examined.survey)?;
        // Only now, as an accepted device, does it send what the folder already held.
        let round = self.begin(self.round_options(observer)?).await?;
        self.finish_first_round(&round, report).await
    }

    /// If the fetch stops after this, the new id has no marker, and every sync asks for a fetch.
    fn take_new_node_id(&self) -> Result<(), Error> {
        let node_id = replicator::Device::new_node_id()?;
        crate::Config { node_id: node_id.clone(), ..crate::Config::load(&self.root)? }.save(&self.root)?;
        self.peer.set_node(node_id);
        Ok(())
    }

    pub(crate) async fn finish_first_round(
        &self,
        round: &Round,
        mut report: Report,
    ) -> Result<Report, Error> {
        self.state.mark_tidy()?;
        let has_pending = !self.state.pending()?.is_empty();
        let scope = if has_pending { Scope::Everything } else { Scope::Paths(Vec::new()) };
        report.extend(self.run_until_settled(round, scope).await?);
        self.state.flush()?;
        Ok(report)
    }
}

struct Joining<'a> {
    client: &'a Client,
    examined: Examined,
    observer: &'a Observer,
}

impl Joining<'_> {
    fn fetcher(&self) -> Fetch<'_> {
        Fetch { local: self, source: self }
    }

    async fn copy(&self, from: &Checkpoint) -> Result<(), Error> {
        let Client { peer, database, state, config, .. } = self.client;
        peer.join(&self.examined)?;
        let session = peer.reader()?;
        (self.observer)(Progress { phase: Phase::Fetching, done: 0, total: 0 });
        if from.method == FetchMethod::Standard {
            return Ok(session.commit(session.pull().await?)?);
        }

        let chunks = config.chunks == Chunks::All;
        let writer = Writer { state: state.clone(), fetch: from.clone() };
        let (since, page_style) =
            tokio::join!(self.skip_dead_chunks(&session, &writer, chunks), database.page_style());
        let seq_interval = NonZeroU64::new(PAGE_ROWS);
        let options =
            Options { page_style, chunks, seq_interval, batch_docs: BATCH_DOCS, ..Options::default() };
        let fetch = StreamingFetch {
            feed: database,
            decoder: Arc::new(Decoding(session.codec.clone())),
            writer: &writer,
            options,
        };
        let report = |rows: &streaming_fetch::Progress| {
            (self.observer)(Progress { phase: Phase::Fetching, done: rows.rows, total: rows.total })
        };
        let fetched = fetch.run(since?, report).await.map_err(page_error)?;
        Ok(state.set_checkpoint(&fetched.checkpoint)?)
    }

    /// Where the feed must start. On a cluster a listing could come from a replica that lags.
    async fn skip_dead_chunks(&self, session: &Session, writer: &Writer, chunks: bool) -> Result<Seq, Error> {
        let has_begun = writer.fetch.seq.as_since() != Seq::start().as_since();
        if chunks || has_begun || !self.examined.survey.info.is_single_copy {
            return Ok(writer.fetch.seq.clone());
        }
        let stop_at_damage = |id: &DocId, entry: &Entry| match entry {
            Entry::Unreadable(cause)
                if !codec::is_unencrypted(cause) && *cause != DecodeError::DamagedOnServer.to_string() =>
            {
                Err(Error::Undecodable { id: id.to_string(), cause: cause.clone() })
            }
            _ => Ok(()),
        };
        let once_synced = self.client.state.records()?.into_iter().map(|(id, _)| id).collect();
        let since = session.pull_by_listing(once_synced, stop_at_damage).await?;
        writer.save(&since)?;
        Ok(since)
    }
}

fn page_error(failure: streaming_fetch::Failure) -> Error {
    match (&failure.document, &failure.source, failure.stage) {
        (Some(id), Some(cause), streaming_fetch::Stage::Decryption) => {
            Error::Undecodable { id: id.to_string(), cause: cause.to_string() }
        }
        _ => Error::Page(Box::new(failure)),
    }
}

fn classified(error: Error) -> rebuilder::Failure {
    let retry_after = match &error {
        Error::Page(failure) => failure.retry_after,
        Error::Sync(reconciler::Error::Replication(replicator::Error::Remote(error))) => error.retry_after(),
        _ => None,
    };
    rebuilder::Failure { transient: error.kind() == ErrorKind::Unreachable, retry_after, error: error.into() }
}

#[async_trait]
impl Steps for Joining<'_> {
    type Report = Report;

    async fn fetch(&self, method: FetchMethod) -> Result<(), BoxError> {
        Ok(self.fetcher().download(method).await?)
    }

    async fn scan(&self, choices: Choices) -> Result<Report, BoxError> {
        let scan = async {
            let (state, codec) = (self.client.state.clone(), self.examined.codec.clone());
            blocking(move || state.follow_ids(&codec)).await?;
            let options = RoundOptions {
                mode: Mode::Joining(choices),
                knows_its_files: self.client.state.value::<i64>("synced-at")?.is_some(),
                is_deletion_allowed: Arc::new(move |_| choices.delete_extra),
                ..self.client.round_options(self.observer)?
            };
            let session = self.client.peer.connect(Access::Read, options.now_ms).await?;
            if self.client.config.pull_only {
                session.choose_witnesses().await?;
            }
            Ok::<_, Error>(self.client.reconciler.round(session, options).run(Scope::Everything).await?)
        };
        Ok(scan.await?)
    }

    async fn finalise(&self) -> Result<(), BoxError> {
        Ok(self.fetcher().finalise(Reflection::Resume).await?)
    }
}

#[async_trait]
impl Source for Joining<'_> {
    async fn identity(&self) -> Result<String, rebuilder::Failure> {
        let identity =
            Survey::read(&self.client.remote()).await.map_err(|error| classified(error.into()))?.identity();
        if !self.examined.membership.identity.continues_as(&identity) {
            return Err(classified(Refusal::Replaced.into()));
        }
        // A full replica cannot build on a fetch that left the chunks out.
        Ok(serde_json::json!([self.examined.membership.identity, self.client.config.chunks]).to_string())
    }

    async fn transfer(&self, from: &Checkpoint) -> Result<(), rebuilder::Failure> {
        self.copy(from).await.map_err(classified)
    }

    async fn mark_resolved(&self) -> Result<(), BoxError> {
        if !self.client.config.pull_only {
            self.client.peer.announce(Some(LockChange::MarkResolved), now_ms()).await.map_err(Error::from)?;
        }
        Ok(())
    }
}

#[async_trait]
impl LocalDatabase for Joining<'_> {
    async fn checkpoint(&self) -> Result<Option<Checkpoint>, BoxError> {
        Ok(self.client.state.value(CHECKPOINT)?)
    }

    async fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<(), BoxError> {
        Ok(self.client.state.set_fetch_checkpoint(Some(checkpoint))?)
    }

    async fn clear_checkpoint(&self) -> Result<(), BoxError> {
        Ok(self.client.state.set_fetch_checkpoint(None)?)
    }

    async fn reset(&self) -> Result<(), BoxError> {
        let state = self.client.state.clone();
        Ok(blocking(move || state.reset()).await?)
    }

    /// The setup's flag is what holds reflection back, and `setup-orchestrator` lowers it.
    async fn resume_reflection(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

impl State {
    pub(crate) fn set_fetch_checkpoint(&self, checkpoint: Option<&Checkpoint>) -> Result<(), Error> {
        self.set_value(CHECKPOINT, checkpoint)?;
        Ok(self.flush()?)
    }
}

struct Decoding(Arc<Codec>);

impl Decoder for Decoding {
    /// A document that is unencrypted, or that the server cannot read, is no sign of a wrong key. So it is set aside,
    /// and its path reported.
    fn decode(&self, doc: RemoteDoc) -> Result<LocalDoc, BoxError> {
        let (id, history, tombstone) = (doc.id.clone(), doc.history.clone(), doc.tombstone);
        match self.0.decode(doc) {
            Err(cause @ (DecodeError::Unencrypted | DecodeError::DamagedOnServer)) => {
                Ok(Document { id, history, tombstone, body: Entry::Unreadable(cause.to_string()) })
            }
            decoded => Ok(decoded?),
        }
    }
}

#[derive(Clone)]
struct Writer {
    state: Arc<State>,
    fetch: Checkpoint,
}

impl Writer {
    /// The store keeps its writes in order, so the rows before it are durable with it.
    fn save(&self, seq: &Seq) -> Result<(), Error> {
        self.state.set_fetch_checkpoint(Some(&self.fetch.at(seq.clone())))
    }
}

#[async_trait]
impl BatchWriter for Writer {
    async fn write(&self, docs: Vec<LocalDoc>) -> Result<Vec<WriteResult>, BoxError> {
        let state = self.state.clone();
        blocking(move || state.put(&docs)).await?;
        Ok(Vec::new())
    }

    async fn checkpoint(&self, seq: &Seq) -> Result<(), BoxError> {
        let (writer, seq) = (self.clone(), seq.clone());
        Ok(blocking(move || writer.save(&seq)).await?)
    }
}
