//! Building an index from records.

use crate::batch::Batch;
use crate::catalogue::Catalogue;
use crate::frame::{Found, Place, Scanner};
use crate::index::Index;
use crate::log::Segments;
use crate::record::{Position, Record, Segment};
use crate::{Gap, StoreError};

/// The most revisions in one batch.
const BATCH_WEIGHT: usize = 8_000;
/// The more writes sled gets in one ascending sweep, the fewer times it reads each page.
const SPILL_BYTES: usize = 24 << 20;

/// Fills an index that nobody reads yet.
pub(crate) struct Replay<'a> {
    index: &'a Index,
    batch: Batch<'a>,
}

impl<'a> Replay<'a> {
    pub fn new(index: &'a Index, catalogue: Catalogue) -> Self {
        Self { index, batch: Batch::new(index, catalogue) }
    }

    pub fn apply(&mut self, record: Record, place: Place) -> Result<(), StoreError> {
        self.batch.apply(record, place)?;
        if self.batch.weight >= BATCH_WEIGHT {
            let full = std::mem::replace(&mut self.batch, Batch::new(self.index, Catalogue::default()));
            let (writes, catalogue) = full.finish()?;
            self.batch.catalogue = catalogue;
            self.index.write(writes);
            self.index.spill_above(SPILL_BYTES)?;
        }
        Ok(())
    }

    /// Applies every segment, and notes what is missing or unreadable. The first log should have the number `expected`.
    pub fn read(&mut self, segments: &Segments, mut expected: u32) -> Result<(), StoreError> {
        let last = segments.keys().next_back();
        for (segment, file) in segments {
            if !segment.is_base && segment.number != expected {
                self.lose_rest(Segment::log(segment.number.saturating_sub(1)).at(0));
            }
            expected = segment.number + 1;
            let (mut scanner, mut is_closed) = (Scanner::new(&**file, segment.at(0))?, false);
            while let Some(found) = scanner.read()? {
                is_closed = matches!(found, Found::Frame { record: Record::End, .. });
                match found {
                    Found::Frame { record, place, .. } => self.apply(record, place)?,
                    Found::Gap(gap) => self.batch.catalogue.add_gap(gap),
                }
            }
            if !is_closed && Some(segment) != last {
                self.lose_rest(scanner.next);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Catalogue, StoreError> {
        let (writes, catalogue) = self.batch.finish()?;
        self.index.write(writes);
        self.index.spill_above(crate::engine::SPILL_BYTES)?;
        Ok(catalogue)
    }

    fn lose_rest(&mut self, start: Position) {
        self.batch.catalogue.add_gap(Gap { start, bytes: None, document: None });
    }
}
