//! `.livesync/rebuild/`: what an interrupted `rebuild` or `rekey` needs in order to go on. It lies outside the store,
//! which a user may be told to delete.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use codec::{Format, Secrets};
use datastructure::{Fields, Milestone};
use replicator::{ControlDocs, Identity, Refusal, fingerprint};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vault_fs::{STATE_DIR, Trash, platform};

use crate::{Error, now_ms};

const FILE: &str = "attempt.json";
/// The milestone has this field until the new database is whole.
pub(crate) const UNFINISHED: &str = "rebuilding";

/// The database that is being made. It is saved just before the old one is deleted.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Attempt {
    /// The new milestone's `created`, by which a later run knows the database.
    pub created: i64,
    /// The settings that it publishes.
    pub settings: Fields,
    /// The fingerprint of its secrets, so that a later run cannot go on with others.
    pub secrets: String,
    /// Who may use the old database, for the new one to take over.
    pub security: Option<Value>,
    pub rekey: Option<Rekeyed>,
}

/// What a `rekey` adds to its [`Attempt`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rekeyed {
    /// The database that was copied.
    pub old: Identity,
    /// The salt that the copy is sealed under.
    pub salt: String,
}

impl Attempt {
    pub fn new(settings: Fields, secrets: &Secrets, rekey: Option<Rekeyed>) -> Self {
        Self { created: now_ms(), settings, secrets: fingerprint(secrets, None), security: None, rekey }
    }

    /// The unfinished one, if there is any. A `rekey` whose copy the user has deleted counts as given up.
    pub fn load(root: &Path) -> Result<Option<Self>, Error> {
        let path = folder(root).join(FILE);
        let attempt: Self = match fs::read(&path) {
            Err(error) if error.kind() == NotFound => return Ok(None),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(Error::at(&path))?,
        };
        let has_copy = copy_path(root).try_exists().map_err(Error::at(&path))?;
        Ok(Some(attempt).filter(|attempt| attempt.rekey.is_none() || has_copy))
    }

    pub fn save(&self, root: &Path) -> Result<(), Error> {
        let path = make_folder(root)?.join(FILE);
        platform::write_private(&path, serde_json::json!(self).to_string().as_bytes())
            .map_err(Error::at(&path))
    }

    /// Forgets the attempt, and deletes its copy.
    pub fn clear(root: &Path) -> Result<(), Error> {
        let folder = folder(root);
        match fs::remove_dir_all(&folder) {
            Err(error) if error.kind() == NotFound => Ok(()),
            removed => removed.and_then(|()| platform::sync_parent(&folder)).map_err(Error::at(&folder)),
        }
    }

    pub fn format(&self) -> Result<Format, Error> {
        Ok(Format::from_tweaks(&self.settings).map_err(Refusal::from)?)
    }

    pub fn has_made(&self, control: &ControlDocs) -> bool {
        control.identity().created == Some(self.created)
    }

    /// The new database's first document. It locks the others out, and keeps them from joining.
    pub fn milestone(&self, node: &str) -> Milestone {
        Milestone {
            created: self.created,
            locked: true,
            accepted_nodes: vec![node.to_owned()],
            tweak_values: [(Milestone::PREFERRED.to_owned(), self.settings.clone())].into(),
            unknown: Fields::from_iter([("type".to_owned(), "milestoneinfo".into())]),
            ..Milestone::default()
        }
    }

    /// The command that finishes it.
    pub fn command(&self) -> &'static str {
        if self.rekey.is_some() { "rekey" } else { "rebuild" }
    }

    /// Refuses while a `rebuild` or `rekey` of this folder has yet to finish.
    pub fn ensure_none(root: &Path) -> Result<(), Error> {
        Self::load(root)?.map_or(Ok(()), |attempt| Err(Error::Interrupted(attempt.command())))
    }

    /// Ends an unfinished attempt, since this device has joined the database of `control`. If that is neither the
    /// old one nor the new, the copy of a `rekey` may be the only one of some files, and goes to `trash/kept`.
    pub fn give_up(root: &Path, control: &ControlDocs) -> Result<(), Error> {
        if let Some(attempt) = Self::load(root)?
            && attempt.rekey.as_ref().is_some_and(|rekey| !rekey.old.continues_as(&control.identity()))
            && !attempt.has_made(control)
        {
            let place = attempt.kept_backup_path(root)?;
            fs::rename(copy_path(root), &place)
                .and_then(|()| platform::sync_parent(&place))
                .map_err(Error::at(&place))?;
        }
        Self::clear(root)
    }

    /// Where the trash keeps a whole database for this attempt.
    pub fn kept_backup_path(&self, root: &Path) -> Result<PathBuf, Error> {
        let trash = Trash::new(root).dir();
        let shelf = trash.join("kept");
        fs::create_dir_all(&shelf)
            .and_then(|()| platform::sync_parent(&shelf))
            .and_then(|()| platform::sync_parent(&trash))
            .map_err(Error::at(&shelf))?;
        Ok(shelf.join(format!("{}-{}.lsbackup", self.command(), self.created)))
    }
}

/// The document that holds a database's salt.
pub(crate) fn sync_parameters(salt: &str) -> Value {
    json!({ "type": "sync-parameters", "protocolVersion": 2, "pbkdf2salt": salt })
}

/// Whether nothing has been written since the database was created.
pub(crate) fn is_blank(control: &ControlDocs) -> bool {
    control.info.documents + control.info.tombstones == 0 && control.milestone.is_none()
}

/// Refuses a database that a `rebuild` or `rekey` is still filling, and that would pass for a vault of fewer files.
pub(crate) fn ensure_whole(control: &ControlDocs) -> Result<(), Error> {
    match control.milestone.as_ref().is_some_and(|milestone| milestone.unknown.contains_key(UNFINISHED)) {
        true => Err(Error::Rebuilding),
        false => Ok(()),
    }
}

/// Where a `rekey` keeps the whole new database, as a backup.
pub(crate) fn copy_path(root: &Path) -> PathBuf {
    folder(root).join("database.lsbackup")
}

pub(crate) fn make_folder(root: &Path) -> Result<PathBuf, Error> {
    let folder = folder(root);
    fs::create_dir_all(&folder).and_then(|()| platform::sync_parent(&folder)).map_err(Error::at(&folder))?;
    Ok(folder)
}

fn folder(root: &Path) -> PathBuf {
    root.join(STATE_DIR).join("rebuild")
}
