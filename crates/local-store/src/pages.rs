//! The part of the index that is in sled.
//!
//! A write to sled costs nearly the same for one pair as for many, and sled spends several times a small pair's size on
//! keeping it. So neighbouring pairs share one value, a page. A page's key in sled is its bound: it holds the pairs
//! above the previous page's bound, up to its own.

use std::cmp::Ordering;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, iter};

use parking_lot::RwLock;

use crate::index::Pair;

/// sled counts only serialised bytes against this, and really uses more.
const CACHE_BYTES: u64 = 6 << 20;
/// A lookup reads through one page, and a write copies one. A larger pair gets a page to itself.
const PAGE_BYTES: usize = 4_000;
/// The bound of the last page, which is above every key.
const LAST_BOUND: &[u8] = &[0xff; 6];
/// The most writes that readers have to wait for.
const WRITES_AT_ONCE: usize = 2_000;
/// sled's memory grows with what it has been given since its last flush.
const BYTES_PER_FLUSH: usize = 2 << 20;

/// A key and its new value, or `None` to remove it.
pub(crate) type Edit<'a> = (&'a [u8], Option<&'a [u8]>);

pub(crate) struct Pages {
    db: sled::Db,
    /// Splitting a page takes several writes, and readers must see all of them or none.
    splitting: RwLock<()>,
    has_failed: AtomicBool,
}

impl Pages {
    pub fn open(dir: &Path) -> io::Result<Self> {
        Ok(Self { db: open_sled(dir)?, splitting: RwLock::default(), has_failed: AtomicBool::new(false) })
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let _reading = self.splitting.read();
        self.run(|db| {
            let Some((_, page)) = db.range(key..).next().transpose()? else { return Ok(None) };
            for pair in pairs(&page) {
                let (held, value) = pair?;
                match held.cmp(key) {
                    Ordering::Less => {}
                    Ordering::Equal => return Ok(Some(value.to_vec())),
                    Ordering::Greater => break,
                }
            }
            Ok(None)
        })
    }

    /// Gives `read` the pairs from `start` up to but not including `end`, in order.
    pub fn scan<T>(
        &self,
        (start, end): (&[u8], &[u8]),
        read: impl FnOnce(&mut dyn Iterator<Item = sled::Result<Pair>>) -> sled::Result<T>,
    ) -> io::Result<T> {
        let _reading = self.splitting.read();
        let unpack = |page: sled::Result<sled::IVec>| match page {
            Ok(page) => pairs(&page)
                .filter(|pair| !matches!(pair, Ok((key, _)) if *key < start))
                .map(|pair| pair.map(|(key, value)| (key.to_vec(), value.to_vec())))
                .collect(),
            Err(error) => vec![Err(error)],
        };
        self.run(|db| {
            let from_start = db.range(start..).values().flat_map(unpack);
            read(&mut from_start.take_while(|pair| !matches!(pair, Ok((key, _)) if key[..] >= *end)))
        })
    }

    /// Makes edits, which are in order of key, and flushes them. The last page is written last.
    pub fn write(&self, mut edits: &[Edit]) -> io::Result<()> {
        self.run(|db| {
            let mut unflushed = 0;
            while let Some((first, _)) = edits.first() {
                let (bound, page) = db
                    .range(*first..)
                    .next()
                    .transpose()?
                    .unwrap_or((LAST_BOUND.into(), [].as_slice().into()));
                let count = edits.partition_point(|(key, _)| **key <= *bound).clamp(1, WRITES_AT_ONCE);
                let own;
                (own, edits) = edits.split_at(count);
                unflushed += self.replace(&bound, &edited(&page, own)?)?;
                if unflushed > BYTES_PER_FLUSH || edits.is_empty() {
                    unflushed = 0;
                    db.flush()?;
                }
            }
            Ok(())
        })
    }

    /// Puts `pairs` in place of the page at `bound`, in pages of about one size. It returns their bytes.
    fn replace(&self, bound: &[u8], pairs: &[(&[u8], &[u8])]) -> sled::Result<usize> {
        let size = |(key, value): &(&[u8], &[u8])| key.len() + value.len();
        let bytes: usize = pairs.iter().map(size).sum();
        let full = bytes.div_ceil(bytes.div_ceil(PAGE_BYTES).max(1));
        let (_splitting, mut page, mut filled) = (self.splitting.write(), Vec::new(), 0);
        for (index, pair) in pairs.iter().enumerate() {
            for part in [pair.0, pair.1] {
                page = postcard::to_extend(&part.len(), page).map_err(malformed)?;
                page.extend_from_slice(part);
            }
            filled += size(pair);
            if pairs.get(index + 1).is_some_and(|next| filled >= full || filled + size(next) > 2 * PAGE_BYTES)
            {
                self.db.insert(pair.0, &page[..])?;
                page.clear();
                filled = 0;
            }
        }
        if page.is_empty() { self.db.remove(bound) } else { self.db.insert(bound, page) }.map(|_| bytes)
    }

    /// Every call fails from now on.
    pub fn distrust(&self) {
        self.has_failed.store(true, Relaxed);
    }

    pub fn ensure_sound(&self) -> io::Result<()> {
        self.run(|_| Ok(()))
    }

    /// After one failure, sled is not used again.
    fn run<T>(&self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> io::Result<T> {
        if self.has_failed.load(Relaxed) {
            return Err(io::Error::other("its index has failed, and is rebuilt at the next start"));
        }
        work(&self.db).map_err(|error| {
            self.distrust();
            // sled takes no note of a large page that it failed to write, and would wait for it for ever when it closes.
            if matches!(error, sled::Error::Io(_)) && self.db.context.global_error().is_ok() {
                std::mem::forget(self.db.clone());
            }
            error.into()
        })
    }
}

pub(crate) fn open_sled(dir: &Path) -> io::Result<sled::Db> {
    Ok(sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?)
}

/// A page is its keys and values in turn, each after its length.
fn pairs(mut page: &[u8]) -> impl Iterator<Item = sled::Result<(&[u8], &[u8])>> {
    iter::from_fn(move || {
        let rest = std::mem::take(&mut page);
        (!rest.is_empty()).then(|| {
            let pair;
            (pair, page) = postcard::take_from_bytes(rest).map_err(malformed)?;
            Ok(pair)
        })
    })
}

fn edited<'a>(page: &'a [u8], edits: &[Edit<'a>]) -> sled::Result<Vec<(&'a [u8], &'a [u8])>> {
    let mut kept = pairs(page).collect::<sled::Result<Vec<_>>>()?;
    kept.retain(|(key, _)| edits.binary_search_by_key(key, |(edited, _)| edited).is_err());
    kept.extend(edits.iter().filter_map(|(key, value)| Some((*key, (*value)?))));
    kept.sort_by_key(|(key, _)| *key);
    Ok(kept)
}

fn malformed(error: postcard::Error) -> sled::Error {
    sled::Error::ReportableBug(format!("a page of the index is malformed: {error}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn pages_hold_what_a_map_would() -> io::Result<()> {
        let (dir, mut random) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1));
        let (pages, mut map) = (Pages::open(dir.path())?, BTreeMap::new());
        let key = |number: u16| number.to_be_bytes().to_vec();
        for round in 0..40 {
            let (from, removes) = (random.u16(..4_000), round % 4 == 3);
            let mut edits = BTreeMap::new();
            for _ in 0..[1, 30, 900, 6_000][random.usize(..4)] {
                let size = if random.u8(..100) == 0 { 3 * PAGE_BYTES } else { random.usize(..60) };
                edits.insert(key(random.u16(from..from + 3_000)), (!removes).then(|| vec![round; size]));
            }
            pages.write(&Vec::from_iter(edits.iter().map(|(key, value)| (&key[..], value.as_deref()))))?;
            for (key, value) in edits {
                assert_eq!(pages.get(&key)?, value);
                map.remove(&key);
                map.extend(value.map(|value| (key, value)));
            }
            for (start, end) in [(key(0), key(u16::MAX)), (key(from + 7), key(from + 500))] {
                let found: Vec<_> = pages.scan((&start, &end), |pairs| pairs.collect())?;
                assert!(
                    found.iter().map(|(key, value)| (key, value)).eq(map.range(start..end)),
                    "round {round}"
                );
            }
        }
        Ok(())
    }
}
