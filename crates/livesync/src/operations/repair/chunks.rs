use std::collections::HashSet;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use codec::{Codec, Piece, Secrets};
use datastructure::{ChunkId, DocId, Entry, Metadata, SyncParameters};
use reconciler::Round;
use replicator::Exported;

use crate::Error;
use crate::backup::Reader;

/// Pieces are pushed in batches of about this size.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_PIECES: usize = 200;

/// Pushes the first sound copy of each wanted chunk.
pub(super) struct ChunkRepair<'a> {
    round: &'a Round,
    pub wanted: HashSet<ChunkId>,
    batch: Vec<Piece>,
}

impl<'a> ChunkRepair<'a> {
    pub fn new(round: &'a Round, wanted: HashSet<ChunkId>) -> Self {
        Self { round, wanted, batch: Vec::new() }
    }

    pub async fn offer_content(
        &mut self,
        file: &Metadata,
        size: u64,
        source: impl Read + Send,
    ) -> Result<(), Error> {
        let codec = self.round.session().codec.clone();
        for piece in codec.split(&file.path, size, source).flatten() {
            self.offer(piece).await?;
        }
        Ok(())
    }

    /// The backup may be from before a rebuild, and then has a salt of its own.
    pub async fn offer_backup(&mut self, backup: &Path, secrets: Secrets) -> Result<(), Error> {
        let mut codec = self.round.session().codec.clone();
        for item in Reader::open(backup)? {
            match item? {
                Exported::Local(doc) if doc.get("_id") == Some(&DocId::SYNC_PARAMETERS.into()) => {
                    let parameters = serde_json::from_value::<SyncParameters>(doc.into()).ok();
                    let salt = parameters.as_ref().map(|parameters| parameters.salt.as_str());
                    codec = Codec::new(codec.format().clone(), secrets.clone(), salt).map_or(codec, Arc::new);
                }
                Exported::Leaf(doc) if self.wanted.contains(doc.id.as_str()) => {
                    let id = ChunkId::from(doc.id.clone());
                    if let Ok(Entry::Chunk(chunk)) = codec.decode(doc).map(|doc| doc.body)
                        && codec.chunk_matches(&id, &chunk)
                    {
                        self.offer(Piece { id, chunk }).await?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub async fn offer(&mut self, piece: Piece) -> Result<(), Error> {
        self.batch.extend(self.wanted.remove(&piece.id).then_some(piece));
        let bytes: usize = self.batch.iter().map(|piece| piece.chunk.data.len()).sum();
        if self.batch.len() >= BATCH_PIECES || bytes >= BATCH_BYTES { self.push().await } else { Ok(()) }
    }

    /// A chunk that the server refuses shows when the file is checked again.
    pub async fn push(&mut self) -> Result<(), Error> {
        if !self.batch.is_empty() {
            self.round.session().repair_chunks(std::mem::take(&mut self.batch)).await?;
        }
        Ok(())
    }
}
