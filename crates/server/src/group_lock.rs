//! A lock that any number of readers share, or any number of writers, but never both.

use parking_lot::{Mutex, RwLock};

#[derive(Default)]
pub(crate) struct GroupLock {
    /// Held while waiting for the other side to leave, so that neither side can keep the other out.
    entrance: Mutex<()>,
    readers: RwLock<()>,
    writers: RwLock<()>,
}

impl GroupLock {
    pub fn read(&self) -> impl Drop {
        self.join(&self.readers, &self.writers)
    }

    pub fn write(&self) -> impl Drop {
        self.join(&self.writers, &self.readers)
    }

    /// Waits until every current holder has released the lock.
    pub fn drain(&self) {
        let _entering = self.entrance.lock();
        drop((self.readers.write(), self.writers.write()));
    }

    fn join<'a>(&self, own: &'a RwLock<()>, other: &RwLock<()>) -> impl Drop + use<'a> {
        let _entering = self.entrance.lock();
        drop(other.write());
        own.read()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    use std::thread;

    use super::GroupLock;

    #[test]
    fn readers_and_writers_never_hold_the_lock_together() {
        let (lock, inside) = (GroupLock::default(), [0, 0].map(AtomicUsize::new));
        drop((lock.write(), lock.write()));
        drop((lock.read(), lock.read()));

        let visit = |side: usize| {
            inside[side].fetch_add(1, SeqCst);
            thread::yield_now();
            assert_eq!(inside[1 - side].load(SeqCst), 0);
            inside[side].fetch_sub(1, SeqCst);
        };
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..500).for_each(|_| drop((lock.read(), visit(0)))));
                scope.spawn(|| (0..500).for_each(|_| drop((lock.write(), visit(1)))));
            }
        });
    }
}
