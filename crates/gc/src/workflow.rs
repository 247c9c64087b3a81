use datastructure::{ChunkId, DocId};

use crate::compaction::compact;
use crate::plan::read_feed;
use crate::ports::{Confirmation, Direction, Inventory, Remote, Sweeper};
use crate::{Compaction, Devices, GcError, Plan, Reachable, Retention, Step, Summary};

/// A collection and its collaborators.
#[derive(Clone, Copy)]
pub struct Gc<'a> {
    /// The server.
    pub remote: &'a dyn Remote,
    /// Lists the chunks and the documents.
    pub inventory: &'a dyn Inventory,
    /// Copies, tombstones and revives chunks.
    pub sweeper: &'a dyn Sweeper,
    /// What to keep, and how large the batches are.
    pub options: Options,
}

/// How to collect.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How much history to keep.
    pub retention: Retention,
    /// Whether to ask for compaction. It drops the server's superseded metadata, even where `retention` keeps the
    /// chunks, so that history is then readable only from a local database.
    pub compact: bool,
    /// The most ids in one call of the [`Sweeper`].
    pub batch_size: usize,
    /// The most batches under way at once.
    pub concurrency: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { retention: Retention::default(), compact: true, batch_size: 1_000, concurrency: 4 }
    }
}

/// What a collection did.
#[derive(Debug)]
#[must_use = "compaction may have failed"]
pub struct Report {
    /// How many chunks were tombstoned.
    pub collected: u64,
    /// Their size, as far as the inventory knows it.
    pub collected_bytes: u64,
    /// How many chunks came back into use during the run, and were revived.
    pub revived: u64,
    /// How many soft-deleted files were tombstoned.
    pub expired_files: u64,
    /// How compaction went.
    pub compaction: Compaction,
}

impl Report {
    /// Whether the compaction, if one was requested, finished too.
    pub fn is_complete(&self) -> bool {
        matches!(self.compaction, Compaction::Completed | Compaction::Skipped)
    }
}

impl Gc<'_> {
    /// What a collection would do now. It only reads: it neither syncs nor asks.
    pub async fn dry_run(&self) -> Result<Summary, GcError> {
        self.list(|_| ()).await
    }

    /// As [`Self::dry_run`], and tells `each` the id of every chunk and deleted file that would go. If someone agrees
    /// to those, [`Plan::limit_to`] keeps a later plan within them.
    pub async fn list(&self, each: impl FnMut(&str) + Send) -> Result<Summary, GcError> {
        let plan = Plan::mark(self.inventory, self.devices().await?, self.options.retention).await?;
        plan.garbage.chunks().map(|(id, _)| id).chain(plan.expired.keys().map(DocId::as_str)).for_each(each);
        Ok(plan.summary())
    }

    /// Syncs, checks the devices, asks, and finds the chunks that nothing needs.
    pub async fn plan(&self, confirmation: &dyn Confirmation) -> Result<Plan, GcError> {
        self.remote.replicate(Direction::Both).await.map_err(Step::Sync.failed())?;
        let devices = self.devices().await?;
        if !confirmation.confirm(&devices).await.map_err(Step::Confirm.failed())? {
            return Err(GcError::Declined(devices));
        }
        Plan::mark(self.inventory, devices, self.options.retention).await
    }

    /// Keeps and tombstones the chunks, pushes, revives what has come into use, compacts and clears the caches.
    /// `progress` gets the number of chunks collected so far.
    pub async fn apply(&self, mut plan: Plan, progress: impl FnMut(u64) + Send) -> Result<Report, GcError> {
        self.remote.replicate(Direction::Pull).await.map_err(Step::Mark.failed())?;
        plan.catch_up(self.inventory, self.later_retention()).await?;
        let expired: Vec<_> = std::mem::take(&mut plan.expired).into_iter().collect();
        for files in expired.chunks(self.options.batch_size.max(1)) {
            self.sweeper.expire(files).await.map_err(Step::Expire.failed())?;
        }

        let sweep_and_push = async {
            let swept = self.sweep(&plan.garbage, progress).await.map_err(Step::Sweep.failed())?;
            self.remote.replicate(Direction::Push).await.map_err(Step::Push.failed())?;
            Ok::<_, GcError>(swept)
        };
        let swept = sweep_and_push.await;
        // Even a sweep that failed may have put tombstones on the server.
        let revived = self.revive(&mut plan).await;
        let (swept, mut revived) = (swept?, revived?);

        let mut compaction = Compaction::Skipped;
        if self.options.compact {
            compaction = compact(self.remote).await;
            revived += self.revive(&mut plan).await?;
        }
        self.sweeper.clear_caches().await.map_err(Step::ClearCaches.failed())?;
        let expired_files = expired.len() as u64;
        Ok(Report {
            collected: swept.chunks,
            collected_bytes: swept.bytes,
            revived,
            expired_files,
            compaction,
        })
    }

    async fn devices(&self) -> Result<Devices, GcError> {
        let milestone = self.remote.milestone().await.map_err(Step::Devices.failed())?;
        Ok(Devices::inspect(milestone.as_ref())?)
    }

    /// Revives the collected chunks that are needed again, even if some documents cannot be read.
    async fn revive(&self, plan: &mut Plan) -> Result<u64, GcError> {
        self.remote.replicate(Direction::Pull).await.map_err(Step::Revive.failed())?;
        let mut wanted = Vec::new();
        let visit = |_: &DocId, reachable: Reachable<'_>| {
            wanted.extend(reachable.chunks.into_iter().filter(|id| plan.garbage.spare(id)).map(ChunkId::new));
        };
        let read =
            read_feed(self.inventory, &mut plan.marked_to, self.later_retention(), Step::Revive, visit).await;
        for ids in wanted.chunks(self.options.batch_size.max(1)) {
            self.sweeper.revive(ids).await.map_err(Step::Revive.failed())?;
        }
        read.map(|()| wanted.len() as u64)
    }

    /// A document that changes after the plan was made does not expire in this run.
    fn later_retention(&self) -> Retention {
        Retention { expire_deleted_before: None, ..self.options.retention }
    }
}
