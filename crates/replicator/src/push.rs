//! Publishing: chunks first, then the metadata that names them.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use codec::Piece;
use datastructure::{ChunkId, DocId, Document, Entry, Fields, History, LocalDoc};
use futures_util::{StreamExt, stream};
use xxhash_rust::xxh3::xxh3_128;

use crate::ports::{Presence, Rejection, Wanted};
use crate::task::{blocking, overlapped};
use crate::{Access, Error, RemoteError, Session};

const PUBLISH_DOCS: usize = 700;

impl Session {
    /// Makes each piece live on the server, except those returned as rejected.
    ///
    /// It asks the server every time: a chunk that was sent once may have been collected since, and sending its
    /// first revision again would leave it dead without an error.
    pub async fn push_chunks(&self, pieces: Vec<Piece>) -> Result<Vec<Rejection>, Error> {
        let ids: Vec<DocId> = pieces.iter().map(|piece| piece.id.clone().into()).collect();
        let presences = self.lookup_all(&ids).await?;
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
    ) -> Result<HashSet<ChunkId>, Error> {
        let ids: Vec<DocId> = ids.into_iter().map(DocId::from).collect();
        let presences = self.lookup_all(&ids).await?;
        let missing = ids.into_iter().zip(presences).filter(|(_, presence)| *presence != Presence::Live);
        Ok(missing.map(|(id, _)| id.into()).collect())
    }

    /// Stores revisions on the server in no order, then in the replica. The chunks that they name must be live already.
    pub async fn publish(&self, docs: Vec<LocalDoc>) -> Result<Vec<Rejection>, Error> {
        self.check_again().await?;
        let (mut docs, session) = (docs.into_iter(), self.clone());
        let lots = std::iter::from_fn(move || {
            Some(docs.by_ref().take(PUBLISH_DOCS).collect::<Vec<_>>()).filter(|lot| !lot.is_empty())
        });
        let mut sent = overlapped(stream::iter(lots).map(move |lot| {
            let session = session.clone();
            async move { session.send(lot, true).await }
        }));
        let mut rejections = Vec::new();
        while let Some(rejected) = sent.next().await {
            rejections.extend(rejected?);
        }
        Ok(rejections)
    }

    /// Gives each of these leaves of chunks a bare tombstone.
    pub async fn end_chunks(&self, leaves: &[(ChunkId, History)]) -> Result<Vec<Rejection>, Error> {
        self.check_again().await?;
        let tombstone = |(id, leaf): &(ChunkId, History)| Document {
            id: id.clone().into(),
            history: successor(leaf, "ended"),
            tombstone: true,
            body: Entry::Other(Fields::new()),
        };
        self.send(leaves.iter().map(tombstone).collect(), self.all_chunks).await
    }

    /// As [`Self::push_chunks`], but it also overwrites each live leaf that does not hold the piece.
    pub async fn mend_chunks(&self, pieces: Vec<Piece>) -> Result<Vec<Rejection>, Error> {
        let wanted: Vec<_> = pieces.iter().map(|piece| (piece.id.clone().into(), Wanted::Leaves)).collect();
        let mut corrections = Vec::new();
        for leaf in self.remote.fetch(&wanted, true).await?.into_iter().filter(|leaf| !leaf.tombstone) {
            let right = pieces.iter().find(|piece| piece.id.as_str() == leaf.id.as_str());
            let leaf = self.decode_or_set_aside(leaf);
            if let Some(body) =
                right.map(|piece| Entry::Chunk(piece.chunk.clone())).filter(|body| *body != leaf.body)
            {
                corrections.push(Document { history: successor(&leaf.history, "live"), body, ..leaf });
            }
        }
        Ok([self.send(corrections, self.all_chunks).await?, self.push_chunks(pieces).await?].concat())
    }

    async fn send_chunks(
        &self,
        pieces: impl Iterator<Item = (Piece, Presence)>,
    ) -> Result<Vec<Rejection>, Error> {
        let docs = pieces.filter_map(|(Piece { id, chunk }, presence)| {
            let history = match presence {
                Presence::Live => return None,
                Presence::Absent => self.codec.chunk_history(&id, &chunk),
                Presence::Dead(tombstone) => successor(&tombstone.into(), "live"),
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

/// The revision after `leaf`. Two devices that make the same change to it arrive at the same one.
pub(crate) fn successor(leaf: &History, change: &str) -> History {
    leaf.child(xxh3_128(format!("{change} {}", leaf.rev()).as_bytes()).to_be_bytes())
}
