//! Object Storage as a [`Remote`].
//!
//! A bucket cannot be asked for a document, so the replica knows of all that its packs hold. A chunk or a revision enters
//! the replica only once a pack with it has been stored or read, which makes the replica the record of what the bucket
//! has.

mod attachments;
mod central;
mod connection;
mod export;
pub(crate) mod milestone;
mod outbox;
pub(crate) mod packs;
mod pull;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use codec::Secrets;
use datastructure::Seq;
use journal::ports::Bucket;
use journal::{Journal, Position};
use tokio::sync::mpsc;

use self::connection::BucketConnection;
pub use self::pull::Flaw;
use crate::{Central, Connection, ControlDocs, Error, Exported, Remote, RemoteError, Sample};

/// Each pack costs requests, so edits this close together go into one.
const GATHERING: Duration = Duration::from_secs(2);

/// A vault in an S3 bucket.
#[derive(Clone)]
pub struct ObjectStorage {
    journal: Journal,
    address: String,
    /// A pack is encrypted whole, so even a backup has to open it.
    secrets: Secrets,
    /// Packs go up one at a time, or a peer's cursor could pass the slower one.
    importing: Arc<tokio::sync::Mutex<()>>,
}

impl ObjectStorage {
    /// `address` is for people to read. Nothing is sent yet.
    pub fn new(bucket: Arc<dyn Bucket>, address: String, secrets: Secrets) -> Self {
        Self { journal: Journal::new(bucket), address, secrets, importing: Arc::default() }
    }
}

#[async_trait]
impl Remote for ObjectStorage {
    fn address(&self) -> &str {
        &self.address
    }

    async fn control_docs(&self) -> Result<ControlDocs, RemoteError> {
        Ok(self.look().await?.0)
    }

    async fn sample(&self) -> Result<Sample, RemoteError> {
        let (control, survey) = self.look().await?;
        packs::sample(&self.journal, &control, &survey).await
    }

    fn open(&self) -> Arc<dyn Connection> {
        Arc::new(BucketConnection::new(self.clone()))
    }

    async fn quiet_until(&self, since: &Seq, wait: Option<Duration>) -> Result<Option<Seq>, RemoteError> {
        tokio::time::sleep(wait.unwrap_or_default()).await;
        let has_changed = self.journal.has_changed(&Position::parse(since.as_since())).await?;
        Ok((!has_changed).then(|| since.clone()))
    }

    fn gathering(&self) -> Duration {
        GATHERING
    }

    async fn export(
        &self,
        out: mpsc::Sender<Vec<Exported>>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<(), Error> {
        export::all(self, &out, progress).await
    }

    fn central(&self) -> Option<&dyn Central> {
        Some(self)
    }
}

impl From<journal::Error> for RemoteError {
    fn from(error: journal::Error) -> Self {
        match error {
            journal::Error::Bucket(error) => {
                error.downcast().map_or_else(|other| Self::Bucket(other.to_string()), |ours| *ours)
            }
            other => Self::Bucket(other.to_string()),
        }
    }
}

impl From<journal::Error> for Error {
    fn from(error: journal::Error) -> Self {
        Self::Remote(error.into())
    }
}
