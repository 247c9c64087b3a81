//! CouchDB as a [`Remote`].

mod bulk;
mod connection;
mod export;
mod fast_fetch;
mod pull;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datastructure::Seq;
use tokio::sync::mpsc;

use self::bulk::Bulk;
pub use self::bulk::leaves_of;
use self::connection::CouchConnection;
use crate::ports::CouchDb;
use crate::{Central, Connection, ControlDocs, Error, Exported, Remote, RemoteError, Sample};

/// A database on CouchDB, or on any server that speaks its protocol.
pub struct Couch(pub Arc<dyn CouchDb>);

#[async_trait]
impl Remote for Couch {
    fn address(&self) -> &str {
        self.0.url()
    }

    async fn control_docs(&self) -> Result<ControlDocs, RemoteError> {
        ControlDocs::read(&*self.0).await
    }

    async fn sample(&self) -> Result<Sample, RemoteError> {
        bulk::sample(&self.0).await
    }

    fn open(&self) -> Arc<dyn Connection> {
        Arc::new(CouchConnection::new(self.0.clone()))
    }

    async fn quiet_until(&self, since: &Seq, wait: Option<Duration>) -> Result<Option<Seq>, RemoteError> {
        let page = self.0.changes(since, 1, wait).await?;
        Ok(page.rows.is_empty().then_some(page.last_seq))
    }

    async fn export(
        &self,
        out: mpsc::Sender<Vec<Exported>>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<(), Error> {
        Ok(export::all(&Bulk::new(self.0.clone()), &out, progress).await?)
    }

    fn central(&self) -> Option<&dyn Central> {
        Some(&*self.0)
    }
}
