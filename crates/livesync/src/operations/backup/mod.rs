//! A database in one file, as the server holds it: still encrypted, and with the `_local` documents that CouchDB's
//! own replication leaves behind.

pub(crate) mod to_database;

use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::sync::Arc;

use datastructure::VaultPath;
use reconciler::ports::Vault;
use reconciler::{Phase, Progress};
use replicator::task::blocking;
use replicator::{ControlDocs, Exported, Peer, Refusal, Remote};
use serde::{Deserialize, Serialize};

use crate::attempt::{ensure_whole, is_blank};
use crate::backup::{BackedUp, Writer};
use crate::{Error, Observer};

/// Writes the whole database to one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupRequest {
    /// An absolute path. Only an earlier backup is replaced.
    pub file: PathBuf,
}

/// What to do with a leaf that the server itself can no longer read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnDamage {
    Stop,
    Skip,
}

pub(crate) struct Archiver<'a> {
    pub peer: &'a Peer,
    pub root: &'a Path,
    pub vault: &'a Arc<dyn Vault>,
    pub observer: &'a Observer,
}

impl Archiver<'_> {
    /// It needs no handshake, so it also saves a database that this device may not sync with.
    pub async fn back_up(&self, BackupRequest { file }: BackupRequest) -> Result<BackedUp, Error> {
        self.ensure_not_synced(&file)?;
        let _bounded = self.peer.activity().bounded();
        let before = self.peer.remote().control_docs().await?;
        // A scheduled backup would put a part of the database in the place of the last whole one.
        ensure_whole(&before)?;
        if is_blank(&before) {
            return Err(Refusal::Empty.into());
        }
        write_backup(&**self.peer.remote(), &file, &before, OnDamage::Stop, self.observer).await
    }

    /// A backup among the notes would be uploaded, and each one would double the database.
    fn ensure_not_synced(&self, file: &Path) -> Result<(), Error> {
        let folder = file.parent().unwrap_or(file);
        let place =
            folder.canonicalize().map_err(Error::at(folder))?.join(file.file_name().unwrap_or_default());
        let root = self.root.canonicalize().map_err(Error::at(self.root))?;
        let inside = place.strip_prefix(root).ok().and_then(Path::to_str);
        match inside.and_then(|path| VaultPath::new(&path.replace(MAIN_SEPARATOR, "/")).ok()) {
            Some(path) if self.vault.exclusion(&path).is_none() => Err(Error::Precondition(format!(
                "{path} is inside the vault, and would be synced into the database; choose a place outside it"
            ))),
            _ => Ok(()),
        }
    }
}

/// Saves the database of `before` as it is, whatever state it is in.
pub(crate) async fn write_backup(
    remote: &dyn Remote,
    file: &Path,
    before: &ControlDocs,
    on_damage: OnDamage,
    observer: &Observer,
) -> Result<BackedUp, Error> {
    let (mut writer, (out, mut batches)) = (Writer::create(file)?, tokio::sync::mpsc::channel(2));
    let writing = blocking(move || {
        for item in std::iter::from_fn(|| batches.blocking_recv()).flatten() {
            match &item {
                // It is left out like one that the server has compacted away.
                Exported::Ancestor(doc) if doc.body.is_damaged() => {}
                Exported::Leaf(doc) if doc.body.is_damaged() && on_damage == OnDamage::Skip => {}
                Exported::Leaf(doc) if doc.body.is_damaged() => {
                    return Err(Error::Precondition(format!(
                        "the server's copy of {} is damaged, so no backup was made; run `livesync repair` first",
                        doc.id
                    )));
                }
                _ => writer.push(&item)?,
            }
        }
        Ok(writer)
    });
    let total = before.info.documents + before.info.tombstones;
    let progress = |done| observer(Progress { phase: Phase::Fetching, done, total });
    let (writer, exported) = tokio::join!(writing, remote.export(out, &progress));
    let (writer, ()) = (writer?, exported?);
    if !before.identity().continues_as(&remote.control_docs().await?.identity()) {
        return Err(Refusal::Replaced.into());
    }
    blocking(move || writer.finish()).await
}
