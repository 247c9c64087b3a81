//! Not holding each attachment twice.
//!
//! A large chunk gets a child revision that only names its pack. The chunk can be read until the store is next
//! compacted, which frees the bodies of ancestors. After that, its pack is fetched again.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use chunk_delivery::ports::{BoxError, RemoteSource, Verdict};
use datastructure::{Chunk, ChunkId, Document, Entry, Fields, History, LocalDoc};
use journal::Journal;
use journal::ports::Object;
use xxhash_rust::xxh3::xxh3_128;

use super::packs;
use crate::ports::Replica;
use crate::task::blocking;
use crate::{Error, Member, Session, StorageError};

/// The pieces of notes are smaller, and merges and history need them often.
const LARGE_BYTES: usize = 8 << 10;
const PACK: &str = "pack";
/// Follows the ETag of a pack whose large chunks were not kept.
const IN_PART: &str = " in part";

/// Where the documents of a pack have come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The bucket. The files are still to be written from its chunks.
    Read,
    /// This vault.
    Written,
}

impl Session {
    /// Stores documents, and then notes that `packs`, which each hold them all, have been applied. It blocks.
    pub(super) fn take_in_pack(
        &self,
        mut docs: Vec<LocalDoc>,
        packs: &[Object],
        origin: Origin,
    ) -> Result<(), StorageError> {
        let mut suffix = "";
        if let Some(pack) = packs.last().filter(|_| !self.keeps_attachments) {
            let large: Vec<_> = docs.extract_if(.., |doc| is_large(doc)).collect();
            suffix = if large.is_empty() { "" } else { IN_PART };
            let pointers: Vec<_> = large.iter().map(|doc| pointer(doc, &pack.name)).collect();
            if origin == Origin::Read {
                self.chunks.announce(&large);
                keep_for_now(&*self.replica, large)?;
            }
            self.replica.put(&pointers)?;
        }
        self.store(docs)?;
        packs.iter().try_for_each(|pack| self.replica.add_pack(&pack.name, &[&pack.etag, suffix].concat()))
    }

    /// Whether `note`, from [`Replica::packs`], says that this pack needs no reading.
    pub(super) fn has_applied(&self, pack: &Object, note: Option<&String>) -> bool {
        let rest = note.and_then(|note| note.strip_prefix(&pack.etag));
        rest == Some("") || (rest == Some(IN_PART) && !self.keeps_attachments)
    }
}

fn is_large(doc: &LocalDoc) -> bool {
    matches!(&doc.body, Entry::Chunk(chunk) if chunk.data.len() >= LARGE_BYTES)
        && doc.history == packs::fitting_history()
}

/// Not the revision of a chunk that is kept, which must stay a leaf.
fn passing_history() -> History {
    History::root([0xFE; 16])
}

fn pointer(chunk: &LocalDoc, pack: &str) -> LocalDoc {
    let history = passing_history().child(xxh3_128(pack.as_bytes()).to_be_bytes());
    let body = Entry::Other(Fields::from_iter([(PACK.to_owned(), pack.into())]));
    Document { id: chunk.id.clone(), history, tombstone: false, body }
}

fn keep_for_now(replica: &dyn Replica, mut large: Vec<LocalDoc>) -> Result<(), StorageError> {
    large.iter_mut().for_each(|doc| doc.history = passing_history());
    let size = |doc: &LocalDoc| if let Entry::Chunk(chunk) = &doc.body { chunk.data.len() as u64 } else { 0 };
    replica.add_spare_bytes(large.iter().map(size).sum())?;
    replica.put(&large)
}

/// Fetches packs again, for the chunks that the replica has let go. It asks the bucket for no other.
pub(super) struct Refetch {
    pub journal: Journal,
    pub member: Arc<Member>,
    /// The requests for one file's chunks mostly need the same pack.
    pub turn: tokio::sync::Mutex<()>,
}

impl Refetch {
    async fn chunks(&self, ids: &[ChunkId]) -> Result<Vec<Option<Chunk>>, Error> {
        let (_turn, replica) = (self.turn.lock().await, &self.member.replica);
        let (mut fetched, mut found, mut salts) = (Vec::new(), HashMap::new(), None);
        for id in ids {
            found.extend(replica.chunk(id)?.map(|chunk| (id.clone(), chunk)));
            let tree = replica.tree(&id.clone().into())?;
            let names = tree.leaves().into_iter().filter_map(|leaf| match &leaf.body {
                Some(Entry::Other(fields)) => fields.get(PACK)?.as_str().map(str::to_owned),
                _ => None,
            });
            for name in Vec::from_iter(names) {
                if found.contains_key(id) || fetched.contains(&name) {
                    continue;
                }
                let salts = match &salts {
                    Some(salts) => salts,
                    None => salts.insert(self.journal.salts().await?),
                };
                found.extend(self.fetch_pack(&name, salts.clone(), ids.to_vec()).await?);
                fetched.push(name);
            }
        }
        Ok(ids.iter().map(|id| found.remove(id)).collect())
    }

    /// Puts the pack's large chunks back, and returns those that are `wanted`.
    async fn fetch_pack(
        &self,
        name: &str,
        salts: Vec<Vec<u8>>,
        wanted: Vec<ChunkId>,
    ) -> Result<Vec<(ChunkId, Chunk)>, Error> {
        let Some(stored) = self.journal.object(name).await? else { return Ok(Vec::new()) };
        let (codec, replica) = (self.member.codec(&self.member.membership()?)?, self.member.replica.clone());
        blocking(move || {
            let mut large = packs::open(stored, &codec, &salts).docs;
            large.retain(is_large);
            let found = large.iter().filter_map(|doc| match (ChunkId::from(doc.id.clone()), &doc.body) {
                (id, Entry::Chunk(chunk)) if wanted.contains(&id) => Some((id, chunk.clone())),
                _ => None,
            });
            let found = found.collect();
            keep_for_now(&*replica, large)?;
            Ok(found)
        })
        .await
    }
}

#[async_trait]
impl RemoteSource for Refetch {
    async fn fetch(&self, ids: &[ChunkId]) -> Result<Vec<Verdict>, BoxError> {
        let found = |chunk| Verdict::Found { history: packs::fitting_history(), chunk };
        let chunks = self.chunks(ids).await.map_err(Error::into_delivery)?;
        Ok(chunks.into_iter().map(|chunk| chunk.map_or(Verdict::Absent, found)).collect())
    }
}
