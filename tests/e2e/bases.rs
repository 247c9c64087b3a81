//! A device edits again before it has seen the merge of its last edit.

use serde_json::{Value, json};

use crate::harness::*;

/// Which revision wins depends on its digest, so each case runs on enough notes to meet both outcomes.
const COPIES: usize = 20;

/// A suffix and the base, then A's first and second edit. The other device always changes `intro` to `INTRO`.
const CASES: [[&str; 4]; 5] = [
    ["md", "intro\n\n- keep\n", "intro\n\n", "intro\n\n- keep\n"],
    ["md", "intro\n\n- keep\n", "intro\n\n- keep\n- added\n", "intro\n\n- keep\n"],
    ["md", "intro\n\n- keep\n", "intro\n\n- keep\n- [ ] task\n", "intro\n\n- keep\n- [x] task\n"],
    ["json", r#"{"a":"intro","keep":1}"#, r#"{"a":"intro"}"#, r#"{"a":"intro","keep":1}"#],
    ["json", r#"{"a":"intro"}"#, r#"{"a":"intro","added":1}"#, r#"{"a":"intro"}"#],
];

fn cases() -> impl Iterator<Item = (String, [&'static str; 3])> {
    let paths = |case: usize, suffix| (0..COPIES).map(move |copy| format!("cases/{case}-{copy:02}.{suffix}"));
    let cases = CASES.into_iter().enumerate();
    cases.flat_map(move |(case, [suffix, texts @ ..])| paths(case, suffix).map(move |path| (path, texts)))
}

fn shouted(text: &str) -> String {
    text.replace("intro", "INTRO")
}

#[track_caller]
fn assert_second_edits_hold<const N: usize>(devices: [&Device; N]) {
    for device in devices {
        for (path, [.., second]) in cases() {
            assert_eq!(device.text(&path), shouted(second), "{path}");
        }
        assert!(!device.has(".livesync/trash/kept"));
        device.assert_settled();
    }
}

#[test]
fn a_second_edit_holds_after_another_device_has_merged_the_first() {
    let world = World::new();
    let ((a, b), c) = (world.pair(), world.member("c"));
    cases().for_each(|(path, [base, ..])| a.write(&path, base));
    sync_in_turn([&a, &b, &c]);
    for (path, [base, first, _]) in cases() {
        a.write(&path, first);
        b.write(&path, shouted(base));
    }
    sync_in_turn([&a, &b, &c]);
    // A third device takes the merge further before A comes back, and B's edit goes there and back.
    for (old, new) in [("INTRO", "other"), ("other", "INTRO")] {
        cases().for_each(|(path, _)| c.replace(&path, old, new));
        c.sync();
    }
    cases().for_each(|(path, [.., second])| a.write(&path, second));
    sync_in_turn([&a, &b, &c]);
    assert_second_edits_hold([&a, &b, &c]);
}

/// The documents for a child of `parent` as an official peer writes it: a chunk, and then the metadata.
fn official_child(parent: &Value, hash: &str, text: &str) -> [Value; 2] {
    let chunk = format!("h:forged{:x}", fastrand::u64(..));
    let mut doc = with_revisions(parent, &[hash.to_owned()]);
    (doc["type"], doc["children"], doc["size"]) = (json!("plain"), json!([chunk]), json!(text.len()));
    [json!({ "_id": chunk, "_rev": format!("1-{hash}"), "type": "leaf", "data": text }), doc]
}

/// `parent` again, after revisions with these hashes, the newest first.
fn with_revisions(parent: &Value, hashes: &[String]) -> Value {
    let (generation, hash) = parent["_rev"].as_str().unwrap().split_once('-').unwrap();
    let (start, mut doc) = (generation.parse::<usize>().unwrap() + hashes.len(), parent.clone());
    doc["_rev"] = json!(format!("{start}-{}", hashes[0]));
    doc["_revisions"] = json!({ "start": start, "ids": ([hashes, &[hash.to_owned()]].concat()) });
    doc
}

fn random_hash() -> String {
    format!("{:032x}", fastrand::u128(..))
}

fn check_official_merge(has_tombstone: bool) {
    let world = World::new();
    let (a, b) = world.clear_pair();
    cases().for_each(|(path, [base, ..])| a.write(&path, base));
    sync_in_turn([&a, &b]);
    let bases: Vec<_> = cases().map(|(path, _)| world.metadata(&path)).collect();
    cases().for_each(|(path, [_, first, _])| a.write(&path, first));
    a.sync();

    let mut stages = [Vec::new(), Vec::new()];
    for (index, ((path, [base, first, _]), parent)) in cases().zip(bases).enumerate() {
        let [chunk, theirs] = official_child(&parent, &["0", "f"][index % 2].repeat(32), &shouted(base));
        let mut sides = [world.metadata(&path), theirs.clone()];
        sides.rotate_left(index % 2);
        let [winner, loser] = sides;
        stages[0].extend([chunk, theirs]);
        stages[1].extend(official_child(&winner, &random_hash(), &shouted(first)));
        let mut tombstone = with_revisions(&loser, &[random_hash()]);
        tombstone["_deleted"] = json!(true);
        stages[1].extend(has_tombstone.then_some(tombstone));
    }
    stages.iter().for_each(|docs| world.store(docs));
    cases().for_each(|(path, [.., second])| a.write(&path, second));
    sync_in_turn([&a, &b]);
    assert_second_edits_hold([&a, &b]);
}

#[test]
fn a_second_edit_holds_after_an_official_peer_has_merged_the_first() {
    check_official_merge(true);
}

#[test]
fn a_second_edit_holds_when_the_tombstone_of_an_official_merge_is_still_on_its_way() {
    check_official_merge(false);
}

#[test]
fn appended_lines_stand_once_and_in_their_writers_order() {
    let world = World::new();
    let (a, b) = world.pair();
    for (device, line) in [(&a, "a1\n"), (&b, "b1\n"), (&a, "a2\n"), (&b, "b2\n"), (&a, "a3\n")] {
        (0..COPIES).for_each(|number| device.append(&note(number), line));
        device.sync();
    }
    b.sync();
    assert_in_step(&a, &b);
    for number in 0..COPIES {
        let text = a.text(&note(number));
        let mut added: Vec<_> = text.strip_prefix(&note_text(number)).unwrap().lines().collect();
        added.sort_by_key(|line| line.starts_with('b'));
        assert_eq!(added, ["a1", "a2", "a3", "b1", "b2"]);
    }
}

#[test]
fn an_edit_of_a_discarded_version_brings_only_itself() {
    let world = World::new();
    let (a, b) = world.pair();
    a.replace(&note(1), "first", "from a");
    b.replace(&note(1), "first", "from b");
    a.sync();
    b.run(&["sync"]).exits(ATTENTION);
    b.run(&["resolve", &note(1), "--mine"]).succeeds();
    a.replace(&note(1), "last", "later");
    sync_in_turn([&a, &b]);
    assert_eq!(a.text(&note(1)), note_text(1).replace("first", "from b").replace("last", "later"));
    assert_in_step(&a, &b);
}

#[test]
fn a_new_note_that_is_empty_yields_to_one_with_text() {
    let world = World::new();
    let (a, b) = world.pair();
    b.run(&["config", "conflicts", "keep-both"]).succeeds();
    let (mut expected, path) = (a.paths(), |copy| format!("Daily/{copy:02}.md"));
    for copy in 0..COPIES {
        [&a, &b][copy % 2].write(&path(copy), "");
        [&b, &a][copy % 2].write(&path(copy), "text\n");
        expected.push(path(copy));
    }
    sync_in_turn([&a, &b, &a]);
    expected.sort();
    assert_eq!(a.paths(), expected);
    assert!((0..COPIES).all(|copy| a.text(&path(copy)) == "text\n"));
    assert_in_step(&a, &b);
}

#[test]
fn a_device_that_was_away_for_more_revisions_than_are_remembered_only_follows() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    b.replace(&note(3), "last", "from b");
    for number in 1..=3 {
        for _ in 0..2 {
            let hashes: Vec<_> = (0..550).map(|_| random_hash()).collect();
            world.store(&[with_revisions(&world.metadata(&note(number)), &hashes)]);
        }
        let (mut docs, text) = (Vec::new(), note_text(number).replace("first", "changed"));
        docs.extend(official_child(&world.metadata(&note(number)), &random_hash(), &text));
        docs[1]["deleted"] = json!(number == 2);
        world.store(&docs);
    }
    let revisions = || [1, 2, 3].map(|number| world.metadata(&note(number))["_rev"].clone());
    let before = revisions();
    let actions = a.run(&["sync", "--json"]).succeeds().actions();
    let expected =
        [(note(1), "download".into()), (note(2), "delete_local".into()), (note(3), "download".into())];
    assert_eq!((actions, revisions()), (expected.into(), before));

    sync_in_turn([&b, &a]);
    assert_eq!(a.text(&note(1)), note_text(1).replace("first", "changed"));
    assert_eq!(a.text(&note(3)), note_text(3).replace("first", "changed").replace("last", "from b"));
    assert!(!a.has(&note(2)) && !a.has(".livesync/trash/kept"));
    assert_in_step(&a, &b);
}
