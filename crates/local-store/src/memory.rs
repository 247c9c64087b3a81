//! A simulated disk, which guarantees no more than a real one does.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Medium, MediumFile};

/// A power cut keeps or drops pieces of a write of this size. It is far below a sector, to tear small writes too.
const PIECE_BYTES: usize = 48;

type Fault = Arc<dyn Fn() -> io::Result<()> + Send + Sync>;

/// A [`Medium`] in memory, for tests and simulations. Its writes can be made to fail, and its power can be cut.
pub struct Memory {
    names: Mutex<Names>,
    fault: Fault,
}

#[derive(Default)]
struct Names {
    current: BTreeMap<String, Arc<MemoryFile>>,
    durable: BTreeMap<String, Arc<MemoryFile>>,
    /// Each change since the last sync, as the name that it removed and the one that it added.
    unsynced: Vec<(Option<String>, Option<Entry>)>,
}

type Entry = (String, Arc<MemoryFile>);

struct MemoryFile {
    content: Mutex<Content>,
    fault: Fault,
}

#[derive(Default)]
struct Content {
    current: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Default for Memory {
    fn default() -> Self {
        Self::failing(|| Ok(()))
    }
}

impl Memory {
    /// `fault` is asked before each change and each sync, which fails with its error. A failed write is left half done.
    pub fn failing(fault: impl Fn() -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self { names: Mutex::default(), fault: Arc::new(fault) }
    }

    /// Drops, tears and reorders whatever was not synced. `random` gives a number below its argument.
    pub fn cut_power(&self, mut random: impl FnMut(usize) -> usize) {
        let mut names = self.names.lock();
        let Names { current, durable, unsynced } = &mut *names;
        for (removed, added) in unsynced.drain(..).filter(|_| random(2) == 0) {
            removed.and_then(|name| durable.remove(&name));
            durable.extend(added);
        }
        // Handles that were opened before the power cut no longer reach the files.
        for file in durable.values_mut() {
            let bytes = file.content.lock().after_power_cut(&mut random);
            *file = self.file(Content { current: bytes.clone(), durable: bytes, unsynced: Vec::new() });
        }
        current.clone_from(durable);
    }

    fn file(&self, content: Content) -> Arc<MemoryFile> {
        Arc::new(MemoryFile { content: Mutex::new(content), fault: self.fault.clone() })
    }
}

impl Medium for Memory {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.names.lock().current.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn MediumFile>> {
        let mut names = self.names.lock();
        if let Some(file) = names.current.get(name) {
            return Ok(file.clone());
        }
        (self.fault)()?;
        let file = self.file(Content::default());
        names.current.insert(name.to_owned(), file.clone());
        names.unsynced.push((None, Some((name.to_owned(), file.clone()))));
        Ok(file)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        (self.fault)()?;
        let mut names = self.names.lock();
        let file = names.current.remove(from).ok_or(ErrorKind::NotFound)?;
        names.current.insert(to.to_owned(), file.clone());
        names.unsynced.push((Some(from.to_owned()), Some((to.to_owned(), file))));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        (self.fault)()?;
        let mut names = self.names.lock();
        names.current.remove(name).ok_or(ErrorKind::NotFound)?;
        names.unsynced.push((Some(name.to_owned()), None));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        (self.fault)()?;
        let mut names = self.names.lock();
        names.durable = names.current.clone();
        names.unsynced.clear();
        Ok(())
    }
}

impl MediumFile for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.content.lock().current.len() as u64)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let content = self.content.lock();
        let rest = content.current.get(offset as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(())
    }

    fn write(&self, offset: u64, pieces: &[&[u8]]) -> io::Result<()> {
        let (outcome, mut bytes) = ((self.fault)(), pieces.concat());
        if outcome.is_err() {
            bytes.truncate(bytes.len() / 2);
        }
        self.content.lock().change(Change::Write(offset as usize, bytes));
        outcome
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        (self.fault)()?;
        self.content.lock().change(Change::Resize(size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        (self.fault)()?;
        let Content { durable, unsynced, .. } = &mut *self.content.lock();
        unsynced.drain(..).for_each(|change| change.apply(durable));
        Ok(())
    }
}

impl Content {
    fn change(&mut self, change: Change) {
        change.apply(&mut self.current);
        self.unsynced.push(change);
    }

    fn after_power_cut(&self, random: &mut impl FnMut(usize) -> usize) -> Vec<u8> {
        let mut pieces = Vec::new();
        for change in &self.unsynced {
            match change {
                Change::Resize(size) => pieces.push(Change::Resize(*size)),
                Change::Write(offset, bytes) => pieces.extend(
                    (*offset..)
                        .step_by(PIECE_BYTES)
                        .zip(bytes.chunks(PIECE_BYTES))
                        .map(|(offset, piece)| Change::Write(offset, piece.to_vec())),
                ),
            }
        }
        // Some prefix arrived in order. Of the rest, any pieces may have arrived in any order.
        let mut rest = pieces.split_off(random(pieces.len() + 1));
        for _ in 0..random(rest.len() + 1) {
            pieces.push(rest.swap_remove(random(rest.len())));
        }
        let mut bytes = self.durable.clone();
        pieces.iter().for_each(|piece| piece.apply(&mut bytes));
        bytes
    }
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Resize(size) => file.resize(*size, 0),
            Self::Write(offset, bytes) => {
                file.resize(file.len().max(offset + bytes.len()), 0);
                file[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
        }
    }
}
