//! A database in one file, as the server holds it: still encrypted, and with the `_local` documents that CouchDB's
//! own replication leaves behind.

mod file;
mod to_database;
mod to_folder;

use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::sync::Arc;

use datastructure::{DocId, Family, RemoteDoc, Seq, VaultPath};
pub(crate) use file::{Item, Reader, Writer};
use parking_lot::Mutex;
use reconciler::ports::Vault;
use reconciler::{Phase, Progress};
use replicator::ports::Wanted;
use replicator::task::blocking;
use replicator::{Refusal, Session, Survey};
use serde::{Deserialize, Serialize};
pub(crate) use to_database::{next_leaves, restore_to_database, store_leaves};
pub use to_folder::restore_to_folder;

use crate::rebuild::attempt::ensure_whole;
use crate::rebuild::server::is_blank;
use crate::{Client, Error, Observer};

const PAGE_ROWS: usize = 10_000;
/// Each of them may list a thousand ancestors.
const DOCUMENTS_AT_ONCE: usize = 500;
const ANCESTORS_AT_ONCE: usize = 1_000;

/// Writes the whole database to one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupRequest {
    /// An absolute path. Only an earlier backup is replaced.
    pub file: PathBuf,
}

/// The size of a backup.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackedUp {
    /// Revisions and `_local` documents.
    pub documents: u64,
    /// Bytes.
    pub bytes: u64,
}

/// What to do with a leaf that the server itself can no longer read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnDamage {
    Stop,
    Skip,
}

type Shared = Arc<Mutex<Option<(Writer, OnDamage)>>>;

impl Client {
    /// See [`BackupRequest`]. It needs no handshake, so it also saves a database that this device may not sync with.
    pub async fn back_up(
        &self,
        BackupRequest { file }: BackupRequest,
        observer: &Observer,
    ) -> Result<BackedUp, Error> {
        self.ensure_not_synced(&file)?;
        let before = Survey::read(&self.remote()).await?;
        // A scheduled backup would put a part of the database in the place of the last whole one.
        ensure_whole(&before)?;
        if is_blank(&before) {
            return Err(Refusal::Empty.into());
        }
        self.write_backup(&file, &before, OnDamage::Stop, observer).await
    }

    /// Saves the database of `before` as it is, whatever state it is in.
    pub(crate) async fn write_backup(
        &self,
        file: &Path,
        before: &Survey,
        on_damage: OnDamage,
        observer: &Observer,
    ) -> Result<BackedUp, Error> {
        let session = self.peer.reader()?;
        let writer = Arc::new(Mutex::new(Some((Writer::create(file)?, on_damage))));
        for id in [DocId::SYNC_PARAMETERS, DocId::MILESTONE] {
            if let Some(mut doc) = session.remote.get(id).await? {
                doc.remove("_rev");
                push(&writer, [Item::Local(doc)])?;
            }
        }
        let (mut since, mut done) = (Seq::start(), 0);
        // Metadata that was read late may name chunks that are later still, so a second pass takes only chunks.
        for takes_metadata in [true, false] {
            loop {
                let page = session.remote.changes(&since, PAGE_ROWS, None).await?;
                let is_last = !page.has_more || page.rows.is_empty();
                (since, done) = (page.last_seq, done + page.rows.len() as u64);
                let ids = page.rows.into_iter().map(|row| row.id).filter(|id| id.family() != Family::Design);
                let (chunks, others): (Vec<_>, Vec<_>) =
                    ids.map(|id| (id, Wanted::Leaves)).partition(|(id, _)| id.family() == Family::Chunk);
                let shared = writer.clone();
                let chunks =
                    session.fetch_each(chunks, move |docs| push(&shared, docs.into_iter().map(Item::Leaf)));
                let others = async {
                    for lot in others.chunks(DOCUMENTS_AT_ONCE).filter(|_| takes_metadata) {
                        copy_with_history(&session, lot.to_vec(), &writer).await?;
                    }
                    Ok(())
                };
                tokio::try_join!(chunks, others)?;
                observer(Progress {
                    phase: Phase::Fetching,
                    done,
                    total: before.info.documents + before.info.tombstones,
                });
                if is_last {
                    break;
                }
            }
        }
        if !before.identity().continues_as(&Survey::read(&*session.remote).await?.identity()) {
            return Err(Refusal::Replaced.into());
        }
        blocking(move || writer.lock().take().ok_or(Error::DamagedBackup("it was closed early"))?.0.finish())
            .await
    }

    /// A backup among the notes would be uploaded, and each one would double the database.
    fn ensure_not_synced(&self, file: &Path) -> Result<(), Error> {
        let folder = file.parent().unwrap_or(file);
        let place =
            folder.canonicalize().map_err(Error::at(folder))?.join(file.file_name().unwrap_or_default());
        let root = self.root.canonicalize().map_err(Error::at(&self.root))?;
        let inside = place.strip_prefix(root).ok().and_then(Path::to_str);
        match inside.and_then(|path| VaultPath::new(&path.replace(MAIN_SEPARATOR, "/")).ok()) {
            Some(path) if self.folder.exclusion(&path).is_none() => Err(Error::Precondition(format!(
                "{path} is inside the vault, and would be synced into the database; choose a place outside it"
            ))),
            _ => Ok(()),
        }
    }
}

/// CouchDB keeps an ancestor's body only if it arrives before its child, so they are written oldest first.
async fn copy_with_history(
    session: &Session,
    wanted: Vec<(DocId, Wanted)>,
    writer: &Shared,
) -> Result<(), Error> {
    let ancestors = Arc::new(Mutex::new(Vec::new()));
    let (found, shared) = (ancestors.clone(), writer.clone());
    let take_leaves = move |leaves: Vec<RemoteDoc>| {
        found.lock().extend(
            leaves.iter().flat_map(|leaf| leaf.history.revs().skip(1).map(|rev| (rev, leaf.id.clone()))),
        );
        push(&shared, leaves.into_iter().map(Item::Leaf))
    };
    session.fetch_each(wanted, take_leaves).await?;

    let mut ancestors = std::mem::take(&mut *ancestors.lock());
    ancestors.sort();
    ancestors.dedup();
    for lot in ancestors.chunks(ANCESTORS_AT_ONCE) {
        let wanted = lot.iter().map(|(rev, id)| (id.clone(), Wanted::Revision(rev.clone()))).collect();
        let docs = Arc::new(Mutex::new(Vec::new()));
        let found = docs.clone();
        let gather = move |more| {
            found.lock().extend(more);
            Ok::<_, Error>(())
        };
        session.fetch_each(wanted, gather).await?;
        let mut docs = std::mem::take(&mut *docs.lock());
        docs.sort_by_key(|doc: &RemoteDoc| doc.rev().generation());
        push(writer, docs.into_iter().map(Item::Ancestor))?;
    }
    Ok(())
}

fn push(writer: &Shared, items: impl IntoIterator<Item = Item>) -> Result<(), Error> {
    let mut writer = writer.lock();
    let Some((writer, on_damage)) = writer.as_mut() else { return Ok(()) };
    items.into_iter().try_for_each(|item| match &item {
        // Like one that the server has compacted away.
        Item::Ancestor(doc) if doc.body.is_damaged() => Ok(()),
        Item::Leaf(doc) if doc.body.is_damaged() && *on_damage == OnDamage::Skip => Ok(()),
        Item::Leaf(doc) if doc.body.is_damaged() => Err(Error::Precondition(format!(
            "the server's copy of {} is damaged, so no backup was made; run `livesync repair` first",
            doc.id
        ))),
        _ => writer.push(&item),
    })
}
