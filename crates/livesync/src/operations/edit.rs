//! Changing one file for a script: sync it, check it, change it in the vault, and sync it again.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use datastructure::{Rev, VaultPath};
use reconciler::ports::{Change, Displaced, Vault};
use reconciler::{Cause, Report, Scope};
use replicator::ports::Replica;
use serde::{Deserialize, Serialize};
use vault_fs::STATE_DIR;

use super::files::current;
use crate::{Client, Error, Observer, now_ms};

const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// Writes a file and publishes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PutRequest {
    /// Where it goes.
    pub path: VaultPath,
    /// A file with the content.
    pub from: PathBuf,
    /// What must be there now.
    pub expected: Expected,
}

/// Moves a file to the trash and publishes its deletion.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoveRequest {
    /// The file.
    pub path: VaultPath,
    /// What must be there now.
    pub expected: Expected,
}

/// A condition on the file that is changed. A change that races past it makes a conflict, and overwrites nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expected {
    /// None.
    #[default]
    Anything,
    /// There is no such file.
    Absent,
    /// This is its only live revision.
    Revision(Rev),
}

/// The answer to a [`PutRequest`] or a [`RemoveRequest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Written {
    /// The file's winning revision now.
    pub rev: Option<Rev>,
    /// What was synced, with the problems of this path only.
    #[serde(flatten)]
    pub report: Report,
}

/// A private file that carries content to or from a request. It goes when it is dropped.
pub fn transfer_file(root: &Path) -> Result<tempfile::NamedTempFile, Error> {
    let dir = root.join(STATE_DIR).join("transfer");
    // A command that is killed leaves its file behind.
    for entry in std::fs::read_dir(&dir).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age > Some(ABANDONED_AFTER) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    std::fs::create_dir_all(&dir)
        .and_then(|()| tempfile::NamedTempFile::new_in(&dir))
        .map_err(Error::at(&dir))
}

impl Client {
    /// See [`PutRequest`].
    pub async fn put(
        &self,
        PutRequest { path, from, expected }: PutRequest,
        observer: &Observer,
    ) -> Result<Written, Error> {
        let mut content = File::open(&from).map_err(Error::at(&from))?;
        let size = content.metadata().map_err(Error::at(&from))?.len();
        let codec = self.peer.codec()?;
        let is_syncable = self.config.reconciler_settings().check_size(size).and_then(|()| {
            codec
                .split(path.as_str(), size, &content)
                .try_for_each(|piece| piece.map(drop).map_err(Cause::from))
        });
        is_syncable.map_err(|cause| Error::Path(cause.at(&path)))?;

        self.edit(&path, &expected, observer, |replacing| {
            let mut stage = || {
                let mut staging = self.folder.stage()?;
                std::io::Seek::rewind(&mut content)?;
                std::io::copy(&mut content, &mut staging)?;
                staging.finish(now_ms())
            };
            Ok(Change::Put { staged: stage().map_err(Error::at(&from))?, path: path.clone(), replacing })
        })
        .await
    }

    /// See [`RemoveRequest`].
    pub async fn remove(
        &self,
        RemoveRequest { path, expected }: RemoveRequest,
        observer: &Observer,
    ) -> Result<Written, Error> {
        let absent = || Error::NotFound(format!("the vault has no file {path}"));
        self.edit(&path, &expected, observer, |file| file.map(Change::Remove).ok_or_else(absent)).await
    }

    async fn edit(
        &self,
        path: &VaultPath,
        expected: &Expected,
        observer: &Observer,
        change: impl FnOnce(Option<Displaced>) -> Result<Change, Error>,
    ) -> Result<Written, Error> {
        self.ensure_writable()?;
        let refused = |cause: Cause| Error::Path(cause.at(path));
        self.folder.exclusion(path).map_or(Ok(()), |cause| Err(refused(cause)))?;
        let _turn = self.turn.lock().await;
        let round = self.begin(self.round_options(observer)?).await?;
        let scope = Scope::Paths(vec![path.clone()]);
        let mut report = self.run_until_settled(&round, scope.clone()).await?;

        let id = self.id_of(path)?;
        let tree = self.state.tree(&id)?;
        let version = current(&tree);
        let found =
            version.as_ref().map_or(Expected::Absent, |version| Expected::Revision(version.rev().clone()));
        if *expected != Expected::Anything && (*expected != found || tree.is_conflicted()) {
            return Err(Error::Precondition(match found {
                _ if tree.is_conflicted() => format!("{path} is in conflict"),
                Expected::Revision(rev) => format!("{path} is at revision {rev}"),
                _ => format!("{path} does not exist"),
            }));
        }
        // The file may stand under another case of the name.
        let place = reconciler::ports::Ledger::record(&*self.state, &id)?
            .synced
            .map_or(path.clone(), |synced| synced.path);
        // In this order, an edit at any moment is either kept or fails the change.
        let found = self.folder.probe(&place).map_err(refused)?;
        let keep = self.reconciler.has_unsynced_bytes(&id, &place)?;
        let displaced = found.map(|found| Displaced { path: place, stat: found.stat, keep });
        for applied in self.folder.apply(vec![change(displaced)?]).map_err(reconciler::Error::from)? {
            report.kept.extend(
                applied
                    .map_err(refused)?
                    .kept_as
                    .map(|kept_as| reconciler::Kept { path: path.clone(), kept_as }),
            );
        }

        let options = reconciler::RoundOptions {
            being_written: std::sync::Arc::new(|_| false),
            ..self.round_options(observer)?
        };
        let round = self.reconciler.round(round.session().clone(), options);
        report.extend(self.run_until_settled(&round, scope).await?);
        report.problems.retain(|problem| problem.path == path.as_str());
        Ok(Written { rev: self.state.tree(&id)?.winner().map(|winner| winner.rev.clone()), report })
    }
}
