use std::sync::Arc;

use rustls::ClientConfig;
use secrecy::SecretString;
use url::Url;

use crate::channel;

/// The most relays, and the most STUN and TURN servers.
const MAX_SERVERS: usize = 16;
/// In bytes. Longer names of other peers are refused too.
pub(crate) const MAX_NAME: usize = 512;

/// Which room to join, through which servers, and under what name.
#[derive(Clone, Debug)]
pub struct RoomOptions {
    /// Rooms of different applications do not meet. LiveSync's is `self-hosted-livesync`.
    pub app_id: String,
    /// The room's id.
    pub room: String,
    /// The room's passphrase, as typed.
    pub passphrase: SecretString,
    /// `ws://` or `wss://` addresses. One that works is enough.
    pub relays: Vec<String>,
    /// Which certificates to trust. Only `wss://` relays need it.
    pub tls: Option<Arc<ClientConfig>>,
    /// STUN and TURN servers. Without any, only peers that can reach each other directly connect.
    pub ice_servers: Vec<IceServer>,
    /// Connect only through TURN.
    pub turn_only: bool,
    /// Look up the `.local` names that browsers give in place of their addresses.
    pub multicast: bool,
    /// Longer messages are sent in pieces. It is kept within 800 to 15,360 bytes.
    pub max_wire_payload: usize,
    /// What other peers call this one.
    pub name: String,
    /// What kind of device this is said to be.
    pub platform: String,
}

/// A STUN or TURN server.
#[derive(Clone, Debug)]
pub struct IceServer {
    /// Such as `stun:example.com:3478` or `turn:example.com?transport=tcp`. A `turns:` server is passed over.
    pub url: String,
    /// Empty for STUN.
    pub user: String,
    /// Empty for STUN.
    pub credential: SecretString,
}

/// Why [`RoomOptions`] cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The room or the application has no id.
    #[error("the room and the app id must not be empty")]
    NoRoom,
    /// There is nowhere to meet.
    #[error("no relay is set")]
    NoRelay,
    /// This relay, counted from 1, has no WebSocket address. The address is left out, as it may hold a secret.
    #[error("the address of relay {0} is not of the form wss://HOST or ws://HOST:PORT")]
    RelayAddress(usize),
    /// A relay is `wss://`, and [`RoomOptions::tls`] is not given.
    #[error("no certificate authority is known for a wss:// relay")]
    NoTls,
    /// A STUN or TURN server is unusable.
    #[error("the STUN or TURN server {url:?} is unusable: {reason}")]
    IceServer {
        /// Its address.
        url: String,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// Only TURN is allowed, and there is no such server.
    #[error("connections must go through TURN, and no turn: server is set (turns: is not supported)")]
    NoTurn,
    /// The lists of servers are too long.
    #[error("at most {MAX_SERVERS} relays and {MAX_SERVERS} STUN or TURN servers can be set")]
    TooManyServers,
    /// The name or the platform is too long.
    #[error("the device's name is longer than {MAX_NAME} bytes")]
    LongName,
}

impl RoomOptions {
    /// Checks everything, and gives each relay's address once.
    pub(crate) fn check(&self) -> Result<Vec<Url>, Error> {
        let ensure = |holds: bool, error| holds.then_some(()).ok_or(error);
        ensure(!self.room.is_empty() && !self.app_id.is_empty(), Error::NoRoom)?;
        ensure(!self.relays.is_empty(), Error::NoRelay)?;
        ensure(self.relays.len().max(self.ice_servers.len()) <= MAX_SERVERS, Error::TooManyServers)?;
        ensure(self.name.len().max(self.platform.len()) <= MAX_NAME, Error::LongName)?;
        for server in &self.ice_servers {
            channel::check(server).map_err(|reason| Error::IceServer { url: server.url.clone(), reason })?;
        }
        let is_turn = |server: &IceServer| server.url.trim().to_ascii_lowercase().starts_with("turn:");
        ensure(!self.turn_only || self.ice_servers.iter().any(is_turn), Error::NoTurn)?;

        let mut relays = Vec::new();
        for (index, address) in self.relays.iter().enumerate() {
            let url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "ws" | "wss"));
            let url = url.ok_or(Error::RelayAddress(index + 1))?;
            ensure(url.scheme() == "ws" || self.tls.is_some(), Error::NoTls)?;
            if !relays.contains(&url) {
                relays.push(url);
            }
        }
        Ok(relays)
    }
}
