use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datastructure::{Fields, RemoteDoc, Seq};
use tokio::sync::mpsc;

use crate::{Central, Connection, ControlDocs, Error, Peers, RemoteError, Sample};

/// A place that devices sync through. Everything above this crate knows a remote only by this trait and those that it
/// leads to, so a kind of remote never has to pretend to something that it cannot do.
#[async_trait]
pub trait Remote: Send + Sync {
    /// Where it is, for people to read. It holds no secret.
    fn address(&self) -> &str;

    /// Its control documents as they are now.
    async fn control_docs(&self) -> Result<ControlDocs, RemoteError>;

    /// A few of its documents, to try the secrets on.
    async fn sample(&self) -> Result<Sample, RemoteError>;

    /// A new connection. It sends nothing until it is used.
    fn open(&self) -> Arc<dyn Connection>;

    /// Waits up to `wait` for a change after `since`. If none came, it gives the position to wait from next.
    async fn quiet_until(&self, since: &Seq, wait: Option<Duration>) -> Result<Option<Seq>, RemoteError>;

    /// How long to gather local edits before sending them. It is zero unless each write has a price.
    fn gathering(&self) -> Duration {
        Duration::ZERO
    }

    /// Sends `out` the whole database, still encrypted, and tells `progress` how many documents have gone.
    async fn export(
        &self,
        out: mpsc::Sender<Vec<Exported>>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<(), Error> {
        let _ = (out, progress);
        Err(Error::NeedsServer)
    }

    /// `None` where there is no server that all devices share.
    fn central(&self) -> Option<&dyn Central> {
        None
    }

    /// `None` unless the remote is other devices, which come and go, and which read this device's replica.
    fn peers(&self) -> Option<&Peers> {
        None
    }
}

impl dyn Remote {
    /// As [`Remote::central`], for work that cannot do without.
    pub fn server(&self) -> Result<&dyn Central, Error> {
        self.central().ok_or(Error::NeedsServer)
    }
}

/// One document of [`Remote::export`].
pub enum Exported {
    /// A `_local` document, with its `_id` and without its `_rev`. They come first.
    Local(Fields),
    /// A revision that has been built on. It comes after its own ancestors.
    Ancestor(RemoteDoc),
    /// The last revision of a branch.
    Leaf(RemoteDoc),
}
