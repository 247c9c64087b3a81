//! Changing one file for a script. It is changed in the vault and then synced, like any other edit.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use datastructure::{ContentKind, Rev, VaultPath};
use reconciler::ports::{Ledger, Staged, Stat, Vault};
use reconciler::{ActionKind, Cause, Origin, Report, Scope, Settings};
use replicator::Peer;
use replicator::ports::Replica;
use serde::{Deserialize, Serialize};
use vault_fs::STATE_DIR;

use crate::catalog::{Catalog, current};
use crate::rounds::Rounds;
use crate::{Error, Observer, State};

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
    /// The revision that the content was made from, if a daemon may have replaced it since. See [`BaseRequest`].
    pub base: Option<Rev>,
    /// Whether the content goes after what the file has.
    pub append: bool,
    /// Whether no content may take the place of some.
    pub allow_empty: bool,
}

/// The revision that a file was last in step with, if any.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaseRequest {
    /// The file.
    pub path: VaultPath,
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
    /// There is no condition.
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

/// What a request does to its file.
#[derive(PartialEq, Eq)]
enum Edit {
    /// With content that was made from this revision, or else from the one that the file was last in step with.
    Replace(Option<Rev>),
    Append,
    Remove,
}

/// A file in the vault: its spelling there, and its state.
type Existing = (VaultPath, Stat);

pub(crate) struct Editor<'a> {
    pub catalog: &'a Catalog,
    pub peer: &'a Peer,
    pub rounds: &'a Rounds,
    pub settings: &'a Settings,
    pub state: &'a Arc<State>,
    pub vault: &'a Arc<dyn Vault>,
    pub observer: &'a Observer,
}

impl Editor<'_> {
    pub async fn put(
        &self,
        PutRequest { path, from, expected, base, append, allow_empty }: PutRequest,
    ) -> Result<Written, Error> {
        let mut content = File::open(&from).map_err(Error::at(&from))?;
        let size = content.metadata().map_err(Error::at(&from))?.len();
        let (codec, settings) = (self.peer.codec()?, self.settings);
        let refused = |cause: Cause| Error::Path(cause.at(&path));
        settings.check_size(size).map_err(refused)?;
        let mut pieces = codec.split(path.as_str(), size, &content);
        pieces.try_for_each(|piece| piece.map(drop).map_err(Cause::from)).map_err(refused)?;
        drop(pieces);

        let stage = |old: Option<&Existing>| {
            let old = old.filter(|(_, stat)| stat.size > 0);
            if size == 0 && old.is_some() && !append && !allow_empty {
                return Err(Error::EmptyInput(path.clone()));
            }
            let kept = old.filter(|_| append);
            settings.check_size(size + kept.map_or(0, |(_, stat)| stat.size)).map_err(refused)?;
            self.stage(kept, &mut content).map(Some).map_err(Error::at(&from))
        };
        self.edit(&path, &expected, if append { Edit::Append } else { Edit::Replace(base) }, stage).await
    }

    pub async fn base(&self, BaseRequest { path }: BaseRequest) -> Result<Option<Rev>, Error> {
        Ok(self.state.record(&self.catalog.id_of(&path)?)?.synced.map(|synced| synced.rev))
    }

    pub async fn remove(&self, RemoveRequest { path, expected }: RemoveRequest) -> Result<Written, Error> {
        let absent = || Error::NotFound(format!("the vault has no file {path}"));
        let written = self.edit(&path, &expected, Edit::Remove, |old| old.map(|_| None).ok_or_else(absent));
        let written = written.await?;
        if self.existing(&path)?.is_some() {
            return Err(changed_elsewhere(&path));
        }
        Ok(written)
    }

    async fn edit(
        &self,
        path: &VaultPath,
        expected: &Expected,
        edit: Edit,
        stage: impl FnOnce(Option<&Existing>) -> Result<Option<Staged>, Error>,
    ) -> Result<Written, Error> {
        self.rounds.ensure_writable()?;
        let refused = |cause: Cause| Error::Path(cause.at(path));
        self.vault.exclusion(path).map_or(Ok(()), |cause| Err(refused(cause)))?;
        let _lock = self.rounds.lock().await;
        // The watcher would take this very edit for a file that is still being written.
        let options = reconciler::RoundOptions {
            being_written: std::sync::Arc::new(|_| false),
            ..self.rounds.options(self.observer)?
        };
        let (round, scope) = (self.rounds.begin_with(options).await?, Scope::Only(path.clone()));
        let (id, was_here) = (self.catalog.id_of(path)?, self.existing(path)?.is_some());

        let syncs_first = match edit {
            _ if *expected != Expected::Anything => true,
            // The script has seen only what this folder had, so its edit must be merged with the rest.
            Edit::Replace(_) => false,
            // If the file was moved or deleted elsewhere, the new text belongs with the old.
            Edit::Append => {
                round.pull_for(Some(&id)).await?;
                !was_here || current(&self.state.tree(&id)?).is_some()
            }
            Edit::Remove => true,
        };
        let mut report = if syncs_first {
            self.rounds.run_until_settled(&round, scope.clone()).await?
        } else {
            Report::default()
        };
        self.check_expected(path, expected)?;
        if edit == Edit::Remove && *expected == Expected::Anything && was_here {
            if self.state.tree(&id)?.is_conflicted() {
                return Err(Error::Precondition(format!("{path} is in conflict; resolve that first")));
            }
            if report
                .actions
                .iter()
                .any(|action| matches!(action.kind, ActionKind::Download | ActionKind::Reconcile))
            {
                return Err(changed_elsewhere(path));
            }
            if self.existing(path)?.is_none() {
                return Ok(Written {
                    rev: self.state.tree(&id)?.winner().map(|winner| winner.rev.clone()),
                    report,
                });
            }
        }

        let old = self.existing(path)?;
        let new = stage(old.as_ref())?.map(|staged| (path.clone(), staged));
        let origin = match edit {
            Edit::Append => Origin::OldFile,
            Edit::Replace(Some(base)) if *expected == Expected::Anything => Origin::Revision(base),
            _ => Origin::Base,
        };
        round.edit(&id, old, new, origin)?.map_err(refused)?;
        // An edit of a file that is gone elsewhere may have to follow it to its new path.
        round.pull_for(Some(&id)).await?;
        let is_gone = was_here && current(&self.state.tree(&id)?).is_none();
        let scope = if is_gone { Scope::Paths(vec![path.clone()]) } else { scope };
        report.extend(self.rounds.run_until_settled(&round, scope).await?);
        report.problems.retain(|problem| problem.path == path.as_str());
        Ok(Written { rev: self.state.tree(&id)?.winner().map(|winner| winner.rev.clone()), report })
    }

    fn check_expected(&self, path: &VaultPath, expected: &Expected) -> Result<(), Error> {
        let tree = self.state.tree(&self.catalog.id_of(path)?)?;
        let found =
            current(&tree).map_or(Expected::Absent, |version| Expected::Revision(version.rev().clone()));
        if *expected == Expected::Anything || (*expected == found && !tree.is_conflicted()) {
            return Ok(());
        }
        Err(Error::Precondition(match found {
            _ if tree.is_conflicted() => format!("{path} is in conflict"),
            Expected::Revision(rev) => format!("{path} is at revision {rev}"),
            _ => format!("{path} does not exist"),
        }))
    }

    /// The file may stand under another case of the name.
    fn existing(&self, path: &VaultPath) -> Result<Option<Existing>, Error> {
        let place =
            self.state.record(&self.catalog.id_of(path)?)?.synced.map_or(path.clone(), |synced| synced.path);
        let found = self.vault.probe(&place).map_err(|cause| Error::Path(cause.at(path)))?;
        Ok(found.map(|found| (place, found.stat)))
    }

    /// Stages `content`, after what `kept` holds.
    fn stage(&self, kept: Option<&Existing>, content: &mut File) -> io::Result<Staged> {
        let mut staging = self.vault.stage()?;
        if let Some((path, _)) = kept {
            let (mut old, mut last) = (BufReader::new(self.vault.open(path)?), None);
            while let bytes @ [.., end] = old.fill_buf()? {
                staging.write_all(bytes)?;
                let length = bytes.len();
                last = Some(*end);
                old.consume(length);
            }
            // Obsidian ends a note without a line break, and appended lines must not run into its last one.
            let is_lines = codec::content_kind(path.as_str()) == ContentKind::Text
                && byte_at(content, SeekFrom::End(-1)) == Some(b'\n')
                && !matches!(byte_at(content, SeekFrom::Start(0)), Some(b'\r' | b'\n'));
            if is_lines && last != Some(b'\n') {
                let is_crlf = byte_at(content, SeekFrom::End(-2)) == Some(b'\r');
                staging.write_all(if is_crlf { b"\r\n" } else { b"\n" })?;
            }
        }
        content.rewind()?;
        io::copy(content, &mut staging)?;
        staging.finish(self.rounds.now_ms())
    }
}

fn changed_elsewhere(path: &VaultPath) -> Error {
    Error::Precondition(format!(
        "{path} was not deleted, because another device has changed it; look at it again"
    ))
}

fn byte_at(file: &mut File, place: SeekFrom) -> Option<u8> {
    let mut byte = [0];
    file.seek(place).and_then(|_| file.read_exact(&mut byte)).ok().map(|()| byte[0])
}
