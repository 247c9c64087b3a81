//! The crate `p2p` as the room in which `replicator` meets its peers.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use codec::settings::RoomSettings;
use p2p::{IceServer, PeerInfo, RoomOptions, RoomState, Trouble};
use parking_lot::Mutex;
use replicator::RemoteError;
use replicator::peers::ports::{Answer, Attendance, CallError, Host, Link, Room};
use serde_json::value::RawValue;
use tokio::sync::watch;

use crate::{Config, Credentials, Error};

/// What the official headless peer says too.
const PLATFORM: &str = "server";

pub(crate) struct WebRtcRoom {
    options: RoomOptions,
    joined: Mutex<Option<p2p::Room>>,
}

impl WebRtcRoom {
    pub fn new(config: &Config, room: &RoomSettings, credentials: &Credentials) -> Result<Self, Error> {
        let unusable = |message: &str| Error::Usage(message.to_owned());
        if room.relays.is_empty() {
            return Err(unusable(
                "no relay is set, and none is built in; add ?relays=wss://HOST to the address, or set `relays`. \
                 `livesync relay` runs one",
            ));
        }
        if config.device_name.is_empty() {
            return Err(unusable("peers accept a device by its name; set `device-name`"));
        }
        let passphrase = credentials.password.clone().ok_or_else(|| {
            unusable("the room needs a passphrase; put it in the address, as in sls+p2p://:PASSPHRASE@ROOM, or set LIVESYNC_PASSWORD")
        })?;
        let server = |url: &String, user: &str, credential| IceServer {
            url: url.clone(),
            user: user.to_owned(),
            credential,
        };
        let stun = room.stun_servers.iter().map(|url| server(url, "", "".into()));
        let turn_password = credentials.turn_password.clone().unwrap_or_default();
        let turn = room.turn_servers.iter().map(|url| server(url, &room.turn_user, turn_password.clone()));
        let ca_file = Some(config.ca_file.as_path()).filter(|path| !path.as_os_str().is_empty());
        let needs_tls = room.relays.iter().any(|relay| relay.trim().to_ascii_lowercase().starts_with("wss:"));
        let tls = needs_tls.then(|| couchdb::tls_config(ca_file).map(Arc::new)).transpose();
        let tls = tls.map_err(|error| Error::Options(error.into()))?;
        let options = RoomOptions {
            app_id: room.app_id.clone(),
            room: config.database.clone(),
            passphrase,
            relays: room.relays.clone(),
            tls,
            ice_servers: stun.chain(turn).collect(),
            turn_only: room.turn_only,
            multicast: room.multicast,
            max_wire_payload: room.max_wire_payload as usize,
            name: config.device_name.clone(),
            platform: PLATFORM.to_owned(),
        };
        Ok(Self { options, joined: Mutex::default() })
    }
}

#[async_trait]
impl Room for WebRtcRoom {
    fn join(&self, host: Host) -> Result<watch::Receiver<Attendance>, RemoteError> {
        if self.options.ice_servers.iter().any(|it| it.url.trim().to_ascii_lowercase().starts_with("turns:"))
        {
            tracing::warn!("a turns: server in `turn-servers` is not used, since only turn: is supported");
        }
        let handler = Arc::new(Handler { host, own_id: Mutex::default() });
        // A request that comes at once waits for the id.
        let mut own_id = handler.own_id.lock();
        let room = p2p::Room::join(self.options.clone(), handler.clone());
        let room = room.map_err(|error| RemoteError::Room(error.to_string()))?;
        *own_id = room.id().into();

        let (own_id, mut states, (sender, attendance)) =
            (own_id.clone(), room.state(), watch::channel(Attendance::default()));
        tokio::spawn(async move {
            // It ends with the room.
            while sender.send(attendance_of(states.borrow_and_update().clone(), &own_id)).is_ok()
                && states.changed().await.is_ok()
            {}
        });
        *self.joined.lock() = Some(room);
        Ok(attendance)
    }

    async fn leave(&self) {
        let room = self.joined.lock().take();
        if let Some(room) = room {
            room.leave().await;
        }
    }
}

fn attendance_of(
    RoomState { links, connecting, relays_connected, troubles }: RoomState,
    own_id: &Arc<str>,
) -> Attendance {
    let link = |link| Arc::new(WebRtcLink { link, own_id: own_id.clone() }) as Arc<dyn Link>;
    let has_failed = troubles.iter().any(|trouble| matches!(trouble, Trouble::Relay { .. }));
    Attendance {
        links: links.into_iter().map(link).collect(),
        // Until a relay has answered, anybody may be about to.
        connecting: connecting.max(usize::from(relays_connected == 0 && !has_failed)),
        is_cut_off: relays_connected == 0 && has_failed,
        troubles: troubles.iter().map(describe).collect(),
    }
}

/// The trouble, with the setting that cures it.
fn describe(trouble: &Trouble) -> String {
    let cure = match trouble {
        Trouble::NoRoute { has_stun: false } => {
            ". Across networks it takes a STUN server, and none is built in: run `livesync config stun-servers stun:HOST:PORT`. \
             Within one network, `livesync config multicast true` may do"
        }
        Trouble::NoRoute { has_stun: true } => ". These networks may need a TURN server: set `turn-servers`",
        _ => "",
    };
    format!("{trouble}{cure}")
}

struct Handler {
    host: Host,
    own_id: Mutex<Arc<str>>,
}

#[async_trait]
impl p2p::Handler for Handler {
    fn accepts(&self, peer: &PeerInfo) -> bool {
        self.host.accepts(&peer.name)
    }

    async fn answer(&self, from: &p2p::Link, method: &str, args: Vec<Box<RawValue>>) -> p2p::Answer {
        let link = Arc::new(WebRtcLink { link: from.clone(), own_id: self.own_id.lock().clone() });
        match self.host.answer(link, method, args).await {
            Answer::Data(data) => p2p::Answer::Data(data),
            Answer::Error(message) => p2p::Answer::Error(message),
            Answer::Silence => p2p::Answer::Silence,
        }
    }
}

struct WebRtcLink {
    link: p2p::Link,
    own_id: Arc<str>,
}

#[async_trait]
impl Link for WebRtcLink {
    fn id(&self) -> &str {
        &self.link.peer().id
    }

    fn name(&self) -> &str {
        &self.link.peer().name
    }

    fn platform(&self) -> &str {
        &self.link.peer().platform
    }

    fn own_id(&self) -> &str {
        &self.own_id
    }

    async fn call(
        &self,
        method: &str,
        args: Vec<Box<RawValue>>,
        limit: Option<Duration>,
    ) -> Result<Option<Box<RawValue>>, CallError> {
        self.link.call(method, args, limit).await.map_err(|error| match error {
            p2p::CallError::Remote(message) => CallError::Remote(message),
            p2p::CallError::TimedOut => CallError::TimedOut,
            p2p::CallError::Closed => CallError::Closed,
            p2p::CallError::TooLarge => CallError::TooLarge,
        })
    }
}
