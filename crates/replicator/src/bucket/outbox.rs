//! What waits for a pack. Chunks wait for the metadata that names them, so that an edit makes one pack and not two.

use codec::Codec;
use datastructure::{Document, Entry, LocalDoc};
use journal::Journal;
use journal::pack::{self, Part};

use super::attachments::Origin;
use super::packs;
use crate::ports::Rejection;
use crate::task::blocking;
use crate::{Error, Session};

/// Official peers keep a hundred revisions of a branch.
const ANCESTORS: usize = 99;

#[derive(Default)]
pub(super) struct Outbox {
    waiting: Letters,
    /// The name of a pack that the bucket has.
    pub floor: String,
}

/// Documents that are ready for a pack.
#[derive(Default)]
pub(super) struct Letters {
    /// As the replica is to hold them.
    pub docs: Vec<LocalDoc>,
    /// One line for each of them, in order.
    parts: Vec<Part>,
}

/// It blocks.
pub(super) fn letters(codec: &Codec, docs: Vec<LocalDoc>) -> (Letters, Vec<Rejection>) {
    let (mut lines, mut accepted, mut rejections) = (Vec::new(), Vec::new(), Vec::new());
    for mut doc in docs {
        if let Entry::Chunk(chunk) = doc.body {
            doc = packs::chunk_document(codec, doc.id.into(), vec![chunk]);
        }
        match packs::line(Document { history: doc.history.truncated(ANCESTORS), ..doc.clone() }) {
            Ok(line) => {
                lines.push(line);
                accepted.push(doc);
            }
            Err(reason) => rejections.push(Rejection { id: doc.id, reason }),
        }
    }
    (Letters { docs: accepted, parts: pack::parts(lines.iter().map(String::as_str)) }, rejections)
}

impl Outbox {
    pub fn add(&mut self, Letters { docs, parts }: Letters) {
        self.waiting.docs.extend(docs);
        self.waiting.parts.extend(parts);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.parts.is_empty()
    }

    pub fn fills_a_pack(&self) -> bool {
        self.waiting.parts.iter().map(|part| part.bytes).sum::<usize>() >= pack::TARGET_BYTES
    }

    /// Stores one pack. A document leaves the outbox, and enters the replica, only once its own pack is stored.
    pub async fn send_one(&mut self, journal: &Journal, session: &Session) -> Result<(), Error> {
        let ((deflated, taken), codec) = (pack::fill(&self.waiting.parts), session.codec.clone());
        let sealed = blocking(move || codec.seal_pack(deflated)).await?;
        let stored = journal.append(&sealed, &self.floor).await?;
        drop(sealed);

        self.floor = stored.last().map_or(std::mem::take(&mut self.floor), |pack| pack.name.clone());
        let count: usize = self.waiting.parts.drain(..taken).map(|part| part.lines).sum();
        let (docs, session) = (self.waiting.docs.drain(..count).collect(), session.clone());
        Ok(blocking(move || session.take_in_pack(docs, &stored, Origin::Written)).await?)
    }
}
