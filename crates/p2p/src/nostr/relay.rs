//! A relay for signalling alone.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_tungstenite::accept_async_with_config;
use tokio_tungstenite::tungstenite::Message;

use super::{Event, parse, read, socket_limits};

const MAX_CLIENTS: usize = 512;
/// Loopback is exempt, since every client of a reverse proxy comes from there.
const MAX_CLIENTS_PER_ADDRESS: usize = 64;
const MAX_SUBSCRIPTIONS: usize = 8;
/// Of one subscription. Trystero asks for up to 250.
const MAX_TOPICS: usize = 256;
/// Of a topic, and of a subscription's id.
const MAX_NAME: usize = 64;
/// What may wait for a client that reads slowly, in bytes. It misses further events.
const MAX_BACKLOG: usize = 256 << 10;
/// What a client may send between two pings.
const MAX_MESSAGES: usize = 1500;
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(10);
/// The kinds of event that Nostr does not store.
const EPHEMERAL: std::ops::Range<u32> = 20_000..30_000;

/// Passes each event to those who are subscribed to its topic, and stores nothing. It takes only short-lived events,
/// and tells nobody of a topic that they have not named. Listening is left to the caller.
#[derive(Clone, Default)]
pub struct Relay(Arc<Mutex<Clients>>);

#[derive(Default)]
struct Clients {
    admitted: u64,
    present: HashMap<u64, Client>,
}

struct Client {
    address: IpAddr,
    subscriptions: HashMap<String, Vec<String>>,
    backlog: Arc<Semaphore>,
    events: mpsc::UnboundedSender<(String, OwnedSemaphorePermit)>,
}

/// One client's place on a [`Relay`], which is free again once this is dropped.
pub struct Seat {
    relay: Relay,
    number: u64,
    events: mpsc::UnboundedReceiver<(String, OwnedSemaphorePermit)>,
}

/// The rest of a filter is ignored. A topic implies its kind, and `since` would only hide peers with slow clocks.
#[derive(Deserialize)]
struct Filter {
    #[serde(rename = "#x")]
    topics: Vec<String>,
}

impl Relay {
    /// Makes room for a new connection, unless there are too many in all or from its address.
    pub fn admit(&self, address: IpAddr) -> Option<Seat> {
        let (mut clients, address) = (self.0.lock(), address.to_canonical());
        let neighbours = clients.present.values().filter(|client| client.address == address).count();
        if clients.present.len() >= MAX_CLIENTS
            || (neighbours >= MAX_CLIENTS_PER_ADDRESS && !address.is_loopback())
        {
            return None;
        }
        clients.admitted += 1;
        let (number, (sender, events)) = (clients.admitted, mpsc::unbounded_channel());
        let backlog = Arc::new(Semaphore::new(MAX_BACKLOG));
        clients
            .present
            .insert(number, Client { address, subscriptions: HashMap::new(), backlog, events: sender });
        Some(Seat { relay: self.clone(), number, events })
    }

    fn pass_on(&self, topic: &str, event: &RawValue) {
        for client in self.0.lock().present.values() {
            for (id, _) in
                client.subscriptions.iter().filter(|(_, topics)| topics.iter().any(|it| it == topic))
            {
                let message = format!(r#"["EVENT",{},{event}]"#, json!(id));
                if let Ok(room) = client.backlog.clone().try_acquire_many_owned(message.len() as u32) {
                    let _ = client.events.send((message, room));
                }
            }
        }
    }
}

impl Seat {
    /// Speaks WebSocket on `stream` until the client leaves, falls silent or passes a limit.
    pub async fn serve(mut self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let accepted = timeout(PATIENCE, accept_async_with_config(stream, Some(socket_limits()))).await;
        let Ok(Ok(mut socket)) = accepted else { return };
        let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // The handshake counts as the first message.
        let mut messages = 1;
        while messages <= MAX_MESSAGES {
            let reply = tokio::select! {
                biased;
                Some((event, _room)) = self.events.recv() => Message::text(event),
                _ = pings.tick() => match std::mem::take(&mut messages) {
                    0 => return,
                    _ => Message::Ping(Default::default()),
                },
                message = socket.next() => {
                    messages += 1;
                    let Some(Ok(message)) = message else { return };
                    let Message::Text(text) = message else { continue };
                    let Some(reply) = self.answer(&text) else { continue };
                    Message::text(reply.to_string())
                }
            };
            if !matches!(timeout(PATIENCE, socket.send(reply)).await, Ok(Ok(()))) {
                return;
            }
        }
    }

    fn answer(&self, message: &str) -> Option<serde_json::Value> {
        let unknown = || Some(json!(["NOTICE", "invalid: expected EVENT, REQ or CLOSE"]));
        let Some((verb, items)) = parse(message) else { return unknown() };
        match (verb.as_str(), items.as_slice()) {
            ("EVENT", [event]) => self.publish(event).or_else(unknown),
            ("REQ", [id, filters @ ..]) => read(id).map(|id| self.subscribe(id, filters)).or_else(unknown),
            ("CLOSE", [id]) => {
                self.relay.0.lock().present.get_mut(&self.number)?.subscriptions.remove(&read::<String>(id)?);
                None
            }
            _ => unknown(),
        }
    }

    fn publish(&self, raw: &RawValue) -> Option<serde_json::Value> {
        let event: Event = read(raw)?;
        let Some(topic) = event.topic().filter(|_| EPHEMERAL.contains(&event.kind)) else {
            return Some(json!(["OK", event.id, false, "blocked: this relay is only for signalling"]));
        };
        self.relay.pass_on(topic, raw);
        Some(json!(["OK", event.id, true, ""]))
    }

    fn subscribe(&self, id: String, filters: &[&RawValue]) -> serde_json::Value {
        let filters: Option<Vec<Filter>> = filters.iter().map(|filter| read(filter)).collect();
        let topics: Vec<_> = filters.into_iter().flatten().flat_map(|filter| filter.topics).collect();
        if !(1..=MAX_TOPICS).contains(&topics.len())
            || topics.iter().chain([&id]).any(|name| name.len() > MAX_NAME)
        {
            return json!(["CLOSED", id, format!("blocked: name 1 to {MAX_TOPICS} short topics in #x")]);
        }
        let mut clients = self.relay.0.lock();
        let subscriptions = clients.present.get_mut(&self.number).map(|client| &mut client.subscriptions);
        match subscriptions.filter(|held| held.len() < MAX_SUBSCRIPTIONS || held.contains_key(&id)) {
            Some(held) => {
                held.insert(id.clone(), topics);
                json!(["EOSE", id])
            }
            None => json!(["CLOSED", id, "error: too many subscriptions"]),
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.relay.0.lock().present.remove(&self.number);
    }
}

#[cfg(test)]
mod tests;
