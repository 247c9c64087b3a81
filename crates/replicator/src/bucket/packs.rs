//! Between decoded documents and packs.

use std::sync::Arc;

use codec::Codec;
use datastructure::{Chunk, ChunkId, Document, Entry, Family, History, LocalDoc};
use futures_util::future::try_join_all;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use journal::pack::{self, Damage, Record};
use journal::ports::Object;
use journal::{Journal, Survey};
use tokio::sync::Semaphore;

use super::milestone::id_proof;
use crate::member::CLEAR;
use crate::task::{blocking, overlapped, spawned};
use crate::{ControlDocs, RemoteError, Sample};

/// How much of the stored packs is downloaded ahead.
const AHEAD_BYTES: u32 = 8 << 20;
/// An open pack of notes takes ten times its stored size.
const OPENED_AHEAD: usize = 2;

/// What could be read of a pack.
#[derive(Default)]
pub(crate) struct Opened {
    pub docs: Vec<LocalDoc>,
    pub damage: Option<Damage>,
}

impl From<Damage> for Opened {
    fn from(damage: Damage) -> Self {
        Self { docs: Vec::new(), damage: Some(damage) }
    }
}

/// It blocks.
pub(crate) fn open(stored: Vec<u8>, codec: &Codec, salts: &[Vec<u8>]) -> Opened {
    let deflated = codec.open_pack(stored, salts).ok_or(Damage::Undecryptable);
    let records = match deflated.and_then(|deflated| pack::records(&deflated)) {
        Ok(records) => records,
        Err(damage) => return damage.into(),
    };
    let decode = |record| match record {
        Record::Chunk { id, data, literal } => {
            let readings = [Some(data), literal].into_iter().flatten();
            Some(chunk_document(codec, id, readings.map(|data| Chunk { data }).collect()))
        }
        // Nothing is ever collected in a bucket, so a chunk's tombstone means nothing here.
        Record::Document(doc) if matches!(doc.id.family(), Family::Control | Family::Metadata(_)) => {
            Some(CLEAR.decode_or_set_aside(doc).0)
        }
        Record::Document(_) => None,
    };
    let damage = (records.malformed > 0).then_some(Damage::Malformed(records.malformed));
    Opened { docs: records.readable.into_iter().filter_map(decode).collect(), damage }
}

/// A chunk as the replica holds it: the reading that fits its id, or else the first.
///
/// It has no revision in a bucket. The one that it gets here lets a piece that fits its id win over one that does not.
pub(super) fn chunk_document(codec: &Codec, id: ChunkId, mut readings: Vec<Chunk>) -> LocalDoc {
    let fitting = readings.iter().position(|chunk| codec.chunk_matches(&id, chunk));
    let history = if fitting.is_some() { fitting_history() } else { History::root([0; 16]) };
    let body = Entry::Chunk(readings.swap_remove(fitting.unwrap_or(0)));
    Document { id: id.into(), history, tombstone: false, body }
}

pub(super) fn fitting_history() -> History {
    History::root([0xFF; 16])
}

/// A document's line, or why it has none.
pub(super) fn line(doc: LocalDoc) -> Result<String, String> {
    let line = match &doc.body {
        Entry::Chunk(chunk) => pack::chunk_line(&doc.id.clone().into(), &chunk.data),
        _ if doc.id.family() == Family::Chunk => String::new(),
        _ => pack::document_line(&CLEAR.encode(doc).map_err(|error| error.to_string())?),
    };
    let fits = line.len() <= pack::LIMIT_BYTES - pack::TARGET_BYTES;
    if fits { Ok(line) } else { Err(format!("a document of {} bytes does not fit a pack", line.len())) }
}

/// Downloads and opens packs side by side, and gives them in order.
pub(super) fn read_all(
    journal: &Journal,
    packs: Vec<Object>,
    codec: Arc<Codec>,
    survey: &Survey,
) -> BoxStream<'static, Result<(Object, Opened), RemoteError>> {
    let (journal, salts) = (journal.clone(), Arc::new(survey.salts()));
    let ahead = Arc::new(Semaphore::new(AHEAD_BYTES as usize));
    let admitted = stream::iter(packs).then(move |pack| {
        let room = ahead.clone().acquire_many_owned(pack.size.min(AHEAD_BYTES.into()) as u32);
        async move { (pack, room.await) }
    });
    let downloads = admitted.map(move |(pack, room)| {
        let journal = journal.clone();
        async move { journal.read(&pack).await.map(|stored| (pack, stored, room)) }
    });
    let openings = overlapped(downloads).map(move |download| {
        let (codec, salts) = (codec.clone(), salts.clone());
        spawned(blocking(move || {
            let (pack, stored, _room) = download?;
            Ok((pack, stored.map_or_else(Opened::from, |stored| open(stored, &codec, &salts))))
        }))
    });
    openings.buffered(OPENED_AHEAD).boxed()
}

/// The oldest, the newest and the smallest pack, so that one damaged pack is not taken for a wrong secret.
pub(super) async fn sample(
    journal: &Journal,
    control: &ControlDocs,
    survey: &Survey,
) -> Result<Sample, RemoteError> {
    let packs = &survey.packs;
    let chosen = [packs.first(), packs.last(), packs.iter().min_by_key(|pack| pack.size)];
    let mut chosen: Vec<_> = chosen.into_iter().flatten().collect();
    chosen.sort_by_key(|pack| (pack.size, &pack.name));
    chosen.dedup();
    let packs = try_join_all(chosen.into_iter().map(|pack| journal.read(pack))).await?;
    let id_proof = control.milestone.as_ref().and_then(id_proof).map(str::to_owned);
    Ok(Sample::of_packs(packs.into_iter().flatten().collect(), survey.salts(), id_proof))
}
