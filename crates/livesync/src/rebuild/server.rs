//! CouchDB as the server of a `rebuild` or a `rekey`.

use std::time::Duration;

use async_trait::async_trait;
use codec::Secrets;
use datastructure::{DocId, Fields, Milestone};
use parking_lot::Mutex;
use rebuilder::ports::{BoxError, Server};
use replicator::ports::Remote;
use replicator::{Examined, LockChange, RemoteError, Survey, establish, examine, retry};
use serde_json::{Value, json};

use super::attempt::{Attempt, UNFINISHED, ensure_whole};
use super::step;
use crate::{Client, Error, now_ms};

/// For a moment after a deletion, CouchDB's cache of shards can still claim that the database exists.
const CREATION_PAUSES: [Duration; 8] = [Duration::from_millis(250); 8];

/// Puts the database of an [`Attempt`] in the place of the client's.
pub(crate) struct Replacement<'a> {
    client: &'a Client,
    attempt: Mutex<Attempt>,
    secrets: Secrets,
    /// The new database, once it is initialised.
    pub established: Mutex<Option<Examined>>,
}

impl<'a> Replacement<'a> {
    pub fn new(client: &'a Client, attempt: Attempt, secrets: Secrets) -> Self {
        Self { client, attempt: attempt.into(), secrets, established: Mutex::default() }
    }

    pub fn attempt(&self) -> Attempt {
        self.attempt.lock().clone()
    }

    async fn put(&self, id: &str, doc: Value) -> Result<(), Error> {
        let fields = doc.as_object().cloned().unwrap_or_default();
        match self.client.remote().put(id, &fields).await? {
            true => Ok(()),
            false => Err(replicator::Error::Raced("new database").into()),
        }
    }
}

impl Client {
    /// The database's control documents, unless it does not exist.
    pub(crate) async fn survey(&self) -> Result<Option<Survey>, Error> {
        match Survey::read(&self.remote()).await {
            Err(RemoteError::NoDatabase) => Ok(None),
            survey => Ok(Some(survey?)),
        }
    }

    pub(crate) async fn ensure_server_admin(&self) -> Result<(), Error> {
        match retry(|| self.database.is_server_admin()).await? {
            true => Ok(()),
            false => {
                Err(Error::Precondition("only a server admin may delete and create a database".to_owned()))
            }
        }
    }
}

impl Attempt {
    /// The new database's first document. It locks the others out, and keeps them from joining.
    pub fn milestone(&self, node: &str) -> Milestone {
        Milestone {
            created: self.created,
            locked: true,
            accepted_nodes: vec![node.to_owned()],
            tweak_values: [(Milestone::PREFERRED.to_owned(), self.settings.clone())].into(),
            unknown: Fields::from_iter([("type".to_owned(), "milestoneinfo".into())]),
            ..Milestone::default()
        }
    }
}

/// The document that holds a database's salt.
pub(crate) fn sync_parameters(salt: &str) -> Value {
    json!({ "type": "sync-parameters", "protocolVersion": 2, "pbkdf2salt": salt })
}

/// Whether nothing has been written since the database was created.
pub(crate) fn is_blank(survey: &Survey) -> bool {
    survey.info.documents + survey.info.tombstones == 0 && survey.milestone.is_none()
}

#[async_trait]
impl Server for Replacement<'_> {
    async fn preflight(&self) -> Result<(), BoxError> {
        step(self.client.ensure_server_admin()).await
    }

    async fn exists(&self) -> Result<bool, BoxError> {
        match self.client.remote().info().await {
            Err(RemoteError::NoDatabase) => Ok(false),
            info => Ok(info.map(|_| true).map_err(Error::from)?),
        }
    }

    async fn is_begun(&self) -> Result<bool, BoxError> {
        Ok(self.client.survey().await?.is_some_and(|survey| self.attempt().has_made(&survey)))
    }

    async fn lock(&self) -> Result<(), BoxError> {
        step(async {
            // A milestone would make a blank database look like an empty vault.
            if !self.client.survey().await?.is_some_and(|survey| is_blank(&survey)) {
                self.client.peer.announce(Some(LockChange::Lock), now_ms()).await?;
            }
            Ok(())
        })
        .await
    }

    async fn delete(&self) -> Result<(), BoxError> {
        let Client { database, root, .. } = self.client;
        step(async {
            if self.attempt().security.is_none() {
                let security = retry(|| database.security()).await?;
                self.attempt.lock().security = Some(security);
            }
            self.attempt().save(root)?;
            match retry(|| database.delete()).await {
                // The answer to an earlier try was lost.
                Err(RemoteError::NoDatabase) => Ok(()),
                deleted => Ok(deleted?),
            }
        })
        .await
    }

    async fn create(&self) -> Result<(), BoxError> {
        let Client { database, root, .. } = self.client;
        step(async {
            self.attempt().save(root)?;
            let mut pauses = CREATION_PAUSES.into_iter();
            // A blank database is as good as a new one, and is what a try leaves whose answer was lost.
            while !retry(|| database.create()).await?
                && !self.client.survey().await?.is_some_and(|survey| is_blank(&survey))
            {
                tokio::time::sleep(pauses.next().ok_or(replicator::Error::Raced("database"))?).await;
            }
            if let Some(security) = self.attempt().security {
                retry(|| database.set_security(&security)).await?;
            }
            Ok(())
        })
        .await
    }

    async fn initialise(&self) -> Result<(), BoxError> {
        let device = self.client.peer.device();
        let (remote, attempt, secrets) = (self.client.remote(), self.attempt(), self.secrets.clone());
        step(async {
            let (survey, format) = (Survey::read(&remote).await?, attempt.format()?);
            if is_blank(&survey) {
                let mut milestone = attempt.milestone(&device.node);
                milestone.unknown.insert(UNFINISHED.to_owned(), true.into());
                self.put(DocId::MILESTONE, json!(milestone)).await?;
            } else if !attempt.has_made(&survey) {
                return Err(replicator::Error::Raced("database").into());
            }
            if let (Some(rekey), None) = (&attempt.rekey, &survey.parameters) {
                self.put(DocId::SYNC_PARAMETERS, sync_parameters(&rekey.salt)).await?;
            }
            let established = if survey.is_free_for(&device.node) {
                let establish =
                    || establish(&remote, &device, &format, secrets.clone(), LockChange::Lock, now_ms());
                match establish().await {
                    // A write whose answer was lost collides with itself when it is repeated.
                    Err(replicator::Error::Raced(_)) => establish().await?,
                    established => established?,
                }
            } else {
                examine(&remote, secrets, &format).await?
            };
            *self.established.lock() = Some(established);
            Ok(())
        })
        .await
    }

    async fn is_initialised(&self) -> Result<bool, BoxError> {
        let (Some(survey), attempt) = (self.client.survey().await?, self.attempt()) else { return Ok(false) };
        let written = self.established.lock().as_ref().map(|ours| ours.membership.identity.clone());
        let identity = survey.identity();
        // Once the database is whole, any device may lift the lock.
        let is_guarded = survey.milestone.as_ref().is_some_and(|milestone| {
            (milestone.locked || ensure_whole(&survey).is_ok())
                && !milestone.locks_out(&self.client.peer.device().node)
        });
        Ok(is_guarded
            && attempt.has_made(&survey)
            && attempt.rekey.is_none_or(|rekey| identity.salt == Some(rekey.salt))
            && written == Some(identity))
    }

    async fn finish(&self) -> Result<(), BoxError> {
        step(async {
            let read = self.client.remote().get(DocId::MILESTONE).await?;
            let mut milestone = read.ok_or(replicator::Error::Raced("milestone"))?;
            match milestone.remove(UNFINISHED) {
                Some(_) => self.put(DocId::MILESTONE, milestone.into()).await,
                None => Ok(()),
            }
        })
        .await
    }
}
