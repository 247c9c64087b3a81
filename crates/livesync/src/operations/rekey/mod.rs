//! Changing the passphrase: a rebuild whose source is a copy of the old database under the new key.

mod copy;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use codec::{Cipher, Codec, Format, IdKey, Secrets};
use datastructure::{Entry, Family};
use rebuilder::ports::{BoxError, Folder};
use reconciler::ports::Vault;
use reconciler::{Phase, Progress, Report, Round, Scope, live_versions};
use replicator::ports::{Presence, Replica};
use replicator::{Access, Peer, Refusal, fingerprint, new_salt};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use super::backup::to_database::{Target, store_leaves};
use super::fetch::Fetcher;
use super::rebuild::server::{Replacement, ensure_admin, existing, step};
use crate::attempt::{Attempt, Rekeyed, copy_path, is_blank};
use crate::backup::Reader;
use crate::guards::Guards;
use crate::rounds::Rounds;
use crate::{Credentials, Error, Observer, State, now_ms};

/// Seals the database under a new passphrase, and obfuscates its paths. Every current file stays, with open conflicts
/// and deleted files, whether or not this folder has it. Earlier revisions are lost.
///
/// Repeating it finishes an interrupted one.
#[derive(Clone, Serialize, Deserialize)]
pub struct RekeyRequest {
    /// The new passphrase.
    pub passphrase: String,
}

impl std::fmt::Debug for RekeyRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RekeyRequest").finish_non_exhaustive()
    }
}

/// The answer to a [`RekeyRequest`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RekeyReport {
    /// False if the database already had that passphrase, and was left as it is.
    pub replaced: bool,
    /// What was synced along the way.
    pub report: Report,
}

/// What a [`RekeyRequest`] would keep and lose. It changes neither the server nor the folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RekeyPlanRequest {
    /// The rekey, if its passphrase is known yet.
    pub rekey: Option<RekeyRequest>,
}

/// The answer to a [`RekeyPlanRequest`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RekeyPlan {
    /// Whether the old database is gone already, and an interrupted rekey is only to be finished.
    pub resumes: bool,
    /// Whether the database has that passphrase already, and would be left as it is.
    pub is_needless: bool,
    /// The current files.
    pub files: usize,
    /// The earlier revisions, which are lost. The server may have compacted some away already.
    pub revisions: usize,
    /// The files that have any.
    pub files_with_history: usize,
    /// Documents of a type that holds no file. They are lost.
    pub other_documents: usize,
}

pub(crate) struct Rekeyer<'a> {
    pub guards: &'a Guards,
    pub peer: &'a Peer,
    pub root: &'a Path,
    pub rounds: &'a Rounds,
    pub state: &'a Arc<State>,
    pub vault: &'a Arc<dyn Vault>,
    pub observer: &'a Observer,
}

impl Rekeyer<'_> {
    pub async fn plan_rekey(&self, request: RekeyPlanRequest) -> Result<RekeyPlan, Error> {
        self.peer.remote().server()?;
        let _lock = self.rounds.lock().await;
        let mut plan =
            RekeyPlan { resumes: self.unfinished_rekey().await?.is_some(), ..RekeyPlan::default() };
        if plan.resumes {
            return Ok(plan);
        }
        let round = self.rounds.begin_dry_run(self.observer).await?;
        round.pull().await?;
        plan.is_needless = request.rekey.is_some_and(|rekey| self.is_keyed_with(&round, &rekey.passphrase));
        self.state.trees(|id, tree| {
            if matches!(id.family(), Family::Metadata(_)) {
                let earlier = tree.nodes().len() - tree.leaves().len();
                let is_other =
                    tree.live_leaves().iter().any(|leaf| matches!(leaf.body, Some(Entry::Other(_))));
                plan.files += usize::from(live_versions(&tree).iter().any(|version| !version.file.deleted));
                plan.revisions += earlier;
                plan.files_with_history += usize::from(earlier > 0);
                plan.other_documents += usize::from(is_other);
            }
        })?;
        Ok(plan)
    }

    pub async fn rekey(&self, request: RekeyRequest) -> Result<RekeyReport, Error> {
        self.peer.remote().server()?;
        let _lock = self.rounds.lock().await;
        let (attempt, mut report, old) = match self.unfinished_rekey().await? {
            Some(attempt) => (attempt, Report::default(), None),
            None => {
                let round = self.rounds.begin(self.observer).await?;
                let attempt = self.new_rekey(&round, &request.passphrase)?;
                let report = self.rounds.run_until_settled(&round, Scope::Everything).await?;
                if self.is_keyed_with(&round, &request.passphrase) {
                    return Ok(RekeyReport { replaced: false, report });
                }
                (attempt, report, Some(round))
            }
        };
        let secrets = rekeyed_secrets(&attempt.format()?, &request.passphrase)?;
        if attempt.secrets != fingerprint(&secrets, None) {
            return Err(Error::Precondition(
                "the interrupted rekey was begun with another new passphrase, and only that one can finish it".to_owned(),
            ));
        }
        let salt = attempt.rekey.as_ref().map(|rekey| rekey.salt.as_str());
        let codec = Arc::new(Codec::new(attempt.format()?, secrets.clone(), salt)?);
        if let Some(round) = &old {
            // Before the lock, so that a file that cannot be read leaves the database as it was.
            self.copy_database(round, &attempt, &codec).await?;
        }
        let server = Replacement::new(self.root, self.peer, attempt, secrets.clone())?;
        let folder = Rekeying { parts: self, server: &server, old, codec };
        server.run(self.guards, &folder).await?;

        Credentials::replace_stored_keys(self.root, secrets.clone())?;
        let established = server.established.lock().take().ok_or(Refusal::NotJoined)?;
        let Self { guards, peer, root, rounds, state, vault, observer } = *self;
        peer.set_secrets(secrets);
        let fetcher = Fetcher { guards, peer, root, rounds, state, vault, observer };
        let fetched = fetcher.set_up(&established, None).await?;
        // The attempt keeps ordinary rounds out until this one has ended.
        let round = rounds.on(peer.connect(Access::Write, now_ms()).await?, rounds.options(observer)?);
        report.extend(rounds.finish_first_round(&round, fetched).await?);
        Attempt::clear(self.root)?;
        Ok(RekeyReport { replaced: true, report })
    }

    /// The attempt that has deleted the old database and not yet finished the new one. One that did not get so far
    /// is forgotten, since the old database may have changed since it was copied.
    async fn unfinished_rekey(&self) -> Result<Option<Attempt>, Error> {
        self.rounds.ensure_writable()?;
        self.guards.setup().check_pause()?;
        ensure_admin(self.peer).await?;
        let Some(attempt) = Attempt::load(self.root)? else {
            return Attempt::clear(self.root).map(|()| None);
        };
        let Some(rekey) = &attempt.rekey else { return Err(Error::Interrupted(attempt.command())) };
        match existing(self.peer).await? {
            Some(control) if attempt.has_made(&control) || is_blank(&control) => Ok(Some(attempt)),
            Some(control) if rekey.old.continues_as(&control.identity()) => Attempt::clear(self.root).map(|()| None),
            Some(_) => Err(Error::Precondition(
                "another device has made a new database since the rekey was interrupted; `livesync fetch` joins it, \
                 and keeps the copy of the old one in .livesync/trash/kept, as a backup under the new passphrase"
                    .to_owned(),
            )),
            None => Ok(Some(attempt)),
        }
    }

    fn is_keyed_with(&self, round: &Round, passphrase: &str) -> bool {
        let format = round.session().codec.format();
        self.peer.options().secrets.passphrase.as_ref().map(ExposeSecret::expose_secret) == Some(passphrase)
            && rekeyed_format(format) == *format
    }

    fn new_rekey(&self, round: &Round, passphrase: &str) -> Result<Attempt, Error> {
        let (session, old) = (round.session(), round.session().codec.format());
        let format = rekeyed_format(old);
        let secrets = rekeyed_secrets(&format, passphrase)?;
        Codec::new(format.clone(), secrets.clone(), None)?;

        // What the devices have agreed on stays, but for the settings that change here.
        let (before, mut settings) = (old.to_tweaks(), format.to_tweaks());
        for (key, value) in session.control.preferred().into_iter().flatten() {
            if before.get(key) == settings.get(key) && key != "pathNormalizationVersion" {
                settings.insert(key.clone(), value.clone());
            }
        }
        settings.insert("encryptInternalMetadata".to_owned(), old.encrypt_internal_metadata.into());
        let identity = self.state.membership()?.ok_or(Refusal::NotJoined)?.identity;
        Ok(Attempt::new(settings, &secrets, Some(Rekeyed { old: identity, salt: new_salt()? })))
    }
}

/// An id key leaks with the passphrase, so it changes too. Other devices derive it from the new passphrase.
fn rekeyed_secrets(format: &Format, passphrase: &str) -> Result<Secrets, Error> {
    let id_key = format.independent_ids.then(|| IdKey::from_input(passphrase)).transpose()?;
    Ok(Secrets { passphrase: Some(passphrase.into()), id_key })
}

fn rekeyed_format(old: &Format) -> Format {
    let cipher = if old.cipher == Cipher::V1 { Cipher::V2 } else { old.cipher };
    Format { encrypt: true, obfuscate: true, cipher, ..old.clone() }
}

struct Rekeying<'a> {
    parts: &'a Rekeyer<'a>,
    server: &'a Replacement<'a>,
    /// A round on the old database, unless an earlier run deleted that.
    old: Option<Round>,
    codec: Arc<Codec>,
}

#[async_trait]
impl Folder for Rekeying<'_> {
    async fn confirm(&self) -> Result<bool, BoxError> {
        Ok(true)
    }

    async fn preflight(&self) -> Result<(), BoxError> {
        let path = copy_path(self.parts.root);
        Ok(replicator::task::blocking(move || Reader::check(&path)).await.map(drop)?)
    }

    /// Copies the database again if a device wrote to it before the lock.
    async fn preserve(&self) -> Result<(), BoxError> {
        let (parts, Some(round)) = (self.parts, &self.old) else { return Ok(()) };
        step(async {
            for is_last in [false, false, true] {
                if parts.peer.remote().quiet_until(&parts.state.checkpoint()?, None).await?.is_some() {
                    return Ok(());
                }
                if !is_last {
                    parts.copy_database(round, &self.server.attempt(), &self.codec).await?;
                }
            }
            Err(Error::Precondition(
                "a device keeps writing despite the lock, as the plug-in does in live mode; close Obsidian there".to_owned(),
            ))
        })
        .await
    }

    /// The replica stays until the new database is whole, and is then fetched like any other device's.
    async fn reset(&self) -> Result<(), BoxError> {
        Ok(())
    }

    async fn upload(&self) -> Result<(), BoxError> {
        let progress = |done| (self.parts.observer)(Progress { phase: Phase::Restoring, done, total: 0 });
        let (remote, codec) = (self.parts.peer.remote().clone(), Some(self.codec.clone()));
        step(store_leaves(&copy_path(self.parts.root), Target { remote, codec }, progress)).await
    }

    async fn is_uploaded(&self) -> Result<bool, BoxError> {
        step(async {
            // A bucket cannot be asked. It has confirmed each pack against its checksum, in this very run.
            let Some(lookup) = self.parts.peer.remote().open().lookup() else { return Ok(true) };
            let mut reader = Reader::open(&copy_path(self.parts.root))?;
            while let Some(leaves) = reader.next_leaves()? {
                let ids: Vec<_> = leaves.into_iter().map(|leaf| leaf.id).collect();
                if lookup.presence(&ids).await?.contains(&Presence::Absent) {
                    return Ok(false);
                }
            }
            Ok(true)
        })
        .await
    }
}
