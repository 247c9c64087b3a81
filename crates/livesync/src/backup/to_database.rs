//! Making a new database from a backup.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use couchdb::Database;
use datastructure::{DocId, Fields, RemoteDoc};
use futures_util::{StreamExt, stream};
use reconciler::{Phase, Progress};
use replicator::ports::Remote;
use replicator::task::{blocking, overlapped};
use replicator::{Refusal, RemoteError, Retrying};

use super::{BackedUp, Item, Reader};
use crate::{Error, Observer};

/// Names the backup that an unfinished restore is reading.
const MARKER: &str = "_local/livesync-restore";
const BATCH_DOCS: usize = 1_000;
const BATCH_BYTES: usize = 2 << 20;

pub(crate) async fn restore_to_database(
    backup: &Path,
    database: Database,
    observer: &Observer,
) -> Result<BackedUp, Error> {
    let path = backup.to_owned();
    let checksum = blocking(move || Reader::check(&path)).await?;
    let remote = Arc::new(Retrying(database));
    match remote.info().await {
        Err(RemoteError::NoDatabase) => drop(replicator::retry(|| remote.0.create()).await?),
        info => {
            let is_empty = info.map(|info| info.documents + info.tombstones == 0)?
                && remote.get(DocId::MILESTONE).await?.is_none();
            if !is_empty
                && remote
                    .get(MARKER)
                    .await?
                    .is_none_or(|marker| marker.get("backup") != Some(&checksum.as_str().into()))
            {
                return Err(Refusal::NotEmpty.into());
            }
        }
    }
    remote.put(MARKER, &Fields::from_iter([("backup".to_owned(), checksum.into())])).await?;

    // No device joins a database that has neither a version document nor a milestone, so those two go last.
    let (mut version, mut milestone, mut documents) = (Vec::new(), None, 0);
    let (mut ancestors, mut ids, mut bytes) = (Vec::new(), HashSet::new(), 0);
    let mut reader = Reader::open(backup)?;
    while let Some(item) = reader.next() {
        documents += 1;
        match item? {
            Item::Local(doc) if doc.get("_id") == Some(&DocId::MILESTONE.into()) => milestone = Some(doc),
            Item::Local(doc) => drop(remote.put(DocId::SYNC_PARAMETERS, &doc).await?),
            Item::Leaf(doc) if doc.id.as_str() == DocId::VERSION => version.push(doc),
            Item::Ancestor(doc) if doc.id.as_str() != DocId::VERSION => {
                // Within one request, a child would displace its parent's body.
                if ancestors.len() == BATCH_DOCS || bytes >= BATCH_BYTES || ids.contains(&doc.id) {
                    store(remote.clone(), std::mem::take(&mut ancestors)).await?;
                    ids.clear();
                    bytes = 0;
                }
                bytes += reader.item_bytes();
                ids.insert(doc.id.clone());
                ancestors.push(doc);
            }
            Item::Leaf(_) | Item::Ancestor(_) => {}
        }
    }
    store(remote.clone(), ancestors).await?;

    let progress = |done| observer(Progress { phase: Phase::Restoring, done, total: documents });
    store_leaves(backup, remote.clone(), progress).await?;
    store(remote.clone(), version).await?;
    if let Some(milestone) = milestone {
        remote.put(DocId::MILESTONE, &milestone).await?;
    }
    remote.put(MARKER, &Fields::new()).await?;
    Ok(BackedUp { documents, bytes: backup.metadata().map_err(Error::at(backup))?.len() })
}

/// Sends every leaf but the version document's, and tells `progress` how many have gone.
pub(crate) async fn store_leaves(
    backup: &Path,
    remote: Arc<Retrying<Database>>,
    progress: impl Fn(u64),
) -> Result<(), Error> {
    let mut reader = Reader::open(backup)?;
    let batches = std::iter::from_fn(move || next_leaves(&mut reader).transpose());
    let mut stored = overlapped(stream::iter(batches).map(move |batch| {
        let remote = remote.clone();
        async move { store(remote, batch?).await }
    }));
    let mut done = 0;
    while let Some(count) = stored.next().await {
        done += count?;
        progress(done);
    }
    Ok(())
}

/// The next request's worth of leaves, without the version document.
pub(crate) fn next_leaves(reader: &mut Reader) -> Result<Option<Vec<RemoteDoc>>, Error> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH_DOCS && bytes < BATCH_BYTES {
        match reader.next().transpose()? {
            Some(Item::Leaf(doc)) if doc.id.as_str() != DocId::VERSION => {
                bytes += reader.item_bytes();
                batch.push(doc);
            }
            Some(_) => {}
            None => break,
        }
    }
    Ok((!batch.is_empty()).then_some(batch))
}

async fn store(remote: Arc<Retrying<Database>>, docs: Vec<RemoteDoc>) -> Result<u64, Error> {
    match remote.store(&docs).await?.pop() {
        Some(rejection) => Err(Error::Path(reconciler::Cause::Rejected(rejection.reason).at(rejection.id))),
        None => Ok(docs.len() as u64),
    }
}
