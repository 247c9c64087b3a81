//! `streaming-fetch` over `couchdb`, by way of that crate's example.

use std::collections::BTreeMap;
use std::time::Duration;

use datastructure::{RemoteDoc, RevTree};
use serde_json::{Value, json};
use streaming_fetch::{PAGE_ROWS, PageStyle};

use crate::examples::export::export;
use crate::harness::*;

const ROWS: u64 = PAGE_ROWS + 500;
const LATE_ROWS: u64 = 40;

#[test]
fn continuous_pages_copy_every_leaf_while_another_client_writes() {
    check(PageStyle::Continuous);
}

#[test]
fn normal_pages_copy_every_leaf_while_another_client_writes() {
    check(PageStyle::Normal);
}

/// One in twenty documents has up to three branches of random lengths, some of which end in tombstones.
fn leaves(number: u64) -> Vec<Value> {
    let mut rng = fastrand::Rng::with_seed(number);
    let (root, is_tree) = (format!("{number:032x}"), number.is_multiple_of(20));
    let leaf = |_| {
        let length = if is_tree { rng.usize(1..12) } else { 0 };
        let ids: Vec<_> =
            (0..length).map(|_| format!("{:032x}", rng.u128(..))).chain([root.clone()]).collect();
        json!({
            "_id": format!("doc {number}"), "_rev": format!("{}-{}", ids.len(), ids[0]),
            "_revisions": { "start": ids.len(), "ids": ids }, "_deleted": is_tree && rng.bool(), "text": "línea\n🌱",
        })
    };
    (0..=if is_tree { number % 3 } else { 0 }).map(leaf).collect()
}

fn check(style: PageStyle) {
    let world = World::new();
    world.create();
    world.store(&(0..ROWS).flat_map(leaves).collect::<Vec<_>>());
    let (runtime, folder) = (tokio::runtime::Runtime::new().unwrap(), world.path("export"));
    let export = || runtime.block_on(export(&world.url(), Default::default(), &folder, Some(style))).unwrap();

    let (couch, database) = (&world.couch, &world.database);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in ROWS..ROWS + LATE_ROWS {
                couch.store(database, &leaves(number)).unwrap();
                std::thread::sleep(Duration::from_millis(25));
            }
        });
        assert!(export() >= ROWS);
    });
    export();
    assert_eq!(export(), 0, "the final checkpoint yields nothing");

    let by_rev = |doc: RemoteDoc| ((doc.id.to_string(), doc.rev().to_string()), doc);
    let lines = std::fs::read_to_string(folder.join("revisions.ndjson")).unwrap();
    let copied: BTreeMap<_, _> =
        lines.lines().map(|line| by_rev(serde_json::from_str(line).unwrap())).collect();
    let stored =
        (0..ROWS + LATE_ROWS).flat_map(leaves).map(|leaf| by_rev(serde_json::from_value(leaf).unwrap()));
    assert!(copied == stored.collect(), "some leaf, its body or its ancestry differs");

    let mut trees = BTreeMap::<_, RevTree<()>>::new();
    for ((id, _), doc) in copied {
        trees.entry(id).or_default().insert(&doc.history, doc.tombstone, None);
    }
    for row in world.get("_changes")["results"].as_array().unwrap() {
        let winner = trees[row["id"].as_str().unwrap()].winner().unwrap();
        assert_eq!(json!(winner.rev), row["changes"][0]["rev"], "the server picks another winner");
    }
}
