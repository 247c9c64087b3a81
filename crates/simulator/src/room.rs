//! A room in memory. One device runs a command, and some of the others are online, on links that may drop.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use livesync::Client;
use replicator::peers::PeersOptions;
use replicator::peers::ports::{Answer, Attendance, CallError, Host, Link, Room};
use replicator::{Peers, RemoteError};
use serde_json::value::RawValue;
use tokio::sync::watch;

use crate::world::World;

/// A device that is online while another runs a command.
#[derive(Clone, Copy, Debug)]
pub struct Presence {
    pub device: usize,
    /// How many requests and answers its link carries before it drops.
    pub messages: u32,
}

/// One running client.
pub struct Seat {
    device: usize,
    name: String,
    host: OnceLock<Host>,
    pub client: OnceLock<Weak<Client>>,
}

impl Seat {
    pub fn new(device: usize) -> Arc<Self> {
        let (host, client) = Default::default();
        Arc::new(Self { device, name: name_of(device), host, client })
    }
}

fn name_of(device: usize) -> String {
    format!("device {device}")
}

/// What the two directions of a link share.
struct Wire {
    world: Arc<World>,
    /// The device that runs the command, and the other.
    ends: [Arc<Seat>; 2],
    messages: AtomicU32,
    /// Each end has one request out at a time, so that a seed decides their order.
    turns: [tokio::sync::Mutex<()>; 2],
}

struct End {
    wire: Arc<Wire>,
    side: usize,
}

/// A link as each of the two devices holds it.
pub fn connect(world: &Arc<World>, ends: [Arc<Seat>; 2], messages: u32) -> [Arc<dyn Link>; 2] {
    let wire =
        Arc::new(Wire { world: world.clone(), ends, messages: messages.into(), turns: Default::default() });
    [0, 1].map(|side| Arc::new(End { wire: wire.clone(), side }) as Arc<dyn Link>)
}

/// The remote of the client in `seat`.
pub fn peers(world: &World, seat: Arc<Seat>, links: Vec<Arc<dyn Link>>) -> Peers {
    let options = PeersOptions {
        address: "a room".to_owned(),
        name: seat.name.clone(),
        accepted: (0..world.devices.len()).map(name_of).collect(),
        timeout: Duration::from_secs(60),
        clock: Arc::new(|| 0),
    };
    let attendance = watch::Sender::new(Attendance { links, ..Attendance::default() });
    Peers::new(Box::new(MemoryRoom { seat, attendance }), options)
}

struct MemoryRoom {
    seat: Arc<Seat>,
    attendance: watch::Sender<Attendance>,
}

#[async_trait]
impl Room for MemoryRoom {
    fn join(&self, host: Host) -> Result<watch::Receiver<Attendance>, RemoteError> {
        self.seat.host.get_or_init(|| host);
        Ok(self.attendance.subscribe())
    }

    async fn leave(&self) {}
}

impl Wire {
    fn carry(&self) -> Result<(), CallError> {
        let has_crashed = self.ends.iter().any(|end| self.world.devices[end.device].fuse.has_crashed());
        let spent =
            self.messages.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        if has_crashed || spent.is_err() { Err(CallError::Closed) } else { Ok(()) }
    }

    /// The device that is merely online may run a round, as its daemon would.
    async fn interlude(&self) {
        let (world, seat) = (&self.world, &self.ends[1]);
        let Some(client) = seat.client.get().and_then(Weak::upgrade) else { return };
        if world.lets_a_peer_act(seat.device) {
            world.round_of_a_peer(seat.device, &client).await;
        }
    }
}

#[async_trait]
impl Link for End {
    fn id(&self) -> &str {
        self.name()
    }

    fn name(&self) -> &str {
        &self.wire.ends[1 - self.side].name
    }

    fn platform(&self) -> &str {
        "simulator"
    }

    fn own_id(&self) -> &str {
        &self.wire.ends[self.side].name
    }

    async fn call(
        &self,
        method: &str,
        args: Vec<Box<RawValue>>,
        _: Option<Duration>,
    ) -> Result<Option<Box<RawValue>>, CallError> {
        let Self { wire, side } = self;
        let _turn = wire.turns[*side].lock().await;
        wire.carry()?;
        let host = wire.ends[1 - side].host.get().ok_or(CallError::Closed)?;
        let answer = host.answer(Arc::new(Self { wire: wire.clone(), side: 1 - side }), method, args).await;
        // After these, what was just listed may be out of date.
        if ["db.changes", "legacy/reqSync"].contains(&method) {
            wire.interlude().await;
        }
        wire.carry()?;
        match answer {
            Answer::Data(data) => Ok(data),
            Answer::Error(message) => Err(CallError::Remote(message)),
            Answer::Silence => Err(CallError::TimedOut),
        }
    }
}
