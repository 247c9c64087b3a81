//! What a pack holds once it is decrypted: records, one to a line, under raw deflate.

use datastructure::{ChunkId, DocId, Family, Fields, RemoteDoc};
use flate2::{Decompress, FlushDecompress, Status};
use serde_json::{Value, json};

/// A writer ends a pack at this size before deflate. Official peers hold a whole pack in memory.
pub const TARGET_BYTES: usize = 4 << 20;
/// A reader refuses a pack above this size, stored or inflated. Official writers stop one record after 10 MiB.
pub const LIMIT_BYTES: usize = 64 << 20;
const LIMIT_RECORDS: usize = 1_000_000;
const PART_BYTES: usize = 512 << 10;

const SEPARATOR: char = '\u{1F}';
/// Begins the data of a chunk whose line breaks are escaped.
const ESCAPED: &str = "\\f";

/// One line of a pack. Nothing in it is encrypted or compressed.
#[derive(Clone, PartialEq)]
pub enum Record {
    /// A piece of content.
    Chunk {
        /// Its id.
        id: ChunkId,
        /// The piece.
        data: String,
        /// The other thing that the line may mean. Official writers do not mark a piece that merely looks escaped, so
        /// only the id can tell.
        literal: Option<String>,
    },
    /// A revision of any other document.
    Document(RemoteDoc),
}

/// The records of a pack.
#[derive(Default)]
pub struct Records {
    /// Those that could be read, in order.
    pub readable: Vec<Record>,
    /// How many lines are no record.
    pub malformed: usize,
}

/// Why a pack cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    /// It ends early.
    #[error("the pack is truncated")]
    Truncated,
    /// It is not deflate.
    #[error("the pack does not decompress: it is damaged, or encrypted although the vault is not")]
    NotDeflate,
    /// It fails authentication.
    #[error("the pack does not decrypt: it is damaged or truncated, or has another passphrase or salt")]
    Undecryptable,
    /// It exceeds [`LIMIT_BYTES`].
    #[error("the pack holds more than {} MiB or {LIMIT_RECORDS} records", LIMIT_BYTES >> 20)]
    TooLarge,
    /// Some of its lines are no record.
    #[error("{0} of the pack's records are malformed")]
    Malformed(usize),
    /// It was listed, and then was gone.
    #[error("the pack was deleted while it was being read")]
    Vanished,
}

/// A chunk's line, in a form that every official reader gets right.
pub fn chunk_line(id: &ChunkId, data: &str) -> String {
    let has_breaks = data.contains('\n') || data.contains('\r');
    let is_misread = data.contains(SEPARATOR) || (!has_breaks && data.starts_with(ESCAPED));
    if is_misread || id.as_str().contains([SEPARATOR, '\n']) {
        let rev = format!("1-{:032}", 0);
        format!("{}\n", json!({ "_id": id, "_rev": rev, "type": "leaf", "data": data }))
    } else if has_breaks {
        let escaped = data.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r");
        format!("~{id}{SEPARATOR}{ESCAPED}{escaped}\n")
    } else {
        format!("~{id}{SEPARATOR}{data}\n")
    }
}

/// The line of any other document.
pub fn document_line(doc: &RemoteDoc) -> String {
    let mut fields = json!(doc);
    // Official writers give even a first revision its ancestry.
    fields["_revisions"] = json!(doc.history);
    format!("{fields}\n")
}

/// Deflated lines, which can go into a pack with others. Parts can be made side by side.
pub struct Part {
    deflated: Vec<u8>,
    /// How many lines it holds.
    pub lines: usize,
    /// Their size before deflate.
    pub bytes: usize,
}

/// Deflates lines, in order.
pub fn parts<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<Part> {
    let (mut lines, mut parts) = (lines.into_iter().peekable(), Vec::new());
    while let Some(first) = lines.next() {
        let (mut text, mut count) = (first.to_owned(), 1);
        while let Some(line) = lines.next_if(|line| text.len() + line.len() <= PART_BYTES) {
            text.push_str(line);
            count += 1;
        }
        parts.push(Part { deflated: compress::part(text.as_bytes()), lines: count, bytes: text.len() });
    }
    parts
}

/// Makes a pack of the first parts, up to [`TARGET_BYTES`], and tells how many it took.
pub fn fill(parts: &[Part]) -> (Vec<u8>, usize) {
    let (mut pieces, mut bytes) = (Vec::new(), 0);
    for part in parts {
        if bytes >= TARGET_BYTES {
            break;
        }
        bytes += part.bytes;
        pieces.push(&part.deflated[..]);
    }
    ([&pieces[..], &[compress::END]].concat().concat(), pieces.len())
}

/// Makes one pack of all these lines.
pub fn deflate<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<u8> {
    [&compress::part(String::from_iter(lines).as_bytes()), compress::END].concat()
}

/// Reads a pack.
pub fn records(deflated: &[u8]) -> Result<Records, Damage> {
    let (text, mut records) = (inflate(deflated)?, Records::default());
    for (number, line) in text.split_inclusive(|byte| *byte == b'\n').enumerate() {
        if number == LIMIT_RECORDS {
            return Err(Damage::TooLarge);
        }
        let line = line.strip_suffix(b"\n").ok_or(Damage::Truncated)?;
        match std::str::from_utf8(line).ok().and_then(record) {
            Some(record) => records.readable.push(record),
            None => records.malformed += 1,
        }
    }
    Ok(records)
}

fn inflate(deflated: &[u8]) -> Result<Vec<u8>, Damage> {
    let (mut inflater, mut text) = (Decompress::new(false), Vec::new());
    loop {
        let room = text.len().max(deflated.len() * 3 / 2).max(4096).min(LIMIT_BYTES + 1 - text.len());
        text.reserve_exact(room);
        let rest = &deflated[inflater.total_in() as usize..];
        match inflater.decompress_vec(rest, &mut text, FlushDecompress::None) {
            _ if text.len() > LIMIT_BYTES => return Err(Damage::TooLarge),
            Ok(Status::StreamEnd) if inflater.total_in() as usize == deflated.len() => return Ok(text),
            Ok(Status::StreamEnd) | Err(_) => return Err(Damage::NotDeflate),
            Ok(_) if text.len() < text.capacity() => return Err(Damage::Truncated),
            Ok(_) => {}
        }
    }
}

fn record(line: &str) -> Option<Record> {
    if let Some(chunk) = line.strip_prefix('~') {
        let (id, data) = chunk.split_once(SEPARATOR)?;
        // A piece is escaped only if it has a line break.
        let unescaped = data.strip_prefix(ESCAPED).map(unescape).filter(|piece| piece.contains(['\n', '\r']));
        let literal = unescaped.is_some().then(|| data.to_owned());
        return Some(Record::Chunk {
            id: ChunkId::new(id),
            data: unescaped.unwrap_or_else(|| data.into()),
            literal,
        });
    }
    let mut fields: Fields = serde_json::from_str(line).ok()?;
    // A chunk's `_rev` means nothing, and official writers leave it empty.
    let id = DocId::new(fields.get("_id")?.as_str()?);
    let is_chunk = id.family() == Family::Chunk && fields.get("type").is_none_or(|kind| kind == "leaf");
    if is_chunk && let Some(Value::String(data)) = fields.remove("data") {
        return Some(Record::Chunk { id: id.into(), data, literal: None });
    }
    serde_json::from_value(fields.into()).ok().map(Record::Document)
}

fn unescape(mut rest: &str) -> String {
    let mut piece = String::with_capacity(rest.len());
    while let Some((before, after)) = rest.split_once('\\') {
        let (meant, length) = match after.bytes().next() {
            Some(b'n') => ('\n', 1),
            Some(b'r') => ('\r', 1),
            Some(b'\\') => ('\\', 1),
            _ => ('\\', 0),
        };
        piece.push_str(before);
        piece.push(meant);
        rest = &after[length..];
    }
    piece + rest
}
