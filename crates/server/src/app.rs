//! What all requests share.

use std::sync::Arc;

use local_store::Database;
use secrecy::SecretString;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::account::HashedAccount;
use crate::catalogue::{Catalogue, Db};
use crate::folder::Folder;
use crate::http::gate::Gate;
use crate::http::upload::Uploads;
use crate::http::{Refusal, Result};
use crate::{Limits, Options, StartError};

/// Each thread at work holds a page or a request in memory, so their number bounds it.
const READERS: usize = 4;
const WRITERS: usize = 3;

pub(crate) struct App {
    pub catalogue: Catalogue,
    pub gate: Gate,
    pub uploads: Uploads,
    pub limits: Limits,
    pub stopping: CancellationToken,
    /// Work on the store, which goes on when its request is dropped.
    pub jobs: TaskTracker,
    readers: Arc<Semaphore>,
    writers: Arc<Semaphore>,
}

impl App {
    /// Also returns the password, if it had to be generated.
    pub fn open(options: &Options) -> Result<(Self, Option<SecretString>), StartError> {
        let folder = Folder::open(&options.dir)?;
        let catalogue = Catalogue::open(&folder.store())?;
        let (account, generated) = HashedAccount::settle(&folder, &options.account)?;
        let password = generated.as_ref().or(options.account.password.as_ref());
        let app = Self {
            catalogue,
            gate: Gate::new(account, password, options)?,
            uploads: Uploads::new(folder.uploads(), options.limits.idle),
            limits: options.limits,
            stopping: CancellationToken::new(),
            jobs: TaskTracker::new(),
            readers: Arc::new(Semaphore::new(READERS)),
            writers: Arc::new(Semaphore::new(WRITERS)),
        };
        Ok((app, generated))
    }

    /// Runs [`Db::read`] off the network's threads.
    pub async fn read<T: Send + 'static>(
        &self,
        db: &Arc<Db>,
        look: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let db = db.clone();
        self.run(&self.readers, move || db.read(look)).await
    }

    /// Runs a job that parses a body or writes, off the network's threads.
    pub async fn work<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(&self.writers, job).await
    }

    /// Starts a compaction, unless one is running.
    pub fn compact(&self, db: &Arc<Db>) {
        if let Some(compaction) = db.claim_compaction() {
            self.jobs.spawn_blocking(compaction);
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        lane: &Arc<Semaphore>,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = lane.clone().acquire_owned().await.map_err(Refusal::internal)?;
        let job = self.jobs.spawn_blocking(move || {
            let _permit = permit;
            job()
        });
        job.await.map_err(Refusal::internal)?
    }
}
