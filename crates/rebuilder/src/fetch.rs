use std::time::Duration;

use datastructure::{FetchMethod, Seq};
use serde::{Deserialize, Serialize};

use crate::ports::{BoxError, LocalDatabase, Source};

/// The pauses after failures in a row. An attempt that moves the checkpoint starts them afresh.
const RETRY_SECONDS: [u64; 4] = [2, 5, 10, 20];

/// A server that asks for a longer pause gets a visible failure in place of a silent wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);

/// Replaces the local database with a copy of the remote one.
#[derive(Clone, Copy)]
pub struct Fetch<'a> {
    /// What is replaced.
    pub local: &'a dyn LocalDatabase,
    /// What is copied.
    pub source: &'a dyn Source,
}

/// Whether finalisation resumes reflection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reflection {
    /// Finalisation resumes it.
    Resume,
    /// It stays suspended until the caller resumes it.
    KeepSuspended,
}

/// How far an unfinished fetch has come, and in which database.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The [`Source::identity`] that it belongs to.
    pub remote: String,
    /// How the documents are being copied.
    pub method: FetchMethod,
    /// Everything before this is durable.
    pub seq: Seq,
    /// Whether the download has ended, so that only finalisation is left.
    pub complete: bool,
}

impl Checkpoint {
    /// The same fetch, further on.
    pub fn at(&self, seq: Seq) -> Self {
        Self { seq, ..self.clone() }
    }
}

/// A failure of the [`Source`], classified by the layer that saw it.
#[derive(Debug)]
pub struct Failure {
    /// Whether it is known to pass.
    pub transient: bool,
    /// How long the server asked to be left alone.
    pub retry_after: Option<Duration>,
    /// What happened.
    pub error: BoxError,
}

/// Why a fetch stopped. What it had copied is kept, with its checkpoint.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// The source failed for good, or too often.
    #[error("could not fetch the remote database")]
    Transfer {
        /// How many attempts have failed since the checkpoint last moved.
        attempts: usize,
        /// Whether a later run may succeed with nothing changed.
        transient: bool,
        /// The last error.
        source: BoxError,
    },
    /// The remote is no longer the one that was being copied. The next fetch starts afresh.
    #[error("the remote database was rebuilt or replaced during the fetch")]
    RemoteChanged,
    /// Finalisation was asked for without a completed download.
    #[error("the fetch has not completed")]
    Incomplete,
    /// The local database failed.
    #[error("could not update the local database")]
    Local(#[source] BoxError),
    /// The milestone could not be written.
    #[error("could not mark this device as resolved")]
    MarkResolved(#[source] BoxError),
}

impl Fetch<'_> {
    /// [`Self::download`], then [`Self::finalise`].
    pub async fn run(&self, method: FetchMethod, reflection: Reflection) -> Result<(), FetchError> {
        self.download(method).await?;
        self.close(reflection).await
    }

    /// Fills the local database, first resetting it unless a checkpoint for this remote exists.
    ///
    /// The checkpoint stays, so a caller that fails before [`Self::finalise`] does not have to download again.
    pub async fn download(&self, method: FetchMethod) -> Result<(), FetchError> {
        let mut retries = Retries::default();
        let remote = self.identity(&mut retries).await?;
        let seq = match self.local.checkpoint().await.map_err(FetchError::Local)? {
            // Fast Fetch vouches for every document, so it cannot build on a run that may have set some aside.
            Some(old)
                if old.remote == remote
                    && (old.method == FetchMethod::Fast || method == FetchMethod::Standard) =>
            {
                old.seq
            }
            _ => {
                // In this order, a crash cannot leave a checkpoint over an emptied database.
                self.local.clear_checkpoint().await.map_err(FetchError::Local)?;
                self.local.reset().await.map_err(FetchError::Local)?;
                Seq::start()
            }
        };
        let mut checkpoint = Checkpoint { remote, method, seq, complete: false };
        self.local.save_checkpoint(&checkpoint).await.map_err(FetchError::Local)?;
        loop {
            let failure = self.source.transfer(&checkpoint).await.err();
            let durable = self.local.checkpoint().await.map_err(FetchError::Local)?;
            // The text tells only whether the transfer saved anything, not where either token stands.
            if let Some(durable) =
                durable.filter(|durable| durable.seq.as_since() != checkpoint.seq.as_since())
            {
                (checkpoint.seq, retries) = (durable.seq, Retries::default());
            }
            checkpoint.complete = failure.is_none();
            if let Some(failure) = failure {
                retries.pause(failure).await?;
            }
            // CouchDB accepts a sequence from a deleted database, and ends its open feeds without an error.
            if self.identity(&mut retries).await? != checkpoint.remote {
                return Err(FetchError::RemoteChanged);
            }
            if checkpoint.complete {
                return self.local.save_checkpoint(&checkpoint).await.map_err(FetchError::Local);
            }
        }
    }

    /// Marks this device as resolved, resumes reflection if asked, and clears the checkpoint, in that order.
    /// It refuses unless a download of this very remote has completed.
    pub async fn finalise(&self, reflection: Reflection) -> Result<(), FetchError> {
        let checkpoint = self.local.checkpoint().await.map_err(FetchError::Local)?;
        let checkpoint = checkpoint.filter(|checkpoint| checkpoint.complete).ok_or(FetchError::Incomplete)?;
        if self.identity(&mut Retries::default()).await? != checkpoint.remote {
            return Err(FetchError::RemoteChanged);
        }
        self.close(reflection).await
    }

    async fn close(&self, reflection: Reflection) -> Result<(), FetchError> {
        self.source.mark_resolved().await.map_err(FetchError::MarkResolved)?;
        if reflection == Reflection::Resume {
            self.local.resume_reflection().await.map_err(FetchError::Local)?;
        }
        self.local.clear_checkpoint().await.map_err(FetchError::Local)
    }

    async fn identity(&self, retries: &mut Retries) -> Result<String, FetchError> {
        loop {
            match self.source.identity().await {
                Ok(identity) => return Ok(identity),
                Err(failure) => retries.pause(failure).await?,
            }
        }
    }
}

#[derive(Default)]
struct Retries {
    failures: usize,
}

impl Retries {
    /// Waits before the next attempt, or gives up.
    async fn pause(&mut self, Failure { transient, retry_after, error }: Failure) -> Result<(), FetchError> {
        let scheduled = RETRY_SECONDS.get(self.failures).copied().map(Duration::from_secs);
        self.failures += 1;
        match scheduled.map(|scheduled| retry_after.unwrap_or(scheduled)) {
            Some(pause) if transient && pause <= LONGEST_PAUSE => {
                tracing::warn!("{error}; trying again in {} s", pause.as_secs());
                tokio::time::sleep(pause).await;
                Ok(())
            }
            _ => Err(FetchError::Transfer { attempts: self.failures, transient, source: error }),
        }
    }
}
