//! The layout of a segment. A frame is a header, a record, and the record's bodies.
//!
//! | Bytes | The header holds, little-endian |
//! |---|---|
//! | 4 | the length of the record |
//! | 8 | the length of the bodies |
//! | 4 | how many bytes before the frame were not yet durable when it was written, or all ones if unknown |
//! | 5 | the record's check |
//! | 5 | the check of the 21 bytes above |
//!
//! A check is a checksum and a parity byte, which together correct one wrong byte. The checksum is seeded with the
//! frame's position, so that a piece of a log that is stored as a body is never taken for a frame.

use std::io;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::record::{Position, Record};
use crate::{Gap, MediumFile, StoreError};

pub(crate) const HEADER_BYTES: usize = FIELD_BYTES + CHECK_BYTES;
const FIELD_BYTES: usize = 21;
const CHECK_BYTES: usize = 5;
/// Longer records are not corrected, since the time that takes grows with the square of the length.
const CORRECTABLE_BYTES: usize = 128 << 10;
/// Copying a body below this size costs less than handing it to the system as a piece of its own.
const COPIED_BYTES: usize = 4 << 10;
const WINDOW_BYTES: usize = 64 << 10;

/// The position of a frame in the log.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub start: Position,
    pub bodies: Position,
    pub end: Position,
}

/// Frames gathered for one write.
pub(crate) struct Frames<'a> {
    pub start: Position,
    pub end: Position,
    /// How much of the segment is durable.
    durable: u64,
    bytes: Vec<u8>,
    /// The bodies that are not copied, each with the offset in `bytes` at which it belongs.
    large_bodies: Vec<(usize, &'a [u8])>,
}

impl<'a> Frames<'a> {
    pub fn new(start: Position, durable: u64) -> Self {
        Self { start, end: start, durable, bytes: Vec::new(), large_bodies: Vec::new() }
    }

    /// Adds a frame. A large body is borrowed until the write, not copied.
    pub fn push(&mut self, record: &Record, body: &'a [u8]) -> Result<Place, StoreError> {
        if body.len() < COPIED_BYTES {
            return self.push_copy(record, body);
        }
        let place = self.push_record(record, body.len())?;
        self.large_bodies.push((self.bytes.len(), body));
        Ok(place)
    }

    pub fn push_copy(&mut self, record: &Record, bodies: &[u8]) -> Result<Place, StoreError> {
        let place = self.push_record(record, bodies.len())?;
        self.bytes.extend_from_slice(bodies);
        Ok(place)
    }

    fn push_record(&mut self, record: &Record, body_bytes: usize) -> Result<Place, StoreError> {
        let (start, at) = (self.end, self.bytes.len());
        self.bytes.resize(at + HEADER_BYTES, 0);
        postcard::to_io(record, &mut self.bytes)?;
        let (header, record) = self.bytes[at..].split_at_mut(HEADER_BYTES);
        let length = u32::try_from(record.len()).map_err(|_| io::Error::from(io::ErrorKind::FileTooLarge))?;
        let unsynced = u32::try_from(start.offset - self.durable).unwrap_or(u32::MAX);
        header[..4].copy_from_slice(&length.to_le_bytes());
        header[4..12].copy_from_slice(&(body_bytes as u64).to_le_bytes());
        header[12..16].copy_from_slice(&unsynced.to_le_bytes());
        header[16..FIELD_BYTES].copy_from_slice(&check(record, start));
        let own_check = check(&header[..FIELD_BYTES], start);
        header[FIELD_BYTES..].copy_from_slice(&own_check);

        let bodies = start.plus((HEADER_BYTES + record.len()) as u64);
        self.end = bodies.plus(body_bytes as u64);
        Ok(Place { start, bodies, end: self.end })
    }

    pub fn size(&self) -> u64 {
        self.end.offset - self.start.offset
    }

    pub fn write(&self, file: &dyn MediumFile) -> io::Result<()> {
        let (mut pieces, mut from) = (Vec::new(), 0);
        for &(at, body) in &self.large_bodies {
            pieces.extend([&self.bytes[from..at], body]);
            from = at;
        }
        pieces.push(&self.bytes[from..]);
        file.write(self.start.offset, &pieces)
    }
}

/// What a [`Scanner`] finds next.
pub(crate) enum Found {
    /// A frame, with how much of the segment was durable when it was written. Its bodies have not been checked.
    Frame { record: Record, place: Place, durable: u64 },
    /// Unreadable bytes, up to the next frame or the end.
    Gap(Gap),
}

/// Reads a segment's frames in order.
pub(crate) struct Scanner<'a> {
    file: &'a dyn MediumFile,
    size: u64,
    pub next: Position,
    window: Vec<u8>,
    window_offset: u64,
}

struct Header {
    place: Place,
    durable: u64,
    record_check: [u8; CHECK_BYTES],
}

impl<'a> Scanner<'a> {
    pub fn new(file: &'a dyn MediumFile, start: Position) -> io::Result<Self> {
        Ok(Self { file, size: file.size()?, next: start, window: Vec::new(), window_offset: 0 })
    }

    pub fn read(&mut self) -> io::Result<Option<Found>> {
        let start = self.next;
        if start.offset >= self.size {
            return Ok(None);
        }
        let after_header = start.offset + HEADER_BYTES as u64;
        if let Some(Header { place, durable, record_check }) = self.header(start, true)? {
            self.next = place.end;
            let bytes = self.bytes(after_header, (place.bodies.offset - after_header) as usize)?;
            let record = match is_intact(bytes, &record_check, start) {
                true => postcard::from_bytes(bytes).ok(),
                false => {
                    correct(bytes, &record_check, start).and_then(|bytes| postcard::from_bytes(&bytes).ok())
                }
            };
            if let Some(record) = record {
                return Ok(Some(Found::Frame { record, place, durable }));
            }
        } else {
            self.next = start.plus(1);
            while self.next.offset < self.size && self.header(self.next, false)?.is_none() {
                self.next = self.next.plus(1);
            }
        }
        let legible = self.next.offset.saturating_sub(after_header).min(WINDOW_BYTES as u64);
        let document = Record::guess_document(self.bytes(after_header, legible as usize)?);
        Ok(Some(Found::Gap(Gap { start, bytes: Some(self.next.offset - start.offset), document })))
    }

    /// Whether every body of a frame passes its checksum.
    pub fn has_intact_bodies(&mut self, record: &Record, place: Place) -> io::Result<bool> {
        let mut offset = place.bodies.offset;
        for extent in record.extents() {
            if !extent.matches(self.bytes(offset, extent.length as usize)?) {
                return Ok(false);
            }
            offset += u64::from(extent.length);
        }
        Ok(true)
    }

    /// The header at `start`, if there is one whose frame fits into the file.
    fn header(&mut self, start: Position, may_correct: bool) -> io::Result<Option<Header>> {
        let size = self.size;
        let (fields, own_check) = self.bytes(start.offset, HEADER_BYTES)?.split_at(FIELD_BYTES);
        let parse = |fields: &[u8]| {
            let (length, fields) = fields.split_first_chunk()?;
            let (body_bytes, fields) = fields.split_first_chunk()?;
            let (unsynced, record_check) = fields.split_first_chunk()?;
            let (length, unsynced) = (u32::from_le_bytes(*length), u32::from_le_bytes(*unsynced));
            let bodies = start.plus(HEADER_BYTES as u64 + u64::from(length));
            let place = Place { start, bodies, end: bodies.plus(u64::from_le_bytes(*body_bytes)) };
            let durable = if unsynced == u32::MAX { 0 } else { start.offset.checked_sub(unsynced.into())? };
            let header = Header { place, durable, record_check: record_check.try_into().ok()? };
            (length > 0 && place.end.offset <= size).then_some(header)
        };
        Ok(match parse(fields).filter(|_| is_intact(fields, own_check, start)) {
            None if may_correct => correct(fields, own_check, start).and_then(|fields| parse(&fields)),
            header => header,
        })
    }

    /// Reads bytes of the file. Those beyond its end are zeros.
    fn bytes(&mut self, offset: u64, length: usize) -> io::Result<&[u8]> {
        let window_end = self.window_offset + self.window.len() as u64;
        if offset < self.window_offset || offset + length as u64 > window_end {
            let ahead = self.size.saturating_sub(offset).min(WINDOW_BYTES as u64);
            self.window.clear();
            self.window.resize(length.max(ahead as usize), 0);
            self.window_offset = offset;
            self.file.read(offset, &mut self.window)?;
        }
        Ok(&self.window[(offset - self.window_offset) as usize..][..length])
    }
}

fn checksum(bytes: &[u8], Position { segment, offset }: Position) -> [u8; 4] {
    let seed = (u64::from(segment.number) << 41 | u64::from(segment.is_base) << 40) ^ offset;
    (xxh3_64_with_seed(bytes, seed) as u32).to_le_bytes()
}

fn parity(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |parity, byte| parity ^ byte)
}

fn check(bytes: &[u8], position: Position) -> [u8; CHECK_BYTES] {
    let [a, b, c, d] = checksum(bytes, position);
    [a, b, c, d, parity(bytes)]
}

fn is_intact(bytes: &[u8], stored_check: &[u8], position: Position) -> bool {
    stored_check.starts_with(&checksum(bytes, position))
}

/// Corrects one wrong byte, in `bytes` or in their check. With more it gives `None`.
fn correct(bytes: &[u8], stored_check: &[u8], position: Position) -> Option<Vec<u8>> {
    let (own_check, mut bytes) = (check(bytes, position), bytes.to_vec());
    // The parity tells how the wrong byte differs, and the checksum tells which one it is.
    let difference = own_check.last()? ^ stored_check.last()?;
    if difference == 0 {
        let wrong = own_check.iter().zip(stored_check).filter(|(own, stored)| own != stored).count();
        return (wrong == 1).then_some(bytes);
    }
    for at in 0..if bytes.len() <= CORRECTABLE_BYTES { bytes.len() } else { 0 } {
        bytes[at] ^= difference;
        if is_intact(&bytes, stored_check, position) {
            return Some(bytes);
        }
        bytes[at] ^= difference;
    }
    None
}
