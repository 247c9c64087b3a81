//! Publishing: chunks first, then the metadata that names them.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use codec::Piece;
use datastructure::{ChunkId, DocId, Document, Entry, History, LocalDoc};
use futures_util::{StreamExt, stream};
use xxhash_rust::xxh3::xxh3_128;

use crate::ports::{Presence, Rejection};
use crate::task::{blocking, overlapped};
use crate::{Access, Error, RemoteError, Session};

const LOOKUP_IDS: usize = 1_000;

impl Session {
    /// Makes each piece live on the server, except those returned as rejected.
    ///
    /// It asks the server every time: a chunk that was sent once may have been collected since, and sending its
    /// first revision again would leave it dead without an error.
    pub async fn push_chunks(&self, pieces: Vec<Piece>) -> Result<Vec<Rejection>, Error> {
        let ids: Vec<DocId> = pieces.iter().map(|piece| piece.id.clone().into()).collect();
        let presences = self.remote.lookup(&ids).await?;
        self.send_chunks(pieces.into_iter().zip(presences)).await
    }

    /// As [`Self::push_chunks`] without the question, where [`Self::began_without_chunks`] answers it. Pull
    /// afterwards, to learn of any that were collected meanwhile.
    pub async fn push_new_chunks(&self, pieces: Vec<Piece>) -> Result<Vec<Rejection>, Error> {
        self.send_chunks(pieces.into_iter().map(|piece| (piece, Presence::Absent))).await
    }

    /// Whether the handshake found nothing but control documents.
    pub fn began_without_chunks(&self) -> bool {
        self.survey.info.tombstones == 0 && self.survey.info.documents <= 2
    }

    /// Those of `ids` that are dead or absent on the server.
    pub async fn missing_chunks(
        &self,
        ids: impl IntoIterator<Item = ChunkId>,
    ) -> Result<Vec<ChunkId>, Error> {
        let ids: Vec<DocId> = ids.into_iter().map(DocId::from).collect();
        let batches: Vec<_> = ids.chunks(LOOKUP_IDS).map(<[DocId]>::to_vec).collect();
        let remote = self.remote.clone();
        let mut answers = overlapped(stream::iter(batches).map(move |ids| {
            let remote = remote.clone();
            async move { remote.lookup(&ids).await }
        }));
        let mut presences = Vec::with_capacity(ids.len());
        while let Some(answer) = answers.next().await {
            presences.extend(answer?);
        }
        let missing = ids.into_iter().zip(presences).filter(|(_, presence)| *presence != Presence::Live);
        Ok(missing.map(|(id, _)| id.into()).collect())
    }

    /// Stores revisions on the server, then in the replica. The chunks that they name must be live already.
    pub async fn publish(&self, docs: Vec<LocalDoc>) -> Result<Vec<Rejection>, Error> {
        self.check_again().await?;
        self.send(docs, true).await
    }

    async fn send_chunks(
        &self,
        pieces: impl Iterator<Item = (Piece, Presence)>,
    ) -> Result<Vec<Rejection>, Error> {
        let docs = pieces.filter_map(|(Piece { id, chunk }, presence)| {
            let history = match presence {
                Presence::Live => return None,
                Presence::Absent => self.codec.chunk_history(&id, &chunk),
                Presence::Dead(tombstone) => {
                    let digest = xxh3_128(tombstone.hash().as_bytes()).to_be_bytes();
                    History::from(tombstone).child(digest)
                }
            };
            Some(Document { id: id.into(), history, tombstone: false, body: Entry::Chunk(chunk) })
        });
        self.send(docs.collect(), self.all_chunks).await
    }

    async fn send(&self, docs: Vec<LocalDoc>, keep: bool) -> Result<Vec<Rejection>, Error> {
        if docs.is_empty() {
            return Ok(Vec::new());
        }
        if self.access == Access::Read {
            return Err(RemoteError::Denied("this session is read-only".to_owned()).into());
        }
        let _bounded = self.activity.bounded();
        let mut kept = if keep { docs.clone() } else { Vec::new() };
        let codec = self.codec.clone();
        let encoded =
            blocking(move || docs.into_iter().map(|doc| codec.encode(doc)).collect::<Result<Vec<_>, _>>())
                .await?;
        self.shared.has_moved.store(true, Ordering::Relaxed);
        let rejections = self.remote.store(&encoded).await?;
        if keep {
            let rejected: HashSet<_> = rejections.iter().map(|rejection| &rejection.id).collect();
            kept.retain(|doc| !rejected.contains(&doc.id));
            let replica = self.replica.clone();
            blocking(move || replica.put(&kept)).await?;
        }
        Ok(rejections)
    }
}
