//! The store's behaviour, on disk and in memory.

use std::sync::{Arc, Barrier};

use datastructure::{DocId, Document, History};
use local_store::{Database, Memory, Store, StoreError};

use crate::support::{contents, doc};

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

/// The index that the check leaves must also be the one that the log gives.
fn on_each_medium(check: impl Fn(&Store)) {
    let (dir, memory) = (tempfile::tempdir().unwrap(), Arc::new(Memory::default()));
    let (on_disk, in_memory) = (Store::open(dir.path()).unwrap(), Store::on(memory.clone()).unwrap());
    check(&on_disk);
    check(&in_memory);
    assert!(contents(&in_memory) == contents(&Store::on(memory).unwrap()));
    let before = contents(&on_disk);
    drop(on_disk);
    assert!(before == contents(&Store::open(dir.path()).unwrap()));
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
                    store.compact(|_| 0).unwrap();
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
        let size = database.log_bytes();
        store.compact(|_| 1).unwrap();

        assert_eq!(bodies(&database, "a").unwrap(), [None, Some("2".into()), Some("3".into())]);
        assert!(database.log_bytes() < size && database.counts().live == 1);
        let read_late = database.body(&DocId::new("a"), before.tree.winner().unwrap());
        assert_eq!(read_late.unwrap().unwrap(), b"3");
    });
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
fn a_revision_costs_its_own_size_however_long_its_history() {
    let database = Store::on(Arc::new(Memory::default())).unwrap().database("d").unwrap();
    let long = (0..999).fold(History::root([1; 16]), |history, _| history.child([2; 16]));
    database.put(&[doc("a", &long, "old")]).unwrap();
    let (before, next) = (database.log_bytes(), long.child([3; 16]));
    database.put(&[doc("a", &next, "new")]).unwrap();

    assert!(database.log_bytes() - before < 200);
    assert_eq!(database.get(&DocId::new("a")).unwrap().unwrap().tree.history(next.rev()), next);
}

#[test]
fn a_tree_is_the_one_that_whole_histories_would_give() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let database = Store::on(Arc::new(Memory::default())).unwrap().database("d").unwrap();
        let (mut expected, mut histories) = (datastructure::RevTree::default(), vec![History::root([0; 16])]);
        for _ in 0..12 {
            // Few digests, so that histories also disagree about a revision's parent.
            histories.push(histories[random.usize(..histories.len())].child([random.u8(..3); 16]));
        }
        for _ in 0..12 {
            let history = histories[random.usize(..histories.len())].truncated(random.usize(..6));
            let tombstone = random.u8(..4) == 0;
            let is_change = expected.insert(&history, tombstone, Some(()));
            let before = database.counts().seq;
            database.put(&[Document { tombstone, ..doc("a", &history, "body") }]).unwrap();

            let tree = database.get(&DocId::new("a")).unwrap().unwrap().tree;
            assert_eq!(tree.try_map(|_, _| Ok::<_, ()>(Some(()))).unwrap(), expected, "seed {seed}");
            assert_eq!(database.counts().seq > before, is_change, "seed {seed}");
        }
    }
}

#[test]
fn a_deleted_database_takes_no_more_writes_and_compaction_frees_its_space() {
    on_each_medium(|store| {
        let (deleted, root) = (store.database("d").unwrap(), History::root([1; 16]));
        deleted.put(&[doc("large", &root, &"x".repeat(5 << 20))]).unwrap();
        assert!(!store.is_mostly_waste());
        store.delete("d").unwrap();
        assert!(store.is_mostly_waste() && store.has_doubled());
        store.compact(|_| 0).unwrap();
        assert!(!store.is_mostly_waste() && !store.has_doubled());

        let new = store.database("d").unwrap();
        deleted.put(&[doc("late", &root, "x")]).unwrap();
        assert_eq!((store.names(), new.documents("").count()), (vec!["d".to_owned()], 0));
    });
}
