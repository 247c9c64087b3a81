//! The peer-to-peer transport: peers meet on Nostr relays, open a WebRTC data channel, and call each other.
//!
//! This crate owns signalling, the three generations of the Trystero library that official peers use (0.25, 0.26 and
//! 0.27), the envelope of their RPC, and a [`Relay`] to meet on. It knows no document and no method name: a
//! [`Handler`] answers calls, and a [`Link`] makes them.
//!
//! It contacts only the servers in [`RoomOptions`], and the peers that it meets there. Every buffer is bounded, and so
//! is the number of peers.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use p2p::{Answer, Handler, Link, PeerInfo, Room, RoomOptions};
//! use serde_json::value::RawValue;
//!
//! struct Echo;
//!
//! #[async_trait::async_trait]
//! impl Handler for Echo {
//!     fn accepts(&self, peer: &PeerInfo) -> bool {
//!         peer.name == "phone"
//!     }
//!
//!     async fn answer(&self, from: &Link, _method: &str, mut args: Vec<Box<RawValue>>) -> Answer {
//!         if self.accepts(from.peer()) { Answer::Data(args.pop()) } else { Answer::Silence }
//!     }
//! }
//!
//! # async fn example(options: RoomOptions) -> Result<(), Box<dyn std::error::Error>> {
//! let room = Room::join(options, Arc::new(Echo))?;
//! let link = room.state().wait_for(|state| !state.links.is_empty()).await?.links[0].clone();
//! println!("{:?}", link.call("db.info", Vec::new(), None).await?);
//! room.leave().await;
//! # Ok(())
//! # }
//! ```
//!
//! | Module | Does |
//! |---|---|
//! | `room` | decides whom to connect to, and reports the state |
//! | `nostr` | carries signals through relays, and is one |
//! | `trystero` | all that differs between generations: ids, topics, keys, the handshake and frames |
//! | `connection` | takes one peer from an offer to a data channel; `channel` is the only user of WebRTC |
//! | `session` | shakes hands on a channel, then moves its messages |
//! | `rpc` | requests and responses, and cutting them into pieces |

mod channel;
mod connection;
mod nostr;
mod options;
mod random;
mod room;
mod rpc;
mod session;
mod signal;
mod state;
mod trystero;

pub use nostr::relay::{Relay, Seat};
pub use options::{Error, IceServer, RoomOptions};
pub use room::Room;
pub use rpc::{Answer, CallError, Handler, Link, MAX_MESSAGE, PeerInfo};
pub use state::{RoomState, Trouble};

#[cfg(test)]
fn vectors() -> serde_json::Value {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/golden/vectors/peer-to-peer.json");
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}
