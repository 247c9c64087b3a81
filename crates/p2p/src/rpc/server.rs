//! Acting on what a peer sends.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};

use super::envelope::{self, Envelope, VERSION};
use super::pieces::Gatherer;
use super::{Answer, Handler, Link, MAX_MESSAGE};
use crate::trystero::Violation;

/// How many requests of one peer are served at once. Together they are at most [`MAX_MESSAGE`] long.
const MAX_REQUESTS: usize = 32;
/// The longest message that is read from a peer that is not accepted.
const MAX_FROM_STRANGER: usize = 4 << 10;
const MAX_REQUEST_ID: usize = 256;

/// Dropping it ends the requests in progress.
pub(crate) struct Server {
    link: Link,
    handler: Arc<dyn Handler>,
    gatherer: Gatherer,
    version: u64,
    room: Arc<Semaphore>,
    tasks: JoinSet<()>,
    running: HashMap<String, AbortHandle>,
}

impl Server {
    pub fn new(link: Link, handler: Arc<dyn Handler>) -> Self {
        let (room, gatherer) = (Arc::new(Semaphore::new(MAX_MESSAGE)), Gatherer::default());
        Self {
            link,
            handler,
            gatherer,
            version: VERSION,
            room,
            tasks: JoinSet::new(),
            running: HashMap::new(),
        }
    }

    /// Takes the body of an action, and may give one to send back. It never waits, so responses keep arriving
    /// however busy the handlers are.
    pub fn receive(&mut self, body: &[u8]) -> Result<Option<String>, Violation> {
        let is_accepted = self.handler.accepts(self.link.peer());
        if !is_accepted && body.len() > MAX_FROM_STRANGER {
            return Ok(None);
        }
        let Some(whole) = self.gatherer.add(body, is_accepted)? else { return Ok(None) };
        // Official peers also pass over what they cannot read.
        if let Ok(envelope) = serde_json::from_slice::<Envelope>(&whole.text) {
            match envelope.kind.as_str() {
                "handshake" => self.version = envelope.version_major,
                "request" if envelope.request_id.len() <= MAX_REQUEST_ID => {
                    self.serve(envelope, whole.text.len())
                }
                "response" => self.link.settle(&envelope.request_id.clone(), envelope.outcome()),
                "cancel" => self.running.remove(&envelope.request_id).iter().for_each(AbortHandle::abort),
                _ => {}
            }
        }
        Ok(whole.receipt)
    }

    fn serve(
        &mut self,
        Envelope { request_id: id, method, args, expects_response, .. }: Envelope,
        size: usize,
    ) {
        while self.tasks.try_join_next().is_some() {}
        self.running.retain(|_, task| !task.is_finished());
        let expects_response = expects_response != Some(false);
        let room = self.room.clone().try_acquire_many_owned(size.max(MAX_MESSAGE / MAX_REQUESTS) as u32);
        let refusal = match room {
            _ if self.running.contains_key(&id) => return,
            _ if self.version != VERSION => "this version of the RPC is not supported",
            Err(_) => "too many requests at once",
            Ok(room) => {
                let (link, handler, key) = (self.link.clone(), self.handler.clone(), id.clone());
                let task = self.tasks.spawn(async move {
                    let answer = handler.answer(&link, &method, args.0).await;
                    if let Some(response) = response(&id, answer).filter(|_| expects_response) {
                        let _ = link.outbox().send(response).await;
                    }
                    drop(room);
                });
                self.running.insert(key, task);
                return;
            }
        };
        if expects_response && self.handler.accepts(self.link.peer()) {
            let _ = self.link.outbox().try_send(envelope::failure(&id, refusal));
        }
    }
}

fn response(id: &str, answer: Answer) -> Option<String> {
    let response = match answer {
        Answer::Data(data) => envelope::success(id, data.as_deref()),
        Answer::Error(message) => envelope::failure(id, &message),
        Answer::Silence => return None,
    };
    Some(if response.len() > MAX_MESSAGE {
        envelope::failure(id, "the response is too large")
    } else {
        response
    })
}
