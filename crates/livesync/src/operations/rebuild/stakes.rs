//! What only the server has. It is read into a replica of its own, since the database need not be the one that this
//! device joined.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use codec::{Format, Secrets};
use datastructure::{DocId, Entry, Family, RevTree};
use local_store::{Memory, Store};
use reconciler::ports::Ledger;
use reconciler::{Kept, Round, Version, live_versions};
use replicator::ports::Replica;
use replicator::task::blocking;
use replicator::{Peer, PeerOptions, Refusal, RemoteError, VerifiedRemote, verify};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use vault_fs::{STATE_DIR, platform};

use super::Rebuilder;
use super::server::existing;
use crate::attempt::Attempt;
use crate::catalog::label;
use crate::operations::backup::{OnDamage, write_backup};
use crate::{Error, State};

/// What a [`RebuildRequest`](crate::RebuildRequest) would take off the server. It changes nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StakesRequest;

/// The answer to a [`StakesRequest`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stakes {
    /// Whether the old database is gone already, and an interrupted rebuild is only to be finished.
    pub resumes: bool,
    /// The files of which the server has a version that this folder lacks or leaves out.
    pub only_on_server: Vec<String>,
    /// How many documents cannot be read, so that nobody can tell what they hold.
    pub unreadable: u64,
}

/// The versions behind [`Stakes`], and a round that can read them.
#[derive(Default)]
struct Endangered {
    round: Option<Round>,
    versions: Vec<Version>,
    unreadable: u64,
    /// The packs of a bucket that cannot be read.
    packs: Vec<String>,
    /// Holds the round's replica, which has every chunk of a bucket.
    _folder: Option<TempDir>,
}

impl Rebuilder<'_> {
    pub async fn stakes(&self, _: StakesRequest) -> Result<Stakes, Error> {
        let _lock = self.rounds.lock().await;
        let attempt = &self.plan_rebuild().await?;
        if existing(self.peer).await?.is_some_and(|control| attempt.has_made(&control)) {
            return Ok(Stakes { resumes: true, ..Stakes::default() });
        }
        let Endangered { versions, unreadable, .. } = self.endangered(attempt).await?;
        let only_on_server = versions.iter().map(label).collect::<BTreeSet<_>>().into_iter().collect();
        Ok(Stakes { resumes: false, only_on_server, unreadable })
    }

    /// Saves what only the server has in `trash/kept`.
    pub(super) async fn keep_stakes(&self, attempt: &Attempt) -> Result<Vec<Kept>, Error> {
        let Endangered { _folder, round, versions, unreadable, packs } = self.endangered(attempt).await?;
        for name in &packs {
            self.keep_pack(attempt, name).await?;
        }
        let kept = match round {
            Some(round) => round.keep_in_trash(&versions).await?,
            None => Vec::new(),
        };
        // What cannot become a file today may yet be read, with another setting, salt or release.
        if (unreadable > 0 || kept.len() < versions.len())
            && let Some(control) = existing(self.peer).await?
        {
            write_backup(
                &**self.peer.remote(),
                &attempt.kept_backup_path(self.root)?,
                &control,
                OnDamage::Skip,
                self.observer,
            )
            .await?;
        }
        Ok(kept)
    }

    /// No backup can hold a pack that does not open, so it is kept as it is.
    async fn keep_pack(&self, attempt: &Attempt, name: &str) -> Result<(), Error> {
        let plain: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || ".-".contains(*c)).collect();
        let path = attempt.kept_backup_path(self.root)?.with_extension(plain);
        match self.peer.remote().server()?.object(name).await {
            Ok(Some(bytes)) => platform::write_private(&path, &bytes).map_err(Error::at(&path)),
            Ok(None) | Err(RemoteError::TooLarge) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// The database on the server, if it can be read at all. One that another passphrase seals is refused: it is
    /// most likely the work of a `rekey`, and overwriting it would bring the leaked passphrase back.
    pub(super) async fn verify_old(&self, format: &Format) -> Result<Option<VerifiedRemote>, Error> {
        let without_id_key = Secrets { id_key: None, ..self.peer.options().secrets };
        // Its settings and ids may be other than this device's.
        for (secrets, expected) in
            [(self.peer.options().secrets, format), (without_id_key, &Format::default())]
        {
            match verify(&**self.peer.remote(), secrets, expected).await {
                Ok(verified) => return Ok(Some(verified)),
                Err(replicator::Error::Refused(refusal @ (Refusal::WrongPassphrase | Refusal::Key(_)))) => {
                    return Err(refusal.into());
                }
                Err(replicator::Error::Refused(_)) => {}
                Err(replicator::Error::Remote(RemoteError::NoDatabase)) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }

    async fn endangered(&self, attempt: &Attempt) -> Result<Endangered, Error> {
        let Some(verified) = self.verify_old(&attempt.format()?).await? else {
            let unreadable = existing(self.peer).await?.map_or(0, |control| control.info.documents);
            return Ok(Endangered { unreadable, ..Endangered::default() });
        };
        let folder = verified.control.info.is_bucket.then(|| self.scratch_folder()).transpose()?;
        let replica = Arc::new(State::new(match &folder {
            Some(folder) => Store::open(folder.path())?,
            None => Store::on(Arc::new(Memory::default()))?,
        })?);
        let options = PeerOptions { secrets: verified.secrets, all_chunks: false, ..self.peer.options() };
        let peer = Peer::new(self.peer.remote().clone(), replica.clone(), options);
        peer.join(&verified.membership)?;
        let session = peer.reader()?;
        session.pull_by_listing().await?;
        let round = self.rounds.on(session, self.rounds.options(self.observer)?).server_only();

        let flaws = round.session().flaws().into_iter();
        let packs: Vec<_> = flaws.filter(|flaw| flaw.is_pack).map(|flaw| flaw.name).collect();
        let (mut present, mut unreadable) = (Vec::new(), packs.len() as u64);
        replica.trees(|id: DocId, tree: RevTree<Entry>| {
            let is_unreadable =
                tree.live_leaves().iter().any(|leaf| matches!(leaf.body, Some(Entry::Unreadable(_))));
            unreadable += u64::from(is_unreadable && id.family() != Family::Control);
            present.extend(live_versions(&tree).into_iter().filter(|version| !version.file.deleted));
        })?;
        let versions = self.lacking(&round, present).await?;
        Ok(Endangered { round: Some(round), versions, unreadable, packs, _folder: folder })
    }

    /// It has a fixed name, so that what a killed rebuild has left there is removed by the next.
    fn scratch_folder(&self) -> Result<TempDir, Error> {
        let (state, name) = (self.root.join(STATE_DIR), "stakes");
        let _ = std::fs::remove_dir_all(state.join(name));
        tempfile::Builder::new().prefix(name).rand_bytes(0).tempdir_in(&state).map_err(Error::at(&state))
    }

    /// Those of `versions` that no file here equals or was built on.
    async fn lacking(&self, round: &Round, versions: Vec<Version>) -> Result<Vec<Version>, Error> {
        let records = self.state.records()?.into_iter();
        let bases: HashMap<_, _> = records
            .filter_map(|(id, record)| record.synced.map(|synced| (synced.path, (id, synced.rev))))
            .collect();
        // This disk may spell a file otherwise than its document does.
        let spelt_here: HashMap<_, _> =
            bases.keys().map(|path| (reconciler::plain_spelling(path.as_str()).into_owned(), path)).collect();
        let (mut lacking, mut doubtful) = (Vec::new(), Vec::new());
        for version in versions {
            let is_uploaded = |path: &_| {
                let found =
                    self.vault.probe(path).ok().flatten().filter(|_| self.vault.exclusion(path).is_none());
                found.is_some_and(|found| self.settings.check_size(found.stat.size).is_ok())
            };
            let path =
                version.file.vault_path().ok().filter(|path| path.namespace() == version.file.namespace());
            let path = path.map(|path| {
                let here = spelt_here.get(path.as_str()).filter(|_| !bases.contains_key(&path));
                here.map_or(path, |here| (*here).clone())
            });
            let Some(path) = path.filter(is_uploaded) else {
                lacking.push(version);
                continue;
            };
            let is_built_on = match bases.get(&path) {
                Some((id, rev)) => {
                    rev == version.rev() || self.state.tree(id)?.descends_from(rev, version.rev())
                }
                None => false,
            };
            doubtful.extend((!is_built_on).then_some((version, path)));
        }
        let digests =
            round.digests(doubtful.iter().map(|(version, _)| version.file.clone()).collect()).await?;
        let folder = self.vault.clone();
        Ok(blocking(move || {
            for ((version, path), theirs) in doubtful.into_iter().zip(digests) {
                let is_same = folder.digest(&path).is_ok_and(|ours| theirs == Ok(ours));
                lacking.extend((!is_same).then_some(version));
            }
            lacking
        })
        .await)
    }
}
