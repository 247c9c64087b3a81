//! An envelope travels as a JSON string inside an action. A long one is cut into pieces.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use serde::{Deserialize, Deserializer, de};
use serde_json::json;

use super::MAX_MESSAGE;
use crate::random;
use crate::trystero::Violation;

/// How many messages may be arriving at once.
const MAX_STREAMS: usize = 64;
const MAX_STREAM_ID: usize = 128;
/// What a piece is taken to cost beside its bytes, so that empty ones are bounded too.
const PIECE_OVERHEAD: usize = 64;
/// What all unfinished messages may cost. One of full size fits, even in the smallest pieces.
const MAX_HELD: usize = MAX_MESSAGE + MAX_MESSAGE / 2;

/// The bodies of the actions that carry `text`. Each payload has at most `limit` bytes once it is escaped, so that an
/// action always fits one frame.
pub(crate) fn cut(text: &str, limit: usize) -> impl Iterator<Item = String> {
    let (mut pieces, mut start, mut size) = (Vec::new(), 0, 0);
    for (index, byte) in text.bytes().enumerate() {
        // The first byte of a character stands for all of it.
        let cost = match byte {
            b'"' | b'\\' | 0xC0..0xE0 => 2,
            0..0x20 => 6,
            0x20..0x80 => 1,
            0x80..0xC0 => 0,
            0xE0..0xF0 => 3,
            0xF0.. => 4,
        };
        size += cost;
        if size > limit {
            pieces.push(&text[start..index]);
            (start, size) = (index, cost);
        }
    }
    pieces.push(&text[start..]);

    let total = pieces.len();
    let stream = (total > 1).then(|| hex::encode(random::bytes::<12>()));
    pieces.into_iter().enumerate().map(move |(index, piece)| {
        let payload = serde_json::to_string(piece).unwrap_or_default();
        match &stream {
            None => format!(r#"{{"wire":"raw","payload":{payload}}}"#),
            Some(id) => {
                format!(r#"{{"wire":"chunk","streamId":"{id}","index":{index},"total":{total},"payload":{payload}}}"#)
            }
        }
    })
}

#[derive(Default)]
pub(super) struct Gatherer {
    /// Oldest first.
    streams: VecDeque<Stream>,
}

struct Stream {
    id: String,
    total: usize,
    pieces: BTreeMap<usize, Vec<u8>>,
    bytes: usize,
}

pub(super) struct Whole {
    pub text: Vec<u8>,
    /// The action that lets the sender drop its copy.
    pub receipt: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    wire: String,
    stream_id: String,
    index: usize,
    total: usize,
    #[serde(deserialize_with = "with_lone_surrogates")]
    payload: Vec<u8>,
}

impl Gatherer {
    pub fn add(&mut self, body: &[u8], takes_pieces: bool) -> Result<Option<Whole>, Violation> {
        let Ok(wire) = serde_json::from_slice::<Wire>(body) else { return Ok(None) };
        match wire.wire.as_str() {
            "raw" => Ok(Some(Whole { text: wire.payload, receipt: None })),
            "chunk" if takes_pieces && wire.index < wire.total && wire.stream_id.len() <= MAX_STREAM_ID => {
                self.add_piece(wire)
            }
            // The channel is reliable, so pieces that a receipt lists as missing are merely late.
            _ => Ok(None),
        }
    }

    fn add_piece(
        &mut self,
        Wire { stream_id: id, index, total, payload, .. }: Wire,
    ) -> Result<Option<Whole>, Violation> {
        let known = self.streams.iter().position(|stream| stream.id == id);
        let known = known.and_then(|position| self.streams.remove(position));
        let mut stream = known.unwrap_or(Stream { id, total, pieces: BTreeMap::new(), bytes: 0 });
        if total == stream.total && !stream.pieces.contains_key(&index) {
            stream.bytes += payload.len();
            stream.pieces.insert(index, payload);
        }
        let held = self.streams.iter().chain([&stream]).map(|it| it.bytes + it.pieces.len() * PIECE_OVERHEAD);
        if stream.bytes > MAX_MESSAGE || held.sum::<usize>() > MAX_HELD {
            return Err(Violation("its message is too large"));
        }
        if stream.pieces.len() < stream.total {
            // A duplicate that comes after its message starts a stream that never ends, so the stalest one goes.
            if self.streams.len() == MAX_STREAMS {
                self.streams.pop_front();
            }
            self.streams.push_back(stream);
            return Ok(None);
        }
        let mut text = Vec::with_capacity(stream.bytes);
        stream.pieces.into_values().for_each(|piece| append(&mut text, &piece));
        let receipt = format!(r#"{{"wire":"chunk-ack","streamId":{},"missing":[]}}"#, json!(stream.id));
        Ok(Some(Whole { text, receipt: Some(receipt) }))
    }
}

/// Official peers cut between UTF-16 units, so a piece can end with half of a character. This mends it.
fn append(text: &mut Vec<u8>, piece: &[u8]) {
    let unit = |second: u8, third: u8| 0xD000 | u16::from(second & 0x3F) << 6 | u16::from(third & 0x3F);
    if let ([.., 0xED, a @ 0xA0..0xB0, b], [0xED, c @ 0xB0..0xC0, d, rest @ ..]) = (&text[..], piece) {
        let character = String::from_utf16_lossy(&[unit(*a, *b), unit(*c, *d)]);
        text.truncate(text.len() - 3);
        text.extend_from_slice(character.as_bytes());
        text.extend_from_slice(rest);
    } else {
        text.extend_from_slice(piece);
    }
}

/// `serde_json` refuses half of a character in a `String`, but encodes it like a whole one when asked for bytes.
fn with_lone_surrogates<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    struct Bytes;
    impl de::Visitor<'_> for Bytes {
        type Value = Vec<u8>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.to_vec())
        }
    }
    deserializer.deserialize_bytes(Bytes)
}

#[cfg(test)]
mod tests;
