//! CouchDB in memory, and one device's unreliable link to it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datastructure::{DocId, Document, Fields, History, RemoteBody, RemoteDoc, Rev, RevTree, Seq};
use replicator::RemoteError;
use replicator::ports::{Change, Changes, DatabaseInfo, Presence, Rejection, Remote, Wanted};

use crate::world::World;

#[derive(Default)]
pub struct Server {
    pub documents: BTreeMap<DocId, (u64, RevTree<RemoteBody>)>,
    local: BTreeMap<String, Fields>,
    seq: u64,
    /// Chunks that have ever been collected. Metadata may lose a race with that, and be mended later.
    collected: HashSet<DocId>,
    /// Metadata that was published before a chunk of its own.
    pub premature: Vec<String>,
}

impl Server {
    pub fn presence(&self, id: &str) -> Presence {
        match self.documents.get(id).and_then(|(_, tree)| tree.winner()) {
            None => Presence::Absent,
            Some(winner) if winner.tombstone => Presence::Dead(winner.rev.clone()),
            Some(_) => Presence::Live,
        }
    }

    /// Drops the body of every revision that is no leaf.
    pub fn compact(&mut self) {
        for (_, tree) in self.documents.values_mut() {
            let leaves: Vec<_> = tree.leaves().into_iter().map(|leaf| leaf.rev.clone()).collect();
            let Ok(compacted) = tree.try_map(|rev, body| {
                Ok::<_, std::convert::Infallible>(leaves.contains(rev).then(|| body.clone()))
            });
            *tree = compacted;
        }
    }

    fn store(&mut self, doc: &RemoteDoc) {
        let is_live_file = !doc.tombstone && !doc.body.0.contains_key("deleted");
        for chunk in children(&doc.body).filter(|_| is_live_file) {
            if self.presence(chunk) != Presence::Live && !self.collected.contains(chunk) {
                self.premature.push(format!("{} {} names {chunk}", doc.id, doc.rev()));
            }
        }
        self.collected.extend(doc.tombstone.then(|| doc.id.clone()));
        let (seq, tree) = self.documents.entry(doc.id.clone()).or_default();
        if tree.insert(&doc.history, doc.tombstone, Some(doc.body.clone())) {
            self.seq += 1;
            *seq = self.seq;
        }
    }
}

pub fn children(body: &RemoteBody) -> impl Iterator<Item = &str> {
    body.0
        .get("children")
        .and_then(|children| children.as_array())
        .into_iter()
        .flatten()
        .filter_map(|id| id.as_str())
}

pub struct Link {
    pub world: Arc<World>,
    pub device: usize,
}

impl Link {
    /// A write can fail before it arrives, or after it has taken effect.
    fn write<T>(&self, change: impl FnOnce(&mut Server) -> T) -> Result<T, RemoteError> {
        let pass = || {
            self.world.devices[self.device]
                .fuse
                .write()
                .map_err(|error| RemoteError::Unreachable(error.to_string()))
        };
        if self.world.devices[self.device].only_pulls {
            self.world.surprises.lock().push("a device that only pulls wrote to the server".to_owned());
        }
        pass()?;
        let result = change(&mut self.world.server.lock());
        pass().map(|()| result)
    }
}

#[async_trait]
impl Remote for Link {
    async fn info(&self) -> Result<DatabaseInfo, RemoteError> {
        let server = self.world.server.lock();
        let documents =
            server.documents.keys().filter(|id| server.presence(id.as_str()) == Presence::Live).count()
                as u64;
        let (tombstones, update_seq) =
            (server.documents.len() as u64 - documents, format!("{}-x", server.seq));
        Ok(DatabaseInfo {
            documents,
            tombstones,
            update_seq,
            is_single_copy: true,
            ..DatabaseInfo::default()
        })
    }

    async fn changes(&self, since: &Seq, limit: usize, _: Option<Duration>) -> Result<Changes, RemoteError> {
        let server = self.world.server.lock();
        let since = since.as_since().parse().unwrap_or(server.seq);
        let mut changed: Vec<_> = server.documents.iter().filter(|(_, (seq, _))| *seq > since).collect();
        changed.sort_by_key(|(_, (seq, _))| *seq);
        // Short pages, so that a crash can fall between two of them.
        let has_more = changed.drain(changed.len().min(limit).min(12)..).count() > 0;
        let last_seq = changed.last().filter(|_| has_more).map_or(server.seq, |(_, (seq, _))| *seq);
        let row = |(id, (_, tree)): (&DocId, &(u64, RevTree<RemoteBody>))| Change {
            id: id.clone(),
            leaves: tree.leaves().into_iter().map(|leaf| leaf.rev.clone()).collect(),
            deleted: tree.live_leaves().is_empty(),
        };
        Ok(Changes {
            rows: changed.into_iter().map(row).collect(),
            last_seq: Seq::new(last_seq.to_string()),
            has_more,
        })
    }

    async fn list(
        &self,
        start: &str,
        end: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(DocId, Rev)>, RemoteError> {
        let server = self.world.server.lock();
        let range = server
            .documents
            .range(DocId::new(start)..)
            .take_while(|(id, _)| end.is_none_or(|end| id.as_str() < end));
        Ok(range
            .filter_map(|(id, (_, tree))| Some((id.clone(), tree.live_leaves().first()?.rev.clone())))
            .take(limit)
            .collect())
    }

    async fn lookup(&self, ids: &[DocId]) -> Result<Vec<Presence>, RemoteError> {
        let server = self.world.server.lock();
        Ok(ids.iter().map(|id| server.presence(id.as_str())).collect())
    }

    async fn fetch(&self, wanted: &[(DocId, Wanted)], ancestry: bool) -> Result<Vec<RemoteDoc>, RemoteError> {
        let (server, mut docs) = (self.world.server.lock(), Vec::new());
        for (id, wanted) in wanted {
            let Some((_, tree)) = server.documents.get(id) else { continue };
            let nodes = match wanted {
                Wanted::Leaves => tree.leaves(),
                Wanted::Revision(rev) => tree.get(rev).into_iter().collect(),
            };
            docs.extend(nodes.into_iter().filter_map(|node| {
                let history = if ancestry { tree.history(&node.rev) } else { node.rev.clone().into() };
                Some(Document {
                    id: id.clone(),
                    history,
                    tombstone: node.tombstone,
                    body: node.body.clone()?,
                })
            }));
        }
        Ok(docs)
    }

    async fn store(&self, docs: &[RemoteDoc]) -> Result<Vec<Rejection>, RemoteError> {
        self.world.interlude(self.device).await;
        self.write(|server| docs.iter().for_each(|doc| server.store(doc)))?;
        Ok(Vec::new())
    }

    async fn get(&self, id: &str) -> Result<Option<Fields>, RemoteError> {
        let server = self.world.server.lock();
        let winner = || Some(server.documents.get(id)?.1.winner()?.body.clone()?.0);
        Ok(server.local.get(id).cloned().or_else(winner))
    }

    async fn put(&self, id: &str, doc: &Fields) -> Result<bool, RemoteError> {
        self.write(|server| {
            if id.starts_with("_local/") {
                server.local.insert(id.to_owned(), doc.clone());
            } else {
                server.store(&Document {
                    id: DocId::new(id),
                    history: History::root([1; 16]),
                    tombstone: false,
                    body: RemoteBody(doc.clone()),
                });
            }
            true
        })
    }
}
