//! What waits for a pack. Chunks wait for the metadata that names them, so that an edit makes one pack and not two.

use std::collections::HashSet;
use std::sync::Arc;

use codec::Codec;
use datastructure::{DocId, Document, Entry, Family, LocalDoc};
use journal::{Journal, pack};

use super::attachments::Origin;
use super::packs;
use crate::ports::Rejection;
use crate::task::blocking;
use crate::{Error, Session};

/// Official peers keep a hundred revisions of a branch.
const ANCESTORS: usize = 99;

/// A line, and its document as the replica is to hold it.
pub(super) type Letter = (String, LocalDoc);

#[derive(Default)]
pub(super) struct Outbox {
    letters: Vec<Arc<Letter>>,
    chunks: HashSet<DocId>,
    /// The name of a pack that the bucket has.
    pub floor: String,
}

/// It blocks.
pub(super) fn letters(codec: &Codec, docs: Vec<LocalDoc>) -> (Vec<Letter>, Vec<Rejection>) {
    let (mut letters, mut rejections) = (Vec::new(), Vec::new());
    for mut doc in docs {
        if let Entry::Chunk(chunk) = doc.body {
            doc = packs::chunk_document(codec, doc.id.into(), vec![chunk]);
        }
        match packs::line(Document { history: doc.history.truncated(ANCESTORS), ..doc.clone() }) {
            Ok(line) => letters.push((line, doc)),
            Err(reason) => rejections.push(Rejection { id: doc.id, reason }),
        }
    }
    (letters, rejections)
}

impl Outbox {
    pub fn add(&mut self, letters: Vec<Letter>) {
        let is_new =
            |(_, doc): &Letter| doc.id.family() != Family::Chunk || self.chunks.insert(doc.id.clone());
        self.letters.extend(letters.into_iter().filter(is_new).map(Arc::new));
    }

    pub fn is_empty(&self) -> bool {
        self.letters.is_empty()
    }

    pub fn fills_a_pack(&self) -> bool {
        self.letters.iter().map(|letter| letter.0.len()).sum::<usize>() >= pack::TARGET_BYTES
    }

    /// Stores one pack. A letter leaves the outbox, and enters the replica, only once its own pack is stored.
    pub async fn send_one(&mut self, journal: &Journal, session: &Session) -> Result<(), Error> {
        let count = packs::count_for_one_pack(self.letters.iter().map(|letter| &letter.0));
        let (batch, codec) = (self.letters[..count].to_vec(), session.codec.clone());
        let sealed =
            blocking(move || codec.seal_pack(pack::deflate(batch.iter().map(|letter| &letter.0[..]))))
                .await?;
        let stored = journal.append(&sealed, &self.floor).await?;
        drop(sealed);

        self.floor = stored.last().map_or(std::mem::take(&mut self.floor), |pack| pack.name.clone());
        let docs: Vec<_> = self.letters.drain(..count).map(|letter| Arc::unwrap_or_clone(letter).1).collect();
        docs.iter().for_each(|doc| _ = self.chunks.remove(&doc.id));
        let session = session.clone();
        Ok(blocking(move || session.take_in_pack(docs, &stored, Origin::Written)).await?)
    }
}
