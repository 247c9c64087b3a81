//! In 0.25 and 0.26 several rooms can share a channel, so each message names its room.

use super::counted::Counted;
use super::transfers::Transfers;
use super::{Decoded, Framing, MALFORMED, Violation, take};

const ROOM_FRAME: u8 = 1;
const PRESENCE: u8 = 2;
/// The first byte of an action frame in 0.26. In 0.25 it is the start of a name.
const V26: u8 = 2;

pub(super) struct Shared {
    /// The room's token, after its length.
    label: Vec<u8>,
    /// The peer's first action tells which it is.
    actions: Option<Box<dyn Framing>>,
}

impl Shared {
    pub fn new(token: &str) -> Self {
        Self { label: [&(token.len() as u16).to_be_bytes(), token.as_bytes()].concat(), actions: None }
    }
}

impl Framing for Shared {
    fn presence(&self, is_present: bool) -> Option<Vec<u8>> {
        Some([&[PRESENCE, is_present.into()], &self.label[..]].concat())
    }

    fn encode(&mut self, name: &str, body: &[u8]) -> Vec<u8> {
        let actions = self.actions.get_or_insert_with(|| Box::new(Transfers::new(V26)));
        [&[ROOM_FRAME], &self.label[..], &actions.encode(name, body)].concat()
    }

    fn decode(&mut self, mut frame: &[u8]) -> Result<Decoded, Violation> {
        match take(&mut frame)? {
            [PRESENCE] => {
                let [is_present] = take(&mut frame)?;
                Ok(if is_present == 0 && frame == self.label { Decoded::Left } else { Decoded::Nothing })
            }
            [ROOM_FRAME] => {
                let Some(frame) = frame.strip_prefix(&self.label[..]) else { return Ok(Decoded::Nothing) };
                let actions = self.actions.get_or_insert_with(|| match frame.first() {
                    Some(&V26) => Box::new(Transfers::new(V26)),
                    _ => Box::new(Counted::default()),
                });
                Ok(match actions.decode(frame)? {
                    Decoded::Reply(reply) => {
                        Decoded::Reply([&[ROOM_FRAME], &self.label[..], &reply].concat())
                    }
                    other => other,
                })
            }
            _ => Err(MALFORMED),
        }
    }
}
