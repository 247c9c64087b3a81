//! Fast Setup: `setup-orchestrator` orders the steps, `rebuilder` runs the download, and the remote copies.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datastructure::DocId;
use rebuilder::ports::{BoxError, LocalDatabase, Source};
use rebuilder::{Checkpoint, Failure, Fetch, Reflection};
use reconciler::ports::{Ledger, Vault};
use reconciler::{Mode, Phase, Progress, Report, RoundOptions, Scope, live_versions};
use replicator::ports::Replica;
use replicator::task::blocking;
use replicator::{Access, Device, FullCopy, LockChange, Peer, Refusal, StorageError, VerifiedRemote, verify};
use serde::{Deserialize, Serialize};
use setup_orchestrator::ports::{SetupState, Steps};
use setup_orchestrator::{Choices, FetchMethod, Prefer, Suspension};

use crate::attempt::{Attempt, ensure_whole};
use crate::guards::Guards;
use crate::rounds::Rounds;
use crate::{Chunks, Config, Error, Observer, State};

/// Replaces the local database with the remote's, then brings the folder in step. It also joins a database that was
/// rebuilt or restored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FetchRequest {
    /// Without any, those of an unfinished fetch, or else the ones that lose nothing.
    pub choices: Option<Choices>,
}

pub(crate) struct Fetcher<'a> {
    pub guards: &'a Guards,
    pub peer: &'a Peer,
    pub root: &'a Path,
    pub rounds: &'a Rounds,
    pub state: &'a Arc<State>,
    pub vault: &'a Arc<dyn Vault>,
    pub observer: &'a Observer,
}

impl Fetcher<'_> {
    pub async fn fetch(&self, request: FetchRequest) -> Result<Report, Error> {
        self.rounds.ensure_mounted()?;
        // Peers begin to pull as soon as this device is in the room.
        self.ensure_possible(request.choices)?;
        let expected = self.state.membership()?.map(|membership| membership.format).unwrap_or_default();
        let secrets = self.peer.options().secrets;
        let verified = verify(&**self.peer.remote(), secrets.clone(), &expected).await?;
        if let Err(error) = ensure_whole(&verified.control) {
            return Attempt::ensure_none(self.root).and(Err(error));
        }
        if expected.encrypt && expected.obfuscate && !verified.membership.format.obfuscate {
            // Following the server here would show it the names, and let it write metadata without the key.
            return Err(Refusal::Incompatible("usePathObfuscation").into());
        }
        let has_id_key = verified.codec.can_derive_ids() && verified.secrets.id_key == secrets.id_key;
        if !self.rounds.pull_only && !has_id_key {
            return Err(Refusal::MissingIdKey.into());
        }
        self.join(&verified, request.choices).await
    }

    /// Among peers the replica is kept, so what is in it cannot be made to give way.
    fn ensure_possible(&self, choices: Option<Choices>) -> Result<(), Error> {
        let must_give_way = choices.is_some_and(|it| it.delete_extra || it.prefer == Prefer::Remote);
        if must_give_way && !self.rounds.unsent()?.is_empty() {
            return Err(Error::Precondition(
                "this device has changes that no peer has, and --prefer remote or --delete-extra would send them, \
                 not undo them. Nothing was changed. To do without them, `livesync clone` into a new folder and stop \
                 syncing this one; to keep them, run `livesync sync`"
                    .to_owned(),
            ));
        }
        Ok(())
    }

    /// The setup, and then the first ordinary round.
    pub async fn join(&self, verified: &VerifiedRemote, choices: Option<Choices>) -> Result<Report, Error> {
        let _lock = self.rounds.lock().await;
        self.ensure_possible(choices)?;
        if self.peer.is_copied().await? {
            // If the fetch stops after this, the new id has no marker, and every sync asks for a fetch.
            let node_id = Device::new_node_id()?;
            Config { node_id: node_id.clone(), ..Config::load(self.root)? }.save(self.root)?;
            self.peer.set_node(node_id);
        }
        let has_synced = self.state.synced_at()?.is_some();
        let report = self.set_up(verified, choices).await?;
        Attempt::give_up(self.root, &verified.control)?;
        // Only now, as an accepted device, does it publish what the folder already held.
        let round = self.rounds.begin(self.observer).await?;
        if has_synced && verified.control.info.is_bucket && !self.rounds.pull_only {
            // A lost pack may have held the chunks of a revision that is in another pack.
            let mut chunks = HashSet::new();
            self.state.trees(|_, tree| {
                chunks.extend(live_versions(&tree).iter().flat_map(|version| version.file.chunks()).cloned())
            })?;
            round.revive(chunks.into_iter().collect()).await?;
        }
        self.rounds.finish_first_round(&round, report).await
    }

    /// Fills the replica and the folder, and publishes nothing. The caller holds the lock.
    pub async fn set_up(&self, verified: &VerifiedRemote, choices: Option<Choices>) -> Result<Report, Error> {
        Ok(self.guards.setup().run(&Joining { parts: self, verified }, choices).await?)
    }
}

struct Joining<'a> {
    parts: &'a Fetcher<'a>,
    verified: &'a VerifiedRemote,
}

impl Joining<'_> {
    /// The documents of the files that are or were here. Even a bare tombstone can tell that such a file is stale.
    async fn known_documents(&self) -> Result<Vec<DocId>, StorageError> {
        let (state, vault, codec) =
            (self.parts.state.clone(), self.parts.vault.clone(), self.verified.codec.clone());
        blocking(move || {
            let mut files = vault.scan(None)?.files;
            files.retain(|_| codec.can_derive_ids());
            let present = files.into_iter().flat_map(|(path, _)| codec.doc_id_candidates(&path.prefixed()));
            Ok(state.records()?.into_iter().map(|(id, _)| id).chain(present).collect())
        })
        .await
    }

    async fn copy(&self, from: &Checkpoint) -> Result<(), replicator::Error> {
        self.parts.peer.join(&self.verified.membership)?;
        let progress = |done, total| (self.parts.observer)(Progress { phase: Phase::Fetching, done, total });
        progress(0, 0);
        let (state, checkpoint) = (self.parts.state.clone(), from.clone());
        let copy = FullCopy {
            method: from.method,
            from: from.seq.clone(),
            control: &self.verified.control,
            known: self.known_documents().await?,
            save: Arc::new(move |seq| state.set_fetch_checkpoint(Some(&checkpoint.at(seq)))),
            progress: &progress,
        };
        self.parts.peer.reader()?.copy(&copy).await
    }
}

/// The layer that saw a failure has said whether to try again.
fn classified(error: impl Into<replicator::Error>) -> Failure {
    let error = error.into();
    let (transient, retry_after) = match &error {
        replicator::Error::Remote(error) => (error.is_transient(), error.retry_after()),
        replicator::Error::FastFetch(failure) => (failure.retryable, failure.retry_after),
        _ => (false, None),
    };
    Failure { transient, retry_after, error: Error::from(error).into() }
}

#[async_trait]
impl Steps for Joining<'_> {
    type Report = Report;

    async fn fetch(&self, method: FetchMethod) -> Result<(), BoxError> {
        Ok(Fetch { local: self, source: self }.download(method).await?)
    }

    async fn scan(&self, choices: Choices) -> Result<Report, BoxError> {
        let scan = async {
            let (state, codec) = (self.parts.state.clone(), self.verified.codec.clone());
            blocking(move || state.follow_ids(&codec)).await?;
            let options = RoundOptions {
                mode: Mode::Joining(choices),
                ledger_is_complete: self.parts.state.synced_at()?.is_some(),
                is_deletion_allowed: Arc::new(move |_| choices.delete_extra),
                ..self.parts.rounds.options(self.parts.observer)?
            };
            let session = self.parts.peer.connect(Access::Read, options.now_ms).await?;
            if self.parts.rounds.pull_only {
                session.choose_witnesses().await?;
            }
            let round = self.parts.rounds.on(session, options);
            let outcome = round.run(Scope::Everything).await;
            self.parts.rounds.note_changes(outcome.as_ref().unwrap_or(&round.report_so_far()));
            Ok::<_, Error>(outcome?)
        };
        Ok(scan.await?)
    }

    async fn finalise(&self) -> Result<(), BoxError> {
        Ok(Fetch { local: self, source: self }.finalise(Reflection::Resume).await?)
    }
}

#[async_trait]
impl Source for Joining<'_> {
    async fn identity(&self) -> Result<String, Failure> {
        let known = &self.verified.membership.identity;
        if !known.continues_as(&self.parts.peer.remote().control_docs().await.map_err(classified)?.identity())
        {
            return Err(classified(Refusal::Replaced));
        }
        // A full replica cannot build on a fetch that left the chunks out.
        let chunks = if self.parts.peer.options().all_chunks { Chunks::All } else { Chunks::OnDemand };
        Ok(serde_json::json!([known, chunks]).to_string())
    }

    async fn transfer(&self, from: &Checkpoint) -> Result<(), Failure> {
        self.copy(from).await.map_err(classified)
    }

    async fn mark_resolved(&self) -> Result<(), BoxError> {
        if !self.parts.rounds.pull_only && self.parts.peer.remote().central().is_some() {
            self.parts
                .peer
                .announce(Some(LockChange::MarkResolved), self.parts.rounds.now_ms())
                .await
                .map_err(Error::from)?;
        }
        Ok(())
    }
}

#[async_trait]
impl LocalDatabase for Joining<'_> {
    async fn checkpoint(&self) -> Result<Option<Checkpoint>, BoxError> {
        self.parts.state.fetch_checkpoint()
    }

    async fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<(), BoxError> {
        self.parts.state.set_fetch_checkpoint(Some(checkpoint))
    }

    async fn clear_checkpoint(&self) -> Result<(), BoxError> {
        self.parts.state.set_fetch_checkpoint(None)
    }

    async fn reset(&self) -> Result<(), BoxError> {
        let (state, new) = (self.parts.state.clone(), &self.verified.membership);
        // Under another passphrase, the old documents have the wrong ids.
        let is_same_vault =
            state.membership()?.is_some_and(|old| !old.format.uses_passphrase() || old.proof == new.proof);
        match self.parts.peer.remote().peers().filter(|_| is_same_vault) {
            Some(peers) => {
                peers.start_over()?;
                blocking(move || state.reset_in_place()).await
            }
            None => blocking(move || state.reset()).await,
        }
    }

    async fn resume_reflection(&self) -> Result<(), BoxError> {
        self.parts.guards.suspend(Suspension { reflection: false, ..self.parts.guards.suspension() });
        Ok(())
    }
}
