//! Making a new database from a backup.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use codec::{Codec, Format, Secrets};
use datastructure::{DocId, Fields, Milestone, RemoteDoc};
use futures_util::{StreamExt, stream};
use reconciler::{Phase, Progress};
use replicator::task::{blocking, overlapped};
use replicator::{Central, Exported, Refusal, Remote, RemoteError, adapt_milestone, verify};

use crate::attempt::is_blank;
use crate::backup::{BATCH_BYTES, BATCH_DOCS, BackedUp, BackupFile, Reader};
use crate::{Error, Observer};

/// Names the backup that an unfinished restore is reading.
const MARKER: &str = "_local/livesync-restore";

pub(crate) async fn restore_to_database(
    backup: &Path,
    remote: Arc<dyn Remote>,
    secrets: Secrets,
    observer: &Observer,
) -> Result<BackedUp, Error> {
    let path = backup.to_owned();
    let checksum = blocking(move || Reader::check(&path)).await?;
    let server = remote.server()?;
    let target = Target { codec: codec_for(&*remote, backup, secrets).await?, remote: remote.clone() };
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
    overwrite(server, MARKER, Fields::from_iter([("backup".to_owned(), checksum.into())])).await?;

    // No device joins a database that has neither a version document nor a milestone, so those two go last.
    let (mut version, mut milestone, mut documents) = (Vec::new(), None, 0);
    let (mut ancestors, mut ids, mut bytes) = (Vec::new(), HashSet::new(), 0);
    let mut reader = Reader::open(backup)?;
    while let Some(item) = reader.next() {
        documents += 1;
        match item? {
            Exported::Local(doc) if doc.get("_id") == Some(&DocId::MILESTONE.into()) => milestone = Some(doc),
            Exported::Local(doc) => overwrite(server, DocId::SYNC_PARAMETERS, doc).await?,
            Exported::Leaf(doc) if doc.id.as_str() == DocId::VERSION => version.push(doc),
            Exported::Ancestor(doc) if doc.id.as_str() != DocId::VERSION => {
                // Within one request, a child would displace its parent's body.
                if ancestors.len() == BATCH_DOCS || bytes >= BATCH_BYTES || ids.contains(&doc.id) {
                    target.store(std::mem::take(&mut ancestors)).await?;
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
    target.store(ancestors).await?;

    let progress = |done| observer(Progress { phase: Phase::Restoring, done, total: documents });
    store_leaves(backup, target.clone(), progress).await?;
    target.store(version).await?;
    if let Some(codec) = &target.codec {
        milestone = Some(bucket_milestone(milestone, codec)?);
    }
    if let Some(milestone) = milestone {
        overwrite(server, DocId::MILESTONE, milestone).await?;
    }
    overwrite(server, MARKER, Fields::new()).await?;
    Ok(BackedUp { documents, bytes: backup.metadata().map_err(Error::at(backup))?.len() })
}

/// The backup's codec, if the remote is a bucket. A CouchDB takes the documents as they are, without the secrets.
async fn codec_for(
    remote: &dyn Remote,
    backup: &Path,
    secrets: Secrets,
) -> Result<Option<Arc<Codec>>, Error> {
    if remote.open().lookup().is_some() {
        return Ok(None);
    }
    let path = backup.to_owned();
    let codec =
        verify(&blocking(move || BackupFile::open(&path)).await?, secrets, &Format::default()).await?.codec;
    if codec.can_derive_ids() { Ok(Some(codec)) } else { Err(Refusal::MissingIdKey.into()) }
}

/// A bucket has only its milestone to tell the format by.
fn bucket_milestone(stored: Option<Fields>, codec: &Codec) -> Result<Fields, Error> {
    let mut milestone: Milestone = serde_json::from_value(stored.unwrap_or_default().into())
        .map_err(|_| Error::DamagedBackup("its milestone is malformed"))?;
    milestone
        .tweak_values
        .entry(Milestone::PREFERRED.to_owned())
        .or_insert_with(|| codec.format().to_tweaks());
    adapt_milestone(&mut milestone, codec, true);
    Ok(serde_json::json!(milestone).as_object().cloned().unwrap_or_default())
}

/// Writes a `_local` document in the place of any other. A bucket never replaces its salt, so that must agree.
async fn overwrite(server: &dyn Central, id: &str, mut doc: Fields) -> Result<(), Error> {
    if server.put(id, &doc).await? {
        return Ok(());
    }
    let mut present = server.get(id).await?.unwrap_or_default();
    let is_same_salt = id == DocId::SYNC_PARAMETERS && present.get("pbkdf2salt") == doc.get("pbkdf2salt");
    doc.extend(present.remove_entry("_rev"));
    if is_same_salt || server.put(id, &doc).await? { Ok(()) } else { Err(Refusal::NotEmpty.into()) }
}

/// Sends every leaf but the version document's, and tells `progress` how many have gone.
pub(crate) async fn store_leaves(backup: &Path, target: Target, progress: impl Fn(u64)) -> Result<(), Error> {
    let mut reader = Reader::open(backup)?;
    let batches = std::iter::from_fn(move || reader.next_leaves().transpose());
    let mut stored = overlapped(stream::iter(batches).map(move |batch| {
        let target = target.clone();
        async move { target.store(batch?).await }
    }));
    let mut done = 0;
    while let Some(count) = stored.next().await {
        done += count?;
        progress(done);
    }
    Ok(())
}

/// Where a backup's documents go.
#[derive(Clone)]
pub(crate) struct Target {
    pub remote: Arc<dyn Remote>,
    /// The codec that wrote them. Only a bucket needs it.
    pub codec: Option<Arc<Codec>>,
}

impl Target {
    async fn store(&self, docs: Vec<RemoteDoc>) -> Result<u64, Error> {
        let (server, count) = (self.remote.server()?, docs.len() as u64);
        let mut rejections = match &self.codec {
            Some(codec) if count > 0 => server.import(docs, codec).await?,
            Some(_) => Vec::new(),
            None => server.store(&docs).await?,
        };
        match rejections.pop() {
            Some(rejection) => {
                Err(Error::Path(reconciler::Cause::Rejected(rejection.reason).at(rejection.id)))
            }
            None => Ok(count),
        }
    }
}
