//! Making calls.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{MAX_MESSAGE, PeerInfo, envelope};
use crate::random;

type Outcome = Result<Option<Box<RawValue>>, String>;

/// A connection to one peer. Clones are equal, and a peer that returns gets a new one.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    peer: PeerInfo,
    /// The room's id for us, and the one that this peer knows us by, as JSON.
    own_ids: [String; 2],
    outbox: mpsc::Sender<String>,
    waiting: Mutex<HashMap<String, oneshot::Sender<Outcome>>>,
    closed: CancellationToken,
}

/// Why a call gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The method failed, with this message.
    #[error("the peer answered {0:?}")]
    Remote(String),
    /// The limit passed. A peer that has not accepted us does not answer.
    #[error("the peer did not answer in time")]
    TimedOut,
    /// The link has ended.
    #[error("the connection to the peer has ended")]
    Closed,
    /// The request is longer than [`MAX_MESSAGE`].
    #[error("the request is too large")]
    TooLarge,
}

impl Link {
    pub(crate) fn new(
        peer: PeerInfo,
        own_ids: [&str; 2],
        outbox: mpsc::Sender<String>,
        closed: CancellationToken,
    ) -> Self {
        let own_ids = own_ids.map(|id| format!("\"{id}\""));
        Self(Arc::new(Shared { peer, own_ids, outbox, waiting: Mutex::default(), closed }))
    }

    /// Who is at the other end.
    pub fn peer(&self) -> &PeerInfo {
        &self.0.peer
    }

    /// Calls a method, and gives its value unless that is absent or null. The peer is told to stop if `limit` passes,
    /// or the future is dropped.
    ///
    /// Methods name their caller by [`Room::id`](crate::Room::id). Each generation of the protocol has its own ids, so
    /// an argument that is this id is sent as the one that the peer knows.
    pub async fn call(
        &self,
        method: &str,
        args: Vec<Box<RawValue>>,
        limit: Option<Duration>,
    ) -> Result<Option<Box<RawValue>>, CallError> {
        // Official peers keep the requests of all their callers in one table, so an id must be unique among them.
        let id = hex::encode(random::bytes::<12>());
        let [in_room, on_link] = &self.0.own_ids;
        let texts: Vec<_> =
            args.iter().map(|arg| if arg.get() == in_room { on_link } else { arg.get() }).collect();
        let request = envelope::request(&id, method, &texts);
        drop(args);
        if request.len() > MAX_MESSAGE {
            return Err(CallError::TooLarge);
        }

        let (sender, response) = oneshot::channel();
        self.0.waiting.lock().insert(id.clone(), sender);
        let _call = Call { link: self, id };
        let exchange = async {
            self.0.outbox.send(request).await.map_err(|_| CallError::Closed)?;
            response.await.map_err(|_| CallError::Closed)?.map_err(CallError::Remote)
        };
        tokio::select! {
            biased;
            outcome = exchange => outcome,
            () = self.closed() => Err(CallError::Closed),
            () = tokio::time::sleep(limit.unwrap_or_default()), if limit.is_some() => Err(CallError::TimedOut),
        }
    }

    /// Completes once the link has ended.
    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    pub(super) fn outbox(&self) -> &mpsc::Sender<String> {
        &self.0.outbox
    }

    pub(super) fn settle(&self, id: &str, outcome: Outcome) {
        if let Some(caller) = self.0.waiting.lock().remove(id) {
            let _ = caller.send(outcome);
        }
    }
}

/// Cancels a call that is given up.
struct Call<'a> {
    link: &'a Link,
    id: String,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.link.0.waiting.lock().remove(&self.id).is_some() {
            // If there is no room for this, the peer only does needless work.
            let _ = self.link.0.outbox.try_send(envelope::cancel(&self.id));
        }
    }
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Link {}

impl fmt::Debug for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Link").field(self.peer()).finish()
    }
}
