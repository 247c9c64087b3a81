//! The log's records. These types are the stored format: postcard writes their variants and fields by position.

use std::fmt;

use datastructure::{DocId, History};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::Stored;

/// One change to the store. A `database` is a number that no other database of the store ever had.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    /// A database is created, with the sequence number that it has reached.
    Create { database: u32, name: String, seq: u64 },
    /// A database is deleted.
    Delete { database: u32 },
    /// A document gains a revision. The history has only the ancestors that the tree lacked, and one more.
    Revision { database: u32, id: DocId, seq: u64, history: History, tombstone: bool, body: Option<Extent> },
    /// A whole document, as compaction writes it. It needs no earlier record.
    Document { database: u32, id: DocId, stored: Stored<Extent> },
    /// A document is removed without a tombstone.
    Purge { database: u32, id: DocId, seq: u64 },
    /// A `_local` document is replaced or removed.
    Local { database: u32, name: String, value: Option<Vec<u8>> },
    /// Nothing that the database has written so far is waste.
    MarkCompact { database: u32 },
    /// Damage in a segment that has since been compacted.
    Gap(Gap),
    /// The gaps at these positions have been dealt with.
    Dismiss(Vec<Position>),
    /// Closes a segment, which proves that it was not cut short.
    End,
}

impl Record {
    /// The database that it changes.
    pub fn database(&self) -> Option<u32> {
        match self {
            Self::Create { database, .. }
            | Self::Revision { database, .. }
            | Self::Document { database, .. }
            | Self::Purge { database, .. }
            | Self::Local { database, .. }
            | Self::MarkCompact { database } => Some(*database),
            Self::Delete { .. } | Self::Gap(_) | Self::Dismiss(_) | Self::End => None,
        }
    }

    /// The bodies that follow it in its frame.
    pub fn extents(&self) -> Vec<Extent> {
        match self {
            Self::Revision { body, .. } => Vec::from_iter(*body),
            Self::Document { stored, .. } => {
                stored.tree.nodes().iter().filter_map(|node| node.body).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The document that a damaged record seems to be about. Each such record begins with the same two fields.
    pub fn guess_document(bytes: &[u8]) -> Option<String> {
        let (variant, _database, id): (u32, u32, &str) = postcard::from_bytes(bytes).ok()?;
        ((2..=5).contains(&variant) && !id.is_empty() && !id.contains(char::is_control))
            .then(|| id.to_owned())
    }
}

/// One file of the log. They sort in the order in which they are replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub number: u32,
    /// A base is what compaction wrote. It replaces every segment up to its own number.
    pub is_base: bool,
}

impl Segment {
    pub fn log(number: u32) -> Self {
        Self { number, is_base: false }
    }

    pub fn base(number: u32) -> Self {
        Self { number, is_base: true }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (number, kind) = name.split_once('.')?;
        let segment = Self { number: number.parse().ok()?, is_base: kind == "base" };
        (segment.number < u32::MAX && segment.to_string() == name).then_some(segment)
    }

    pub fn at(self, offset: u64) -> Position {
        Position { segment: self, offset }
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:06}.{}", self.number, if self.is_base { "base" } else { "log" })
    }
}

/// A byte of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub segment: Segment,
    pub offset: u64,
}

impl Position {
    pub fn plus(self, bytes: u64) -> Self {
        self.segment.at(self.offset.saturating_add(bytes))
    }
}

/// A body as its record describes it. A frame's bodies lie end to end, in the order of their extents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub length: u32,
    pub checksum: u32,
}

impl Extent {
    pub fn of(body: &[u8]) -> std::io::Result<Self> {
        let length = body.len().try_into().map_err(|_| std::io::ErrorKind::FileTooLarge)?;
        Ok(Self { length, checksum: xxh3_64(body) as u32 })
    }

    pub fn matches(self, body: &[u8]) -> bool {
        Self::of(body).is_ok_and(|found| found == self)
    }
}

/// Where a revision's body lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Body {
    pub(crate) position: Position,
    pub(crate) extent: Extent,
}

impl Body {
    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.extent.length.into()
    }
}

/// A stretch of the log that was durable and can no longer be read. The writes in it are missing from the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub(crate) start: Position,
    /// Unknown where a segment is missing or cut short.
    pub(crate) bytes: Option<u64>,
    /// The document of its first write, if that much is legible.
    pub document: Option<String>,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Position { segment, offset } = self.start;
        match self.bytes {
            Some(bytes) => write!(f, "{bytes} bytes of {segment} from byte {offset}")?,
            None => write!(f, "{segment} from byte {offset} on")?,
        }
        self.document.iter().try_for_each(|id| write!(f, " (beginning with a write to {id})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fixtures hold the other records.
    #[test]
    fn the_rare_records_keep_their_bytes() -> postcard::Result<()> {
        let start = Segment::base(3).at(9);
        let cases: [(Record, &[u8]); 4] = [
            (Record::Purge { database: 1, id: DocId::new("a"), seq: 7 }, b"\x04\x01\x01a\x07"),
            (Record::MarkCompact { database: 1 }, b"\x06\x01"),
            (Record::Gap(Gap { start, bytes: Some(5), document: None }), b"\x07\x03\x01\x09\x01\x05\x00"),
            (Record::Dismiss(vec![start]), b"\x08\x01\x03\x01\x09"),
        ];
        cases.iter().try_for_each(|(record, bytes)| {
            postcard::to_stdvec(record).map(|found| assert_eq!(found, *bytes))
        })
    }
}
