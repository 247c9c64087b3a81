//! The log and its index, which a store and its databases share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::{Mutex, RwLock};

use crate::batch::Batch;
use crate::catalogue::Catalogue;
use crate::frame::Frames;
use crate::index::Index;
use crate::log::Log;
use crate::record::Record;
use crate::replay::Replay;
use crate::{Medium, StoreError, seal};

/// How much memory the index's recent writes may take.
pub(crate) const SPILL_BYTES: usize = 2 << 20;
/// A long run of writes is flushed this often, so that a power cut costs little of it.
const UNFLUSHED_BYTES: u64 = 32 << 20;

pub(crate) struct Engine {
    /// The folder for the index. Without one, the index stays in memory.
    pub dir: Option<PathBuf>,
    /// A compaction replaces the index as a whole.
    pub index: RwLock<Arc<Index>>,
    /// Updated after the index, so its sequence numbers are never ahead of the index's.
    pub catalogue: RwLock<Catalogue>,
    pub writer: Mutex<()>,
    pub compactor: Mutex<()>,
    /// After a failed compaction, the size that the log must reach before another is due.
    pub retry_at_bytes: AtomicU64,
    /// Declared last, because its medium holds the lock on the folder.
    pub log: Log,
}

/// Records on their way into the log. They reach it together or not at all, but a power cut may keep any prefix.
pub(crate) struct Transaction<'a> {
    pub batch: Batch<'a>,
    frames: Frames<'a>,
}

impl<'a> Transaction<'a> {
    pub fn add(&mut self, record: Record, body: &'a [u8]) -> Result<(), StoreError> {
        let place = self.frames.push(&record, body)?;
        self.batch.apply(record, place)
    }

    /// The sequence number for a database's next change.
    pub fn next_seq(&mut self, database: u32) -> u64 {
        self.batch.catalogue.summary(database).counts.seq + 1
    }
}

impl Engine {
    pub fn open(medium: Arc<dyn Medium>, dir: Option<PathBuf>) -> Result<Self, StoreError> {
        let log = Log::open(medium)?;
        let sealed = dir.as_ref().map(|dir| seal::open(dir, log.fingerprint()?)).transpose()?.flatten();
        let (index, catalogue) = match sealed {
            Some(sealed) => sealed,
            None => {
                let index = Index::create(dir.as_deref())?;
                let mut replay = Replay::new(&index, Catalogue::default());
                replay.read(&log.segments(), 1)?;
                let catalogue = replay.finish()?;
                (index, catalogue)
            }
        };
        Ok(Self {
            dir,
            index: RwLock::new(Arc::new(index)),
            catalogue: RwLock::new(catalogue),
            writer: Mutex::new(()),
            compactor: Mutex::new(()),
            retry_at_bytes: AtomicU64::new(0),
            log,
        })
    }

    pub fn index(&self) -> Arc<Index> {
        self.index.read().clone()
    }

    /// Appends the records that `fill` adds, then shows them to readers. Other writers wait meanwhile.
    ///
    /// `fill` gets `input` back with the lifetime of the transaction, so that it can lend bodies to it.
    pub fn write<I: ?Sized, T>(
        &self,
        input: &I,
        fill: impl for<'a> FnOnce(&mut Transaction<'a>, &'a I) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let writing = self.writer.lock();
        let index = self.index();
        index.ensure_sound()?;
        let batch = Batch::new(&index, self.catalogue.read().clone());
        let mut transaction = Transaction { batch, frames: self.log.frames() };
        let outcome = fill(&mut transaction, input)?;
        if transaction.frames.size() > 0 {
            let (writes, catalogue) = transaction.batch.finish()?;
            self.log.append(&transaction.frames)?;
            index.write(writes);
            *self.catalogue.write() = catalogue;
            index.spill_above(SPILL_BYTES)?;
        }
        drop(writing);
        if self.log.unflushed_bytes() > UNFLUSHED_BYTES {
            self.log.flush()?;
        }
        Ok(outcome)
    }

    fn close(&mut self) -> Result<(), StoreError> {
        let Some(dir) = &self.dir else { return Ok(()) };
        self.log.flush()?;
        let index = std::mem::replace(self.index.get_mut(), Arc::new(Index::create(None)?));
        let Some(index) = Arc::into_inner(index) else { return Ok(()) };
        seal::close(dir, self.log.fingerprint()?, index, std::mem::take(self.catalogue.get_mut()))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Without a seal, the next opening rebuilds the index.
        let _ = self.close();
    }
}
