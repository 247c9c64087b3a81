//! Reading one peer's feed into the replica.

use std::collections::HashSet;
use std::sync::Arc;

use datastructure::{DocId, Family, LocalDoc};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::checkpoint::Checkpoint;
use super::guest::Guest;
use super::ports::CallError;
use super::wire::{self, BulkGet, Change, Fetched, Page, Wanted, raw};
use super::{Home, Shared};
use crate::member::CLEAR;
use crate::ports::Replica;
use crate::task::{blocking, overlapped};
use crate::{Error, StorageError};

const PAGE_ROWS: usize = 4_000;
/// Of one request. Several are in flight.
const BATCH_BYTES: u64 = 512 << 10;
/// What a revision takes on the wire beside its body.
const OVERHEAD_BYTES: u64 = 250;
/// Official peers tell no sizes. This makes batches as large as their own.
const GUESSED_BYTES: u64 = BATCH_BYTES / 32;
/// Metadata waits for the end of the pull, or until there is this much. A round then sees a move whole, and a file
/// together with chunks that an official peer lists after it.
const HELD_BYTES: usize = 4 << 20;
/// How many earlier revisions of a file come along. A merge may need them when their holder is gone.
const ANCESTORS: usize = 10;

/// The revisions that one request asks for. The leaves of a document are never parted.
#[derive(Default)]
struct Batch {
    wanted: Vec<Wanted>,
    /// Set in the last batch of a page.
    last_seq: Option<u64>,
}

#[derive(Default)]
struct Received {
    chunks: Vec<LocalDoc>,
    metadata: Vec<LocalDoc>,
    /// An estimate for `metadata`.
    bytes: usize,
    /// A document of which a listed revision did not come.
    lacking: Option<DocId>,
    last_seq: Option<u64>,
}

impl Shared {
    /// Stores all that `guest` has and the replica lacks, as one finite replication. `progress` gets the number of
    /// revisions so far.
    pub(super) async fn pull(
        &self,
        guest: &Arc<Guest>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<(), Error> {
        let _turn = guest.pulling.lock().await;
        guest.standing.lock().has_announced = false;
        let outcome = async {
            let (home, info) = (self.home()?, self.admit(guest).await?);
            guest.standing.lock().is_visiting = info.visiting == Some(true);
            guest.standing.lock().is_official = info.visiting.is_none();
            let _finite = home.activity.finite_replication();
            self.read_feed(guest, Checkpoint::open(home, guest, &info.db_name).await?, progress).await?;
            self.note_exchange()?;
            Ok::<_, Error>(info.update_seq)
        };
        let outcome = outcome.await;
        {
            let mut standing = guest.standing.lock();
            standing.pulled_at = outcome.as_ref().ok().copied();
            standing.pull_failure = outcome.as_ref().err().map(Error::to_string);
        }
        self.changed.send_replace(());
        outcome.map(drop)
    }

    async fn read_feed(
        &self,
        guest: &Arc<Guest>,
        mut checkpoint: Checkpoint<'_>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<(), Error> {
        let home = self.home()?;
        let replica = &home.member.replica;
        let pages = stream::try_unfold(Some(checkpoint.since()), |since| next_page(guest, replica, since));
        let batches = pages.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten();
        let mut answers = overlapped(batches.map(|batch: Result<Batch, Error>| {
            let (guest, replica) = (guest.clone(), replica.clone());
            async move { receive(&guest, replica, batch?).await }
        }));

        let (mut held, mut held_bytes, mut lacking, mut done) = (Vec::new(), 0, None, 0);
        let (mut complete_to, mut has_chunks) = (checkpoint.since(), false);
        while let Some(received) = answers.try_next().await? {
            done += (received.chunks.len() + received.metadata.len()) as u64;
            has_chunks |= !received.chunks.is_empty();
            self.store(home, guest, received.chunks).await?;
            held.extend(received.metadata);
            (held_bytes, lacking) = (held_bytes + received.bytes, lacking.or(received.lacking));
            // What follows a revision that did not come is still stored, but the checkpoint stays before it.
            complete_to = received.last_seq.filter(|_| lacking.is_none()).unwrap_or(complete_to);
            if held_bytes >= HELD_BYTES {
                held_bytes = 0;
                self.store(home, guest, std::mem::take(&mut held)).await?;
            }
            if held.is_empty() {
                checkpoint.advance(complete_to).await?;
            }
            progress(done);
        }
        if has_chunks && held.is_empty() {
            // A file may have been waiting for them.
            self.announce_arrival();
        }
        self.store(home, guest, held).await?;
        checkpoint.advance(complete_to).await?;
        lacking.map_or(Ok(()), |id| {
            Err(guest.lost(&format!("it lists a revision of {id}, but does not send it")).into())
        })
    }

    async fn store(&self, home: &Home, from: &Guest, docs: Vec<LocalDoc>) -> Result<(), StorageError> {
        let Some(first) = docs.first() else { return Ok(()) };
        let is_metadata = first.id.family() != Family::Chunk;
        let (replica, chunks) = (home.member.replica.clone(), home.chunks.clone());
        let stored = blocking(move || replica.put(&docs).map(|()| chunks.announce(&docs))).await;
        self.note_news(Some(from));
        if is_metadata {
            self.announce_arrival();
        }
        stored
    }

    fn announce_arrival(&self) {
        self.arrived.notify_one();
        self.wake_guests();
    }
}

/// The requests for the page after `since`, and where the next page starts, if there is one.
async fn next_page(
    guest: &Guest,
    replica: &Arc<dyn Replica>,
    since: Option<u64>,
) -> Result<Option<(Vec<Batch>, Option<u64>)>, Error> {
    let Some(since) = since else { return Ok(None) };
    let start = if since == 0 { Value::from("") } else { since.into() };
    let request = json!({ "since": start, "style": "all_docs", "limit": PAGE_ROWS });
    let Page { results, last_seq, is_last } = guest.call(wire::CHANGES, vec![raw(&request)]).await?;
    if results.is_empty() {
        return Ok(None);
    }
    if last_seq <= since {
        return Err(guest.unusable(&"its feed does not advance").into());
    }
    let replica = replica.clone();
    let mut batches = blocking(move || batches(&*replica, results)).await?;
    batches.last_mut().into_iter().for_each(|batch| batch.last_seq = Some(last_seq));
    Ok(Some((batches, (!is_last).then_some(last_seq))))
}

/// At least one batch, which may be empty.
fn batches(replica: &dyn Replica, rows: Vec<Change>) -> Result<Vec<Batch>, StorageError> {
    let (mut batches, mut open, mut filled) = (Vec::new(), Batch::default(), 0_u64);
    for Change { id, changes, deleted, bytes, .. } in rows {
        let mut revs: Vec<_> = changes.into_iter().map(|leaf| leaf.rev).collect();
        match id.family() {
            // Nothing is collected among peers, so the tombstone that a server gave a chunk means nothing here.
            Family::Chunk if !deleted => {
                // Writers give the same content different first revisions. Only a repair has a later one.
                let held = replica.winner(&id)?.map_or(0, |(rev, _)| rev.generation());
                revs.retain(|rev| rev.generation() > held);
            }
            Family::Control | Family::Metadata(_) => revs = replica.unknown(&id, revs)?,
            Family::Chunk | Family::Design | Family::Local => continue,
        }
        if revs.is_empty() {
            continue;
        }
        let size = bytes.map_or(GUESSED_BYTES, |bytes| bytes.saturating_add(OVERHEAD_BYTES));
        if filled > 0 && filled.saturating_add(size) > BATCH_BYTES {
            batches.push(std::mem::take(&mut open));
            filled = 0;
        }
        filled = filled.saturating_add(size);
        open.wanted.extend(revs.into_iter().map(|rev| Wanted { id: id.clone(), rev: Some(rev) }));
    }
    batches.push(open);
    Ok(batches)
}

async fn receive(guest: &Guest, replica: Arc<dyn Replica>, batch: Batch) -> Result<Received, Error> {
    let (mut docs, lacking) = fetch(guest, batch.wanted).await?;
    let mut metadata: Vec<_> = docs.extract_if(.., |doc| doc.id.family() != Family::Chunk).collect();
    docs.retain(|chunk| !chunk.tombstone);
    // A merge and the tombstone of its other side must not be seen apart.
    metadata.retain(|doc| !lacking.contains(&doc.id));

    let (mut earlier, mut seen) = (Vec::new(), HashSet::new());
    for doc in metadata.iter().filter(|doc| doc.rev().generation() > 1) {
        let unknown = replica.unknown(&doc.id, doc.history.revs().skip(1).take(ANCESTORS).collect())?;
        let unknown = unknown.into_iter().filter(|rev| seen.insert((doc.id.clone(), rev.clone())));
        earlier.extend(unknown.map(|rev| Wanted { id: doc.id.clone(), rev: Some(rev) }));
    }
    // The peer may have compacted them away. They follow the leaves, so that none is ever taken for one.
    metadata.extend(fetch(guest, earlier).await?.0);

    let size = |doc: &LocalDoc| doc.body.as_file().map_or(0, |file| 60 * file.children.len());
    let bytes = metadata.iter().map(|doc| 400 + size(doc) + 40 * doc.history.revs().count()).sum();
    Ok(Received {
        chunks: docs,
        metadata,
        bytes,
        lacking: lacking.into_iter().min(),
        last_seq: batch.last_seq,
    })
}

/// Those of the revisions that the peer sends, and the documents of the others.
async fn fetch(guest: &Guest, wanted: Vec<Wanted>) -> Result<(Vec<LocalDoc>, HashSet<DocId>), Error> {
    let mut open: HashSet<_> = wanted.iter().map(|Wanted { id, rev }| (id.clone(), rev.clone())).collect();
    let (mut docs, mut requests) = (Vec::new(), vec![wanted]);
    while let Some(wanted) = requests.pop().filter(|wanted| !wanted.is_empty()) {
        let mut request = BulkGet { docs: wanted, revs: true };
        match guest.try_call(wire::BULK_GET, vec![raw(&request)]).await {
            Err(CallError::TooLarge) if request.docs.len() > 1 => {
                let second = request.docs.split_off(request.docs.len() / 2);
                requests.extend([second, request.docs]);
            }
            answer => {
                let fetched: Fetched =
                    guest.parse(wire::BULK_GET, answer.map_err(|error| guest.lost(&error))?)?;
                let asked =
                    fetched.into_docs().filter(|doc| open.remove(&(doc.id.clone(), Some(doc.rev().clone()))));
                docs.extend(asked.map(|doc| CLEAR.decode_or_set_aside(doc).0));
            }
        }
    }
    Ok((docs, open.into_iter().map(|(id, _)| id).collect()))
}
