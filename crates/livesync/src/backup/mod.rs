//! A backup file, and such a file as a remote that can be fetched from.

mod file;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datastructure::{DocId, LocalDoc, RemoteDoc, Seq};
use replicator::ports::Rejection;
use replicator::task::blocking;
use replicator::{
    Access, Connection, ControlDocs, Exported, FullCopy, Member, Pulled, Remote, RemoteError, Sample,
    Session, StorageError,
};

pub use self::file::BackedUp;
pub(crate) use self::file::{BATCH_BYTES, BATCH_DOCS, Reader, Writer};
use crate::Error;

/// A backup as a remote. It never changes, and once it has been copied the replica is the database.
#[derive(Clone)]
pub struct BackupFile {
    path: PathBuf,
    control: ControlDocs,
    sample: Sample,
}

impl BackupFile {
    /// Reads the file to its end, which also checks it. It blocks.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (mut control, mut sample, mut version) =
            (ControlDocs::default(), Sample::default(), None::<RemoteDoc>);
        for item in Reader::open(path)? {
            match item? {
                Exported::Local(doc) if doc.get("_id") == Some(&DocId::MILESTONE.into()) => {
                    control.milestone = serde_json::from_value(doc.into()).ok()
                }
                Exported::Local(doc) => control.parameters = serde_json::from_value(doc.into()).ok(),
                Exported::Leaf(doc) if doc.id.as_str() == DocId::VERSION && !doc.tombstone => {
                    version = version.filter(|winner| winner.rev() > doc.rev()).or(Some(doc));
                }
                Exported::Leaf(doc) => sample.offer(doc),
                Exported::Ancestor(_) => {}
            }
        }
        control.version = version.map(|doc| doc.body.0);
        Ok(Self { path: path.to_owned(), control, sample })
    }
}

#[async_trait]
impl Remote for BackupFile {
    fn address(&self) -> &str {
        self.path.to_str().unwrap_or("a backup")
    }

    async fn control_docs(&self) -> Result<ControlDocs, RemoteError> {
        Ok(self.control.clone())
    }

    async fn sample(&self) -> Result<Sample, RemoteError> {
        Ok(self.sample.clone())
    }

    fn open(&self) -> Arc<dyn Connection> {
        Arc::new(self.clone())
    }

    async fn quiet_until(&self, since: &Seq, wait: Option<Duration>) -> Result<Option<Seq>, RemoteError> {
        tokio::time::sleep(wait.unwrap_or_default()).await;
        Ok(Some(since.clone()))
    }
}

#[async_trait]
impl Connection for BackupFile {
    async fn handshake(&self, _: &Member, _: Access, _: i64) -> Result<ControlDocs, replicator::Error> {
        Ok(self.control.clone())
    }

    /// What does not decode is set aside, so that a damaged backup still gives the rest.
    async fn copy(&self, session: &Session, _: &FullCopy<'_>) -> Result<(), replicator::Error> {
        let (path, session) = (self.path.clone(), session.clone());
        let load = move || {
            let mut reader = Reader::open(&path)?;
            while let Some(leaves) = reader.next_leaves()? {
                let docs: Vec<_> =
                    leaves.into_iter().map(|doc| session.codec.decode_or_set_aside(doc).0).collect();
                session.replica.put(&docs)?;
            }
            Ok::<_, Error>(())
        };
        Ok(blocking(load).await.map_err(StorageError::from)?)
    }

    async fn pull(&self, _: &Session) -> Result<Pulled, replicator::Error> {
        Ok(Pulled::default())
    }

    async fn store(&self, _: &Session, _: Vec<LocalDoc>) -> Result<Vec<Rejection>, replicator::Error> {
        Err(replicator::Error::NeedsServer)
    }
}
