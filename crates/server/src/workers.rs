//! A fixed set of threads for work that blocks.
//!
//! tokio's pool would hand such work to ever different threads, and the allocator keeps freed buffers for each
//! thread: on large uploads, that doubled the server's memory.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use crate::http::{Refusal, Result};

type Job = Box<dyn FnOnce() + Send>;

/// Its threads end when it is dropped.
pub(crate) struct Workers {
    queue: mpsc::Sender<Job>,
    tracker: TaskTracker,
}

impl Workers {
    pub fn start(name: &str, count: usize, tracker: TaskTracker) -> io::Result<Self> {
        let (queue, jobs) = mpsc::channel::<Job>();
        let jobs = Arc::new(Mutex::new(jobs));
        for _ in 0..count {
            let jobs = jobs.clone();
            let jobs = std::iter::from_fn(move || jobs.lock().recv().ok());
            let work = || jobs.for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
            std::thread::Builder::new().name(name.to_owned()).spawn(work)?;
        }
        Ok(Self { queue, tracker })
    }

    /// A job that has begun runs to its end, even if this future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ((report, outcome), token) = (oneshot::channel(), self.tracker.token());
        let runtime = Handle::current();
        let job = move || {
            // A job may start another task, as a write does when it finds the database due for compaction.
            let _context = runtime.enter();
            if report.is_closed() {
                drop(job);
            } else {
                drop(report.send(job()));
            }
            drop(token);
        };
        self.queue.send(Box::new(job)).map_err(Refusal::internal)?;
        outcome.await.map_err(Refusal::internal)?
    }
}
