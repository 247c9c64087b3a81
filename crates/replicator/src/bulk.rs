//! Reading many documents of unknown size, in overlapping requests that each hold about the same bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datastructure::{DocId, Family, RemoteDoc};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::ports::{Presence, Wanted};
use crate::task::{blocking, overlapped};
use crate::{Error, RemoteError, Session};

const BATCH_DOCS: usize = 1_000;
const BATCH_BYTES: usize = 1 << 20;

/// How many documents fit in a request, as learnt from the answers so far.
pub(crate) struct BatchSizes {
    chunks: AtomicUsize,
    others: AtomicUsize,
}

impl Default for BatchSizes {
    /// Nothing tells a chunk's size beforehand, so batches of them start small.
    fn default() -> Self {
        Self { chunks: 16.into(), others: 500.into() }
    }
}

impl BatchSizes {
    fn of(&self, id: &DocId) -> &AtomicUsize {
        if id.family() == Family::Chunk { &self.chunks } else { &self.others }
    }
}

impl Session {
    /// What the server holds under each of any number of ids, in order.
    pub async fn lookup_all(&self, ids: &[DocId]) -> Result<Vec<Presence>, Error> {
        let batches: Vec<_> = ids.chunks(BATCH_DOCS).map(<[DocId]>::to_vec).collect();
        let remote = self.remote.clone();
        let answers = overlapped(stream::iter(batches).map(move |ids| {
            let remote = remote.clone();
            async move { remote.lookup(&ids).await }
        }));
        Ok(answers.try_concat().await?)
    }

    /// Fetches revisions with their ancestry, and hands them to `each` on blocking threads, in no order. The leaves
    /// of one document come together.
    pub async fn fetch_each<E: From<Error> + Send + 'static>(
        &self,
        wanted: Vec<(DocId, Wanted)>,
        each: impl Fn(Vec<RemoteDoc>) -> Result<(), E> + Send + Sync + 'static,
    ) -> Result<(), E> {
        let (mut wanted, each) = (wanted.into_iter().peekable(), Arc::new(each));
        let jobs = std::iter::from_fn(|| {
            let count = self.shared.batch_sizes.of(&wanted.peek()?.0).load(Ordering::Relaxed);
            Some(self.clone().fetch_batch(wanted.by_ref().take(count).collect(), each.clone()))
        });
        let mut results = overlapped(stream::iter(jobs));
        while let Some(result) = results.next().await {
            result?;
        }
        Ok(())
    }

    async fn fetch_batch<E: From<Error> + Send + 'static>(
        self,
        batch: Vec<(DocId, Wanted)>,
        each: Arc<impl Fn(Vec<RemoteDoc>) -> Result<(), E> + Send + Sync + 'static>,
    ) -> Result<(), E> {
        let mut parts = vec![batch];
        while let Some(mut part) = parts.pop() {
            let size = self.shared.batch_sizes.of(&part[0].0);
            let docs = match self.remote.fetch(&part, true).await {
                Err(RemoteError::TooLarge) if part.len() > 1 => {
                    size.store(part.len() / 2, Ordering::Relaxed);
                    parts.extend([part.split_off(part.len() / 2), part]);
                    continue;
                }
                docs => docs.map_err(Error::from)?,
            };
            let texts = docs.iter().flat_map(|doc| doc.body.0.values()).filter_map(|value| value.as_str());
            let fitting = BATCH_BYTES * part.len() / texts.map(str::len).sum::<usize>().max(1);
            let grown = size.load(Ordering::Relaxed).max(part.len() * 4);
            size.store(fitting.clamp(1, BATCH_DOCS).min(grown), Ordering::Relaxed);
            let each = each.clone();
            blocking(move || each(docs)).await?;
        }
        Ok(())
    }
}
