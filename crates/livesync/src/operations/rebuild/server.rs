//! The remote as the server of a `rebuild` or a `rekey`.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use codec::Secrets;
use datastructure::DocId;
use parking_lot::Mutex;
use rebuilder::Rebuild;
use rebuilder::ports::{BoxError, Folder, Server};
use replicator::{Central, ControlDocs, LockChange, Peer, RemoteError, VerifiedRemote, establish, verify};
use serde_json::{Value, json};
use setup_orchestrator::Policy;

use crate::attempt::{Attempt, UNFINISHED, ensure_whole, is_blank, sync_parameters};
use crate::guards::Guards;
use crate::{Error, now_ms};

/// For a moment after a deletion, CouchDB's cache of shards can still claim that the database exists.
const CREATION_PAUSES: [Duration; 8] = [Duration::from_millis(250); 8];

/// Puts the database of an [`Attempt`] in the place of the client's.
pub(crate) struct Replacement<'a> {
    root: &'a Path,
    peer: &'a Peer,
    server: &'a dyn Central,
    attempt: Mutex<Attempt>,
    secrets: Secrets,
    /// The new database, once it is initialised.
    pub established: Mutex<Option<VerifiedRemote>>,
}

impl<'a> Replacement<'a> {
    pub fn new(root: &'a Path, peer: &'a Peer, attempt: Attempt, secrets: Secrets) -> Result<Self, Error> {
        let server = peer.remote().server()?;
        Ok(Self { root, peer, server, attempt: attempt.into(), secrets, established: Mutex::default() })
    }

    /// Replaces the database with what `folder` has, and keeps ordinary rounds out meanwhile.
    pub async fn run(&self, guards: &Guards, folder: &dyn Folder) -> Result<(), Error> {
        let rebuild = Rebuild { server: self, folder };
        Ok(guards.setup().suspended(Policy::Ordinary, rebuild.run(|step| tracing::debug!("{step}"))).await?)
    }

    pub fn attempt(&self) -> Attempt {
        self.attempt.lock().clone()
    }

    async fn put(&self, id: &str, doc: Value) -> Result<(), Error> {
        let fields = doc.as_object().cloned().unwrap_or_default();
        match self.server.put(id, &fields).await? {
            true => Ok(()),
            false => Err(replicator::Error::Raced("new database").into()),
        }
    }
}

/// The database's control documents, unless it does not exist.
pub(crate) async fn existing(peer: &Peer) -> Result<Option<ControlDocs>, Error> {
    match peer.remote().control_docs().await {
        Err(RemoteError::NoDatabase) => Ok(None),
        control => Ok(Some(control?)),
    }
}

pub(crate) async fn ensure_admin(peer: &Peer) -> Result<(), Error> {
    let refusal = || Error::Precondition("only a server admin may delete and create a database".to_owned());
    peer.remote().server()?.is_admin().await?.then_some(()).ok_or_else(refusal)
}

/// Boxes our own error, so that its kind can be found again.
pub(crate) async fn step<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, BoxError> {
    Ok(work.await?)
}

#[async_trait]
impl Server for Replacement<'_> {
    async fn preflight(&self) -> Result<(), BoxError> {
        step(ensure_admin(self.peer)).await
    }

    async fn exists(&self) -> Result<bool, BoxError> {
        match self.server.info().await {
            Err(RemoteError::NoDatabase) => Ok(false),
            // A bucket stays when its vault is deleted.
            Ok(info) if info.is_bucket => Ok(existing(self.peer)
                .await?
                .is_some_and(|control| !is_blank(&control) || control.parameters.is_some())),
            info => Ok(info.map(|_| true).map_err(Error::from)?),
        }
    }

    async fn is_begun(&self) -> Result<bool, BoxError> {
        Ok(existing(self.peer).await?.is_some_and(|control| self.attempt().has_made(&control)))
    }

    async fn lock(&self) -> Result<(), BoxError> {
        step(async {
            // A milestone would make a blank database look like an empty vault.
            if !existing(self.peer).await?.is_some_and(|control| is_blank(&control)) {
                self.peer.announce(Some(LockChange::Lock), now_ms()).await?;
            }
            Ok(())
        })
        .await
    }

    async fn delete(&self) -> Result<(), BoxError> {
        step(async {
            if self.attempt().security.is_none() {
                let security = self.server.security().await?;
                self.attempt.lock().security = Some(security);
            }
            self.attempt().save(self.root)?;
            match self.server.delete().await {
                // The answer to an earlier try was lost.
                Err(RemoteError::NoDatabase) => Ok(()),
                deleted => Ok(deleted?),
            }
        })
        .await
    }

    async fn create(&self) -> Result<(), BoxError> {
        step(async {
            self.attempt().save(self.root)?;
            let mut pauses = CREATION_PAUSES.into_iter();
            // A blank database is as good as a new one, and is what a try leaves whose answer was lost.
            while !self.server.create().await?
                && !existing(self.peer).await?.is_some_and(|control| is_blank(&control))
            {
                tokio::time::sleep(pauses.next().ok_or(replicator::Error::Raced("database"))?).await;
            }
            if let Some(security) = self.attempt().security {
                self.server.set_security(&security).await?;
            }
            Ok(())
        })
        .await
    }

    async fn initialise(&self) -> Result<(), BoxError> {
        let device = self.peer.device();
        let (attempt, secrets) = (self.attempt(), self.secrets.clone());
        step(async {
            let (control, format) = (ControlDocs::read(self.server).await?, attempt.format()?);
            if is_blank(&control) {
                let mut milestone = attempt.milestone(&device.node);
                milestone.unknown.insert(UNFINISHED.to_owned(), true.into());
                self.put(DocId::MILESTONE, json!(milestone)).await?;
            } else if !attempt.has_made(&control) {
                return Err(replicator::Error::Raced("database").into());
            }
            if let (Some(rekey), None) = (&attempt.rekey, &control.parameters) {
                self.put(DocId::SYNC_PARAMETERS, sync_parameters(&rekey.salt)).await?;
            }
            let established = if control.is_free_for(&device.node) {
                let establish =
                    || establish(self.server, &device, &format, secrets.clone(), LockChange::Lock, now_ms());
                match establish().await {
                    // A write whose answer was lost collides with itself when it is repeated.
                    Err(replicator::Error::Raced(_)) => establish().await?,
                    established => established?,
                }
            } else {
                verify(&**self.peer.remote(), secrets, &format).await?
            };
            *self.established.lock() = Some(established);
            Ok(())
        })
        .await
    }

    async fn is_initialised(&self) -> Result<bool, BoxError> {
        let (Some(control), attempt) = (existing(self.peer).await?, self.attempt()) else { return Ok(false) };
        let written = self.established.lock().as_ref().map(|ours| ours.membership.identity.clone());
        let identity = control.identity();
        // Once the database is whole, any device may lift the lock.
        let is_guarded = control.milestone.as_ref().is_some_and(|milestone| {
            (milestone.locked || ensure_whole(&control).is_ok())
                && !milestone.locks_out(&self.peer.device().node)
        });
        Ok(is_guarded
            && attempt.has_made(&control)
            && attempt.rekey.is_none_or(|rekey| identity.salt == Some(rekey.salt))
            && written == Some(identity))
    }

    async fn finish(&self) -> Result<(), BoxError> {
        step(async {
            let read = self.server.get(DocId::MILESTONE).await?;
            let mut milestone = read.ok_or(replicator::Error::Raced("milestone"))?;
            match milestone.remove(UNFINISHED) {
                Some(_) => self.put(DocId::MILESTONE, milestone.into()).await,
                None => Ok(()),
            }
        })
        .await
    }
}
