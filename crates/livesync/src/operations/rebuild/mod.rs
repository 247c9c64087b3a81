//! Overwriting the server from this folder, with this client as `rebuilder`'s ports.

pub(crate) mod server;
mod stakes;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use codec::Codec;
use parking_lot::Mutex;
use rebuilder::ports::{BoxError, Folder};
use reconciler::ports::{Ledger, Vault};
use reconciler::{Cause, Report, Scope, Settings};
use replicator::ports::{Presence, Replica};
use replicator::{Access, Peer, Refusal, fingerprint};
use serde::{Deserialize, Serialize};
use setup_orchestrator::SetupError;
use setup_orchestrator::ports::SetupState;

use self::server::{Replacement, existing, step};
pub use self::stakes::{Stakes, StakesRequest};
use crate::attempt::{Attempt, is_blank};
use crate::guards::Guards;
use crate::rounds::Rounds;
use crate::{Error, Observer, State, now_ms};

/// Deletes the remote database, and makes a new one from this folder's files. History is lost, and the files that
/// only the server has go to `trash/kept`. Other devices are locked out until they fetch.
///
/// Repeating it finishes an interrupted one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RebuildRequest {
    /// Whether the user has agreed to that.
    pub confirmed: bool,
}

pub(crate) struct Rebuilder<'a> {
    pub guards: &'a Guards,
    pub peer: &'a Peer,
    pub root: &'a Path,
    pub rounds: &'a Rounds,
    pub settings: &'a Settings,
    pub state: &'a Arc<State>,
    pub vault: &'a Arc<dyn Vault>,
    pub observer: &'a Observer,
}

impl Rebuilder<'_> {
    pub async fn rebuild(&self, request: RebuildRequest) -> Result<Report, Error> {
        let _lock = self.rounds.lock().await;
        let server =
            Replacement::new(self.root, self.peer, self.plan_rebuild().await?, self.peer.options().secrets)?;
        let folder = Rebuilding { parts: self, server: &server, request, report: Mutex::default() };
        server.run(self.guards, &folder).await?;
        Attempt::clear(self.root)?;
        Ok(folder.report.into_inner())
    }

    /// The unfinished attempt, or a new one, once the secrets are known to be the database's.
    async fn plan_rebuild(&self) -> Result<Attempt, Error> {
        self.peer.remote().server()?;
        self.rounds.ensure_writable()?;
        self.guards.setup().check_pause()?;
        let secrets = self.peer.options().secrets;
        let (attempt, is_proved) = match Attempt::load(self.root)? {
            Some(attempt) if attempt.rekey.is_some() => return Err(Error::Interrupted(attempt.command())),
            Some(attempt)
                if existing(self.peer)
                    .await?
                    .is_none_or(|control| attempt.has_made(&control) || is_blank(&control)) =>
            {
                let is_proved = attempt.secrets == fingerprint(&secrets, None);
                (attempt, is_proved)
            }
            // Any other database may have been made since, with other settings.
            _ => self.new_attempt().await?,
        };
        let format = attempt.format()?;
        if !Codec::new(format.clone(), secrets, None)?.can_derive_ids() {
            return Err(Refusal::MissingIdKey.into());
        }
        if !is_proved && (format.encrypt || format.obfuscate) {
            return Err(Refusal::WrongPassphrase.into());
        }
        Ok(attempt)
    }

    async fn new_attempt(&self) -> Result<(Attempt, bool), Error> {
        if self.guards.setup().unfinished()?.is_some() && self.state.synced_at()?.is_none() {
            // The folder is only a part of a clone.
            return Err(SetupError::Unfinished.into());
        }
        let (own, secrets) =
            (self.state.membership()?.ok_or(Refusal::NotJoined)?, self.peer.options().secrets);
        let found = self.verify_old(&own.format).await?.map(|verified| verified.membership);
        let sealed = found.filter(|found| found.format.encrypt);
        let is_proved = sealed.as_ref().is_some_and(|found| found.proof.is_some())
            || own.proof.is_none_or(|proof| proof == fingerprint(&secrets, own.identity.salt.as_deref()));
        // A rebuild must not undo the encryption or the obfuscation that another device has turned on.
        let is_stronger =
            |found: &codec::Format| !own.format.encrypt || (found.obfuscate && !own.format.obfuscate);
        let settings =
            sealed.map(|found| found.format).filter(is_stronger).as_ref().unwrap_or(&own.format).to_tweaks();
        Ok((Attempt::new(settings, &secrets, None), is_proved))
    }
}

struct Rebuilding<'a> {
    parts: &'a Rebuilder<'a>,
    server: &'a Replacement<'a>,
    request: RebuildRequest,
    report: Mutex<Report>,
}

#[async_trait]
impl Folder for Rebuilding<'_> {
    async fn confirm(&self) -> Result<bool, BoxError> {
        Ok(self.request.confirmed)
    }

    async fn preflight(&self) -> Result<(), BoxError> {
        let Rebuilder { vault: folder, rounds, .. } = self.parts;
        step(async {
            rounds.ensure_mounted()?;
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

    async fn preserve(&self) -> Result<(), BoxError> {
        let kept = self.parts.keep_stakes(&self.server.attempt()).await?;
        self.report.lock().kept = kept;
        Ok(())
    }

    async fn reset(&self) -> Result<(), BoxError> {
        let Rebuilder { guards, peer, state, .. } = self.parts;
        let established =
            self.server.established.lock().take().ok_or("the new database was not initialised")?;
        if state.membership()?.is_none_or(|own| own.identity != established.membership.identity) {
            state.reset()?;
            state.set_fetch_checkpoint(None)?;
            state.follow_ids(&established.codec)?;
            peer.join(&established.membership)?;
        }
        guards.set_flag(false)
    }

    async fn upload(&self) -> Result<(), BoxError> {
        let Rebuilder { peer, rounds, observer, .. } = self.parts;
        step(async {
            let session = peer.connect(Access::Write, now_ms()).await?;
            let round = rounds.on(session, rounds.options(observer)?);
            let report = rounds.run_until_settled(&round, Scope::Everything).await?;
            self.report.lock().extend(report);
            Ok(())
        })
        .await
    }

    async fn is_uploaded(&self) -> Result<bool, BoxError> {
        step(async {
            let records = self
                .parts
                .state
                .records()?
                .into_iter()
                .filter(|(_, record)| record.synced.is_some() && !record.left_out);
            let mut ids = Vec::new();
            for (id, _) in records {
                let versions = reconciler::live_versions(&self.parts.state.tree(&id)?);
                ids.extend(
                    versions
                        .iter()
                        .flat_map(|version| version.file.chunks())
                        .map(|chunk| chunk.clone().into()),
                );
                ids.extend(versions.first().map(|_| id));
            }
            let presences = self.parts.peer.reader()?.lookup_all(&ids).await?;
            Ok(presences.iter().all(|presence| *presence == Presence::Live))
        })
        .await
    }
}
