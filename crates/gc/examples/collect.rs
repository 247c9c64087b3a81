//! Collects the chunks that no file needs, using the server as the inventory. Sync every device first.
//!
//! | Last argument | It |
//! |---|---|
//! | none | only counts |
//! | `--collect` | collects and compacts, if every device has recorded the same progress |
//! | `--force` | does so even if they differ |
//! | `--undo` | makes every chunk that it has collected live again |
//!
//! Before a chunk is deleted it is copied, still encrypted, to the store in the folder `KEPT`. If any file's metadata
//! cannot be decrypted, nothing is collected. A chunk that cannot be decrypted is left alone.
//!
//! ```text
//! LIVESYNC_PASSPHRASE=... cargo run -p gc --example collect -- http://ann:secret@127.0.0.1:5984/notes KEPT
//! ```

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use codec::settings::RemoteSettings;
use codec::{Codec, Format, Secrets};
use couchdb::Database;
use datastructure::{
    ChunkId, DocId, Document, Entry, Family, History, Milestone, RemoteBody, RemoteDoc, Rev, RevTree, Seq,
};
use gc::ports::{BoxError, Direction, DocumentPage, Inventory, StoredChunk, Sweeper};
use gc::{Gc, Options, Unattended};
use local_store::Store;
use replicator::ControlDocs;
use replicator::ports::{Central, CouchDb, Wanted};

const PAGE_ROWS: usize = 200;
const BATCH_CHUNKS: usize = 50;

/// What to do.
#[derive(Clone, Copy)]
pub enum Action {
    /// Count the unused chunks.
    DryRun,
    /// Collect them, if this confirmation agrees.
    Collect(Unattended),
    /// Revive all that was collected.
    Undo,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (url, kept, action) = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [url, kept] if !kept.starts_with('-') => (url, kept, Action::DryRun),
        [url, kept, "--collect"] => (url, kept, Action::Collect(Unattended::IfDevicesAgree)),
        [url, kept, "--force"] => (url, kept, Action::Collect(Unattended::Always)),
        [url, kept, "--undo"] => (url, kept, Action::Undo),
        _ => return Err("usage: collect URL KEPT [--collect | --force | --undo]".into()),
    };
    let passphrase = std::env::var("LIVESYNC_PASSPHRASE").ok().map(Into::into);
    let secrets = Secrets { passphrase, id_key: None };
    println!("{}", run(url, secrets, Path::new(kept), action).await?);
    Ok(())
}

/// Returns a line that says what happened.
pub async fn run(url: &str, secrets: Secrets, kept: &Path, action: Action) -> Result<String, BoxError> {
    let database = Database::new(RemoteSettings::from_url(url)?, couchdb::Options::default())?;
    let store = Store::open(kept)?;
    let codec = ControlDocs::read(&database).await?.codec(secrets, &Format::default())?;
    // A rebuilt database has another `created`, so one folder can never mix the chunks of two.
    let created = database.get(DocId::MILESTONE).await?.unwrap_or_default().remove("created");
    let kept = store.database(&format!("kept-{}", created.unwrap_or_default()))?;
    let server = Server { database, codec, store, kept };
    let options = Options { batch_size: BATCH_CHUNKS, ..Options::default() };
    let gc = Gc { remote: &server, inventory: &server, sweeper: &server, options };
    match action {
        Action::DryRun => {
            let summary = gc.dry_run().await?;
            Ok(format!("{} of {} chunks are unused", summary.unreachable, summary.chunks))
        }
        Action::Collect(confirmation) => {
            let report = gc.apply(gc.plan(&confirmation).await?, |_| {}).await?;
            Ok(format!("collected {} chunks; compaction: {:?}", report.collected, report.compaction))
        }
        Action::Undo => {
            let ids = server.kept.documents("").map(|kept| kept.map(|(id, _)| id.into()));
            let ids: Vec<ChunkId> = ids.collect::<Result<_, _>>()?;
            for batch in ids.chunks(BATCH_CHUNKS) {
                server.revive(batch).await?;
            }
            Ok(format!("{} kept chunks are live", ids.len()))
        }
    }
}

struct Server {
    database: Database,
    codec: Codec,
    store: Store,
    /// The collected chunks, as the server held them.
    kept: Arc<local_store::Database>,
}

impl Server {
    /// The revision trees of these documents, with the bodies of their leaves.
    async fn trees(&self, ids: Vec<DocId>) -> Result<BTreeMap<DocId, RevTree<RemoteDoc>>, BoxError> {
        let wanted: Vec<_> = ids.into_iter().map(|id| (id, Wanted::Leaves)).collect();
        let mut trees = BTreeMap::<_, RevTree<_>>::new();
        for leaf in self.database.fetch(&wanted, true).await? {
            trees.entry(leaf.id.clone()).or_default().insert(
                &leaf.history.clone(),
                leaf.tombstone,
                Some(leaf),
            );
        }
        Ok(trees)
    }

    /// A body that does not decode stays in the tree as unreadable, which stops the collection.
    fn decode(&self, doc: &RemoteDoc) -> Entry {
        self.codec
            .decode(doc.clone())
            .map_or_else(|error| Entry::Unreadable(error.to_string()), |doc| doc.body)
    }

    async fn write(&self, docs: &[RemoteDoc]) -> Result<(), BoxError> {
        let refusal = self.database.store(docs).await?.pop();
        refusal.map_or(Ok(()), |refusal| {
            Err(format!("the server refused {}: {}", refusal.id, refusal.reason).into())
        })
    }
}

/// A new revision on top of `parent`.
fn child(id: &ChunkId, parent: &History, body: Option<RemoteBody>) -> RemoteDoc {
    let history = parent.child(fastrand::u128(..).to_be_bytes());
    Document { id: id.clone().into(), history, tombstone: body.is_none(), body: body.unwrap_or_default() }
}

#[async_trait]
impl gc::ports::Remote for Server {
    /// There is no local replica to bring up to date. A lock may mean that a rebuild is still uploading.
    async fn replicate(&self, direction: Direction) -> Result<(), BoxError> {
        if direction == Direction::Both && self.milestone().await?.is_some_and(|milestone| milestone.locked) {
            return Err("the database is locked".into());
        }
        Ok(())
    }

    async fn milestone(&self) -> Result<Option<Milestone>, BoxError> {
        let fields = self.database.get(DocId::MILESTONE).await?;
        Ok(fields.map(|fields| serde_json::from_value(fields.into())).transpose()?)
    }

    async fn compact(&self) -> Result<(), BoxError> {
        Ok(self.database.compact().await?)
    }

    async fn is_compacting(&self) -> Result<bool, BoxError> {
        Ok(self.database.info().await?.is_compacting)
    }
}

#[async_trait]
impl Inventory for Server {
    async fn chunks(&self, after: Option<ChunkId>) -> Result<Vec<StoredChunk>, BoxError> {
        // Every chunk id begins with `h:`, and `;` is the character after `:`.
        let listed =
            self.database.list(after.as_ref().map_or("h:", ChunkId::as_str), Some("h;"), 5_000).await?;
        let chunks = listed.into_iter().map(|(id, rev)| StoredChunk { id: id.into(), rev, bytes: 0 });
        Ok(chunks.filter(|chunk| Some(&chunk.id) != after.as_ref()).collect())
    }

    async fn documents(&self, since: &Seq) -> Result<DocumentPage, BoxError> {
        let mut page = self.database.changes(since, PAGE_ROWS, None).await?;
        page.rows.retain(|row| row.id.family() != Family::Chunk);
        let trees = self.trees(page.rows.iter().map(|row| row.id.clone()).collect()).await?;
        let mut documents = Vec::new();
        for row in page.rows {
            // On a cluster, a replica that lags may lack a leaf, whose chunks would then seem unused.
            let tree = trees.get(&row.id).filter(|tree| row.leaves.iter().all(|rev| tree.get(rev).is_some()));
            let tree = tree.ok_or_else(|| format!("the server did not send every leaf of {}", row.id))?;
            let mut tree = tree.try_map(|_, doc| Ok::<_, BoxError>(Some(self.decode(doc))))?;
            // A conflict also protects the revisions that are needed to merge it.
            if tree.is_conflicted() {
                let ancestors = tree.nodes().iter().filter(|node| node.body.is_none());
                let wanted: Vec<_> =
                    ancestors.map(|node| (row.id.clone(), Wanted::Revision(node.rev.clone()))).collect();
                for doc in self.database.fetch(&wanted, true).await? {
                    tree.insert(&doc.history, doc.tombstone, Some(self.decode(&doc)));
                }
            }
            documents.push((row.id, tree));
        }
        Ok(DocumentPage { documents, next: page.last_seq, last: !page.has_more })
    }
}

#[async_trait]
impl Sweeper for Server {
    /// It is called only if `Retention::expire_deleted_before` is set.
    async fn expire(&self, _: &[(DocId, Rev)]) -> Result<(), BoxError> {
        Err("this program does not expire deleted files".into())
    }

    async fn keep(&self, ids: &[ChunkId]) -> Result<Vec<(ChunkId, RevTree<()>)>, BoxError> {
        let (mut copies, mut kept) = (Vec::new(), Vec::new());
        for (id, tree) in self.trees(ids.iter().cloned().map(DocId::from).collect()).await? {
            let winner = tree.winner().and_then(|winner| winner.body.as_ref());
            if let Some(doc) = winner.filter(|doc| matches!(self.decode(doc), Entry::Chunk(_))) {
                copies.push(doc.clone().try_map(|_, body| serde_json::to_vec(&body.0))?);
                kept.push((id.into(), tree.try_map(|_, _| Ok::<_, BoxError>(Some(())))?));
            }
        }
        self.kept.put(&copies)?;
        self.store.flush()?;
        Ok(kept)
    }

    async fn tombstone(&self, leaves: &[(ChunkId, History)]) -> Result<(), BoxError> {
        self.write(&leaves.iter().map(|(id, leaf)| child(id, leaf, None)).collect::<Vec<_>>()).await
    }

    async fn revive(&self, ids: &[ChunkId]) -> Result<(), BoxError> {
        let trees = self.trees(ids.iter().cloned().map(DocId::from).collect()).await?;
        let mut revived = Vec::new();
        for id in ids {
            let tree =
                trees.get(id.as_str()).ok_or_else(|| format!("the server does not know chunk {id}"))?;
            let Some(tombstone) = tree.winner().filter(|winner| winner.tombstone) else { continue };
            let copy = self.kept.get(&id.clone().into())?.unwrap_or_default().tree;
            let json =
                copy.winner().map(|node| self.kept.body(&id.clone().into(), node)).transpose()?.flatten();
            let body = serde_json::from_slice(&json.ok_or_else(|| format!("chunk {id} was not kept"))?)?;
            revived.push(child(id, &tree.history(&tombstone.rev), Some(RemoteBody(body))));
        }
        self.write(&revived).await
    }

    /// This program caches nothing.
    async fn clear_caches(&self) -> Result<(), BoxError> {
        Ok(())
    }
}
