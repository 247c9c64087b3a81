//! An ordered map that is derived from the log: recent writes in memory, and the rest in sled.
//!
//! Nothing here has to be durable. Buffering writes means that sled sees a key that changes often only once, and gets
//! all keys in order.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{fs, io};

use parking_lot::RwLock;
use xxhash_rust::xxh3::xxh3_64;

use crate::StoreError;
use crate::keys::PAGE_BYTES;

/// Begins the name of an index's folder.
pub(crate) const DIR_PREFIX: &str = "index-";
/// sled counts only serialised bytes against this, and really uses several times as much.
const CACHE_BYTES: u64 = 6 << 20;
/// The memory that each buffered write takes beyond its key and value.
const ENTRY_BYTES: usize = 100;
/// sled's memory grows with the writes since its last flush.
const WRITES_PER_FLUSH: usize = 16_000;
/// The size of the Bloom filter. With half a million keys, it answers 98 of 100 lookups of absent ones.
const FILTER_WORDS: usize = 1 << 17;

/// A key and its value.
pub(crate) type Pair = (Vec<u8>, Vec<u8>);
/// A key and its new value, or `None` to remove it.
pub(crate) type Write = (Vec<u8>, Option<Vec<u8>>);

/// Only one caller at a time may write, or move writes into sled. Reads go on meanwhile.
pub(crate) struct Index {
    recent: RwLock<Recent>,
    /// `None` for an index that stays in memory.
    sled: Option<Sled>,
}

#[derive(Default)]
struct Recent {
    writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    bytes: usize,
}

struct Sled {
    db: sled::Db,
    /// A Bloom filter of its keys, if it began empty in this process.
    filter: Option<Vec<AtomicU64>>,
    has_failed: AtomicBool,
    /// The size of its files after the last spill.
    bytes: AtomicU64,
    /// Declared last, so that sled has closed when it is removed.
    dir: Scratch,
}

/// A folder that is removed on drop, unless its path has been taken out.
pub(crate) struct Scratch(pub PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        // The next opening removes what is left.
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Index {
    /// An empty index, in a new folder below `store` or else in memory.
    pub fn create(store: Option<&Path>) -> io::Result<Self> {
        let Some(store) = store else { return Ok(Self { recent: RwLock::default(), sled: None }) };
        let mut dirs = (1..).map(|number: u32| store.join(format!("{DIR_PREFIX}{number}")));
        let dir = dirs.find(|dir| !dir.exists()).ok_or(io::ErrorKind::AlreadyExists)?;
        let filter = std::iter::repeat_with(AtomicU64::default).take(FILTER_WORDS).collect();
        Self::on_sled(Scratch(dir), Some(filter))
    }

    /// Opens the index that [`Self::close`] left in `dir`.
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        Self::on_sled(Scratch(dir), None)
    }

    fn on_sled(dir: Scratch, filter: Option<Vec<AtomicU64>>) -> io::Result<Self> {
        let (db, bytes) = (open_sled(&dir.0)?, size_of(&dir.0)?.into());
        let sled = Sled { db, filter, has_failed: AtomicBool::new(false), bytes, dir };
        Ok(Self { recent: RwLock::default(), sled: Some(sled) })
    }

    /// Writes everything out and returns the folder. An index that is dropped instead removes its folder.
    pub fn close(self) -> io::Result<Option<PathBuf>> {
        self.spill_above(0)?;
        self.ensure_sound()?;
        Ok(self.sled.map(|mut sled| std::mem::take(&mut sled.dir.0)))
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let recent = self.recent.read();
        match (recent.writes.get(key), &self.sled) {
            (Some(value), _) => Ok(value.clone()),
            (None, Some(sled)) if sled.may_hold(key) => {
                Ok(sled.run(|db| db.get(key))?.map(|value| value.to_vec()))
            }
            (None, _) => Ok(None),
        }
    }

    /// Up to `limit` pairs from `start` up to but not including `end`, in order. Only an empty page means the end.
    pub fn scan(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Pair>, StoreError> {
        if start >= end {
            return Ok(Vec::new());
        }
        let recent = self.recent.read();
        let newer = recent.writes.range::<[u8], _>((Included(start), Excluded(end)));
        Ok(match &self.sled {
            Some(sled) => sled.run(|db| merge(newer, db.range(start..end), limit))?,
            None => merge(newer, std::iter::empty(), limit).map_err(io::Error::from)?,
        })
    }

    /// Readers see all of the writes or none.
    pub fn write(&self, writes: Vec<Write>) {
        let mut recent = self.recent.write();
        for (key, value) in writes {
            let size = |value: &Option<Vec<u8>>| value.as_ref().map_or(0, Vec::capacity);
            let key_bytes = key.len() + ENTRY_BYTES;
            recent.bytes += key_bytes + size(&value);
            if let Some(replaced) = recent.writes.insert(key, value) {
                recent.bytes -= key_bytes + size(&replaced);
            }
        }
    }

    /// Moves the recent writes into sled, if they take more memory than `bytes`.
    pub fn spill_above(&self, bytes: usize) -> io::Result<()> {
        let recent = self.recent.read();
        let Some(sled) = self.sled.as_ref().filter(|_| recent.bytes > bytes) else { return Ok(()) };
        let writes: Vec<_> = recent.writes.iter().collect();
        for writes in writes.chunks(WRITES_PER_FLUSH) {
            // Ascending keys leave sled's pages half full. A second pass fills them, which halves the costly splits.
            for near in writes.chunks(1_000) {
                let mut passes = near.iter().step_by(2).chain(near.iter().skip(1).step_by(2));
                passes.try_for_each(|(key, value)| sled.set(key, value.as_deref()))?;
            }
            sled.run(|db| db.flush())?;
        }
        sled.bytes.store(size_of(&sled.dir.0)?, Relaxed);
        drop(recent);
        let spilled = std::mem::take(&mut *self.recent.write());
        drop(spilled);
        Ok(())
    }

    pub fn disk_bytes(&self) -> u64 {
        self.sled.as_ref().map_or(0, |sled| sled.bytes.load(Relaxed))
    }

    /// Marks the index as broken: every call fails from now on, and the next opening rebuilds it.
    pub fn distrust(&self) -> io::Error {
        self.sled.iter().for_each(|sled| sled.has_failed.store(true, Relaxed));
        io::Error::other("its index does not match its log, and is rebuilt at the next start")
    }

    pub fn ensure_sound(&self) -> io::Result<()> {
        self.sled.as_ref().map_or(Ok(()), |sled| sled.run(|_| Ok(())))
    }
}

impl AsRef<Self> for Index {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Sled {
    /// After one failure, sled is not used again.
    fn run<T>(&self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> io::Result<T> {
        if self.has_failed.load(Relaxed) {
            return Err(io::Error::other("its index has failed, and is rebuilt at the next start"));
        }
        work(&self.db).map_err(|error| {
            self.has_failed.store(true, Relaxed);
            // sled takes no note of a large page that it failed to write, and would wait for it for ever when it closes.
            if matches!(error, sled::Error::Io(_)) && self.db.context.global_error().is_ok() {
                std::mem::forget(self.db.clone());
            }
            error.into()
        })
    }

    fn set(&self, key: &[u8], value: Option<&[u8]>) -> io::Result<()> {
        if let Some(filter) = &self.filter {
            let (word, bits) = filter_bits(key);
            filter[word].fetch_or(bits, Relaxed);
        }
        self.run(|db| value.map_or_else(|| db.remove(key), |value| db.insert(key, value))).map(drop)
    }

    fn may_hold(&self, key: &[u8]) -> bool {
        let (word, bits) = filter_bits(key);
        self.filter.as_ref().is_none_or(|filter| filter[word].load(Relaxed) & bits == bits)
    }
}

fn filter_bits(key: &[u8]) -> (usize, u64) {
    let hash = xxh3_64(key);
    ((hash >> 12) as usize % FILTER_WORDS, 1 << (hash & 63) | 1 << (hash >> 6 & 63))
}

pub(crate) fn open_sled(dir: &Path) -> io::Result<sled::Db> {
    Ok(sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?)
}

/// Every file below `dir`, sorted.
pub(crate) fn files_in(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(files_in(&entry.path())?);
        } else {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn size_of(dir: &Path) -> io::Result<u64> {
    // sled may remove a file at any time.
    Ok(files_in(dir)?.iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum())
}

/// A page of two ascending lists, in which a newer write hides an older pair.
fn merge<'a>(
    newer: impl Iterator<Item = (&'a Vec<u8>, &'a Option<Vec<u8>>)>,
    mut older: impl Iterator<Item = sled::Result<(sled::IVec, sled::IVec)>>,
    limit: usize,
) -> sled::Result<Vec<Pair>> {
    let (mut newer, mut next_older) = (newer.peekable(), older.next().transpose()?);
    let (mut page, mut bytes) = (Vec::new(), 0);
    while page.len() < limit && bytes < PAGE_BYTES {
        let write = newer.next_if(|(key, _)| next_older.as_ref().is_none_or(|(old, _)| key[..] <= old[..]));
        let (key, value) = match (write, &next_older) {
            (Some((key, value)), _) => (key.clone(), value.clone()),
            (None, Some((key, value))) => (key.to_vec(), Some(value.to_vec())),
            (None, None) => break,
        };
        if next_older.as_ref().is_some_and(|(old, _)| old[..] == key[..]) {
            next_older = older.next().transpose()?;
        }
        bytes += value.as_ref().map_or(0, Vec::len);
        page.extend(value.map(|value| (key, value)));
    }
    Ok(page)
}
