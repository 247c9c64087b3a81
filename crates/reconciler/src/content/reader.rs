//! From metadata to bytes. Batches of chunks are downloaded while earlier ones are assembled.

use std::collections::HashSet;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datastructure::Metadata;
use derive_new::new;
use futures_util::{FutureExt, StreamExt, stream};
use replicator::Session;
use replicator::ports::Presence;
use replicator::task::{blocking, overlapped};
use tokio::sync::{Semaphore, mpsc};

use super::batching::{Batch, Part, batches};
use super::download::{ReadAhead, download, windows};
use super::pipeline::{Delivered, Fit, Pipeline};
use super::sink::{Checked, Collecting, Finished, Sink};
use crate::model::*;
use crate::ports::{Ledger, Vault};

/// How much content may wait in memory for its assembly. Only batches of very large chunks reach this limit.
const AHEAD_BYTES: u32 = 16 << 20;

type Files = Vec<Arc<Metadata>>;

/// Reads the content of versions. It changes nothing but the saved merge bases.
#[derive(Clone, new)]
pub(crate) struct Reader {
    session: Session,
    vault: Arc<dyn Vault>,
    /// The ledger that has the merge bases, or `None` if all content must come from the server.
    bases: Option<Arc<dyn Ledger>>,
    settings: Settings,
}

impl Reader {
    pub async fn read(&self, files: Files) -> Attempts<Vec<u8>> {
        let results = self.read_into(files, Collecting::<Vec<u8>>::default()).await?;
        Ok(results.into_iter().map(|result| Ok(result?.0)).collect())
    }

    pub async fn check(&self, files: Files) -> Attempts<Checked> {
        let results = self.read_into(files, Collecting::<io::Sink>::default()).await?;
        Ok(results.into_iter().map(|result| Ok(result?.1)).collect())
    }

    pub async fn digests(&self, files: Files) -> Attempts<Digest> {
        Ok(self.check(files).await?.into_iter().map(|checked| Ok(checked?.digest)).collect())
    }

    /// Fills in the missing digest of each file on the disk that has one of `sizes`, and so may have been moved.
    pub async fn with_digests(&self, mut files: Vec<Seen>, sizes: HashSet<u64>) -> Vec<Seen> {
        let vault = self.vault.clone();
        blocking(move || {
            for file in files.iter_mut().filter(|file| sizes.contains(&file.found.stat.size)) {
                file.digest = file.digest.or_else(|| vault.digest(&file.path).ok());
            }
            files
        })
        .await
    }

    /// Whether the file `new` on the disk has at least half of the text of the version `old`.
    pub async fn is_edited_copy(&self, old: &Arc<Metadata>, new: &Seen) -> Result<bool> {
        if !is_mergeable(old) || new.found.stat.size > MERGEABLE_BYTES {
            return Ok(false);
        }
        let Some(Ok(old)) = self.read(vec![old.clone()]).await?.pop() else { return Ok(false) };
        let (vault, path, mut new) = (self.vault.clone(), new.path.clone(), Vec::new());
        Ok(blocking(move || {
            let read = vault.open(&path).and_then(|file| file.take(MERGEABLE_BYTES).read_to_end(&mut new));
            read.is_ok() && is_mostly_in(&old, &new)
        })
        .await)
    }

    pub async fn read_into<S: Sink>(&self, files: Files, sink: S) -> Attempts<S::Output> {
        let mut all = Vec::with_capacity(files.len());
        self.assemble(files, sink, |finished, _| all.extend(finished)).await?;
        all.sort_by_key(|(index, _): &(usize, _)| *index);
        Ok(all.into_iter().map(|(_, result)| result).collect())
    }

    /// After each batch, calls `each` with the files that it finished and the number of bytes that it held.
    pub async fn assemble<S: Sink>(
        &self,
        files: Files,
        sink: S,
        mut each: impl FnMut(Finished<S::Output>, u64),
    ) -> Result<()> {
        let mut files: Vec<_> = files.into_iter().enumerate().collect();
        let mut pipeline = Pipeline::new(self.session.codec.clone(), self.bases.clone(), self.settings, sink);
        while !files.is_empty() {
            let this = self.clone();
            let wholes: Result<_, _> =
                blocking(move || files.into_iter().map(|file| this.whole(file)).collect()).await;
            pipeline = self.assemble_batches(batches(wholes?), pipeline, &mut each).await?;
            files = pipeline.retry_with_bom();
        }
        blocking(move || pipeline.save_bases(0)).await
    }

    async fn assemble_batches<S: Sink>(
        &self,
        batches: Vec<Batch>,
        mut pipeline: Pipeline<S>,
        each: &mut impl FnMut(Finished<S::Output>, u64),
    ) -> Result<Pipeline<S>> {
        let (sender, mut receiver) = mpsc::channel(1);
        let reading_ahead = async move {
            let files = batches.iter().flatten().filter(|part| part.children.start == 0).count();
            for window in windows(batches) {
                let spooled = match self.session.all_chunks && self.bases.is_some() {
                    true => None,
                    false => ReadAhead::download(&self.session, &*self.vault, &window, files).await?,
                };
                // The receiver is gone only if assembling has failed, which ends this too.
                let _ = sender.send(window.into_iter().zip(std::iter::repeat(spooled))).await;
            }
            Ok::<_, Error>(())
        };
        let ahead = Arc::new(Semaphore::new(AHEAD_BYTES as usize));
        let windows = stream::poll_fn(move |context| receiver.poll_recv(context));
        let admitted = windows.flat_map(stream::iter).then(move |(batch, spooled): (Batch, _)| {
            let bytes = batch.iter().map(Part::bytes).fold(0, u64::saturating_add).min(AHEAD_BYTES.into());
            ahead.clone().acquire_many_owned(bytes as u32).map(move |room| (batch, spooled, room))
        });
        let (session, last_failed) = (self.session.clone(), pipeline.last_failed.clone());
        let mut downloads =
            overlapped(
                admitted.map(move |(batch, spooled, room)| {
                    let (session, failed) = (session.clone(), last_failed.load(Ordering::Relaxed));
                    let is_wanted = batch.iter().any(|part| part.index != failed);
                    async move {
                        (pieces(&session, if is_wanted { &batch } else { &[] }, spooled).await, batch, room)
                    }
                }),
            );
        let assembling = async move {
            while let Some((pieces, batch, _room)) = downloads.next().await {
                let result;
                (result, pipeline) =
                    blocking(move || (pieces.and_then(|pieces| pipeline.feed(batch, pieces)), pipeline))
                        .await;
                let (finished, bytes) = result?;
                each(finished, bytes);
            }
            Ok::<_, Error>(pipeline)
        };
        // Windows that arrived before a failure are still assembled.
        let (read_ahead, pipeline) = tokio::try_join!(reading_ahead.map(Ok), assembling)?;
        read_ahead.map(|()| pipeline)
    }

    fn whole(&self, (index, file): (usize, Arc<Metadata>)) -> Result<Part> {
        let is_local = match &self.bases {
            Some(ledger) if is_mergeable(&file) => ledger.has_base(ContentKey::of(&file))?,
            _ => false,
        };
        Ok(Part { index, children: 0..file.children.len(), file, is_local })
    }
}

/// The chunks that `batch` needs, in order: from the spool where they were read ahead, and otherwise downloaded.
async fn pieces(session: &Session, batch: &[Part], ahead: Option<Arc<ReadAhead>>) -> Result<Vec<Delivered>> {
    let ids: Arc<[_]> = batch.iter().flat_map(Part::chunks).cloned().collect();
    let spooled = match (ahead, ids.clone()) {
        (Some(ahead), ids) => {
            blocking(move || ids.iter().map(|id| ahead.chunk(id)).collect::<io::Result<_>>()).await?
        }
        (None, _) => vec![None; ids.len()],
    };
    let wanted: Vec<_> =
        ids.iter().zip(&spooled).filter(|(_, chunk)| chunk.is_none()).map(|(id, _)| id.clone()).collect();
    let mut downloaded = download(session, &wanted).await?.into_iter();
    let pieces = ids.iter().zip(spooled).map(|(id, spooled)| {
        let chunk = match spooled {
            Some(chunk) => Arc::new(chunk),
            None => downloaded.next().unwrap_or_else(|| Err(Cause::MissingChunk(id.clone())))?,
        };
        Ok((if session.codec.chunk_matches(id, &chunk) { Fit::Own } else { Fit::Foreign }, chunk))
    });
    let mut pieces: Vec<_> = pieces.collect();
    // Without encryption a swap is not worth finding: whoever can swap chunks can also write any.
    if session.codec.format().encrypt {
        find_swaps(session, &mut pieces).await?;
    }
    Ok(pieces)
}

/// Finds the pieces whose content belongs to another chunk of this database.
async fn find_swaps(session: &Session, pieces: &mut [Delivered]) -> Result<()> {
    let strays: Vec<_> = pieces.iter_mut().flatten().filter(|(fit, _)| *fit == Fit::Foreign).collect();
    let ids: Vec<_> = strays.iter().map(|(_, chunk)| session.codec.chunk_id(chunk).into()).collect();
    let presences = session.lookup_all(&ids).await?;
    for (((fit, _), id), presence) in strays.into_iter().zip(ids).zip(presences) {
        if presence != Presence::Absent || session.replica.chunk(&id.into())?.is_some() {
            *fit = Fit::Another;
        }
    }
    Ok(())
}

/// Whether at least half of the text of `old` is in `new`, in whole lines.
fn is_mostly_in(old: &[u8], new: &[u8]) -> bool {
    let lines = |text| <[u8]>::split(text, |byte| *byte == b'\n');
    let new: HashSet<_> = lines(new).collect();
    let shared: usize = lines(old).filter(|line| new.contains(line)).map(<[u8]>::len).sum();
    shared > 0 && shared * 2 >= lines(old).map(<[u8]>::len).sum()
}

#[cfg(test)]
mod tests {
    use super::is_mostly_in;

    #[test]
    fn an_edited_note_has_half_of_its_old_text() {
        assert!(is_mostly_in(b"first\nsecond\n", b"second\nand much more than there was\n"));
        assert!(!is_mostly_in(b"first\nsecond\n", b"first\n"));
        assert!(!is_mostly_in(b"\n\n", b"\n\ntext\n"));
    }
}
