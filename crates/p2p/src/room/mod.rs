//! Being in a room.

mod peers;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{broadcast, mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use self::peers::Peers;
use crate::connection::Common;
use crate::nostr::client::{Client, News};
use crate::signal::Signal;
use crate::trystero::{self, Signalling};
use crate::{Error, Handler, RoomOptions, RoomState, Trouble};

/// The pauses between announcements, in milliseconds, as official peers have them. The last one repeats.
const PAUSES: [u64; 5] = [233, 533, 1333, 5333, 60_000];
/// How many signals wait for a relay, and how many from relays wait for us.
const QUEUE: usize = 128;
const LEAVE_LIMIT: Duration = Duration::from_secs(1);

/// Our presence in a room. Dropping it ends every link.
pub struct Room {
    id: String,
    state: watch::Receiver<RoomState>,
    task: JoinHandle<()>,
    stop: DropGuard,
}

impl Room {
    /// Checks the options and returns at once. From then on it connects to every peer that it hears of, and redials
    /// relays for ever. It must be called within a Tokio runtime.
    pub fn join(options: RoomOptions, handler: Arc<dyn Handler>) -> Result<Self, Error> {
        let relays = options.check()?;
        let (id, stop) = (trystero::v25::new_id(), CancellationToken::new());
        let common =
            Arc::new(Common { id: id.clone(), options, handler, outbox: broadcast::Sender::new(QUEUE) });
        let (report, state) = watch::channel(RoomState::default());
        let task = tokio::spawn(attend(common, relays, report, stop.clone()));
        Ok(Self { id, state, task, stop: stop.drop_guard() })
    }

    /// Our peer id, by which a call names its caller.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The state, and its changes.
    pub fn state(&self) -> watch::Receiver<RoomState> {
        self.state.clone()
    }

    /// Says goodbye to every peer. It takes a second at most.
    pub async fn leave(self) {
        drop(self.stop);
        let _ = tokio::time::timeout(LEAVE_LIMIT, self.task).await;
    }
}

#[derive(Clone, PartialEq)]
enum RelayState {
    Dialling,
    Connected,
    Lost(Trouble),
}

async fn attend(
    common: Arc<Common>,
    urls: Vec<Url>,
    report: watch::Sender<RoomState>,
    stop: CancellationToken,
) {
    let shared = common.clone();
    let deriving =
        tokio::task::spawn_blocking(move || trystero::signallings(&shared.options, shared.id.clone()));
    let Some(Ok(signallings)) = stop.run_until_cancelled(deriving).await else { return };
    let listened: Vec<_> = signallings
        .iter()
        .flat_map(|it| [None, Some(it.own_id())].map(|peer| (it.topic(peer), it.clone())))
        .collect();

    let (sender, mut news) = mpsc::channel(QUEUE);
    let mut clients = JoinSet::new();
    for (index, url) in urls.iter().cloned().enumerate() {
        let topics = listened.iter().map(|(topic, _)| topic.clone()).collect();
        let (tls, outbox) = (common.options.tls.clone(), common.outbox.clone());
        clients.spawn(Client { index, url, tls, topics, outbox, news: sender.clone() }.run());
    }

    let mut relays = vec![RelayState::Dialling; urls.len()];
    let mut peers = Peers::new(common.clone());
    let mut announcer =
        Announcer { common: &common, signallings: &signallings, next: Instant::now(), made: 0 };
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            () = sleep_until(announcer.next) => announcer.announce(),
            was_lost = peers.change() => if was_lost {
                announcer.start_over();
            },
            Some(news) = news.recv() => match news {
                News::Connected(index) => {
                    relays[index] = RelayState::Connected;
                    announcer.start_over();
                    announcer.announce();
                }
                News::Lost(index, reason) => {
                    let address = urls[index].origin().ascii_serialization();
                    relays[index] = RelayState::Lost(Trouble::Relay { address, reason });
                }
                News::Heard { topic, content } => {
                    let signalling = listened.iter().find(|(known, _)| known.name == topic);
                    if let Some(((_, signalling), signal)) = signalling.zip(Signal::parse(&content)) {
                        peers.hear(signalling, signal);
                    }
                }
            },
        }
        let mut state = peers.state();
        for relay in &relays {
            match relay {
                RelayState::Dialling => {}
                RelayState::Connected => state.relays_connected += 1,
                RelayState::Lost(trouble) => state.troubles.push(trouble.clone()),
            }
        }
        report.send_if_modified(|reported| std::mem::replace(reported, state) != *reported);
    }
    drop(clients);
    report.send_replace(RoomState::default());
    peers.leave().await;
}

struct Announcer<'a> {
    common: &'a Common,
    signallings: &'a [Arc<dyn Signalling>],
    next: Instant,
    made: usize,
}

impl Announcer<'_> {
    fn announce(&mut self) {
        for signalling in self.signallings {
            let _ = self.common.outbox.send(Signal::hello(&**signalling, None));
        }
        self.next = Instant::now() + Duration::from_millis(PAUSES[self.made]);
        self.made = (self.made + 1).min(PAUSES.len() - 1);
    }

    fn start_over(&mut self) {
        self.next = self.next.min(Instant::now() + Duration::from_millis(PAUSES[0]));
        self.made = 0;
    }
}
