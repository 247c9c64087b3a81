//! Making a new database from a backup.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use datastructure::{DocId, Fields, RemoteDoc};
use futures_util::{StreamExt, stream};
use reconciler::{Phase, Progress};
use replicator::task::{blocking, overlapped};
use replicator::{Exported, Refusal, Remote, RemoteError};

use crate::attempt::is_blank;
use crate::backup::{BATCH_BYTES, BATCH_DOCS, BackedUp, Reader};
use crate::{Error, Observer};

/// Names the backup that an unfinished restore is reading.
const MARKER: &str = "_local/livesync-restore";

pub(crate) async fn restore_to_database(
    backup: &Path,
    remote: Arc<dyn Remote>,
    observer: &Observer,
) -> Result<BackedUp, Error> {
    let path = backup.to_owned();
    let checksum = blocking(move || Reader::check(&path)).await?;
    let server = remote.server()?;
    match remote.control_docs().await {
        Err(RemoteError::NoDatabase) => drop(server.create().await?),
        control => {
            if !is_blank(&control?)
                && server
                    .get(MARKER)
                    .await?
                    .is_none_or(|marker| marker.get("backup") != Some(&checksum.as_str().into()))
            {
                return Err(Refusal::NotEmpty.into());
            }
        }
    }
    server.put(MARKER, &Fields::from_iter([("backup".to_owned(), checksum.into())])).await?;

    // No device joins a database that has neither a version document nor a milestone, so those two go last.
    let (mut version, mut milestone, mut documents) = (Vec::new(), None, 0);
    let (mut ancestors, mut ids, mut bytes) = (Vec::new(), HashSet::new(), 0);
    let mut reader = Reader::open(backup)?;
    while let Some(item) = reader.next() {
        documents += 1;
        match item? {
            Exported::Local(doc) if doc.get("_id") == Some(&DocId::MILESTONE.into()) => milestone = Some(doc),
            Exported::Local(doc) => drop(server.put(DocId::SYNC_PARAMETERS, &doc).await?),
            Exported::Leaf(doc) if doc.id.as_str() == DocId::VERSION => version.push(doc),
            Exported::Ancestor(doc) if doc.id.as_str() != DocId::VERSION => {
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
            Exported::Leaf(_) | Exported::Ancestor(_) => {}
        }
    }
    store(remote.clone(), ancestors).await?;

    let progress = |done| observer(Progress { phase: Phase::Restoring, done, total: documents });
    store_leaves(backup, remote.clone(), progress).await?;
    store(remote.clone(), version).await?;
    if let Some(milestone) = milestone {
        server.put(DocId::MILESTONE, &milestone).await?;
    }
    server.put(MARKER, &Fields::new()).await?;
    Ok(BackedUp { documents, bytes: backup.metadata().map_err(Error::at(backup))?.len() })
}

/// Sends every leaf but the version document's, and tells `progress` how many have gone.
pub(crate) async fn store_leaves(
    backup: &Path,
    remote: Arc<dyn Remote>,
    progress: impl Fn(u64),
) -> Result<(), Error> {
    let mut reader = Reader::open(backup)?;
    let batches = std::iter::from_fn(move || reader.next_leaves().transpose());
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

async fn store(remote: Arc<dyn Remote>, docs: Vec<RemoteDoc>) -> Result<u64, Error> {
    match remote.server()?.store(&docs).await?.pop() {
        Some(rejection) => Err(Error::Path(reconciler::Cause::Rejected(rejection.reason).at(rejection.id))),
        None => Ok(docs.len() as u64),
    }
}
