use std::sync::atomic::{AtomicUsize, Ordering};

/// How large a request may be, as learnt from the link. A failure halves it, and each success wins a little back.
#[derive(Debug)]
pub struct Limit {
    now: AtomicUsize,
    most: usize,
}

impl Limit {
    /// It starts at `most`, and never grows beyond that.
    pub fn new(most: usize) -> Self {
        Self { now: most.into(), most }
    }

    /// At least 1.
    pub fn get(&self) -> usize {
        self.now.load(Ordering::Relaxed)
    }

    /// A request of this size was too large. Several that fail together halve the limit only once.
    pub fn halve(&self, size: usize) {
        self.now.fetch_min((size / 2).max(1), Ordering::Relaxed);
    }

    /// A request got through.
    pub fn grow(&self) {
        self.now.store(self.most.min(self.get() + self.get().div_ceil(16)), Ordering::Relaxed);
    }
}
