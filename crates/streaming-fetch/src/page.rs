//! One page as a bounded pipeline: read, prepare, commit. Results and failures pass through it in feed order,
//! so a checkpoint cannot overtake a row.

use std::mem::take;

use datastructure::Seq;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::batch::Batch;
use crate::framing::{Frame, Frames, Terminator};
use crate::{Failure, FeedRequest, Stage, StreamingFetch};

/// With the two queues, the reader and the writer, at most seven batches are in memory.
pub(crate) const PREPARING: usize = 3;

enum Item<T> {
    Rows(T),
    End(Terminator),
}

type Raw = Result<Item<Vec<Vec<u8>>>, Failure>;
type Prepared = Result<Item<Batch>, Failure>;

impl StreamingFetch<'_> {
    /// Makes every row of a page durable and returns its terminator, which the caller has yet to checkpoint.
    pub(crate) async fn page(
        &self,
        request: &FeedRequest,
        committed: impl FnMut(u64, u64),
    ) -> Result<Terminator, Failure> {
        let frames = Frames::open(self.feed, request).await?;
        let (raw_in, raw_out) = mpsc::channel(1);
        let (prepared_in, prepared_out) = mpsc::channel(1);
        let supply = async {
            tokio::join!(self.read(frames, raw_in), self.prepare_all(raw_out, prepared_in));
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = supply => never,
            result = self.commit(prepared_out, committed) => result,
        }
    }

    async fn read(&self, mut frames: Frames, out: Sender<Raw>) -> Option<()> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let last = loop {
            match frames.next().await {
                Ok(Frame::Row(row)) => {
                    bytes += row.len();
                    rows.push(row);
                }
                Ok(Frame::End(terminator)) => break Ok(Item::End(terminator)),
                Err(failure) => break Err(failure),
            }
            if rows.len() >= self.options.batch_docs || bytes >= self.options.batch_bytes {
                bytes = 0;
                out.send(Ok(Item::Rows(take(&mut rows)))).await.ok()?;
            }
        };
        drop(frames);
        if !rows.is_empty() {
            out.send(Ok(Item::Rows(rows))).await.ok()?;
        }
        out.send(last).await.ok()
    }

    async fn prepare_all(&self, mut raw: Receiver<Raw>, out: Sender<Prepared>) {
        let prepare = |item: Raw| async move {
            Ok(match item? {
                Item::Rows(rows) => Item::Rows(self.prepare(rows).await?),
                Item::End(terminator) => Item::End(terminator),
            })
        };
        let mut prepared = stream::poll_fn(|context| raw.poll_recv(context)).map(prepare).buffered(PREPARING);
        while let Some(item) = prepared.next().await
            && out.send(item).await.is_ok()
        {}
    }

    async fn commit(
        &self,
        mut prepared: Receiver<Prepared>,
        mut committed: impl FnMut(u64, u64),
    ) -> Result<Terminator, Failure> {
        while let Some(item) = prepared.recv().await {
            let batch = match item? {
                Item::Rows(batch) => batch,
                Item::End(terminator) => return Ok(terminator),
            };
            let (rows, bytes) = (batch.rows, batch.bytes);
            self.store(batch).await?;
            committed(rows, bytes);
        }
        Err(Failure::transient("the changes feed ended before its last_seq"))
    }

    /// Writes a batch, inspects every result, and only then moves the checkpoint.
    pub(crate) async fn store(&self, batch: Batch) -> Result<(), Failure> {
        if !batch.docs.is_empty() {
            let written = self.writer.write(batch.docs).await;
            for result in written.map_err(|error| storage("could not store a batch").caused_by(error))? {
                let failure =
                    |error| storage("could not store the document").about(result.id).caused_by(error);
                result.outcome.map_err(failure)?;
            }
        }
        if let Some(seq) = &batch.seq { self.checkpoint(seq).await } else { Ok(()) }
    }

    pub(crate) async fn checkpoint(&self, seq: &Seq) -> Result<(), Failure> {
        let saved = self.writer.checkpoint(seq).await;
        saved.map_err(|error| storage("could not store the checkpoint").caused_by(error))
    }
}

fn storage(message: &'static str) -> Failure {
    Failure::terminal(Stage::Storage, message)
}
