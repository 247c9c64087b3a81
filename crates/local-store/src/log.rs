//! The segments that hold everything the store knows: at most one base, then logs, of which the last one grows.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};
use xxhash_rust::xxh3::Xxh3;

use crate::frame::Frames;
use crate::record::{Position, Record, Segment};
use crate::tail::{self, Watermark};
use crate::{Body, Medium, MediumFile, StoreError};

/// The name of a base until it is whole.
pub(crate) const UNFINISHED_BASE: &str = "base.new";

pub(crate) type Segments = BTreeMap<Segment, Arc<dyn MediumFile>>;

/// Only one caller at a time may append or start a new segment. Reads and flushes go on meanwhile.
pub(crate) struct Log {
    pub medium: Arc<dyn Medium>,
    segments: RwLock<Segments>,
    tail: Mutex<Tail>,
    /// Held during a flush. Whoever waits for it often finds that the flush covered their writes too.
    watermark: Mutex<Watermark>,
    /// Set for ever by a failed sync. The system reports that only once, so a later sync would hide the hole.
    has_failed: AtomicBool,
}

#[derive(Clone)]
struct Tail {
    file: Arc<dyn MediumFile>,
    end: Position,
    durable: u64,
}

impl Log {
    /// Cuts a torn tail, and makes the rest durable.
    pub fn open(medium: Arc<dyn Medium>) -> Result<Self, StoreError> {
        let names = medium.list()?;
        let found: Vec<_> = names.iter().filter_map(|name| Segment::parse(name)).collect();
        let base = found.iter().copied().filter(|segment| segment.is_base).max();
        let (current, replaced): (Vec<_>, Vec<_>) = found.iter().partition(|segment| Some(**segment) >= base);

        let watermark = Watermark::open(&*medium)?;
        let marked = watermark.read()?;
        let first = Segment::log(base.map_or(1, |base| base.number + 1));
        let last = current.iter().copied().chain(marked.map(|mark| mark.segment)).fold(first, Segment::max);
        let mut segments = Segments::new();
        for segment in current {
            segments.insert(segment, medium.open(&segment.to_string())?);
        }
        let file = medium.open(&last.to_string())?;
        segments.insert(last, file.clone());

        let mut end = last.at(file.size()?);
        let is_tidy = replaced.is_empty() && !names.iter().any(|name| name == UNFINISHED_BASE);
        if marked != Some(end) || !is_tidy {
            end = tail::cut(&*file, marked.filter(|mark| mark.segment == last).unwrap_or(last.at(0)))?;
            // A process that was killed leaves writes and names that only the system's cache holds.
            file.sync()?;
            medium.sync()?;
            watermark.write(end);
            // These only free space, so a failure must not prevent opening.
            replaced.iter().for_each(|segment: &Segment| drop(medium.remove(&segment.to_string())));
            let _ = medium.remove(UNFINISHED_BASE);
        }
        Ok(Self {
            medium,
            segments: RwLock::new(segments),
            tail: Mutex::new(Tail { file, end, durable: end.offset }),
            watermark: Mutex::new(watermark),
            has_failed: AtomicBool::new(false),
        })
    }

    pub fn segments(&self) -> Segments {
        self.segments.read().clone()
    }

    /// An empty buffer for the frames of the next [`Self::append`].
    pub fn frames<'a>(&self) -> Frames<'a> {
        let tail = self.tail.lock();
        Frames::new(tail.end, tail.durable)
    }

    /// Adds all the frames, or fails and takes back those that were written.
    pub fn append(&self, frames: &Frames) -> io::Result<()> {
        self.ensure_sound()?;
        let file = self.tail.lock().file.clone();
        if let Err(error) = frames.write(&*file) {
            // Otherwise their remains could be read as frames after a later, shorter write.
            let _flushing = self.watermark.lock();
            let _ = self.or_fail(file.resize(frames.start.offset).and_then(|()| file.sync()));
            return Err(error);
        }
        self.tail.lock().end = frames.end;
        Ok(())
    }

    /// Makes every earlier append durable.
    pub fn flush(&self) -> io::Result<()> {
        let wanted = self.tail.lock().end;
        let watermark = self.watermark.lock();
        self.ensure_sound()?;
        let Tail { file, end, durable } = self.tail.lock().clone();
        if end.segment.at(durable) < wanted {
            self.or_fail(file.sync())?;
            self.tail.lock().durable = end.offset;
            watermark.write(end);
        }
        Ok(())
    }

    pub fn unflushed_bytes(&self) -> u64 {
        let tail = self.tail.lock();
        tail.end.offset - tail.durable
    }

    /// Closes the last segment and begins another. Returns the number of the closed one.
    pub fn roll(&self) -> Result<u32, StoreError> {
        let mut frames = self.frames();
        frames.push(&Record::End, &[])?;
        self.append(&frames)?;
        self.flush()?;

        let closed = frames.end.segment.number;
        let (next, watermark) = (Segment::log(closed + 1), self.watermark.lock());
        // Once the next segment may exist, nothing more can go into the closed one.
        let file = self.or_fail(self.medium.open(&next.to_string()))?;
        self.or_fail(self.medium.sync())?;
        self.segments.write().insert(next, file.clone());
        *self.tail.lock() = Tail { file, end: next.at(0), durable: 0 };
        watermark.write(next.at(0));
        Ok(closed)
    }

    /// Puts the finished [`UNFINISHED_BASE`] in place. The segments that it replaces can still be read.
    pub fn install(&self, base: Segment, file: Arc<dyn MediumFile>) -> io::Result<()> {
        // The base may hold writes made after the roll. The earlier ones must be durable before those are.
        self.flush()?;
        let renamed = self.medium.rename(UNFINISHED_BASE, &base.to_string());
        self.or_fail(renamed.and_then(|()| self.medium.sync()))?;
        self.segments.write().insert(base, file);
        Ok(())
    }

    /// Removes the segments that an installed base replaces.
    pub fn remove_before(&self, base: Segment) -> io::Result<()> {
        let replaced: Vec<_> = {
            let mut segments = self.segments.write();
            let kept = segments.split_off(&base);
            std::mem::replace(&mut *segments, kept).into_iter().collect()
        };
        replaced.into_iter().try_for_each(|(segment, _)| self.medium.remove(&segment.to_string()))
    }

    /// A body's bytes, unchecked, or `None` if a compaction has moved them.
    pub fn read(&self, body: Body) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = self.segments.read().get(&body.position.segment).cloned() else { return Ok(None) };
        let mut bytes = vec![0; body.extent.length as usize];
        file.read(body.position.offset, &mut bytes)?;
        Ok(Some(bytes))
    }

    /// A fingerprint that changes with every write and differs between stores. It does not read the whole log.
    pub fn fingerprint(&self) -> io::Result<u64> {
        let mut hash = Xxh3::new();
        for (segment, file) in self.segments() {
            let (size, mut end) = (file.size()?, [0; 4096]);
            file.read(size.saturating_sub(end.len() as u64), &mut end)?;
            hash.update(format!("{segment} {size}").as_bytes());
            hash.update(&end);
        }
        Ok(hash.digest())
    }

    pub fn ensure_sound(&self) -> io::Result<()> {
        if self.has_failed.load(Ordering::SeqCst) {
            return Err(io::Error::other("an earlier write could not be made durable"));
        }
        Ok(())
    }

    fn or_fail<T>(&self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.inspect_err(|_| self.has_failed.store(true, Ordering::SeqCst))
    }
}
