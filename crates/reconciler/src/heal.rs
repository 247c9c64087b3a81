//! Reviving chunks that metadata names and the server has lost, wherever this device can produce them.

use std::collections::HashSet;
use std::io::Read;

use codec::Piece;
use datastructure::{ChunkId, DocId, Entry, Metadata, VaultPath};
use replicator::task::blocking;
use replicator::{Access, Pulled};
use tokio::sync::mpsc;

use crate::batching::{REQUEST_BYTES, weight};
use crate::round::Inner;
use crate::{ContentKey, Error, Round, live_versions};

impl Round {
    /// Makes these chunks live where they are not, and returns those that this device cannot produce.
    pub async fn revive(&self, ids: Vec<ChunkId>) -> Result<HashSet<ChunkId>, Error> {
        let missing = self.0.session.missing_chunks(ids).await?;
        if missing.is_empty() || self.0.session.access == Access::Read {
            return Ok(missing);
        }
        let (sender, mut receiver) = mpsc::channel(1);
        let mut search = Search { inner: self.0.clone(), missing, found: Vec::new(), filled: 0, sender };
        let searching = blocking(move || search.run().map(|()| search.missing));
        let sending = async {
            let mut rejected = Vec::new();
            while let Some(pieces) = receiver.recv().await {
                rejected.extend(
                    self.0
                        .session
                        .push_chunks(pieces)
                        .await?
                        .into_iter()
                        .map(|rejection| rejection.id.into()),
                );
            }
            Ok(rejected)
        };
        let (mut missing, rejected): (_, Vec<ChunkId>) = tokio::try_join!(searching, sending)?;
        missing.extend(rejected);
        Ok(missing)
    }

    /// Revives what a pull saw die while a present file still names it.
    pub(crate) async fn revive_collected(&self, pulled: Pulled) -> Result<Pulled, Error> {
        if !pulled.saw_dead_chunks() || self.0.session.access == Access::Read {
            return Ok(pulled);
        }
        let replica = self.0.session.replica.clone();
        let (needed, pulled) = blocking(move || {
            let mut needed = HashSet::new();
            for id in replica.changed_since(0)?.0 {
                for version in
                    live_versions(&replica.tree(&id)?).iter().filter(|version| !version.file.deleted)
                {
                    needed.extend(version.file.chunks().filter(|chunk| pulled.saw_dead(chunk)).cloned());
                }
            }
            Ok::<_, Error>((needed, pulled))
        })
        .await?;
        self.revive(needed.into_iter().collect()).await?;
        Ok(pulled)
    }
}

/// Looks in the replica, among collected chunks, then in each merge base and file that should hold a missing chunk.
struct Search {
    inner: std::sync::Arc<Inner>,
    missing: HashSet<ChunkId>,
    found: Vec<Piece>,
    /// Their weight.
    filled: u64,
    sender: mpsc::Sender<Vec<Piece>>,
}

impl Search {
    fn run(&mut self) -> Result<(), Error> {
        let replica = self.inner.session.replica.clone();
        for id in self.missing.clone() {
            if let Some(chunk) = replica.chunk(&id)? {
                self.offer(Piece { id, chunk });
            }
        }
        if !self.missing.is_empty() {
            let (ledger, wanted) = (self.inner.reconciler.ledger.clone(), self.missing.clone());
            ledger.search_collected(&|id| wanted.contains(id), &mut |piece| self.offer(piece))?;
        }
        if !self.missing.is_empty() {
            replica.changed_since(0)?.0.iter().try_for_each(|id| self.search_document(id))?;
        }
        self.send();
        Ok(())
    }

    fn search_document(&mut self, id: &DocId) -> Result<(), Error> {
        let inner = self.inner.clone();
        let (replica, ledger) = (&inner.session.replica, &inner.reconciler.ledger);
        for node in replica.tree(id)?.nodes().iter().rev().take(crate::ancestry::BASE_DEPTH) {
            let Some(Entry::File(file)) = replica.entry(id, &node.rev)? else { continue };
            if !file.children.iter().any(|chunk| self.missing.contains(chunk)) {
                continue;
            }
            if let Some(bytes) = ledger.base(ContentKey::of(&file))? {
                self.split(&file, bytes.len() as u64, &bytes[..]);
            } else if let Some(path) = ledger.record(id)?.synced.map(|synced| synced.path) {
                self.split_file(&file, &path);
            }
        }
        Ok(())
    }

    /// Only pieces with a wanted id are taken, so it does not matter whether the file has changed.
    fn split_file(&mut self, file: &Metadata, path: &VaultPath) {
        let vault = self.inner.reconciler.vault.clone();
        if let Ok(Some(found)) = vault.probe(path)
            && let Ok(reader) = vault.open(path)
        {
            self.split(file, found.stat.size, reader);
        }
    }

    fn split(&mut self, file: &Metadata, size: u64, source: impl Read) {
        let codec = self.inner.session.codec.clone();
        codec.split(&file.path, size, source).flatten().for_each(|piece| self.offer(piece));
    }

    fn offer(&mut self, piece: Piece) {
        if self.missing.remove(&piece.id) {
            self.filled += weight(piece.chunk.data.len() as u64);
            self.found.push(piece);
            if self.filled >= REQUEST_BYTES {
                self.send();
            }
        }
    }

    fn send(&mut self) {
        self.filled = 0;
        if !self.found.is_empty() {
            // The receiver is gone only if sending has failed, and it reports that.
            let _ = self.sender.blocking_send(std::mem::take(&mut self.found));
        }
    }
}
