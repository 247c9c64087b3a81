//! Writing a base: a segment whose records stand alone. Compaction and migration each make one.

use std::sync::Arc;

use datastructure::{DocId, Rev};

use crate::frame::{Frames, Place};
use crate::log::UNFINISHED_BASE;
use crate::record::{Extent, Record, Segment};
use crate::{Medium, MediumFile, StoreError, Stored};

const WRITE_BYTES: u64 = 1 << 20;
/// A base is synced in steps of this size, so that another writer's flush never waits for all of it.
const SYNC_BYTES: u64 = 32 << 20;

/// Dropping it removes the file, unless that has been renamed.
pub(crate) struct BaseWriter<'a> {
    medium: &'a dyn Medium,
    file: Arc<dyn MediumFile>,
    frames: Frames<'static>,
}

impl<'a> BaseWriter<'a> {
    pub fn create(medium: &'a dyn Medium, segment: Segment) -> Result<Self, StoreError> {
        let writer =
            Self { medium, file: medium.open(UNFINISHED_BASE)?, frames: Frames::new(segment.at(0), 0) };
        writer.file.resize(0)?;
        Ok(writer)
    }

    pub fn add(&mut self, record: &Record, bodies: &[u8]) -> Result<Place, StoreError> {
        let place = self.frames.push_copy(record, bodies)?;
        if self.frames.size() >= WRITE_BYTES {
            self.frames.write(&*self.file)?;
            if self.frames.start.offset / SYNC_BYTES != place.end.offset / SYNC_BYTES {
                self.file.sync()?;
            }
            self.frames = Frames::new(place.end, 0);
        }
        Ok(place)
    }

    /// Ends the base and makes its content durable. The caller gives it its name.
    pub fn finish(&mut self) -> Result<Arc<dyn MediumFile>, StoreError> {
        self.frames.push_copy(&Record::End, &[])?;
        self.frames.write(&*self.file)?;
        self.file.sync()?;
        Ok(self.file.clone())
    }
}

impl Drop for BaseWriter<'_> {
    fn drop(&mut self) {
        // If this fails, the next opening removes it.
        let _ = self.medium.remove(UNFINISHED_BASE);
    }
}

/// A whole document's record, and its bodies end to end. `read` gives the bodies to keep.
///
/// A body keeps its old checksum, so a damaged one is still reported afterwards and does not stop the copy.
pub(crate) fn document<B>(
    database: u32,
    id: DocId,
    Stored { seq, tree }: &Stored<B>,
    mut read: impl FnMut(&Rev, &B) -> Result<Option<(Extent, Vec<u8>)>, StoreError>,
) -> Result<(Record, Vec<u8>), StoreError> {
    let mut bodies = Vec::new();
    let tree = tree.try_map(|rev, body| {
        let Some((extent, bytes)) = read(rev, body)? else { return Ok::<_, StoreError>(None) };
        bodies.extend_from_slice(&bytes);
        Ok(Some(extent))
    })?;
    Ok((Record::Document { database, id, stored: Stored { seq: *seq, tree } }, bodies))
}
