//! An ordered map that is derived from the log: recent writes in memory, and the rest in sled.
//!
//! Nothing here has to be durable. Buffering writes means that sled sees a key that changes often only once, and gets
//! all keys in order.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

use parking_lot::RwLock;
use xxhash_rust::xxh3::xxh3_64;

use crate::StoreError;
use crate::keys::SCAN_BYTES;
use crate::pages::Pages;

/// Begins the name of an index's folder.
pub(crate) const DIR_PREFIX: &str = "index-";
/// The memory that each buffered write takes beyond its key and value.
const ENTRY_BYTES: usize = 100;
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
    pages: Pages,
    /// A Bloom filter of its keys, if it began empty in this process.
    filter: Option<Vec<AtomicU64>>,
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
        let (pages, bytes) = (Pages::open(&dir.0)?, size_of(&dir.0)?.into());
        let sled = Sled { pages, filter, bytes, dir };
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
            (None, Some(sled)) if sled.may_hold(key) => sled.pages.get(key),
            (None, _) => Ok(None),
        }
    }

    /// Up to `limit` pairs from `start` up to but not including `end`, in order. Only an empty list means the end.
    pub fn scan(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Pair>, StoreError> {
        if start >= end {
            return Ok(Vec::new());
        }
        let recent = self.recent.read();
        let newer = recent.writes.range::<[u8], _>((Included(start), Excluded(end)));
        Ok(match &self.sled {
            Some(sled) => sled.pages.scan((start, end), |older| merge(newer, older, limit))?,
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
        let edits: Vec<_> = recent.writes.iter().map(|(key, value)| (&key[..], value.as_deref())).collect();
        edits.iter().for_each(|(key, _)| sled.note(key));
        sled.pages.write(&edits)?;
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
        self.sled.iter().for_each(|sled| sled.pages.distrust());
        io::Error::other("its index does not match its log, and is rebuilt at the next start")
    }

    pub fn ensure_sound(&self) -> io::Result<()> {
        self.sled.as_ref().map_or(Ok(()), |sled| sled.pages.ensure_sound())
    }
}

impl AsRef<Self> for Index {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Sled {
    fn note(&self, key: &[u8]) {
        if let Some(filter) = &self.filter {
            let (word, bits) = filter_bits(key);
            filter[word].fetch_or(bits, Relaxed);
        }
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

/// The start of two ascending lists, in which a newer write hides an older pair.
fn merge<'a>(
    newer: impl Iterator<Item = (&'a Vec<u8>, &'a Option<Vec<u8>>)>,
    mut older: impl Iterator<Item = sled::Result<Pair>>,
    limit: usize,
) -> sled::Result<Vec<Pair>> {
    let (mut newer, mut next_older) = (newer.peekable(), older.next().transpose()?);
    let (mut found, mut bytes) = (Vec::new(), 0);
    while found.len() < limit && bytes < SCAN_BYTES {
        let write = newer.next_if(|(key, _)| next_older.as_ref().is_none_or(|(old, _)| *key <= old));
        let old = next_older.take_if(|(old, _)| write.is_none_or(|(key, _)| key == old));
        if old.is_some() {
            next_older = older.next().transpose()?;
        }
        let pair = match (write, old) {
            (Some((key, value)), _) => value.clone().map(|value| (key.clone(), value)),
            (None, None) => break,
            (None, old) => old,
        };
        bytes += pair.as_ref().map_or(0, |(_, value)| value.len());
        found.extend(pair);
    }
    Ok(found)
}
