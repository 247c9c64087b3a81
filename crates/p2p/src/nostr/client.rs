//! Staying subscribed to one relay.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use rustls::ClientConfig;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::sync::{broadcast, mpsc};
use tokio::time::{Instant, interval_at, sleep, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{Connector, MaybeTlsStream, WebSocketStream, connect_async_tls_with_config};
use url::Url;

use super::{Event, Note, Signer, Topic, now, parse, read, socket_limits};
use crate::random;

const PATIENCE: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(25);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(60);
/// Relays withhold events that are dated before a subscription, so it starts this many seconds ago. A peer whose
/// clock is slow is then heard too.
const CLOCK_SKEW: u64 = 600;

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub(crate) enum News {
    /// The relay with this index has our subscription.
    Connected(usize),
    Lost(usize, String),
    Heard {
        topic: String,
        content: String,
    },
}

pub(crate) struct Client {
    pub index: usize,
    pub url: Url,
    pub tls: Option<Arc<ClientConfig>>,
    pub topics: Vec<Topic>,
    pub outbox: broadcast::Sender<Note>,
    pub news: mpsc::Sender<News>,
}

enum Loss {
    Broken(String),
    Refused(String),
}

impl<E: std::error::Error> From<E> for Loss {
    fn from(error: E) -> Self {
        // The outer errors only say which layer failed.
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::Broken(causes.last().map(ToString::to_string).unwrap_or_default())
    }
}

impl Client {
    /// Dials, and dials again, for as long as it is polled.
    pub async fn run(self) {
        let (signer, mut pause) = (Signer::new(), FIRST_PAUSE);
        loop {
            let start = Instant::now();
            let Err(loss) = self.converse(&signer).await;
            if start.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            let (reason, wait) = match loss {
                Loss::Broken(reason) => (reason, pause),
                Loss::Refused(reason) => (format!("it answered {reason:?}"), PAUSE_AFTER_REFUSAL),
            };
            let _ = self.news.send(News::Lost(self.index, reason)).await;
            // The peers of a relay that restarts should not all return at once.
            sleep(wait.mul_f32(0.5 + f32::from(random::bytes::<1>()[0]) / 512.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn converse(&self, signer: &Signer) -> Result<Infallible, Loss> {
        let mut socket = timeout(PATIENCE, self.dial()).await.map_err(|_| silent())??;
        let (kinds, names): (Vec<_>, Vec<_>) =
            self.topics.iter().map(|topic| (topic.kind, &topic.name)).unzip();
        let filter = json!({ "kinds": kinds, "since": now().saturating_sub(CLOCK_SKEW), "#x": names });
        send(&mut socket, Message::text(json!(["REQ", random::id(16), filter]).to_string())).await?;
        let mut outbox = self.outbox.subscribe();
        self.news.send(News::Connected(self.index)).await?;

        let (mut pings, mut is_alive) = (interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL), true);
        pings.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                message = socket.next() => {
                    is_alive = true;
                    match message.transpose()? {
                        Some(Message::Text(text)) => if let Some(news) = understand(&text).transpose()? {
                            self.news.send(news).await?;
                        },
                        Some(Message::Close(_)) | None => return Err(Loss::Broken("it hung up".into())),
                        Some(_) => {}
                    }
                }
                // Notes that a slow relay has missed are skipped. Signals are repeated.
                note = outbox.recv() => if let Some(text) = note.ok().and_then(|note| signer.publish(&note, now())) {
                    send(&mut socket, Message::text(text)).await?;
                },
                _ = pings.tick() => {
                    if !std::mem::take(&mut is_alive) {
                        return Err(silent());
                    }
                    send(&mut socket, Message::Ping(Default::default())).await?;
                }
            }
        }
    }

    async fn dial(&self) -> Result<Socket, Loss> {
        let connector = self.tls.clone().map_or(Connector::Plain, Connector::Rustls);
        Ok(connect_async_tls_with_config(self.url.as_str(), Some(socket_limits()), true, Some(connector))
            .await?
            .0)
    }
}

async fn send(socket: &mut Socket, message: Message) -> Result<(), Loss> {
    Ok(timeout(PATIENCE, socket.send(message)).await.map_err(|_| silent())??)
}

fn silent() -> Loss {
    Loss::Broken("it does not answer".into())
}

fn understand(message: &str) -> Option<Result<News, Loss>> {
    let (verb, items) = parse(message)?;
    let reason: String = match (verb.as_str(), items.as_slice()) {
        ("EVENT", [_, event]) => {
            let event: Event = read(event)?;
            return Some(Ok(News::Heard { topic: event.topic()?.to_owned(), content: event.content }));
        }
        ("OK", [_, accepted, reason]) if !read::<bool>(accepted)? => read(reason)?,
        ("CLOSED", [_, reason]) => read(reason)?,
        _ => return None,
    };
    // Some relays say `mute:` of an event that nobody was listening for.
    let is_harmless = reason.starts_with("duplicate:") || reason.starts_with("mute:");
    (!is_harmless).then(|| Err(Loss::Refused(reason.chars().take(200).collect())))
}
