use tokio::sync::watch;

/// Counts the remote work under way. Clones share the counts.
#[derive(Clone, Debug, Default)]
pub struct Activity(watch::Sender<Counts>);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub finite: usize,
    /// Rises whenever a finite replication starts or ends.
    pub finite_epoch: u64,
    bounded: usize,
}

/// Keeps an activity counted until it is dropped.
#[derive(Debug)]
#[must_use = "the activity ends when the guard is dropped"]
pub struct ActivityGuard {
    activity: Activity,
    finite: bool,
}

impl Activity {
    /// Begins a replication that has an end and can put chunks in the local store. Readers wait for it, so its
    /// holder must itself read with [`Wait::Never`](crate::Wait::Never). It counts as bounded work too.
    ///
    /// Hold one guard over a whole catch-up, retries with smaller batches included, and none over a live feed.
    pub fn finite_replication(&self) -> ActivityGuard {
        self.begin(true)
    }

    /// Begins remote work that has an end but delivers no chunks, such as a push. No reader waits for it.
    pub fn bounded(&self) -> ActivityGuard {
        self.begin(false)
    }

    /// How many finite replications are under way.
    pub fn finite_count(&self) -> usize {
        self.counts().finite
    }

    /// How much bounded work is under way, finite replications and on-demand requests included.
    pub fn bounded_count(&self) -> usize {
        self.counts().bounded
    }

    /// Completes once no bounded work is under way, as a clean shutdown needs.
    pub async fn idle(&self) {
        // This holds the sender, so the wait cannot fail.
        let _ = self.watch().wait_for(|counts| counts.bounded == 0).await;
    }

    pub(crate) fn counts(&self) -> Counts {
        *self.0.borrow()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Counts> {
        self.0.subscribe()
    }

    fn begin(&self, finite: bool) -> ActivityGuard {
        self.count(finite, |count| count + 1);
        ActivityGuard { activity: self.clone(), finite }
    }

    fn count(&self, finite: bool, step: fn(usize) -> usize) {
        self.0.send_if_modified(|counts| {
            counts.bounded = step(counts.bounded);
            if finite {
                counts.finite = step(counts.finite);
                counts.finite_epoch += 1;
            }
            finite || counts.bounded == 0
        });
    }
}

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        self.activity.count(self.finite, |count| count - 1);
    }
}
