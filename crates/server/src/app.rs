//! What all requests share.

use std::sync::Arc;

use local_store::{Database, Store, StoreError};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::admin::Admin;
use crate::catalogue::{Catalogue, Db};
use crate::folder::Folder;
use crate::http::Result;
use crate::http::gate::Gate;
use crate::http::upload::Uploads;
use crate::workers::Workers;
use crate::{Accounts, Limits, Options, StartError};

/// Each busy thread holds a page or a request in memory, so the number of threads bounds the memory.
const READERS: usize = 3;
const WRITERS: usize = 4;

pub(crate) struct App {
    pub catalogue: Catalogue,
    pub gate: Arc<Gate>,
    pub uploads: Uploads,
    pub limits: Limits,
    pub stopping: CancellationToken,
    /// Work on the store, which goes on when its request is dropped.
    pub jobs: TaskTracker,
    /// They also parse the bodies that carry no documents, which then do not queue behind uploads.
    pub readers: Workers,
    /// They run the jobs that write, off the network's threads.
    pub writers: Workers,
}

impl App {
    /// Also returns the password, if it had to be generated.
    pub fn open(options: &Options) -> Result<(Self, Option<SecretString>), StartError> {
        let folder = Folder::open(&options.dir)?;
        Self::start(&folder, options, || {
            let (account, generated) = Admin::update(&folder, &options.account)?;
            let password = generated.as_ref().or(options.account.password.as_ref());
            Ok((Arc::new(Gate::new(account, password, Accounts(folder.clone()), options)?), generated))
        })
    }

    /// Opens the databases again, keeping the sessions. It fails if the folder has gone.
    pub fn reopen(options: &Options, gate: Arc<Gate>) -> Result<Self, StartError> {
        Ok(Self::start(&Folder::existing(&options.dir)?, options, || Ok((gate, None)))?.0)
    }

    /// `gate` is called after all that can fail, since a generated password is shown only once.
    fn start(
        folder: &Folder,
        options: &Options,
        gate: impl FnOnce() -> Result<(Arc<Gate>, Option<SecretString>), StartError>,
    ) -> Result<(Self, Option<SecretString>), StartError> {
        let catalogue = Catalogue::new(Store::open(&folder.store())?)?;
        let jobs = TaskTracker::new();
        let start = |name, count| Workers::start(name, count, jobs.clone()).map_err(StoreError::from);
        let (readers, writers) = (start("server-read", READERS)?, start("server-write", WRITERS)?);
        let (gate, generated) = gate()?;
        let app = Self {
            catalogue,
            gate,
            uploads: Uploads::new(folder.uploads(), options.limits.idle),
            limits: options.limits,
            stopping: CancellationToken::new(),
            jobs,
            readers,
            writers,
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
        self.readers.run(move || db.read(look)).await
    }

    /// Starts a compaction, unless one is running.
    pub fn compact(&self) {
        if let Some(compaction) = self.catalogue.claim_compaction() {
            self.jobs.spawn_blocking(compaction);
        }
    }

    /// Starts a compaction if it would halve the store.
    pub fn compact_if_due(&self) {
        if self.catalogue.is_due_for_compaction() {
            self.compact();
        }
    }
}
