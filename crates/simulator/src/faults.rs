//! Failed writes and crashes, and a store that loses what it had not flushed.

use std::io;
use std::sync::Arc;

use local_store::{Medium, Memory, PackId, Pair, StoreError};
use parking_lot::Mutex;

/// Counts one device's writes of every kind.
#[derive(Default)]
pub struct Fuse(Mutex<Option<Fault>>);

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// How many writes succeed first.
    pub after: u32,
    /// Whether every later write fails too.
    pub is_crash: bool,
}

impl Fuse {
    pub fn arm(&self, fault: Option<Fault>) {
        *self.0.lock() = fault;
    }

    pub fn has_crashed(&self) -> bool {
        self.0.lock().is_some_and(|fault| fault.is_crash && fault.after == 0)
    }

    pub fn write(&self) -> io::Result<()> {
        let mut armed = self.0.lock();
        match armed.as_mut() {
            None => Ok(()),
            Some(Fault { after: after @ 1.., .. }) => {
                *after -= 1;
                Ok(())
            }
            Some(_) => {
                armed.take_if(|fault| !fault.is_crash);
                Err(io::Error::other("injected fault"))
            }
        }
    }
}

/// A key, and the value that it had.
type Undo = (Vec<u8>, Option<Vec<u8>>);

pub struct Disk {
    memory: Memory,
    unflushed: Mutex<Vec<Undo>>,
    fuse: Arc<Fuse>,
}

impl Disk {
    pub fn new(fuse: Arc<Fuse>) -> Self {
        Self { memory: Memory::default(), unflushed: Mutex::default(), fuse }
    }

    /// Keeps some prefix of the writes since the last flush, as the end of a process does.
    pub fn restart(&self, random: &mut fastrand::Rng) -> Result<(), StoreError> {
        let mut unflushed = std::mem::take(&mut *self.unflushed.lock());
        let lost = unflushed.split_off(random.usize(..=unflushed.len()));
        lost.into_iter().rev().try_for_each(|(key, value)| self.memory.set(&key, value.as_deref()))
    }
}

impl Medium for Disk {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.memory.get(key)
    }

    fn set(&self, key: &[u8], value: Option<&[u8]>) -> Result<(), StoreError> {
        self.fuse.write()?;
        self.unflushed.lock().push((key.to_vec(), self.memory.get(key)?));
        self.memory.set(key, value)
    }

    fn scan(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Pair>, StoreError> {
        self.memory.scan(start, end, limit)
    }

    fn flush(&self) -> Result<(), StoreError> {
        self.fuse.write()?;
        self.unflushed.lock().clear();
        Ok(())
    }

    fn append(&self, pack: PackId, bodies: &[&[u8]]) -> Result<u64, StoreError> {
        if let Err(error) = self.fuse.write() {
            let bytes = bodies.concat();
            self.memory.append(pack, &[&bytes[..bytes.len() / 2]])?;
            return Err(error.into());
        }
        self.memory.append(pack, bodies)
    }

    fn read(&self, pack: PackId, offset: u64, length: usize) -> Result<Option<Vec<u8>>, StoreError> {
        self.memory.read(pack, offset, length)
    }

    fn packs(&self) -> Result<Vec<(PackId, u64)>, StoreError> {
        self.memory.packs()
    }

    fn remove_pack(&self, pack: PackId) -> Result<(), StoreError> {
        self.fuse.write()?;
        self.memory.remove_pack(pack)
    }
}
