//! One accepted peer: calling it, and how the exchange with it stands.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::ports::{CallError, Link};
use super::wire::raw;
use crate::RemoteError;

pub(super) struct Guest {
    pub id: String,
    pub name: String,
    /// A peer can return under the same id, on a new link.
    pub link: Mutex<Arc<dyn Link>>,
    pub timeout: Duration,
    pub standing: Mutex<Standing>,
    /// Held for the length of a pull from it.
    pub pulling: tokio::sync::Mutex<()>,
    /// Tells the daemon that there is something to pull or to offer.
    pub wake: Notify,
}

#[derive(Clone)]
pub(super) struct Standing {
    /// Whether it has accepted this device, and its settings and passphrase match.
    pub is_admitted: bool,
    /// Its `update_seq` at the start of the last pull, if that pull was completed.
    pub pulled_at: Option<u64>,
    /// Whether it has announced changes since.
    pub has_announced: bool,
    /// Counts the changes here that it has not supplied itself.
    pub news: u64,
    /// That count when it last pulled everything.
    pub told: u64,
    pub pull_failure: Option<String>,
    pub offer_failure: Option<String>,
    /// Whether it is here for one sync, at the end of which it asks to be pulled from.
    pub is_visiting: bool,
    /// Whether it is another client than this one.
    pub is_official: bool,
    pub has_asked_for_a_pull: bool,
    pub last_request: Instant,
    /// The mark that its pull began with.
    pub mark: Option<String>,
    /// Whether it has this device's passphrase, which official peers compare even with encryption off.
    pub has_passphrase: bool,
}

impl Standing {
    pub fn has_news(&self) -> bool {
        self.news != self.told
    }
}

impl Guest {
    pub fn new(link: Arc<dyn Link>, timeout: Duration) -> Self {
        let standing = Standing {
            is_admitted: false,
            pulled_at: None,
            has_announced: false,
            news: 1,
            told: 0,
            pull_failure: None,
            offer_failure: None,
            is_visiting: false,
            is_official: false,
            has_asked_for_a_pull: false,
            last_request: Instant::now(),
            mark: None,
            has_passphrase: false,
        };
        let (id, name, (pulling, wake)) = (link.id().to_owned(), link.name().to_owned(), Default::default());
        Self { id, name, link: link.into(), timeout, standing: standing.into(), pulling, wake }
    }

    pub fn is(&self, link: &dyn Link) -> bool {
        self.id == link.id() && self.name == link.name()
    }

    pub fn link(&self) -> Arc<dyn Link> {
        self.link.lock().clone()
    }

    pub fn standing(&self) -> Standing {
        self.standing.lock().clone()
    }

    /// The argument by which most methods name their caller.
    pub fn me(&self) -> Vec<Box<RawValue>> {
        vec![raw(&self.link().own_id())]
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        args: Vec<Box<RawValue>>,
    ) -> Result<T, RemoteError> {
        let answer = self.try_call(method, args).await.map_err(|error| self.lost(&error))?;
        self.parse(method, answer)
    }

    pub async fn try_call(
        &self,
        method: &str,
        args: Vec<Box<RawValue>>,
    ) -> Result<Option<Box<RawValue>>, CallError> {
        self.link().call(method, args, Some(self.timeout)).await
    }

    /// serde's own message is dropped, since it could quote a note.
    pub fn parse<T: DeserializeOwned>(
        &self,
        method: &str,
        answer: Option<Box<RawValue>>,
    ) -> Result<T, RemoteError> {
        serde_json::from_str(answer.as_deref().map_or("null", RawValue::get))
            .map_err(|_| self.unusable(&format!("its answer to {method} is malformed")))
    }

    /// A failure that may pass.
    pub fn lost(&self, reason: &dyn std::fmt::Display) -> RemoteError {
        RemoteError::PeerLost { name: self.name.clone(), reason: reason.to_string() }
    }

    /// A failure that someone has to put right.
    pub fn unusable(&self, reason: &dyn std::fmt::Display) -> RemoteError {
        RemoteError::PeerUnusable { name: self.name.clone(), reason: reason.to_string() }
    }
}
