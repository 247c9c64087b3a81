//! A lock that any number of readers share, or any number of writers, but never both.

use parking_lot::{Mutex, RwLock};

#[derive(Default)]
pub(crate) struct Turns {
    /// Held while waiting for the other side to leave, so that neither side can keep the other out.
    entrance: Mutex<()>,
    readers: RwLock<()>,
    writers: RwLock<()>,
}

impl Turns {
    pub fn read(&self) -> impl Drop {
        self.join(&self.readers, &self.writers)
    }

    pub fn write(&self) -> impl Drop {
        self.join(&self.writers, &self.readers)
    }

    /// Waits for all who have a turn now.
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

    use super::Turns;

    #[test]
    fn a_side_shares_its_turn_with_its_own_kind_only() {
        let (turns, inside) = (Turns::default(), [0, 0].map(AtomicUsize::new));
        drop((turns.write(), turns.write()));
        drop((turns.read(), turns.read()));

        let visit = |side: usize| {
            inside[side].fetch_add(1, SeqCst);
            thread::yield_now();
            assert_eq!(inside[1 - side].load(SeqCst), 0);
            inside[side].fetch_sub(1, SeqCst);
        };
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..500).for_each(|_| drop((turns.read(), visit(0)))));
                scope.spawn(|| (0..500).for_each(|_| drop((turns.write(), visit(1)))));
            }
        });
    }
}
