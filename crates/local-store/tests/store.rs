//! The store's behaviour, on disk and in memory.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};

use datastructure::{DocId, Document, History};
use local_store::{Database, Medium, Memory, PackId, Pair, Store, StoreError};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn doc(id: &str, history: &History, body: &'static str) -> Document<&'static str> {
    Document { id: DocId::new(id), history: history.clone(), tombstone: false, body }
}

fn bodies(database: &Database, id: &str) -> Result<Vec<Option<String>>, StoreError> {
    let id = DocId::new(id);
    let text = |bytes| String::from_utf8(bytes).unwrap();
    database
        .get(&id)?
        .unwrap()
        .tree
        .nodes()
        .iter()
        .map(|node| Ok(database.body(&id, node)?.map(text)))
        .collect()
}

fn changed(database: &Database, since: u64) -> Vec<String> {
    database.changes(since, database.counts().seq).map(|change| change.unwrap().0.to_string()).collect()
}

fn on_each_medium(check: impl Fn(&Store)) {
    let dir = tempfile::tempdir().unwrap();
    check(&Store::open(dir.path()).unwrap());
    check(&Store::on(Arc::new(Memory::default())).unwrap());
}

#[test]
fn a_document_stands_once_in_the_feed_at_its_latest_change() {
    on_each_medium(|store| {
        let (database, root) = (store.database("d").unwrap(), History::root([1; 16]));
        database.put(&[doc("a", &root, "a1"), doc("b", &root, "b1")]).unwrap();
        database.put(&[doc("a", &root.child([2; 16]), "a2")]).unwrap();
        database.put(&[doc("b", &root, "a known revision changes nothing")]).unwrap();

        assert_eq!(changed(&database, 0), ["b", "a"]);
        assert_eq!(changed(&database, 2), ["a"]);
        assert_eq!(bodies(&database, "b").unwrap(), [Some("b1".into())]);
        assert_eq!((database.counts().live, database.counts().leaf_bytes), (2, 4));
    });
}

#[test]
fn bodies_of_any_size_and_number_come_back() {
    on_each_medium(|store| {
        let (database, root) = (store.database("d").unwrap(), History::root([1; 16]));
        for (lot, sizes) in
            [vec![0], vec![0, 3, 0], vec![3 << 20, 0, 1], (0..3_000).collect()].iter().enumerate()
        {
            let docs = sizes.iter().enumerate().map(|(n, size)| Document {
                id: DocId::new(format!("{lot}-{n}")),
                history: root.clone(),
                tombstone: false,
                body: (n % 10).to_string().repeat(*size),
            });
            let docs: Vec<_> = docs.collect();
            database.put(&docs).unwrap();
            for doc in docs {
                assert!(bodies(&database, doc.id.as_str()).unwrap() == [Some(doc.body)], "{}", doc.id);
            }
        }
    });
}

#[test]
fn a_held_revision_that_is_forgotten_during_its_put_does_not_come_back_as_a_leaf() {
    on_each_medium(|store| {
        let (database, root) = (store.database("d").unwrap(), History::root([1; 16]));
        database.put(&[doc("a", &root, "first")]).unwrap();
        let descend = |from: &History| (0..600).fold(from.clone(), |history, _| history.child([2; 16]));
        let (middle, last) = (descend(&root), descend(&descend(&root)));
        database
            .put(&[doc("a", &middle, "middle"), doc("a", &last, "last"), doc("a", &root, "first")])
            .unwrap();

        let tree = database.get(&DocId::new("a")).unwrap().unwrap().tree;
        assert_eq!(Vec::from_iter(tree.leaves().iter().map(|leaf| &leaf.rev)), [last.rev()]);
    });
}

#[test]
fn simultaneous_puts_and_compactions_keep_every_revision() {
    const WRITERS: [&str; 3] = ["a", "b", "c"];
    const ROUNDS: u64 = 20;
    const IDS: u64 = 50;
    on_each_medium(|store| {
        let (database, start) = (store.database("d").unwrap(), Barrier::new(WRITERS.len() + 1));
        for round in 0..ROUNDS {
            let ids: Vec<_> = (0..IDS).map(|n| format!("{round}-{n}")).collect();
            std::thread::scope(|scope| {
                let (database, start) = (&database, &start);
                for writer in WRITERS {
                    let root = History::root([writer.as_bytes()[0]; 16]);
                    let docs: Vec<_> = ids.iter().map(|id| doc(id, &root, writer)).collect();
                    scope.spawn(move || (start.wait(), database.put(&docs).unwrap()));
                }
                start.wait();
                if round % 2 == 1 {
                    database.compact(0).unwrap();
                }
            });
            for id in &ids {
                assert_eq!(bodies(&database, id).unwrap(), WRITERS.map(|writer| Some(writer.into())));
            }
        }
        let (counts, documents) = (database.counts(), ROUNDS * IDS);
        assert_eq!((counts.live, counts.leaf_bytes, counts.seq), (documents, 3 * documents, 3 * documents));
        assert_eq!(changed(&database, 0).len() as u64, documents);
    });
}

#[test]
fn compaction_keeps_leaves_and_the_ancestors_asked_for() {
    on_each_medium(|store| {
        let (database, first) = (store.database("d").unwrap(), History::root([1; 16]));
        let second = first.child([2; 16]);
        database
            .put(&[doc("a", &first, "1"), doc("a", &second, "2"), doc("a", &second.child([3; 16]), "3")])
            .unwrap();
        database.put(&[doc("gone", &first, "purged")]).unwrap();
        let before = database.get(&DocId::new("a")).unwrap().unwrap();

        database.purge(&[DocId::new("gone")]).unwrap();
        database.compact(1).unwrap();

        assert_eq!(bodies(&database, "a").unwrap(), [None, Some("2".into()), Some("3".into())]);
        assert_eq!((database.pack_bytes().unwrap(), database.counts().live), (2, 1));
        let read_late = database.body(&DocId::new("a"), before.tree.winner().unwrap());
        assert_eq!(read_late.unwrap().unwrap(), b"3");
    });
}

#[test]
fn a_compaction_that_keeps_failing_does_not_grow_the_packs() {
    let dir = tempfile::tempdir().unwrap();
    let database = Store::open(dir.path()).unwrap().database("d").unwrap();
    let root = History::root([1; 16]);
    database.put(&Vec::from_iter((0..2_500).map(|n| doc(&format!("{n:04}"), &root, "x")))).unwrap();
    let pack = dir.path().join("packs/1-0");
    fs::write(&pack, "x".repeat(2_499) + "?").unwrap();

    let sizes = [(); 3].map(|()| {
        assert!(matches!(database.compact(0), Err(StoreError::Damaged(_))));
        database.pack_bytes().unwrap()
    });
    assert_eq!(sizes, [4_500; 3]);

    fs::write(&pack, "x".repeat(2_500)).unwrap();
    database.compact(0).unwrap();
    assert_eq!(database.pack_bytes().unwrap(), 2_500);
    assert!((0..2_500).all(|n| bodies(&database, &format!("{n:04}")).unwrap() == [Some("x".into())]));
}

#[test]
fn a_large_record_that_cannot_be_written_is_an_error_and_no_hang() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    let database = store.database("d").unwrap();
    fs::remove_dir(dir.path().join("index/blobs")).unwrap();

    assert!(matches!(database.set_local("large", Some(&vec![1; 200_000])), Err(StoreError::Io(_))));
    assert!(matches!(database.set_local("small", Some(b"1")), Err(StoreError::Io(_))));
    assert!(matches!(store.flush(), Err(StoreError::Io(_))));
}

#[test]
fn walks_cross_pages_and_stay_in_their_database() {
    on_each_medium(|store| {
        let (one, other) = (store.database("one").unwrap(), store.database("other").unwrap());
        let docs: Vec<_> =
            (0..2_500).map(|n| doc(&format!("{n:04}"), &History::root([1; 16]), "x")).collect();
        one.put(&docs).unwrap();
        other.put(&docs[..1]).unwrap();
        one.set_local("state/a", Some(b"1")).unwrap();
        one.set_local("statf", Some(b"2")).unwrap();

        assert_eq!((one.documents("").count(), one.documents("2400").count()), (2_500, 100));
        assert_eq!(one.locals("state/").count(), 1);
        assert!(store.delete("one").unwrap());
        assert_eq!(store.database("one").unwrap().documents("").count(), 0);
        assert_eq!(changed(&other, 0), ["0000"]);
    });
}

#[test]
fn a_second_process_and_a_newer_format_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    assert!(matches!(Store::open(dir.path()), Err(StoreError::InUse)));
    drop(store);
    fs::write(dir.path().join("format"), "2\n").unwrap();
    assert!(matches!(Store::open(dir.path()), Err(StoreError::NewerFormat { found: 2 })));
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_pack_is_an_error_and_never_other_bytes(damage in proptest::collection::vec(any::<u8>(), 0..20)) {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let database = store.database("d").unwrap();
        database.put(&[doc("a", &History::root([1; 16]), "the body")]).unwrap();
        fs::write(dir.path().join("packs/1-0"), damage).unwrap();
        prop_assert!(matches!(bodies(&database, "a"), Err(StoreError::Damaged(_))));
    }
}

/// Takes only so many more writes to its index, like a disk that is about to lose power.
struct Failing {
    memory: Memory,
    writes_left: AtomicUsize,
}

impl Medium for Failing {
    fn set(&self, key: &[u8], value: Option<&[u8]>) -> Result<(), StoreError> {
        let taken = self.writes_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1));
        taken.map_err(|_| StoreError::Damaged("no power")).and_then(|_| self.memory.set(key, value))
    }
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.memory.get(key)
    }
    fn scan(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Pair>, StoreError> {
        self.memory.scan(start, end, limit)
    }
    fn flush(&self) -> Result<(), StoreError> {
        self.memory.flush()
    }
    fn append(&self, pack: PackId, bodies: &[&[u8]]) -> Result<u64, StoreError> {
        self.memory.append(pack, bodies)
    }
    fn read(&self, pack: PackId, offset: u64, length: usize) -> Result<Option<Vec<u8>>, StoreError> {
        self.memory.read(pack, offset, length)
    }
    fn packs(&self) -> Result<Vec<(PackId, u64)>, StoreError> {
        self.memory.packs()
    }
    fn remove_pack(&self, pack: PackId) -> Result<(), StoreError> {
        self.memory.remove_pack(pack)
    }
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_feed_lists_each_document_at_its_latest_change_wherever_writes_are_torn(
        writes in proptest::collection::vec((proptest::collection::vec(any::<u8>(), 0..200), 0..250_usize, 0..5_u8), 1..8),
        since in 0..300_u64,
    ) {
        let medium = Arc::new(Failing { memory: Memory::default(), writes_left: usize::MAX.into() });
        let open = || Store::on(medium.clone()).unwrap().database("d").unwrap();
        for (round, (ids, writes_left, kind)) in writes.into_iter().enumerate() {
            let (database, history) = (open(), History::root([round as u8; 16]));
            let docs: Vec<_> = ids.iter().map(|id| doc(&id.to_string(), &history, "x")).collect();
            medium.writes_left.store(writes_left, SeqCst);
            let _ = if kind == 0 { database.purge(&Vec::from_iter(docs.into_iter().map(|doc| doc.id))) } else { database.put(&docs) };
            medium.writes_left.store(usize::MAX, SeqCst);

            let database = open();
            let mut stored: Vec<_> = database.documents("").map(Result::unwrap).map(|(id, stored)| (stored.seq, id)).collect();
            prop_assert_eq!(database.counts().live, stored.len() as u64);
            stored.retain(|(seq, _)| *seq > since);
            stored.sort();
            prop_assert_eq!(changed(&database, since), Vec::from_iter(stored.iter().map(|(_, id)| id.to_string())));
        }
    }
}

#[test]
fn the_packs_of_a_deleted_database_go_at_the_next_opening_and_no_others() {
    let medium = Arc::new(Memory::default());
    let store = Store::on(medium.clone()).unwrap();
    for name in ["deleted", "kept"] {
        store.database(name).unwrap().put(&[doc("a", &History::root([1; 16]), "body")]).unwrap();
    }
    store.delete("deleted").unwrap();
    let [left_by_a_crash, unknown] = [1, 9].map(|database| PackId { database, generation: 0 });
    [left_by_a_crash, unknown].iter().for_each(|pack| _ = medium.append(*pack, &[b"body"]).unwrap());

    Store::on(medium.clone()).unwrap();
    assert_eq!(medium.packs().unwrap().iter().map(|(pack, _)| pack.database).collect::<Vec<_>>(), [2, 9]);
}
