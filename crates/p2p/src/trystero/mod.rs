//! What differs between the generations of Trystero, which cannot talk to each other. A room is joined under each
//! [`Signalling`] at once. To speak a new generation, add one to [`signallings`].

mod counted;
mod identity;
mod shared;
mod transfers;
pub(crate) mod v25;
mod v27;

use std::sync::Arc;

use ring::digest::{Digest, SHA256, digest};

use crate::RoomOptions;
use crate::nostr::Topic;

/// An action's name is padded to this many bytes.
const NAME_BYTES: usize = 32;
/// What may be held of actions that come in several frames: their bytes in all, and their number. The RPC cuts its
/// messages up before it sends them, so an action is a few frames at most.
const MAX_UNFINISHED_BYTES: usize = 1 << 20;
const MAX_UNFINISHED: usize = 64;

/// This stretches the passphrase, so it takes a moment.
pub(crate) fn signallings(options: &RoomOptions, id: String) -> Vec<Arc<dyn Signalling>> {
    vec![Arc::new(v25::Room::new(options, id)), Arc::new(v27::Room::new(options))]
}

/// How peers find each other in a room, and keep their signals from the relay.
pub(crate) trait Signalling: Send + Sync {
    fn own_id(&self) -> &str;
    /// The topic that a peer listens on, or else the whole room's.
    fn topic(&self, peer: Option<&str>) -> Topic;
    /// Our part in connecting to `peer`, unless it is not to be met here.
    fn role(&self, peer: &str) -> Option<Role>;
    /// Whether sealed text may go to one who has not shown that they know the passphrase.
    fn resists_guessing(&self) -> bool;
    fn seal(&self, part: Part, offer_id: &str, text: &str) -> String;
    fn open(&self, part: Part, peer: &str, offer_id: &str, sealed: &str) -> Option<String>;
    /// What to speak on a new channel.
    fn meet(self: Arc<Self>, meeting: Meeting) -> (Box<dyn Framing>, Box<dyn Handshake>);
}

/// The offerer also speaks first on the channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Offerer,
    Answerer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Offer,
    Answer,
    Candidate,
}

#[derive(Default)]
pub(crate) struct Meeting {
    pub peer: String,
    pub own_sdp: String,
    pub peer_sdp: String,
}

/// How actions become the messages of a data channel.
pub(crate) trait Framing: Send {
    /// The message that says whether we are in the room, if there is such a thing.
    fn presence(&self, _is_present: bool) -> Option<Vec<u8>> {
        None
    }
    /// `body` is JSON or empty, and fits one frame.
    fn encode(&mut self, name: &str, body: &[u8]) -> Vec<u8>;
    fn decode(&mut self, frame: &[u8]) -> Result<Decoded, Violation>;
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decoded {
    Nothing,
    Action(Action),
    /// A message to send back.
    Reply(Vec<u8>),
    Left,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Action {
    pub name: String,
    pub body: Vec<u8>,
}

/// The exchange of `@_hsdata` actions.
pub(crate) trait Handshake: Send {
    /// What we say unasked.
    fn opening(&mut self) -> Option<String> {
        None
    }
    fn hear(&mut self, body: &[u8]) -> Result<Step, Violation>;
}

pub(crate) struct Step {
    pub reply: Option<String>,
    pub has_passed: bool,
}

/// What a peer did wrong. It ends the link.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Violation(pub &'static str);

const MALFORMED: Violation = Violation("a frame is malformed");

fn sha256(text: &str) -> Digest {
    digest(&SHA256, text.as_bytes())
}

fn padded(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().chain(std::iter::repeat(0)).take(NAME_BYTES)
}

/// Takes a field off the front of a frame.
fn take<const N: usize>(frame: &mut &[u8]) -> Result<[u8; N], Violation> {
    let (field, rest) = frame.split_first_chunk().ok_or(MALFORMED)?;
    *frame = rest;
    Ok(*field)
}

fn take_name(frame: &mut &[u8]) -> Result<String, Violation> {
    Ok(String::from_utf8_lossy(&take::<NAME_BYTES>(frame)?).trim_end_matches('\0').to_owned())
}
