use std::sync::Arc;

use datastructure::{DocId, Rev};
use reconciler::ports::Ledger;
use reconciler::{ActionKind, Report, Resolution, Scope, Version, live_versions};
use replicator::ports::Replica;
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, folded};
use crate::rounds::Rounds;
use crate::timeline::named_revision;
use crate::{Error, Observer, State};

/// The open conflicts, as of the last sync.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConflictsRequest {
    /// Only this file's.
    pub path: Option<String>,
    /// Whether to fill in [`Side::diff`].
    pub diff: bool,
}

/// A file with several live versions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conflict {
    /// Its path.
    pub path: String,
    /// This device's version first.
    pub sides: Vec<Side>,
}

/// One version in a [`Conflict`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Side {
    /// Its revision.
    pub rev: Rev,
    /// Whether it is the one in this folder.
    pub mine: bool,
    /// Whether it is a deletion.
    pub deleted: bool,
    /// Bytes.
    pub size: u64,
    /// Unix milliseconds.
    pub mtime: i64,
    /// The lines by which it differs from the first side, if both are text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

/// Ends a file's conflict on every device. What is discarded goes to `trash/kept`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolveRequest {
    /// The file.
    pub path: String,
    /// What stays.
    pub keep: Keep,
}

/// What a [`ResolveRequest`] keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keep {
    /// The file as it now is in this folder, edited or not.
    Mine,
    /// The one other version.
    Theirs,
    /// The version whose id begins with this.
    Revision(String),
    /// The file in this folder, and each other version as a file beside it.
    Both,
}

pub(crate) struct Conflicts<'a> {
    pub catalog: &'a Catalog,
    pub rounds: &'a Rounds,
    pub state: &'a Arc<State>,
    pub observer: &'a Observer,
}

impl Conflicts<'_> {
    pub async fn conflicts(
        &self,
        ConflictsRequest { path, diff }: ConflictsRequest,
    ) -> Result<Vec<Conflict>, Error> {
        let ids: Vec<_> = match path {
            Some(path) => vec![self.catalog.document(&path)?.0],
            None => self.state.pending()?.into_iter().map(|(id, _)| id).collect(),
        };
        let mut conflicts = Vec::new();
        for id in ids {
            let (versions, has_mine) = sides(self.state, &id)?;
            let [first, _, ..] = &versions[..] else { continue };
            let mut shown = Vec::new();
            for (index, version) in versions.iter().enumerate() {
                let (rev, file) = (version.rev().clone(), &version.file);
                let diff = if diff && index > 0 { self.catalog.diff(&first.file, file).await? } else { None };
                shown.push(Side {
                    rev,
                    mine: has_mine && index == 0,
                    deleted: file.deleted,
                    size: file.size,
                    mtime: file.mtime,
                    diff,
                });
            }
            conflicts.push(Conflict { path: first.file.bare_path().to_owned(), sides: shown });
        }
        conflicts.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(conflicts)
    }

    pub async fn resolve(&self, ResolveRequest { path, keep }: ResolveRequest) -> Result<Report, Error> {
        self.rounds.ensure_writable()?;
        let _lock = self.rounds.lock().await;
        let (id, _) = self.catalog.document(&path)?;
        let (known, _) = sides(self.state, &id)?;
        let round = self.rounds.begin(self.observer).await?;
        let scope = Scope::Paths(known.iter().filter_map(|version| version.file.vault_path().ok()).collect());
        // An edit to the file becomes this device's side.
        let mut report = self.rounds.run_until_settled(&round, scope.clone()).await?;

        let (versions, has_mine) = sides(self.state, &id)?;
        let is_news = |version: &Version| known.iter().all(|seen| seen.rev() != version.rev());
        // A new version of this device's own side is the user's edit, unless it has just arrived.
        let is_this_file = |other: &str| folded(other) == folded(&path);
        let is_downloaded = report
            .actions
            .iter()
            .any(|action| action.kind == ActionKind::Download && is_this_file(action.path.as_str()));
        let unsent = report
            .problems
            .iter()
            .find(|problem| is_this_file(&problem.path) && problem.cause != reconciler::Cause::Conflict);
        if let (Keep::Mine | Keep::Both, Some(problem)) = (&keep, unsent) {
            return Err(Error::Path(problem.clone()));
        }
        let chosen = match (&keep, &versions[..]) {
            (_, [] | [_]) if known.len() > 1 => {
                let discarded = report.kept.iter().find(|kept| is_this_file(kept.path.as_str()));
                if let Some(discarded) = discarded.filter(|_| keep != Keep::Theirs) {
                    return Err(Error::NotFound(format!(
                        "another device has already ended the conflict in {path} with another version; yours is in {}",
                        discarded.kept_as
                    )));
                }
                None
            }
            (_, [] | [_]) => return Err(Error::NotFound(format!("{path} has no conflict"))),
            _ if known.len() > 1 && versions.iter().skip(usize::from(!is_downloaded)).any(is_news) => {
                return Err(Error::Precondition(format!(
                    "another device has changed {path} again; look at the conflict once more"
                )));
            }
            (Keep::Revision(typed), _) => {
                let none = || Error::NotFound(format!("{typed} is no side of the conflict in {path}"));
                Some(named_revision(versions.iter().map(Version::rev), typed)?.ok_or_else(none)?)
            }
            (Keep::Both, [first, ..]) => Some(first.rev()),
            (Keep::Mine, [mine, ..]) if has_mine => Some(mine.rev()),
            (Keep::Theirs, [_, theirs]) if has_mine => Some(theirs.rev()),
            _ => {
                return Err(Error::Usage(format!(
                    "{path} has {} versions; choose one by its revision",
                    versions.len()
                )));
            }
        };
        if let Some(rev) = chosen {
            let resolution = Resolution { keep: rev.clone(), copy_others: keep == Keep::Both, content: None };
            round.resolve(&id, resolution).await?.map_err(|cause| Error::Path(cause.at(&path)))?;
            self.state.expect_own_changes([id], None);
            report.extend(self.rounds.run_until_settled(&round, scope).await?);
        }
        report.problems.retain(|problem| is_this_file(&problem.path));
        Ok(report)
    }
}

/// A document's live versions, and whether the first is the one in this folder.
pub(super) fn sides(state: &State, id: &DocId) -> Result<(Vec<Version>, bool), Error> {
    let mut versions = live_versions(&state.tree(id)?);
    let base = state.record(id)?.synced.map(|synced| synced.rev);
    let is_mine = |version: &Version| Some(version.rev()) == base.as_ref();
    versions.sort_by_key(|version| !is_mine(version));
    let has_mine = versions.first().is_some_and(is_mine);
    Ok((versions, has_mine))
}
