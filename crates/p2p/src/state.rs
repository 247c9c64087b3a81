use crate::Link;

/// Who is in a room, and what keeps others out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RoomState {
    /// The peers that have shaken hands and given their names, oldest first.
    pub links: Vec<Link>,
    /// How many peers were heard of, and are being connected to.
    pub connecting: usize,
    /// How many relays are carrying our signals.
    pub relays_connected: usize,
    /// What is wrong now, or was wrong with a peer in the last minute or two.
    pub troubles: Vec<Trouble>,
}

/// Something that keeps peers from meeting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    /// A relay cannot be reached, or refuses us.
    #[error("the relay {address} is unavailable: {reason}")]
    Relay {
        /// Its scheme, host and port.
        address: String,
        /// What happened. It may quote the relay.
        reason: String,
    },
    /// A peer's signals cannot be decrypted.
    #[error("a device in the room has another room passphrase")]
    WrongPassphrase,
    /// Signals were exchanged, and no packet got through.
    #[error("a device is in the room, but no network path to it was found")]
    NoRoute {
        /// Whether a STUN or TURN server is set.
        has_stun: bool,
    },
    /// A peer connected, and then said something that no known release says.
    #[error("a device in the room speaks an unknown version of the protocol")]
    UnknownProtocol,
    /// This device could not set up its end of a connection.
    #[error("could not open a connection: {0}")]
    Local(String),
}
