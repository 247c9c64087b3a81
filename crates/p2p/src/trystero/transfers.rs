//! The action frames of 0.26 and 0.27. A short action is one frame. A long one is proposed, accepted, and sent in parts.

use std::collections::HashMap;

use super::{
    Action, Decoded, Framing, MALFORMED, MAX_UNFINISHED, MAX_UNFINISHED_BYTES, Violation, padded, take,
    take_name,
};

const WHOLE: u8 = 0;
const PROPOSAL: u8 = 1;
const PART: u8 = 2;
const ACCEPT: u8 = 3;
const REFUSE: u8 = 4;
const CANCEL: u8 = 5;
/// Shares a byte with the kind.
const JSON: u8 = 0x10;

pub(super) struct Transfers {
    /// The first byte of every frame.
    version: u8,
    /// Each with the size that was proposed.
    unfinished: HashMap<[u8; 4], (Action, usize)>,
}

impl Transfers {
    pub fn new(version: u8) -> Self {
        Self { version, unfinished: HashMap::new() }
    }

    fn consider(&mut self, mut frame: &[u8]) -> Result<Decoded, Violation> {
        let name = take_name(&mut frame)?;
        let _metadata_length = take::<2>(&mut frame)?;
        let (id, size) = (take(&mut frame)?, f64::from_be_bytes(take(&mut frame)?) as usize);
        let promised: usize = self.unfinished.values().map(|(_, size)| size).sum();
        let fits =
            (1..=MAX_UNFINISHED_BYTES - promised).contains(&size) && self.unfinished.len() < MAX_UNFINISHED;
        if fits {
            self.unfinished.insert(id, (Action { name, body: Vec::new() }, size));
        }
        Ok(Decoded::Reply([&[self.version, if fits { ACCEPT } else { REFUSE }], &id[..]].concat()))
    }

    fn gather(&mut self, mut frame: &[u8]) -> Result<Decoded, Violation> {
        let (id, offset) = (take(&mut frame)?, f64::from_be_bytes(take(&mut frame)?));
        let (mut action, size) = self.unfinished.remove(&id).ok_or(MALFORMED)?;
        if offset != action.body.len() as f64 || action.body.len() + frame.len() > size {
            return Err(MALFORMED);
        }
        action.body.extend_from_slice(frame);
        if action.body.len() == size {
            return Ok(Decoded::Action(action));
        }
        self.unfinished.insert(id, (action, size));
        Ok(Decoded::Nothing)
    }
}

impl Framing for Transfers {
    fn encode(&mut self, name: &str, body: &[u8]) -> Vec<u8> {
        let kind = if body.is_empty() { WHOLE } else { WHOLE | JSON };
        let mut frame: Vec<_> = [self.version, kind].into_iter().chain(padded(name)).chain([0, 0]).collect();
        frame.extend_from_slice(body);
        frame
    }

    fn decode(&mut self, mut frame: &[u8]) -> Result<Decoded, Violation> {
        let [version, kind] = take(&mut frame)?;
        if version != self.version {
            return Err(Violation("its frames have an unknown version"));
        }
        match kind & 0x0F {
            WHOLE => {
                let name = take_name(&mut frame)?;
                let metadata_length = u16::from_be_bytes(take(&mut frame)?);
                let body = frame.get(metadata_length.into()..).ok_or(MALFORMED)?;
                Ok(Decoded::Action(Action { name, body: body.to_vec() }))
            }
            PROPOSAL => self.consider(frame),
            PART => self.gather(frame),
            CANCEL => {
                self.unfinished.remove(&take(&mut frame)?);
                Ok(Decoded::Nothing)
            }
            _ => Err(MALFORMED),
        }
    }
}
