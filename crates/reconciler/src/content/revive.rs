//! Reviving chunks that metadata lists and the server has lost, wherever this device can produce them.

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;

use codec::Piece;
use datastructure::{ChunkId, DocId};
use derive_new::new;
use replicator::task::blocking;
use replicator::{Access, Pulled, Session};
use tokio::sync::mpsc;

use super::batching::{REQUEST_BYTES, weight};
use crate::model::*;
use crate::ports::{Ledger, Vault};

#[derive(Clone, new)]
pub(crate) struct Reviver {
    session: Session,
    vault: Arc<dyn Vault>,
    ledger: Arc<dyn Ledger>,
}

impl Reviver {
    /// Makes these chunks live where they are not, and returns those that this device cannot produce.
    pub async fn revive(&self, ids: Vec<ChunkId>) -> Result<HashSet<ChunkId>> {
        let missing = self.session.missing_chunks(ids).await?;
        if missing.is_empty() || self.session.access == Access::Read {
            return Ok(missing);
        }
        let (this, (sender, mut receiver)) = (self.clone(), mpsc::channel(1));
        let mut search = Search { missing, batch: Vec::new(), weight: 0, sender };
        let searching = blocking(move || this.search(&mut search).map(|()| search.missing));
        let pushing = async {
            let mut rejections = Vec::new();
            while let Some(pieces) = receiver.recv().await {
                rejections.extend(self.session.push_chunks(pieces).await?);
            }
            self.session.send_held().await?;
            Ok(rejections)
        };
        let (mut missing, rejections) = tokio::try_join!(searching, pushing)?;
        missing.extend(rejections.into_iter().map(|rejection| ChunkId::from(rejection.id)));
        Ok(missing)
    }

    /// Revives the chunks whose tombstone a pull has seen, if a present file still needs them.
    pub async fn revive_collected(&self, pulled: Pulled) -> Result<Pulled> {
        if !pulled.saw_dead_chunks() || self.session.access == Access::Read {
            return Ok(pulled);
        }
        let replica = self.session.replica.clone();
        let (needed, pulled) = blocking(move || {
            let mut needed = HashSet::new();
            for id in replica.changed_since(0)?.0 {
                for leaf in live_versions(&replica.tree(&id)?).iter().filter(|leaf| !leaf.file.deleted) {
                    needed.extend(leaf.file.chunks().filter(|chunk| pulled.saw_dead(chunk)).cloned());
                }
            }
            Ok::<_, Error>((needed, pulled))
        })
        .await?;
        self.revive(needed.into_iter().collect()).await?;
        Ok(pulled)
    }

    /// Looks in the replica, among collected chunks, then in each merge base and file that should hold a chunk.
    fn search(&self, search: &mut Search) -> Result<()> {
        let replica = &self.session.replica;
        for id in search.missing.clone() {
            replica.chunk(&id)?.into_iter().for_each(|chunk| search.offer(Piece { id: id.clone(), chunk }));
        }
        if !search.missing.is_empty() {
            let wanted = search.missing.clone();
            self.ledger.search_collected(&|id| wanted.contains(id), &mut |piece| search.offer(piece))?;
        }
        if !search.missing.is_empty() {
            replica.changed_since(0)?.0.iter().try_for_each(|id| self.search_document(id, search))?;
        }
        search.flush();
        Ok(())
    }

    fn search_document(&self, id: &DocId, search: &mut Search) -> Result<()> {
        let Session { replica, codec, .. } = &self.session;
        for node in replica.tree(id)?.nodes().iter().rev().take(BASE_DEPTH) {
            let Some(file) = stored_file(&**replica, id, &node.rev)? else { continue };
            if !file.children.iter().any(|chunk| search.missing.contains(chunk)) {
                continue;
            }
            let mut split = |size, source: &mut dyn Read| {
                codec.split(&file.path, size, source).flatten().for_each(|piece| search.offer(piece));
            };
            if let Some(bytes) = self.ledger.base(ContentKey::of(&file))? {
                split(bytes.len() as u64, &mut &bytes[..]);
            } else if let Some(synced) = self.ledger.record(id)?.synced
                && let Ok(Some(found)) = self.vault.probe(&synced.path)
                && let Ok(mut source) = self.vault.open(&synced.path)
            {
                // Only pieces with a wanted id are taken, so it does not matter whether the file has changed.
                split(found.stat.size, &mut source);
            }
        }
        Ok(())
    }
}

/// The chunks that are still missing, and the batch of found ones that is pushed next.
struct Search {
    missing: HashSet<ChunkId>,
    batch: Vec<Piece>,
    weight: u64,
    sender: mpsc::Sender<Vec<Piece>>,
}

impl Search {
    fn offer(&mut self, piece: Piece) {
        if self.missing.remove(&piece.id) {
            self.weight += weight(piece.chunk.data.len() as u64);
            self.batch.push(piece);
            if self.weight >= REQUEST_BYTES {
                self.flush();
            }
        }
    }

    fn flush(&mut self) {
        self.weight = 0;
        if !self.batch.is_empty() {
            // The receiver is gone only if pushing has failed, and it reports that.
            let _ = self.sender.blocking_send(std::mem::take(&mut self.batch));
        }
    }
}
