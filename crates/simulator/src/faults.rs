//! Failed writes and crashes, and a disk that loses what was not synced.

use std::io;
use std::sync::Arc;

use local_store::Memory;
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

    pub fn is_armed(&self) -> bool {
        self.0.lock().is_some()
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

/// A device's disk. Each change and each sync of the store's files passes through the fuse.
pub struct Disk {
    memory: Mutex<Arc<Memory>>,
    fuse: Arc<Fuse>,
}

impl Disk {
    pub fn new(fuse: Arc<Fuse>) -> Self {
        let tripped = fuse.clone();
        Self { memory: Mutex::new(Arc::new(Memory::failing(move || tripped.write()))), fuse }
    }

    pub fn memory(&self) -> Arc<Memory> {
        self.memory.lock().clone()
    }

    pub fn wipe(&self) {
        *self.memory.lock() = Self::new(self.fuse.clone()).memory();
    }

    /// Ends a process. One time in two the power fails too, and what was not synced is dropped, torn and reordered.
    pub fn restart(&self, random: &mut fastrand::Rng) {
        if random.bool() {
            self.memory().cut_power(|bound| random.usize(..bound));
        }
    }
}
