//! Overwriting the server from this folder, with this client as `rebuilder`'s ports.

use std::time::Duration;

use async_trait::async_trait;
use codec::{Codec, Format};
use parking_lot::Mutex;
use rebuilder::Rebuild;
use rebuilder::ports::{BoxError, Folder, Server};
use reconciler::ports::{Ledger, Vault};
use reconciler::{Cause, Report, Scope};
use replicator::ports::{Presence, Remote, Replica};
use replicator::{Examined, LockChange, Refusal, RemoteError, Survey, establish};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use setup_orchestrator::ports::SetupState;
use setup_orchestrator::{Policy, SetupError};

use crate::{Client, Error, Observer, now_ms};

/// Who may use the database, kept from before its deletion until the new one has it.
const SECURITY: &str = "rebuild-security";
/// For a moment after a deletion, CouchDB's cache of shards can still claim that the database exists.
const CREATION_PAUSES: [Duration; 8] = [Duration::from_millis(250); 8];

/// Deletes the remote database, and makes a new one from this folder's files. History, and whatever only the server
/// has, is lost. Other devices are locked out until they fetch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RebuildRequest {
    /// Whether the user has agreed to that.
    pub confirmed: bool,
}

impl Client {
    /// See [`RebuildRequest`].
    pub async fn rebuild(&self, request: RebuildRequest, observer: &Observer) -> Result<Report, Error> {
        self.ensure_writable()?;
        let _turn = self.turn.lock().await;
        self.setup().check_pause()?;
        if self.setup().unfinished()?.is_some() && self.state.value::<i64>("synced-at")?.is_none() {
            // The folder is only a part of a clone.
            return Err(SetupError::Unfinished.into());
        }
        let format = self.state.membership()?.ok_or(Refusal::NotJoined)?.format;
        let ports = Rebuilding {
            client: self,
            request,
            format,
            observer,
            established: Mutex::default(),
            report: Mutex::default(),
        };
        let rebuild = Rebuild { server: &ports, folder: &ports };
        self.setup().suspended(Policy::Ordinary, rebuild.run(|step| tracing::debug!("{step}"))).await?;
        Ok(ports.report.into_inner())
    }
}

struct Rebuilding<'a> {
    client: &'a Client,
    request: RebuildRequest,
    format: Format,
    observer: &'a Observer,
    established: Mutex<Option<Examined>>,
    report: Mutex<Report>,
}

/// Boxes our own error, so that its kind can be found again.
async fn step<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, BoxError> {
    Ok(work.await?)
}

#[async_trait]
impl Server for Rebuilding<'_> {
    async fn preflight(&self) -> Result<(), BoxError> {
        step(async {
            if !Codec::new(self.format.clone(), self.client.credentials.secrets(), None)?.can_derive_ids() {
                return Err(Refusal::MissingIdKey.into());
            }
            match self.client.database.is_server_admin().await? {
                true => Ok(()),
                false => Err(Error::Precondition(
                    "only a server admin may delete and create a database".to_owned(),
                )),
            }
        })
        .await
    }

    async fn exists(&self) -> Result<bool, BoxError> {
        match self.client.remote().info().await {
            Err(RemoteError::NoDatabase) => Ok(false),
            info => Ok(info.map(|_| true).map_err(Error::from)?),
        }
    }

    async fn lock(&self) -> Result<(), BoxError> {
        step(async { Ok(self.client.peer.announce(Some(LockChange::Lock), now_ms()).await.map(drop)?) }).await
    }

    async fn delete(&self) -> Result<(), BoxError> {
        let Client { database, state, .. } = self.client;
        step(async {
            if state.value::<Value>(SECURITY)?.is_none() {
                state.set_value(SECURITY, Some(&database.security().await?))?;
                state.flush()?;
            }
            Ok(database.delete().await?)
        })
        .await
    }

    async fn create(&self) -> Result<(), BoxError> {
        let Client { database, state, .. } = self.client;
        step(async {
            let mut pauses = CREATION_PAUSES.into_iter();
            while !database.create().await? {
                tokio::time::sleep(pauses.next().ok_or(replicator::Error::Raced("database"))?).await;
            }
            if let Some(security) = state.value(SECURITY)? {
                database.set_security(&security).await?;
            }
            Ok(state.set_value(SECURITY, None::<&Value>)?)
        })
        .await
    }

    async fn initialise(&self) -> Result<(), BoxError> {
        let credentials = &self.client.credentials;
        let (remote, device) = (self.client.remote(), self.client.peer.device());
        let established =
            establish(&remote, &device, &self.format, credentials.secrets(), LockChange::Lock, now_ms())
                .await;
        *self.established.lock() = Some(established.map_err(Error::from)?);
        Ok(())
    }

    async fn is_initialised(&self) -> Result<bool, BoxError> {
        let survey = Survey::read(&self.client.remote()).await.map_err(Error::from)?;
        let is_ours = self
            .established
            .lock()
            .as_ref()
            .is_some_and(|ours| ours.membership.identity == survey.identity());
        Ok(is_ours
            && survey.milestone.is_some_and(|milestone| {
                milestone.locked && !milestone.locks_out(&self.client.peer.device().node)
            }))
    }
}

#[async_trait]
impl Folder for Rebuilding<'_> {
    async fn confirm(&self) -> Result<bool, BoxError> {
        Ok(self.request.confirmed)
    }

    async fn preflight(&self) -> Result<(), BoxError> {
        let Client { folder, reconciler, .. } = self.client;
        step(async {
            reconciler.ensure_mounted()?;
            let scan = folder.scan(None).map_err(reconciler::Error::from)?;
            let unlisted =
                scan.skipped.into_iter().filter(|problem| matches!(problem.cause, Cause::Unreadable(_)));
            let unopened = scan
                .files
                .iter()
                .filter_map(|(path, _)| Some(Cause::unreadable(folder.open(path).err()?).at(path)));
            match unlisted.chain(unopened).next() {
                Some(problem) => Err(Error::Path(problem)),
                None if scan.files.is_empty() => {
                    Err(Error::Precondition("the folder has no files".to_owned()))
                }
                None => Ok(()),
            }
        })
        .await
    }

    async fn reset(&self) -> Result<(), BoxError> {
        let client = self.client;
        // Until it has joined the new database, the old identity makes every sync refuse.
        client.state.reset()?;
        client.state.set_fetch_checkpoint(None)?;
        client.peer.join(self.established.lock().as_ref().ok_or("the new database was not initialised")?)?;
        client.set_flag(false)
    }

    async fn upload(&self) -> Result<(), BoxError> {
        let client = self.client;
        step(async {
            let round = client.begin(client.round_options(self.observer)?).await?;
            let report = client.run_until_settled(&round, Scope::Everything).await?;
            *self.report.lock() = report;
            Ok(())
        })
        .await
    }

    async fn is_uploaded(&self) -> Result<bool, BoxError> {
        step(async {
            let records = self
                .client
                .state
                .records()?
                .into_iter()
                .filter(|(_, record)| record.synced.is_some() && !record.left_out);
            let mut ids = Vec::new();
            for (id, _) in records {
                let versions = reconciler::live_versions(&self.client.state.tree(&id)?);
                ids.extend(
                    versions
                        .iter()
                        .flat_map(|version| version.file.chunks())
                        .map(|chunk| chunk.clone().into()),
                );
                ids.extend(versions.first().map(|_| id));
            }
            let presences = self.client.peer.reader()?.lookup_all(&ids).await?;
            Ok(presences.iter().all(|presence| *presence == Presence::Live))
        })
        .await
    }
}
