//! Telling a torn tail from damage. A bad frame is damage if it was once durable, and is torn otherwise.
//!
//! Each later frame records how much was durable, and so does the watermark.

use std::io;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::frame::{Found, Scanner};
use crate::record::{Position, Segment};
use crate::{Medium, MediumFile};

/// The file that says where the last flush ended. It is never synced: it may lag behind the log, but never leads it.
pub(crate) struct Watermark(Arc<dyn MediumFile>);

impl Watermark {
    pub fn open(medium: &dyn Medium) -> io::Result<Self> {
        medium.open("flushed").map(Self)
    }

    /// `None` if it is new, torn or damaged.
    pub fn read(&self) -> io::Result<Option<Position>> {
        let mut words = [[0; 8]; 3];
        self.0.read(0, words.as_flattened_mut())?;
        let [number, offset, checksum] = words.map(u64::from_le_bytes);
        let is_intact = checksum == xxh3_64(words[..2].as_flattened());
        Ok(is_intact.then(|| Segment::log(number as u32).at(offset)))
    }

    pub fn write(&self, end: Position) {
        let words = [end.segment.number.into(), end.offset].map(u64::to_le_bytes);
        // The flush has succeeded all the same, and later frames will say so.
        let _ = self.0.write(0, &[words.as_flattened(), &xxh3_64(words.as_flattened()).to_le_bytes()]);
    }
}

/// Cuts the last segment at the first bad frame that was never durable, and returns its new end.
///
/// A segment that ends before `marked` is filled up to there with zeros, which every replay reports as a gap.
pub(crate) fn cut(file: &dyn MediumFile, marked: Position) -> io::Result<Position> {
    let (mut scanner, mut durable, mut bad) = (Scanner::new(file, marked)?, marked.offset, Vec::new());
    while let Some(found) = scanner.read()? {
        match found {
            Found::Gap(gap) => bad.push(gap.start.offset..scanner.next.offset),
            Found::Frame { record, place, durable: witnessed } => {
                durable = durable.max(witnessed);
                if !scanner.has_intact_bodies(&record, place)? {
                    bad.push(place.start.offset..place.end.offset);
                }
            }
        }
    }
    let torn = bad.into_iter().find(|bytes| bytes.end > durable);
    let end = torn.map_or(scanner.next.offset, |bytes| bytes.start.max(durable));
    if end != file.size()? {
        file.resize(end)?;
    }
    Ok(marked.segment.at(end))
}
