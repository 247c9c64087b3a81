use async_trait::async_trait;
use datastructure::Milestone;
use gc::ports::{BoxError, Direction};
use gc::{Compaction, Gc, GcError, Retention, Unattended};
use reconciler::{Phase, Progress, RoundOptions, Scope};
use replicator::Survey;
use replicator::ports::Remote;
use serde::{Deserialize, Serialize};

use crate::{Chunks, Client, Collection, Error, Observer, now_ms};

/// Ends the chunks that no file needs, and has the server compact.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CollectRequest {
    /// Whether to go ahead.
    pub consent: Consent,
    /// Keeps the revisions that were current since then, in Unix milliseconds. The server then does not compact,
    /// since that would drop their metadata.
    pub history_since: Option<i64>,
    /// Forgets the files that were deleted before then.
    pub expire_deleted_before: Option<i64>,
    /// Leaves compaction to the server's own schedule.
    pub skip_compaction: bool,
}

/// The answer to a collection's question.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Consent {
    /// Only plan.
    #[default]
    DryRun,
    /// Go ahead if there is nothing to warn of.
    IfDevicesAgree,
    /// Go ahead despite warnings.
    Given,
}

/// What a collection did, or would do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collected {
    /// What the device check found.
    pub warnings: Vec<String>,
    /// Live chunks beforehand.
    pub chunks: u64,
    /// Those that nothing needs.
    pub unreachable: u64,
    /// Those that were ended.
    pub collected: u64,
    /// Those that came back into use meanwhile, and are live.
    pub revived: u64,
    /// Deleted files that are forgotten.
    pub expired_files: u64,
    /// How compaction went.
    pub compaction: Compaction,
    /// The size of the server's files beforehand.
    pub bytes_before: u64,
    /// And afterwards.
    pub bytes_after: u64,
}

impl Client {
    /// See [`CollectRequest`].
    pub async fn collect(&self, request: CollectRequest, observer: &Observer) -> Result<Collected, Error> {
        let CollectRequest { consent, history_since, expire_deleted_before, skip_compaction } = request;
        let dry_run = consent == Consent::DryRun;
        if !dry_run {
            self.ensure_writable()?;
        }
        let _turn = self.turn.lock().await;
        if !dry_run {
            // The handshake would add this device's entry, and so hide a milestone that has none.
            gc::Devices::inspect(Survey::read(&self.remote()).await?.milestone.as_ref())
                .map_err(GcError::from)?;
        }
        let collection = self
            .collection(RoundOptions { dry_run, ..self.round_options(observer)? }, history_since.is_some())
            .await?;
        let bytes_before = collection.round.session().survey.info.file_bytes;
        let options = gc::Options {
            retention: Retention { history_since, expire_deleted_before },
            compact: !skip_compaction && history_since.is_none(),
            batch_size: 2_500,
            concurrency: 2,
        };
        let server = Server { client: self, collection: &collection };
        let gc = Gc { remote: &server, inventory: &collection, sweeper: &collection, options };
        if dry_run {
            collection.round.pull_all().await?;
            return Ok(Collected::planned(gc.dry_run().await?, bytes_before));
        }

        let answer = if consent == Consent::Given { Unattended::Always } else { Unattended::IfDevicesAgree };
        let plan = gc.plan(&answer).await.map_err(|error| match error {
            GcError::Declined(devices) => {
                Error::Precondition(format!("the devices do not agree: {}", warnings(&devices).join("; ")))
            }
            error => error.into(),
        })?;
        let planned = Collected::planned(plan.summary(), bytes_before);
        let total = planned.unreachable;
        let report =
            gc.apply(plan, |done| observer(Progress { phase: Phase::Collecting, done, total })).await?;
        self.run(&collection.round, Scope::Paths(Vec::new())).await?;
        self.announce_progress(&collection.round).await?;
        Ok(Collected {
            collected: report.collected,
            revived: report.revived,
            expired_files: report.expired_files,
            compaction: report.compaction,
            bytes_after: self.remote().info().await?.file_bytes,
            ..planned
        })
    }

    pub(crate) async fn collection(
        &self,
        options: RoundOptions,
        with_history: bool,
    ) -> Result<Collection, Error> {
        let (round, state) = (self.begin(options).await?, self.state.clone());
        Ok(Collection {
            round,
            state,
            all_chunks: self.config.chunks == Chunks::All,
            with_history,
            now_ms: now_ms(),
        })
    }
}

impl Collected {
    fn planned(
        gc::Summary { devices, chunks, unreachable, expired_files, .. }: gc::Summary,
        bytes: u64,
    ) -> Self {
        Self {
            warnings: warnings(&devices),
            chunks,
            unreachable,
            collected: 0,
            revived: 0,
            expired_files,
            compaction: Compaction::Skipped,
            bytes_before: bytes,
            bytes_after: bytes,
        }
    }
}

fn warnings(devices: &gc::Devices) -> Vec<String> {
    let furthest = devices.known.iter().map(|device| device.progress).max().unwrap_or(0);
    let silent = devices
        .silent
        .iter()
        .map(|node| format!("the accepted device {node} has never recorded its progress"));
    let behind = devices.known.iter().filter(|device| device.progress < furthest).map(|device| {
        format!("{} ({}) last connected {} changes ago", device.name, device.node, furthest - device.progress)
    });
    silent.chain(behind).collect()
}

struct Server<'a> {
    client: &'a Client,
    collection: &'a Collection,
}

#[async_trait]
impl gc::ports::Remote for Server<'_> {
    async fn replicate(&self, direction: Direction) -> Result<(), BoxError> {
        match direction {
            Direction::Both => {
                self.client.run_until_settled(&self.collection.round, Scope::Everything).await?;
                self.collection.round.pull_all().await.map_err(Error::from)?;
            }
            Direction::Pull => self.collection.round.pull().await.map_err(Error::from)?,
            Direction::Push => {}
        }
        Ok(())
    }

    async fn milestone(&self) -> Result<Option<Milestone>, BoxError> {
        Ok(Survey::read(&self.client.remote()).await.map_err(Error::from)?.milestone)
    }

    async fn compact(&self) -> Result<(), BoxError> {
        Ok(self.client.database.compact().await?)
    }

    async fn is_compacting(&self) -> Result<bool, BoxError> {
        Ok(self.client.remote().info().await?.is_compacting)
    }
}
