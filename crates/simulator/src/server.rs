//! CouchDB in memory, and one device's unreliable link to it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use codec::{Codec, Format, Secrets};
use datastructure::{
    ChunkId, DocId, Document, Entry, Family, Fields, History, RemoteBody, RemoteDoc, Rev, RevTree, Seq,
};
use replicator::ports::{Change, Changes, CouchDb, DatabaseInfo, Presence, Rejection, Wanted};
use replicator::{Central, RemoteError};
use serde_json::{Value, json};
use streaming_fetch::ports::{ChangesFeed, Response};
use streaming_fetch::{Failure, FeedRequest, PageStyle};

use crate::world::World;

/// Pages are short, so that a crash can fall between two of them.
const PAGE_ROWS: usize = 12;

pub fn format() -> Format {
    Format { encrypt: true, obfuscate: true, ..Format::default() }
}

#[derive(Default)]
pub struct Server {
    pub secrets: Secrets,
    /// For the checks alone, once there is a salt.
    codec: Option<Codec>,
    documents: BTreeMap<DocId, (u64, RevTree<RemoteBody>)>,
    local: BTreeMap<String, Fields>,
    seq: u64,
    /// Chunks that have ever been collected. Metadata may lose a race with that, and be repaired later.
    collected: HashSet<DocId>,
    /// Metadata that was published before a chunk of its own.
    premature: Vec<String>,
}

impl Server {
    pub fn new(passphrase: String) -> Self {
        Self { secrets: Secrets { passphrase: Some(passphrase.into()), id_key: None }, ..Self::default() }
    }

    /// Fails if any metadata came before its chunks, or names one that is missing now.
    pub fn check_chunks(&self) -> Result<(), String> {
        let leaves = self.documents.keys().flat_map(|id| self.revisions(id, &Wanted::Leaves));
        let missing =
            leaves.flat_map(|leaf| self.missing_chunks(&leaf)).map(|chunk| format!("{chunk} is missing"));
        self.premature.iter().cloned().chain(missing).next().map_or(Ok(()), Err)
    }

    fn missing_chunks(&self, doc: &RemoteDoc) -> Vec<ChunkId> {
        let codec = self.codec.as_ref().filter(|_| !doc.tombstone && doc.id.family() != Family::Chunk);
        match codec.and_then(|codec| codec.decode(doc.clone()).ok()).map(|doc| doc.body) {
            Some(Entry::File(file)) if !file.deleted => file
                .children
                .into_iter()
                .filter(|chunk| self.presence(chunk.as_str()) != Presence::Live)
                .collect(),
            _ => Vec::new(),
        }
    }

    fn revisions(&self, id: &DocId, wanted: &Wanted) -> Vec<RemoteDoc> {
        let Some((_, tree)) = self.documents.get(id) else { return Vec::new() };
        let nodes = match wanted {
            Wanted::Leaves => tree.leaves(),
            Wanted::Revision(rev) => tree.get(rev).into_iter().collect(),
        };
        let doc = |node: &datastructure::Node<RemoteBody>| {
            Some(Document {
                id: id.clone(),
                history: tree.history(&node.rev),
                tombstone: node.tombstone,
                body: node.body.clone()?,
            })
        };
        nodes.into_iter().filter_map(doc).collect()
    }

    /// Up to `limit` rows, where the next page starts, and how many rows are left.
    fn feed(&self, since: &Seq, limit: usize) -> (Vec<Change>, Seq, usize) {
        let since = since.as_since().parse().unwrap_or(self.seq);
        let mut changed: Vec<_> = self.documents.iter().filter(|(_, (seq, _))| *seq > since).collect();
        changed.sort_by_key(|(_, (seq, _))| *seq);
        let pending = changed.drain(changed.len().min(limit)..).count();
        let last_seq = changed.last().filter(|_| pending > 0).map_or(self.seq, |(_, (seq, _))| *seq);
        let row = |(id, (_, tree)): (&DocId, &(u64, RevTree<RemoteBody>))| Change {
            id: id.clone(),
            leaves: tree.leaves().into_iter().map(|leaf| leaf.rev.clone()).collect(),
            deleted: tree.live_leaves().is_empty(),
        };
        (changed.into_iter().map(row).collect(), Seq::new(last_seq.to_string()), pending)
    }

    fn presence(&self, id: &str) -> Presence {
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
        for chunk in
            self.missing_chunks(doc).into_iter().filter(|chunk| !self.collected.contains(chunk.as_str()))
        {
            self.premature.push(format!("{} {} names {chunk}", doc.id, doc.rev()));
        }
        self.collected.extend(doc.tombstone.then(|| doc.id.clone()));
        let (seq, tree) = self.documents.entry(doc.id.clone()).or_default();
        if tree.insert(&doc.history, doc.tombstone, Some(doc.body.clone())) {
            self.seq += 1;
            *seq = self.seq;
        }
    }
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
        if self.world.devices[self.device].config.pull_only {
            self.world.surprises.lock().push("a device that only pulls wrote to the server".to_owned());
        }
        pass()?;
        let result = change(&mut self.world.server.lock());
        pass().map(|()| result)
    }
}

#[async_trait]
impl Central for Link {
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
                if let Some(salt) = doc.get("pbkdf2salt") {
                    server.codec = Codec::new(format(), server.secrets.clone(), salt.as_str()).ok();
                }
                server.local.insert(
                    id.to_owned(),
                    doc.clone().into_iter().chain([("_id".to_owned(), id.into())]).collect(),
                );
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

    async fn is_admin(&self) -> Result<bool, RemoteError> {
        Ok(false)
    }

    async fn create(&self) -> Result<bool, RemoteError> {
        for_admins()
    }

    async fn delete(&self) -> Result<(), RemoteError> {
        for_admins()
    }

    async fn security(&self) -> Result<Value, RemoteError> {
        for_admins()
    }

    async fn set_security(&self, _: &Value) -> Result<(), RemoteError> {
        for_admins()
    }

    async fn compact(&self) -> Result<(), RemoteError> {
        for_admins()
    }
}

fn for_admins<T>() -> Result<T, RemoteError> {
    Err(RemoteError::Denied("the account is no admin".to_owned()))
}

#[async_trait]
impl CouchDb for Link {
    fn url(&self) -> &str {
        "simulated"
    }

    async fn changes(&self, since: &Seq, limit: usize, _: Option<Duration>) -> Result<Changes, RemoteError> {
        let (rows, last_seq, pending) = self.world.server.lock().feed(since, limit.min(PAGE_ROWS));
        Ok(Changes { rows, last_seq, has_more: pending > 0 })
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

    async fn fetch(&self, wanted: &[(DocId, Wanted)], _: bool) -> Result<Vec<RemoteDoc>, RemoteError> {
        let server = self.world.server.lock();
        Ok(wanted.iter().flat_map(|(id, wanted)| server.revisions(id, wanted)).collect())
    }

    fn feed(&self) -> &dyn ChangesFeed {
        self
    }

    async fn page_style(&self) -> PageStyle {
        PageStyle::Normal
    }
}

#[async_trait]
impl ChangesFeed for Link {
    async fn changes(
        &self,
        FeedRequest { since, limit, chunks, .. }: &FeedRequest,
    ) -> Result<Response, Failure> {
        let limit = if *chunks { PAGE_ROWS.min(*limit as usize) } else { usize::MAX };
        let (mut rows, last_seq, pending) = self.world.server.lock().feed(since, limit);
        rows.retain(|row| *chunks || row.id.family() != Family::Chunk);
        let row = |Change { id, leaves, .. }| json!({ "id": id, "changes": Value::from_iter(leaves.iter().map(|rev| json!({ "rev": rev }))) });
        let results = Value::from_iter(rows.into_iter().map(row));
        let body = format!(r#"{{"results":{results},"last_seq":{},"pending":{pending}}}"#, json!(last_seq));
        Ok(Response {
            status: 200,
            retry_after: None,
            body: Box::pin(futures_util::stream::iter([Ok(body.into())])),
        })
    }

    async fn revisions(&self, wanted: &[(DocId, Rev)]) -> Result<Vec<RemoteDoc>, Failure> {
        Ok(self
            .fetch(
                &Vec::from_iter(wanted.iter().map(|(id, rev)| (id.clone(), Wanted::Revision(rev.clone())))),
                true,
            )
            .await?)
    }
}
