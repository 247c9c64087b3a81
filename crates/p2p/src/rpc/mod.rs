//! Calls in both directions over one link.

mod envelope;
mod link;
pub(crate) mod pieces;
mod server;

use async_trait::async_trait;
use serde_json::value::RawValue;

pub(crate) use envelope::HANDSHAKE;
pub use link::{CallError, Link};
pub(crate) use server::Server;

/// The most bytes in one request or response.
pub const MAX_MESSAGE: usize = 32 << 20;

/// Answers the calls of other peers.
#[async_trait]
pub trait Handler: Send + Sync {
    /// Whether long messages from this peer are gathered, so that a stranger costs no memory. The short requests of
    /// any peer still reach [`Self::answer`]. It is asked for every piece, so it must be quick.
    fn accepts(&self, peer: &PeerInfo) -> bool;

    /// Several requests are served at once, since calls nest in both directions. The future is dropped if the caller
    /// cancels, or the link ends.
    async fn answer(&self, from: &Link, method: &str, args: Vec<Box<RawValue>>) -> Answer;
}

/// The outcome of a request.
#[derive(Debug)]
pub enum Answer {
    /// Success, with or without a value.
    Data(Option<Box<RawValue>>),
    /// Failure, with its message.
    Error(String),
    /// No response is sent.
    Silence,
}

/// What a peer says of itself. Anybody who knows the room's passphrase can claim any name.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub struct PeerInfo {
    /// It lasts as long as the peer's process, at most.
    #[serde(rename = "peerId")]
    pub id: String,
    /// The device's name.
    pub name: String,
    /// The kind of device.
    #[serde(default)]
    pub platform: String,
}
