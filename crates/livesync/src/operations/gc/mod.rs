//! Garbage collection: the `gc` crate, with this client as its ports.

pub(super) mod inventory;

use crate::State;
use crate::rounds::Rounds;
use async_trait::async_trait;
use datastructure::Milestone;
use gc::ports::{BoxError, Direction};
use gc::{Compaction, Gc, GcError, Retention, Unattended};
use reconciler::{Phase, Progress, Round, RoundOptions, Scope};
use replicator::Peer;
use replicator::{Central, ControlDocs};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use self::inventory::Collection;
use crate::{Error, Observer};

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
    /// A dry run writes what it would collect into this file. A real run then collects nothing else.
    pub plan_file: Option<PathBuf>,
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
    /// Their size afterwards.
    pub bytes_after: u64,
}

pub(crate) struct Collector<'a> {
    pub peer: &'a Peer,
    pub rounds: &'a Rounds,
    pub state: &'a Arc<State>,
    pub observer: &'a Observer,
}

impl Collector<'_> {
    pub async fn collect(&self, request: CollectRequest) -> Result<Collected, Error> {
        let CollectRequest { consent, history_since, expire_deleted_before, skip_compaction, plan_file } =
            request;
        let dry_run = consent == Consent::DryRun;
        self.peer.remote().server()?;
        if self.peer.remote().open().lookup().is_none() {
            return Err(Error::NeedsCouchDb);
        }
        if !dry_run {
            self.rounds.ensure_writable()?;
        }
        let _lock = self.rounds.lock().await;
        if !dry_run {
            // The handshake would add this device's entry, and so hide a milestone that has none.
            gc::Devices::inspect(self.peer.remote().control_docs().await?.milestone.as_ref())
                .map_err(GcError::from)?;
        }
        let options = RoundOptions { dry_run, ..self.rounds.options(self.observer)? };
        let collection = Collection::begin(self.rounds, self.state, options, history_since.is_some()).await?;
        let bytes_before = collection.round.session().control.info.file_bytes;
        let options = gc::Options {
            retention: Retention { history_since, expire_deleted_before },
            compact: !skip_compaction && history_since.is_none(),
            batch_size: 2_500,
            concurrency: 2,
        };
        let server =
            Server { rounds: self.rounds, round: &collection.round, central: self.peer.remote().server()? };
        let gc = Gc { remote: &server, inventory: &collection, sweeper: &collection, options };
        if dry_run {
            collection.round.pull_all().await?;
            let mut hashes = Vec::new();
            let summary = gc.list(|id| hashes.extend(hash(id))).await?;
            plan_file.iter().try_for_each(|file| fs::write(file, &hashes).map_err(Error::at(file)))?;
            return Ok(Collected::planned(summary, bytes_before));
        }

        let answer = if consent == Consent::Given { Unattended::Always } else { Unattended::IfDevicesAgree };
        let mut plan = gc.plan(&answer).await.map_err(|error| match error {
            GcError::Declined(devices) => {
                Error::Precondition(format!("the devices do not agree: {}", warnings(&devices).join("; ")))
            }
            error => error.into(),
        })?;
        if let Some(file) = &plan_file {
            let hashes = fs::read(file).map_err(Error::at(file))?;
            let agreed: HashSet<_> = hashes.as_chunks().0.iter().collect();
            plan.limit_to(|id| agreed.contains(&hash(id)));
        }
        let planned = Collected::planned(plan.summary(), bytes_before);
        let total = planned.unreachable;
        let report = gc
            .apply(plan, |done| (self.observer)(Progress { phase: Phase::Collecting, done, total }))
            .await?;
        self.rounds.run(&collection.round, Scope::Paths(Vec::new())).await?;
        self.rounds.announce_progress(&collection.round).await?;
        Ok(Collected {
            collected: report.collected,
            revived: report.revived,
            expired_files: report.expired_files,
            compaction: report.compaction,
            bytes_after: server.central.info().await?.file_bytes,
            ..planned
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

/// A plan can list half a million chunks, so its file holds only a hash of each id.
fn hash(id: &str) -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64(id.as_bytes()).to_le_bytes()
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
    rounds: &'a Rounds,
    round: &'a Round,
    central: &'a dyn Central,
}

#[async_trait]
impl gc::ports::Remote for Server<'_> {
    async fn replicate(&self, direction: Direction) -> Result<(), BoxError> {
        match direction {
            Direction::Both => {
                self.rounds.run_until_settled(self.round, Scope::Everything).await?;
                self.round.pull_all().await.map_err(Error::from)?;
            }
            Direction::Pull => self.round.pull().await.map_err(Error::from)?,
            Direction::Push => {}
        }
        Ok(())
    }

    async fn milestone(&self) -> Result<Option<Milestone>, BoxError> {
        Ok(ControlDocs::read(self.central).await.map_err(Error::from)?.milestone)
    }

    async fn compact(&self) -> Result<(), BoxError> {
        Ok(self.central.compact().await?)
    }

    async fn is_compacting(&self) -> Result<bool, BoxError> {
        Ok(self.central.info().await?.is_compacting)
    }
}
