//! Whole collections over two in-memory databases of real revision trees.

use std::collections::BTreeMap;
use std::sync::Mutex;

use async_trait::async_trait;
use datastructure::{Chunk, ChunkId, DocId, Entry, History, Metadata, Milestone, Rev, RevTree, Seq};
use gc::ports::*;
use gc::{Gc, GcError, Options, Plan, Report, Retention, Unattended};
use serde_json::json;

#[derive(Default)]
struct Database {
    trees: BTreeMap<DocId, RevTree<Entry>>,
    feed: Vec<DocId>,
}

impl Database {
    fn insert(&mut self, id: &str, history: &History, tombstone: bool, body: Option<Entry>) {
        if self.trees.entry(DocId::new(id)).or_default().insert(history, tombstone, body) {
            self.feed.push(DocId::new(id));
        }
    }

    fn put(&mut self, id: &str, body: Entry) {
        let winner = self.trees.get(id).and_then(|tree| Some(tree.history(&tree.winner()?.rev)));
        self.insert(
            id,
            &winner.map_or(History::root([1; 16]), |winner| winner.child([1; 16])),
            false,
            Some(body),
        );
    }

    fn put_chunk(&mut self, id: &str) {
        if !self.live_chunks().contains(&id) {
            self.put(id, Entry::Chunk(Chunk { data: id.into() }));
        }
    }

    fn save(&mut self, path: &str, chunks: &[&str]) {
        chunks.iter().for_each(|id| self.put_chunk(id));
        self.put(path, Entry::File(file(path, chunks)));
    }

    fn live_chunks(&self) -> Vec<&str> {
        let live = self.trees.iter().filter(|(_, tree)| !tree.live_leaves().is_empty());
        live.map(|(id, _)| id.as_str()).filter(|id| id.starts_with("h:")).collect()
    }

    fn receive(&mut self, other: &Self) {
        for (id, tree) in &other.trees {
            for leaf in tree.leaves() {
                self.insert(id.as_str(), &tree.history(&leaf.rev), leaf.tombstone, leaf.body.clone());
            }
        }
    }
}

fn file(path: &str, chunks: &[&str]) -> Metadata {
    let children = chunks.iter().map(|id| ChunkId::new(*id)).collect();
    Metadata { path: path.into(), children, mtime: 5, ..Metadata::default() }
}

type Race = Box<dyn FnOnce(&mut Database) + Send>;

/// A full replica and its server. Another device's writes can be slipped in at a named moment.
#[derive(Default)]
struct World {
    local: Mutex<Database>,
    server: Mutex<Database>,
    kept: Mutex<BTreeMap<ChunkId, Entry>>,
    races: Mutex<BTreeMap<&'static str, Race>>,
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("no test has panicked")
}

impl World {
    fn with(prepare: impl FnOnce(&mut Database)) -> Self {
        let world = Self::default();
        prepare(&mut lock(&world.local));
        world
    }

    fn during(&self, moment: &'static str, race: impl FnOnce(&mut Database) + Send + 'static) {
        lock(&self.races).insert(moment, Box::new(race));
    }

    fn reach(&self, moment: &str) {
        if let Some(race) = lock(&self.races).remove(moment) {
            race(&mut lock(&self.server));
            lock(&self.local).receive(&lock(&self.server));
        }
    }

    fn gc(&self) -> Gc<'_> {
        Gc { remote: self, inventory: self, sweeper: self, options: Options::default() }
    }

    async fn plan(&self) -> Plan {
        self.gc().plan(&Unattended::Always).await.expect("a plan")
    }

    async fn collect(&self) -> Report {
        self.gc().apply(self.plan().await, |_| {}).await.expect("a collection")
    }

    #[track_caller]
    fn assert_live(&self, chunks: &[&str]) {
        assert_eq!(lock(&self.server).live_chunks(), chunks);
    }
}

#[async_trait]
impl Remote for World {
    async fn replicate(&self, direction: Direction) -> Result<(), BoxError> {
        let (mut local, mut server) = (lock(&self.local), lock(&self.server));
        if direction != Direction::Push {
            local.receive(&server);
        }
        if direction != Direction::Pull {
            server.receive(&local);
        }
        Ok(())
    }

    async fn milestone(&self) -> Result<Option<Milestone>, BoxError> {
        Ok(serde_json::from_value(json!({"node_info": {"me": {"progress": "1-x"}}}))?)
    }

    async fn compact(&self) -> Result<(), BoxError> {
        self.reach("compaction");
        Ok(())
    }

    async fn is_compacting(&self) -> Result<bool, BoxError> {
        Ok(false)
    }
}

#[async_trait]
impl Inventory for World {
    async fn chunks(&self, after: Option<ChunkId>) -> Result<Vec<StoredChunk>, BoxError> {
        let local = lock(&self.local);
        let ids = local
            .live_chunks()
            .into_iter()
            .filter(|id| after.as_ref().is_none_or(|after| *id > after.as_str()));
        let stored = |id| {
            Some(StoredChunk { id: ChunkId::new(id), rev: local.trees[id].winner()?.rev.clone(), bytes: 10 })
        };
        Ok(ids.take(2).filter_map(stored).collect())
    }

    async fn documents(&self, since: &Seq) -> Result<DocumentPage, BoxError> {
        self.reach("mark");
        let local = lock(&self.local);
        let start: usize = since.as_since().parse()?;
        let end = local.feed.len().min(start + 2);
        let ids = local.feed[start..end].iter().filter(|id| !id.as_str().starts_with("h:"));
        let documents = ids.map(|id| (id.clone(), local.trees[id].clone())).collect();
        Ok(DocumentPage { documents, next: Seq::new(end.to_string()), last: end == local.feed.len() })
    }
}

#[async_trait]
impl Sweeper for World {
    async fn expire(&self, files: &[(DocId, Rev)]) -> Result<(), BoxError> {
        let mut local = lock(&self.local);
        for (id, rev) in files {
            let (history, body) =
                (local.trees[id].history(rev), local.trees[id].get(rev).and_then(|at| at.body.clone()));
            local.insert(id.as_str(), &history.child([9; 16]), true, body);
        }
        Ok(())
    }

    async fn keep(&self, ids: &[ChunkId]) -> Result<Vec<(ChunkId, RevTree<()>)>, BoxError> {
        self.reach("sweep");
        let local = lock(&self.local);
        let keep = |id: &ChunkId| {
            let tree = &local.trees[id.as_str()];
            lock(&self.kept)
                .insert(id.clone(), tree.winner().and_then(|leaf| leaf.body.clone()).ok_or("no body")?);
            Ok((id.clone(), tree.try_map(|_, _| Ok::<_, BoxError>(Some(())))?))
        };
        ids.iter().map(keep).collect()
    }

    async fn tombstone(&self, leaves: &[(ChunkId, History)]) -> Result<(), BoxError> {
        for (id, leaf) in leaves {
            lock(&self.local).insert(
                id.as_str(),
                &leaf.child([leaf.rev().hash().as_bytes()[1]; 16]),
                true,
                None,
            );
        }
        Ok(())
    }

    async fn revive(&self, ids: &[ChunkId]) -> Result<(), BoxError> {
        ids.iter().for_each(|id| lock(&self.server).put(id.as_str(), lock(&self.kept)[id].clone()));
        Ok(())
    }

    async fn clear_caches(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

fn updated_file(database: &mut Database) {
    database.save("a.md", &["h:old"]);
    database.save("a.md", &["h:new"]);
}

/// As an on-demand peer does, which believes that the server has the chunk.
fn reuse_old_chunk(server: &mut Database) {
    server.put("b.md", Entry::File(file("b.md", &["h:old"])));
}

#[tokio::test(start_paused = true)]
async fn only_unreachable_chunks_are_deleted_and_the_deletion_propagates() {
    let world = World::with(updated_file);
    let report = world.collect().await;
    assert_eq!((report.collected, report.collected_bytes, report.revived), (1, 10, 0));
    world.assert_live(&["h:new"]);
}

#[tokio::test(start_paused = true)]
async fn shared_chunk_stays_while_any_current_file_uses_it() {
    let world = World::with(|database| {
        database.save("a.md", &["h:shared", "h:a"]);
        database.save("i:.obsidian/b.json", &["h:shared", "h:b"]);
        database.save("a.md", &["h:c"]);
    });
    assert_eq!(world.collect().await.collected, 1);
    world.assert_live(&["h:b", "h:c", "h:shared"]);
}

#[tokio::test(start_paused = true)]
async fn same_content_written_again_is_recreated_and_propagates() {
    let world = World::with(updated_file);
    assert_eq!(world.collect().await.collected, 1);
    lock(&world.local).save("b.md", &["h:old"]);
    assert_eq!(world.collect().await.collected, 0);
    world.assert_live(&["h:new", "h:old"]);
}

#[tokio::test(start_paused = true)]
async fn every_live_leaf_of_a_chunk_is_ended() {
    let world = World::with(updated_file);
    lock(&world.local).insert(
        "h:old",
        &History::root([2; 16]),
        false,
        Some(Entry::Chunk(Chunk { data: "x".into() })),
    );
    assert_eq!(world.collect().await.collected, 1);
    world.assert_live(&["h:new"]);
}

#[tokio::test(start_paused = true)]
async fn chunk_uploaded_ahead_of_its_metadata_is_no_candidate() {
    let world = World::with(updated_file);
    world.during("mark", |server| server.put_chunk("h:early"));
    assert_eq!(world.collect().await.collected, 1);
    world.assert_live(&["h:early", "h:new"]);
}

#[tokio::test(start_paused = true)]
async fn chunk_written_again_after_the_mark_is_spared() {
    let world = World::with(updated_file);
    world.during("sweep", |server| server.put("h:old", Entry::Chunk(Chunk { data: "h:old".into() })));
    assert_eq!(world.collect().await.collected, 0);
    world.assert_live(&["h:new", "h:old"]);
}

#[tokio::test(start_paused = true)]
async fn stale_plan_spares_what_has_come_into_use() {
    let world = World::with(updated_file);
    let plan = world.plan().await;
    assert_eq!(plan.summary().unreachable, 1);
    reuse_old_chunk(&mut lock(&world.server));
    assert_eq!(world.gc().apply(plan, |_| {}).await.unwrap().collected, 0);
    world.assert_live(&["h:new", "h:old"]);
}

#[tokio::test(start_paused = true)]
async fn chunk_reused_during_the_sweep_or_the_compaction_is_revived() {
    for moment in ["sweep", "compaction"] {
        let world = World::with(updated_file);
        world.during(moment, reuse_old_chunk);
        assert_eq!(world.collect().await.revived, 1);
        world.assert_live(&["h:new", "h:old"]);
    }
}

#[tokio::test(start_paused = true)]
async fn unreadable_newcomer_is_reported_after_the_rest_is_revived() {
    let world = World::with(updated_file);
    world.during("sweep", |server| {
        server.put("0.md", Entry::Unreadable("wrong key".into()));
        reuse_old_chunk(server);
    });
    world.during("compaction", |_| panic!("compacted after an incomplete mark"));
    let result = world.gc().apply(world.plan().await, |_| {}).await;
    assert!(matches!(result, Err(GcError::IncompleteMark { after_sweep: true, .. })));
    world.assert_live(&["h:new", "h:old"]);
}

#[tokio::test(start_paused = true)]
async fn expired_deletion_is_ended_with_its_chunks_unless_restored_meanwhile() {
    let world = World::with(|database| {
        for (path, chunk) in [("a.md", "h:a"), ("b.md", "h:b")] {
            database.save(path, &[chunk]);
            database.put(path, Entry::File(Metadata { deleted: true, ..file(path, &[chunk]) }));
        }
    });
    let mut gc = world.gc();
    gc.options.retention = Retention { expire_deleted_before: Some(6), history_since: None };
    let plan = gc.plan(&Unattended::Always).await.unwrap();
    assert_eq!(plan.summary().expired_files, 2);
    lock(&world.server).save("b.md", &["h:b"]);
    assert_eq!(gc.apply(plan, |_| {}).await.unwrap().expired_files, 1);
    world.assert_live(&["h:b"]);
    assert!(lock(&world.server).trees["a.md"].live_leaves().is_empty());
}
