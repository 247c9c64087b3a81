//! The ordered index on disk: sled, with what it takes to make its writes durable.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::platform::{sync_dir, uncache, write_through};
use crate::{Pair, StoreError};

/// sled counts only serialised bytes against this, and really uses several times as much.
const CACHE_BYTES: u64 = 8 << 20;

pub(crate) struct Index {
    sled: sled::Db,
    files: IndexFiles,
    /// After it fails to write a blob, sled waits for ever in any flush, also in the one that closes it.
    is_stuck: AtomicBool,
}

impl Index {
    /// Makes an empty one, durably.
    pub fn create(dir: &Path) -> Result<Self, StoreError> {
        // Whatever stands here was left by a creation that did not finish.
        let _ = fs::remove_dir_all(dir);
        let index = Self::open(dir)?;
        index.flush()?;
        File::options().write(true).open(dir.join("conf"))?.sync_all()?;
        sync_dir(dir)?;
        Ok(index)
    }

    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        let sled = sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        // sled puts a page of over 128 KiB in a file of its own, a blob. It may drop the page's last version before
        // the next flush, and a power cut must not find the blob unwritten then.
        write_through(&dir.join("blobs"));
        Ok(Self { sled, files: IndexFiles::open(dir)?, is_stuck: AtomicBool::new(false) })
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.sled.get(key)?.map(|value| value.to_vec()))
    }

    pub fn scan(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Pair>, StoreError> {
        let pairs = self.sled.range(start..end).take(limit);
        pairs.map(|pair| Ok(pair.map(|(key, value)| (key.to_vec(), value.to_vec()))?)).collect()
    }

    pub fn set(&self, key: &[u8], value: Option<&[u8]>) -> Result<(), StoreError> {
        self.ensure_writable()?;
        let outcome = match value {
            Some(value) => self.sled.insert(key, value),
            None => self.sled.remove(key),
        };
        // sled takes note of any other failure to write.
        if matches!(outcome, Err(sled::Error::Io(_))) && self.sled.context.global_error().is_ok() {
            self.is_stuck.store(true, Ordering::SeqCst);
            std::mem::forget(self.sled.clone());
        }
        Ok(outcome.map(drop)?)
    }

    pub fn flush(&self) -> Result<(), StoreError> {
        self.ensure_writable()?;
        self.sled.flush()?;
        Ok(self.files.sync()?)
    }

    fn ensure_writable(&self) -> io::Result<()> {
        if self.is_stuck.load(Ordering::SeqCst) {
            return Err(io::Error::other("an earlier write failed; it takes a restart to go on"));
        }
        Ok(())
    }
}

/// What sled's own flush leaves exposed to a power cut. On Linux it only calls `sync_file_range`, which writes
/// neither the log's length nor the drive's cache, and it never syncs the blobs that hold its largest pages.
struct IndexFiles {
    log: File,
    blobs_dir: PathBuf,
    /// With their lengths, since one may be caught half written. A failure leaves `None` for good: the system reports
    /// it only once, and a later sync would vouch for a log with a hole.
    synced_blobs: Mutex<Option<HashSet<(PathBuf, u64)>>>,
}

impl IndexFiles {
    fn open(dir: &Path) -> io::Result<Self> {
        let log = File::options().write(true).open(dir.join("db"))?;
        Ok(Self { log, blobs_dir: dir.join("blobs"), synced_blobs: Mutex::new(Some(HashSet::new())) })
    }

    fn sync(&self) -> io::Result<()> {
        let mut synced_blobs = self.synced_blobs.lock();
        let synced = synced_blobs.take().ok_or_else(|| io::Error::other("an earlier flush failed"))?;
        // sled may remove a blob at any time.
        let entries = fs::read_dir(&self.blobs_dir)?.flatten();
        let blobs: HashSet<_> =
            entries.filter_map(|blob| Some((blob.path(), blob.metadata().ok()?.len()))).collect();
        for (path, _) in blobs.difference(&synced) {
            match File::options().write(true).open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                blob => sync_or_uncache(&blob?)?,
            }
        }
        if !blobs.is_subset(&synced) {
            sync_dir(&self.blobs_dir)?;
        }
        sync_or_uncache(&self.log)?;
        *synced_blobs = Some(blobs);
        Ok(())
    }
}

/// Linux keeps the pages that it failed to write, and the next opening must see only what the disk has.
fn sync_or_uncache(file: &File) -> io::Result<()> {
    file.sync_data().inspect_err(|_| uncache(file, 0..file.metadata().map_or(0, |metadata| metadata.len())))
}
