use std::path::{Path, PathBuf};
use std::sync::Arc;

use datastructure::{Node, VaultPath};
use reconciler::ports::{Ledger, Vault};
use reconciler::{Action, Cause, Problem, Reconciler, Settings, plain_spelling};
use replicator::Peer;
use replicator::ports::Replica;
use replicator::task::blocking;
use serde::{Deserialize, Serialize};
use setup_orchestrator::PAUSE_FILE;
use setup_orchestrator::ports::SetupState;
use vault_fs::{FLAG_FILES, Trash, missed_by};

use crate::attempt::Attempt;
use crate::catalog::current;
use crate::guards::Guards;
use crate::health::Health;
use crate::rounds::Rounds;
use crate::{Error, State};

/// The state of the vault. It asks the server nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StatusRequest;

/// The answer to a [`StatusRequest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// The folder.
    pub vault: PathBuf,
    /// The database's URL, without credentials.
    pub remote: String,
    /// Whether its content is encrypted end to end.
    pub encrypted: bool,
    /// Whether this folder only pulls.
    pub pull_only: bool,
    /// Whether it also undoes what is changed here.
    #[serde(default)]
    pub mirror: bool,
    /// The daemon, if one is running.
    pub daemon: Option<Health>,
    /// Whether `redflag.md` stops everything.
    pub paused: bool,
    /// Whether an `init`, `clone` or `fetch` has yet to finish.
    pub unfinished: bool,
    /// `rebuild` or `rekey`, if that command has yet to finish.
    pub interrupted: Option<String>,
    /// The plug-in's requests for a fetch or a rebuild. This client never acts on them.
    pub flag_files: Vec<String>,
    /// When the last round ended, or among peers the last exchange with one, in Unix milliseconds.
    pub synced_at: Option<i64>,
    /// What has changed here since.
    pub changes: Vec<Action>,
    /// Among peers, the files with a change that is in this device's database and in no other's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsent: Option<Vec<String>>,
    /// The paths that need attention.
    pub problems: Vec<Problem>,
    /// The files whose change here keeps out a later change or deletion on the server, as of the last sync.
    #[serde(default)]
    pub server_ahead: Vec<String>,
    /// The versions that are in `trash/kept`.
    pub kept: Vec<String>,
    /// The synced files whose names some devices cannot use. They need no attention here.
    #[serde(default)]
    pub unportable: Vec<Unportable>,
}

/// A file that some devices will not get, because of its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unportable {
    /// The file.
    pub path: VaultPath,
    /// Those devices, in words.
    pub missed_by: String,
}

/// Why one path is or is not synced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExplainRequest {
    /// The path, which need not exist.
    pub path: VaultPath,
}

/// The answer to an [`ExplainRequest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    /// The path.
    pub path: VaultPath,
    /// What keeps it from being in step, if anything but time does.
    #[serde(flatten)]
    pub cause: Option<Cause>,
    /// Whether there is such a file.
    pub exists: bool,
    /// Whether it is as it was last synced.
    pub in_step: bool,
    /// Whether it has a change that is in this device's database and in no peer's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unsent: bool,
    /// The devices that cannot use its name, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed_by: Option<String>,
}

pub(crate) struct Inspector<'a> {
    pub guards: &'a Guards,
    pub peer: &'a Peer,
    pub reconciler: &'a Reconciler,
    pub root: &'a Path,
    pub rounds: &'a Rounds,
    pub settings: &'a Settings,
    pub state: &'a Arc<State>,
    pub trash: &'a Trash,
    pub vault: &'a Arc<dyn Vault>,
}

impl Inspector<'_> {
    pub async fn status(&self, _: StatusRequest) -> Result<Status, Error> {
        self.state.ensure_no_gaps()?;
        let membership = self.state.membership()?;
        let unfinished = self.guards.ensure_complete().is_err();
        let daemon = self.rounds.live.get().map(|live| live.health());
        let mut problems: Vec<_> =
            self.state.pending()?.into_iter().flat_map(|(_, problems)| problems).collect();
        problems.retain(|problem| problem.cause != Cause::Changing);

        let mut changes = Vec::new();
        if !unfinished && self.vault.is_mounted() {
            let (reconciler, codec, state) =
                (self.reconciler.clone(), self.peer.codec()?, self.state.clone());
            let skipped;
            (changes, skipped) =
                blocking(move || reconciler.scanner(&codec, &*state).local_changes()).await?;
            problems.extend(skipped);
        }
        problems.sort_by(|one, other| one.path.cmp(&other.path));
        problems.dedup();
        let explained: std::collections::HashSet<_> = problems
            .iter()
            .filter(|problem| problem.cause != Cause::Conflict)
            .map(|problem| &problem.path[..])
            .collect();
        changes.retain(|change| !explained.contains(change.path.as_str()));

        let records = self.state.records()?.into_iter().filter(|(_, record)| !record.left_out);
        let mut unportable: Vec<_> = records
            .filter_map(|(_, record)| {
                let path = record.synced?.path;
                Some(Unportable { missed_by: missed_by(&path)?.to_owned(), path })
            })
            .collect();
        unportable.sort_by(|one, other| one.path.cmp(&other.path));

        let flag_files = FLAG_FILES.into_iter().filter(|name| *name != PAUSE_FILE);
        let peers = self.peer.remote().peers();
        Ok(Status {
            vault: self.root.to_owned(),
            remote: self.peer.remote().address().to_owned(),
            encrypted: membership.is_some_and(|membership| membership.format.encrypt),
            pull_only: self.rounds.pull_only,
            mirror: self.rounds.mirror,
            daemon,
            paused: self.guards.is_paused().unwrap_or(true),
            unfinished,
            interrupted: Attempt::load(self.root)?.map(|attempt| attempt.command().to_owned()),
            flag_files: flag_files.filter(|name| self.root.join(name).exists()).map(str::to_owned).collect(),
            synced_at: match peers {
                Some(peers) => peers.exchanged_at()?,
                None => self.state.synced_at()?,
            },
            changes,
            unsent: peers.map(|_| self.unsent()).transpose()?,
            problems,
            server_ahead: self.server_ahead()?,
            kept: self.trash.kept(),
            unportable,
        })
    }

    fn unsent(&self) -> Result<Vec<String>, Error> {
        let mut paths = Vec::new();
        for id in self.rounds.unsent()? {
            let tree = self.state.tree(&id)?;
            let path = tree.leaves().into_iter().find_map(Node::file).and_then(|file| file.vault_path().ok());
            paths.push(path.map_or_else(|| id.to_string(), |path| path.to_string()));
        }
        paths.sort();
        Ok(paths)
    }

    fn server_ahead(&self) -> Result<Vec<String>, Error> {
        let mut paths = Vec::new();
        for (id, problems) in self.state.pending()? {
            let Some(problem) = problems.into_iter().find(|it| it.cause == Cause::NotSent) else { continue };
            let (tree, synced) = (self.state.tree(&id)?, self.state.record(&id)?.synced);
            let is_ahead = match synced {
                Some(synced) => tree.live_leaves().iter().all(|leaf| leaf.rev != synced.rev),
                None => current(&tree).is_some(),
            };
            paths.extend(is_ahead.then_some(problem.path));
        }
        paths.sort();
        Ok(paths)
    }

    pub async fn explain(&self, ExplainRequest { path }: ExplainRequest) -> Result<Explanation, Error> {
        let found = self.vault.probe(&path);
        let exists = self.root.join(path.as_str()).symlink_metadata().is_ok();
        let mut pending = self.state.pending()?.into_iter().flat_map(|(_, problems)| problems);
        let pending = pending.find(|problem| problem.path == path.as_str()).map(|problem| problem.cause);
        let too_large =
            found.as_ref().ok().and_then(|found| self.settings.check_size(found.as_ref()?.stat.size).err());
        let cause = self.vault.exclusion(&path).or(found.err()).or(pending).or(too_large);
        let unsent = self.unsent()?.iter().any(|it| plain_spelling(it) == plain_spelling(path.as_str()));
        let in_step = exists
            && !unsent
            && cause.is_none()
            && !self.reconciler.scanner(&*self.peer.codec()?, &**self.state).may_have_changed(&path)?;
        let missed_by = missed_by(&path).filter(|_| cause.is_none()).map(str::to_owned);
        Ok(Explanation { path, cause, exists, in_step, unsent, missed_by })
    }
}
