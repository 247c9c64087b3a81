//! One open channel: the handshake, the exchange of names, and then the RPC until either side leaves.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::options::MAX_NAME;
use crate::rpc::{self, Server, pieces};
use crate::trystero::{Action, Decoded, Framing, Handshake, Violation};
use crate::{Handler, Link, PeerInfo};

const HANDSHAKE_DATA: &str = "@_hsdata";
const READY: &str = "@_hsready";
const LEAVE: &str = "@_leave";
const PING: &str = "@_ping";
const PONG: &str = "@_pong";
const ADVERTISEMENT: &str = "ad";
const RPC: &str = "rpc2";

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// How long our last messages get to arrive.
const FAREWELL_LIMIT: Duration = Duration::from_millis(300);
/// How many requests and responses wait to be sent before their senders have to wait too.
const OUTBOX: usize = 4;
/// How many short replies may wait for a peer that is not reading.
const MAX_REPLIES: usize = 1024;

/// An ordered, reliable channel of messages.
#[async_trait]
pub(crate) trait Channel: Send + Sync {
    /// Waits while too much is unsent. Gives `None` once the channel has ended.
    async fn send(&self, message: &[u8]) -> Option<()>;
    async fn receive(&self) -> Option<BytesMut>;
}

pub(crate) struct Session<'a> {
    pub channel: &'a dyn Channel,
    pub framing: Mutex<Box<dyn Framing>>,
    /// What we say of ourselves to this peer.
    pub own: PeerInfo,
    pub room_id: &'a str,
    pub peer_id: &'a str,
    pub max_wire_payload: usize,
    pub handler: Arc<dyn Handler>,
    pub stop: &'a CancellationToken,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum End {
    Closed,
    Violation(Violation),
}

impl From<Violation> for End {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

type Ended = Result<std::convert::Infallible, End>;

impl Session<'_> {
    pub async fn run(&self, handshake: Box<dyn Handshake>, on_link: impl FnOnce(Link)) -> End {
        let peer = match self.stop.run_until_cancelled(timeout(HANDSHAKE_LIMIT, self.greet(handshake))).await
        {
            Some(Ok(Ok(peer))) => peer,
            Some(Ok(Err(end))) => return end,
            Some(Err(_)) => return Violation("it did not finish the handshake").into(),
            None => return End::Closed,
        };
        let (closed, (outbox, messages)) = (CancellationToken::new(), mpsc::channel(OUTBOX));
        let _closes = closed.clone().drop_guard();
        let link = Link::new(peer, [self.room_id, &self.own.id], outbox, closed);
        on_link(link.clone());

        let (replies, waiting_replies) = mpsc::channel(MAX_REPLIES);
        let farewell = async {
            self.stop.cancelled().await;
            tokio::time::sleep(FAREWELL_LIMIT).await;
        };
        tokio::select! {
            Err(end) = self.read(Server::new(link, self.handler.clone()), replies) => end,
            Err(end) = self.write(messages, waiting_replies) => end,
            () = farewell => End::Closed,
        }
    }

    async fn greet(&self, mut handshake: Box<dyn Handshake>) -> Result<PeerInfo, End> {
        self.say_presence(true).await?;
        if let Some(opening) = handshake.opening() {
            self.say(HANDSHAKE_DATA, &opening).await?;
        }
        let (mut has_passed, mut is_peer_ready) = (false, false);
        while !(has_passed && is_peer_ready) {
            let Action { name, body } = self.next_action().await?;
            is_peer_ready |= name == READY;
            if name == HANDSHAKE_DATA && !has_passed {
                let step = handshake.hear(&body)?;
                if let Some(reply) = step.reply {
                    self.say(HANDSHAKE_DATA, &reply).await?;
                }
                has_passed = step.has_passed;
                if has_passed {
                    self.say(READY, "").await?;
                }
            }
        }
        self.say(ADVERTISEMENT, &serde_json::to_string(&self.own).unwrap_or_default()).await?;
        self.say_rpc(rpc::HANDSHAKE).await?;
        loop {
            let Action { name, body } = self.next_action().await?;
            if name == ADVERTISEMENT {
                let peer = serde_json::from_slice::<PeerInfo>(&body).ok();
                let peer = peer.filter(|peer| {
                    peer.id == self.peer_id && peer.name.len().max(peer.platform.len()) <= MAX_NAME
                });
                return Ok(peer.ok_or(Violation("its advertisement is malformed"))?);
            }
        }
    }

    /// For the handshake, while nothing else is being sent.
    async fn next_action(&self) -> Result<Action, End> {
        loop {
            match self.hear().await? {
                Decoded::Action(action) => return Ok(action),
                Decoded::Reply(frame) => self.send(&frame).await?,
                Decoded::Nothing | Decoded::Left => {}
            }
        }
    }

    /// It never waits to send. If it did, two peers with full buffers would wait for each other.
    async fn read(&self, mut server: Server, replies: mpsc::Sender<Vec<u8>>) -> Ended {
        loop {
            let reply = match self.hear().await? {
                Decoded::Action(Action { name, body }) if name == RPC => {
                    server.receive(&body)?.map(|receipt| self.encode(RPC, &receipt))
                }
                Decoded::Action(Action { name, .. }) if name == PING => Some(self.encode(PONG, "")),
                Decoded::Reply(frame) => Some(frame),
                _ => None,
            };
            if let Some(reply) = reply {
                replies.try_send(reply).map_err(|_| Violation("it sends without reading"))?;
            }
            // A fast sender must not keep the replies from going out.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn write(
        &self,
        mut messages: mpsc::Receiver<String>,
        mut replies: mpsc::Receiver<Vec<u8>>,
    ) -> Ended {
        loop {
            tokio::select! {
                biased;
                Some(reply) = replies.recv() => self.send(&reply).await?,
                Some(message) = messages.recv() => self.say_rpc(&message).await?,
                () = self.stop.cancelled() => break,
            }
        }
        self.say(LEAVE, "").await?;
        self.say_presence(false).await?;
        // The peer closes the channel once it has read this far.
        std::future::pending().await
    }

    async fn hear(&self) -> Result<Decoded, End> {
        let frame = self.channel.receive().await.ok_or(End::Closed)?;
        match self.framing.lock().decode(&frame)? {
            Decoded::Left => Err(End::Closed),
            Decoded::Action(action) if action.name == LEAVE => Err(End::Closed),
            decoded => Ok(decoded),
        }
    }

    async fn say_rpc(&self, message: &str) -> Result<(), End> {
        for body in pieces::cut(message, self.max_wire_payload.clamp(800, 15_360)) {
            self.say(RPC, &body).await?;
        }
        Ok(())
    }

    async fn say_presence(&self, is_present: bool) -> Result<(), End> {
        let Some(frame) = self.framing.lock().presence(is_present) else { return Ok(()) };
        self.send(&frame).await
    }

    async fn say(&self, name: &str, body: &str) -> Result<(), End> {
        self.send(&self.encode(name, body)).await
    }

    fn encode(&self, name: &str, body: &str) -> Vec<u8> {
        self.framing.lock().encode(name, body.as_bytes())
    }

    async fn send(&self, frame: &[u8]) -> Result<(), End> {
        self.channel.send(frame).await.ok_or(End::Closed)
    }
}

#[cfg(test)]
pub(crate) mod tests;
