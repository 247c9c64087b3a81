//! Ending a conflict by hand, in a draft that has both versions between markers.
//!
//! The draft lies in `trash/kept` until it is published. So the note never has markers, and no typing is lost.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use datastructure::{DocId, VaultPath};
use merge::Markers;
use reconciler::{Cause, Report, Resolution, Round, Scope, Settings, Version};
use serde::{Deserialize, Serialize};
use vault_fs::{Trash, platform};
use xxhash_rust::xxh3::xxh3_64;

use super::conflicts::sides;
use crate::catalog::{Catalog, folded};
use crate::rounds::Rounds;
use crate::{Error, Observer, State};

/// Syncs a file that is in conflict, and tells where its draft is. An earlier draft of the same versions is kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DraftRequest {
    /// The file.
    pub path: VaultPath,
}

/// Ends a conflict with the text of its draft, unless that has markers or a version has changed since it was made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FinishDraftRequest {
    /// The file.
    pub path: VaultPath,
    /// The answer to its [`DraftRequest`].
    pub draft: PathBuf,
}

pub(crate) struct Drafts<'a> {
    pub catalog: &'a Catalog,
    pub rounds: &'a Rounds,
    pub settings: &'a Settings,
    pub state: &'a Arc<State>,
    pub trash: &'a Trash,
    pub observer: &'a Observer,
}

impl Drafts<'_> {
    pub async fn draft(&self, DraftRequest { path }: DraftRequest) -> Result<PathBuf, Error> {
        let _lock = self.rounds.lock().await;
        let (id, ..) = self.sync(&path).await?;
        let (versions, has_mine) = sides(self.state, &id)?;
        if versions.len() < 2 {
            return Err(Error::NotFound(format!("{path} has no conflict")));
        }
        let [mine, theirs] = self.texts(&path, &versions, has_mine).await?;
        let (folder, draft) = self.place(&path, &versions);
        // Emptying a draft is the way to start again.
        if !draft.try_exists().map_err(Error::at(&draft))?
            || fs::metadata(&draft).is_ok_and(|it| it.len() == 0)
        {
            let text = Markers::for_texts(&mine, &theirs).combined();
            fs::create_dir_all(&folder)
                .and_then(|()| platform::write_private(&draft, text.as_bytes()))
                .map_err(Error::at(&draft))?;
        }
        Ok(draft)
    }

    pub async fn finish(
        &self,
        FinishDraftRequest { path, draft }: FinishDraftRequest,
    ) -> Result<Report, Error> {
        let _lock = self.rounds.lock().await;
        let (id, round, mut report) = self.sync(&path).await?;
        let (versions, has_mine) = sides(self.state, &id)?;
        let (folder, expected) = self.place(&path, &versions);
        if draft != expected {
            return Err(Error::Precondition(format!("{path} has changed since the draft was made")));
        }
        if !draft.exists() {
            return Err(Error::Precondition("the draft is gone".to_owned()));
        }
        let refused = |cause: Cause| Error::Path(cause.at(&path));
        self.settings.check_size(fs::metadata(&draft).map_err(Error::at(&draft))?.len()).map_err(refused)?;
        let text = String::from_utf8(fs::read(&draft).map_err(Error::at(&draft))?);
        let text = text.map_err(|_| Error::Precondition("the draft is not UTF-8".to_owned()))?;
        let [mine, theirs] = self.texts(&path, &versions, has_mine).await?;
        if let Some(line) = Markers::for_texts(&mine, &theirs).first_in(&text) {
            return Err(Error::Precondition(format!("line {line} is still a conflict marker")));
        } else if text.is_empty() {
            return Err(Error::Precondition("the draft is empty".to_owned()));
        }

        let (keep, content) = (versions[0].rev().clone(), Some(text.into_bytes()));
        round.resolve(&id, Resolution { keep, copy_others: false, content }).await?.map_err(refused)?;
        self.state.expect_own_changes([id], None);
        report.extend(self.rounds.run_until_settled(&round, Scope::Only(path.clone())).await?);
        report.problems.retain(|problem| folded(&problem.path) == folded(path.as_str()));
        // The text is a revision now. Whatever else an editor has left in the folder stays.
        let _ = fs::remove_file(&draft).and_then(|()| fs::remove_dir(folder));
        Ok(report)
    }

    /// Makes any edit of the file this device's side, and brings in the others. The caller holds the lock.
    async fn sync(&self, path: &VaultPath) -> Result<(DocId, Round, Report), Error> {
        self.rounds.ensure_writable()?;
        let (id, _) = self.catalog.document(path.as_str())?;
        let round = self.rounds.begin(self.observer).await?;
        let report = self.rounds.run_until_settled(&round, Scope::Only(path.clone())).await?;
        let mut problems = report.problems.iter().filter(|problem| problem.cause != Cause::Conflict);
        match problems.find(|problem| folded(&problem.path) == folded(path.as_str())) {
            Some(unsent) => Err(Error::Path(unsent.clone())),
            None => Ok((id, round, report)),
        }
    }

    async fn texts(
        &self,
        path: &VaultPath,
        versions: &[Version],
        has_mine: bool,
    ) -> Result<[String; 2], Error> {
        let texts = match versions {
            [mine, theirs] if has_mine => self.catalog.texts(&mine.file, &theirs.file).await?,
            _ => None,
        };
        texts.ok_or_else(|| {
            Error::Usage(format!(
                "an editor takes two readable texts of up to 16 MiB, one of them this folder's; \
                 choose a version of {path} instead"
            ))
        })
    }

    /// A draft's folder and file. The folder is named after the versions that the draft was made from.
    fn place(&self, path: &VaultPath, versions: &[Version]) -> (PathBuf, PathBuf) {
        let revs: Vec<_> = versions.iter().map(|version| version.rev().to_string()).collect();
        let name = format!("draft-{:016x}", xxh3_64(revs.join(" ").as_bytes()));
        let folder = self.trash.dir().join("kept").join(name);
        let file = folder.join(path.as_str().rsplit('/').next().unwrap_or_default());
        (folder, file)
    }
}
