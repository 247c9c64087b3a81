//! Changing the passphrase: a rebuild whose source is a copy of the old database under the new key.

mod copy;

use std::sync::Arc;

use async_trait::async_trait;
use codec::{Cipher, Codec, Format};
use datastructure::{Entry, Family};
use rebuilder::Rebuild;
use rebuilder::ports::{BoxError, Folder};
use reconciler::{Phase, Progress, Report, Round, RoundOptions, Scope, live_versions};
use replicator::ports::{Presence, Remote, Replica};
use replicator::{Refusal, fingerprint, new_salt};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use setup_orchestrator::Policy;

use crate::backup::{Reader, next_leaves, store_leaves};
use crate::rebuild::attempt::{Attempt, Rekeyed, copy_path};
use crate::rebuild::server::{Replacement, is_blank};
use crate::rebuild::step;
use crate::{Client, Credentials, Error, Observer, now_ms};

/// Seals the database under a new passphrase, and obfuscates its paths. Every current file stays, with open conflicts
/// and deleted files, whether or not this folder has it. Earlier revisions are lost.
///
/// Repeating it finishes an interrupted one. Afterwards, open the vault afresh: a client keeps its secrets.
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

impl Client {
    /// See [`RekeyPlanRequest`].
    pub async fn plan_rekey(
        &self,
        request: RekeyPlanRequest,
        observer: &Observer,
    ) -> Result<RekeyPlan, Error> {
        let _turn = self.turn.lock().await;
        let mut plan =
            RekeyPlan { resumes: self.unfinished_rekey().await?.is_some(), ..RekeyPlan::default() };
        if plan.resumes {
            return Ok(plan);
        }
        let round = self.begin(RoundOptions { dry_run: true, ..self.round_options(observer)? }).await?;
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

    /// See [`RekeyRequest`].
    pub async fn rekey(&self, request: RekeyRequest, observer: &Observer) -> Result<RekeyReport, Error> {
        let _turn = self.turn.lock().await;
        let (attempt, mut report, old) = match self.unfinished_rekey().await? {
            Some(attempt) => (attempt, Report::default(), None),
            None => {
                let round = self.begin(self.round_options(observer)?).await?;
                let attempt = self.new_rekey(&round, &request.passphrase)?;
                let report = self.run_until_settled(&round, Scope::Everything).await?;
                if self.is_keyed_with(&round, &request.passphrase) {
                    return Ok(RekeyReport { replaced: false, report });
                }
                (attempt, report, Some(round))
            }
        };
        let credentials = self.rekeyed_credentials(&attempt.format()?, &request.passphrase)?;
        if attempt.secrets != fingerprint(&credentials.secrets(), None) {
            return Err(Error::Precondition(
                "the interrupted rekey was begun with another new passphrase, and only that one can finish it".to_owned(),
            ));
        }
        let salt = attempt.rekey.as_ref().map(|rekey| rekey.salt.as_str());
        let codec = Arc::new(Codec::new(attempt.format()?, credentials.secrets(), salt)?);
        if let Some(round) = &old {
            // Before the lock, so that a file that cannot be read leaves the database as it was.
            self.copy_database(round, &attempt, &codec, observer).await?;
        }
        let server = Replacement::new(self, attempt, credentials.secrets());
        let folder = Rekeying { client: self, server: &server, old, codec, observer };
        let rebuild = Rebuild { server: &server, folder: &folder };
        self.setup().suspended(Policy::Ordinary, rebuild.run(|step| tracing::debug!("{step}"))).await?;

        credentials.replace_stored_keys(&self.root)?;
        let established = server.established.lock().take().ok_or(Refusal::NotJoined)?;
        report.extend(self.rekeyed(credentials).fetch_examined(established, None, observer).await?);
        Attempt::clear(&self.root)?;
        Ok(RekeyReport { replaced: true, report })
    }

    /// The attempt that has deleted the old database and not yet finished the new one. One that did not get so far
    /// is forgotten, since the old database may have changed since it was copied.
    async fn unfinished_rekey(&self) -> Result<Option<Attempt>, Error> {
        self.ensure_writable()?;
        self.setup().check_pause()?;
        self.ensure_server_admin().await?;
        let Some(attempt) = Attempt::load(&self.root)? else {
            return Attempt::clear(&self.root).map(|()| None);
        };
        let Some(rekey) = &attempt.rekey else { return Err(Error::Interrupted(attempt.command())) };
        match self.survey().await? {
            Some(survey) if attempt.has_made(&survey) || is_blank(&survey) => Ok(Some(attempt)),
            Some(survey) if rekey.old.continues_as(&survey.identity()) => Attempt::clear(&self.root).map(|()| None),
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
        self.credentials.passphrase.as_ref().map(ExposeSecret::expose_secret) == Some(passphrase)
            && rekeyed_format(format) == *format
    }

    fn new_rekey(&self, round: &Round, passphrase: &str) -> Result<Attempt, Error> {
        let (session, old) = (round.session(), round.session().codec.format());
        let format = rekeyed_format(old);
        let secrets = self.rekeyed_credentials(&format, passphrase)?.secrets();
        Codec::new(format.clone(), secrets.clone(), None)?;

        // What the devices have agreed on stays, but for the settings that change here.
        let (before, mut settings) = (old.to_tweaks(), format.to_tweaks());
        for (key, value) in session.survey.preferred().into_iter().flatten() {
            if before.get(key) == settings.get(key) && key != "pathNormalizationVersion" {
                settings.insert(key.clone(), value.clone());
            }
        }
        settings.insert("encryptInternalMetadata".to_owned(), old.encrypt_internal_metadata.into());
        let identity = self.state.membership()?.ok_or(Refusal::NotJoined)?.identity;
        let rekey = Some(Rekeyed { old: identity, salt: new_salt()? });
        Ok(Attempt {
            created: now_ms(),
            settings,
            secrets: fingerprint(&secrets, None),
            security: None,
            rekey,
        })
    }

    /// An id key leaks with the passphrase, so it changes too. Other devices derive it from the new passphrase.
    fn rekeyed_credentials(&self, format: &Format, passphrase: &str) -> Result<Credentials, Error> {
        let mut credentials =
            Credentials { passphrase: Some(passphrase.into()), id_key: None, ..self.credentials.clone() };
        if format.independent_ids {
            credentials.set_id_key(passphrase)?;
        }
        Ok(credentials)
    }
}

fn rekeyed_format(old: &Format) -> Format {
    let cipher = if old.cipher == Cipher::V1 { Cipher::V2 } else { old.cipher };
    Format { encrypt: true, obfuscate: true, cipher, ..old.clone() }
}

struct Rekeying<'a> {
    client: &'a Client,
    server: &'a Replacement<'a>,
    /// A round on the old database, unless an earlier run deleted that.
    old: Option<Round>,
    codec: Arc<Codec>,
    observer: &'a Observer,
}

#[async_trait]
impl Folder for Rekeying<'_> {
    async fn confirm(&self) -> Result<bool, BoxError> {
        Ok(true)
    }

    async fn preflight(&self) -> Result<(), BoxError> {
        let path = copy_path(&self.client.root);
        Ok(replicator::task::blocking(move || Reader::check(&path)).await.map(drop)?)
    }

    /// Copies the database again if a device wrote to it before the lock.
    async fn preserve(&self) -> Result<(), BoxError> {
        let (client, Some(round)) = (self.client, &self.old) else { return Ok(()) };
        step(async {
            for is_last in [false, false, true] {
                if client.remote().changes(&client.state.checkpoint()?, 1, None).await?.rows.is_empty() {
                    return Ok(());
                }
                if !is_last {
                    client.copy_database(round, &self.server.attempt(), &self.codec, self.observer).await?;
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
        let progress = |done| (self.observer)(Progress { phase: Phase::Restoring, done, total: 0 });
        step(store_leaves(&copy_path(&self.client.root), Arc::new(self.client.remote()), progress)).await
    }

    async fn is_uploaded(&self) -> Result<bool, BoxError> {
        step(async {
            let mut reader = Reader::open(&copy_path(&self.client.root))?;
            while let Some(leaves) = next_leaves(&mut reader)? {
                let ids: Vec<_> = leaves.into_iter().map(|leaf| leaf.id).collect();
                if self.client.remote().lookup(&ids).await?.contains(&Presence::Absent) {
                    return Ok(false);
                }
            }
            Ok(true)
        })
        .await
    }
}
