//! The action frames of 0.25: a name, a counter, flags and progress, then a part of the body.

use std::collections::HashMap;

use super::{
    Action, Decoded, Framing, MAX_UNFINISHED, MAX_UNFINISHED_BYTES, Violation, padded, take, take_name,
};

const LAST: u8 = 1;
const METADATA: u8 = 2;
const JSON: u8 = 8;

#[derive(Default)]
pub(super) struct Counted {
    sent: HashMap<String, u16>,
    unfinished: HashMap<(String, [u8; 2]), Vec<u8>>,
}

impl Framing for Counted {
    fn encode(&mut self, name: &str, body: &[u8]) -> Vec<u8> {
        let counter = self.sent.entry(name.to_owned()).or_default();
        let flags = if body.is_empty() { LAST } else { LAST | JSON };
        let mut frame: Vec<_> = padded(name).chain(counter.to_be_bytes()).chain([flags, u8::MAX]).collect();
        *counter = counter.wrapping_add(1);
        frame.extend_from_slice(body);
        frame
    }

    fn decode(&mut self, mut frame: &[u8]) -> Result<Decoded, Violation> {
        let key = (take_name(&mut frame)?, take(&mut frame)?);
        let [flags, _progress] = take(&mut frame)?;
        let mut body = self.unfinished.remove(&key).unwrap_or_default();
        if flags & METADATA == 0 {
            body.extend_from_slice(frame);
        }
        if flags & LAST != 0 {
            return Ok(Decoded::Action(Action { name: key.0, body }));
        }
        self.unfinished.insert(key, body);
        let held: usize = self.unfinished.values().map(Vec::len).sum();
        if held > MAX_UNFINISHED_BYTES || self.unfinished.len() > MAX_UNFINISHED {
            return Err(Violation("its unfinished actions are too large"));
        }
        Ok(Decoded::Nothing)
    }
}
