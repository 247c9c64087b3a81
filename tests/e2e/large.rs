//! Vaults with so many chunks that these travel in order of id, apart from their files.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::{Value, json};
use testkit::proxy::{Request, Verdict};
use testkit::vault::{Prose, differences};

use crate::harness::*;

const FILES: usize = 60;

/// Each note has about a hundred chunks for every unit of `size`.
fn author(world: &World, size: usize) -> Device {
    let (device, mut prose) = (world.device("a"), Prose::new(1));
    (0..FILES).for_each(|number| device.write(&note(number), prose.note(size * 40_000)));
    device
}

/// The chunks that a request reads or writes.
fn chunk_ids(request: &Request) -> Vec<String> {
    let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
    let ids = body["docs"].as_array().into_iter().flatten().map(|doc| doc.get("_id").unwrap_or(&doc["id"]));
    ids.filter_map(Value::as_str).filter(|id| id.starts_with("h:")).map(str::to_owned).collect()
}

#[test]
fn a_note_that_is_edited_while_its_chunks_go_ahead_arrives_as_edited() {
    let world = World::new();
    let a = author(&world, 1);
    let (editor, is_first) = (a.clone(), AtomicBool::new(true));
    world.proxy.set_rule(move |request| {
        let ids = chunk_ids(request);
        if ids.len() > 500 && is_first.swap(false, Ordering::SeqCst) {
            assert!(ids.is_sorted_by_key(|id| id.get(..8)));
            editor.write(&note(FILES - 1), "written during the upload\n");
        }
        Verdict::Forward
    });
    a.join("init", &[]).succeeds();
    let b = world.member("b");
    assert_eq!(b.text(&note(FILES - 1)), "written during the upload\n");
    assert_in_step(&a, &b);
}

#[test]
fn a_dead_chunk_among_thousands_stops_one_file_until_it_is_revived() {
    let world = World::new();
    let a = author(&world, 1);
    a.join("init", &["--no-encryption"]).succeeds();
    let id = world.metadata(&note(7))["children"][50].clone();
    let chunk = world.documents().into_iter().find(|doc| doc["_id"] == id).unwrap();
    world.put(json!({ "_id": id, "_rev": chunk["_rev"], "_deleted": true }));

    let b = world.device("b");
    b.join("clone", &["--json"]).reports(&[(&note(7), "missing_chunk")]);
    assert_eq!(differences(&a.root, &b.root), [note(7)]);
    // This device has never had the note, so only asking about its chunks can show that one is dead.
    b.write("copy.md", a.text(&note(7)));
    b.run(&["sync"]);
    b.sync();
    assert_eq!(b.text(&note(7)), a.text(&note(7)));
}

#[test]
fn an_interrupted_clone_keeps_the_files_of_its_first_window() {
    let world = World::new();
    let a = author(&world, 4);
    a.join("init", &["--no-encryption"]).succeeds();
    let (allowed, asked) = (world.documents().len() * 9 / 10, AtomicUsize::new(0));
    world.proxy.set_rule(move |request| {
        match asked.fetch_add(chunk_ids(request).len(), Ordering::SeqCst) > allowed {
            true => Verdict::answer(400, &[], r#"{"error":"bad_request"}"#),
            false => Verdict::Forward,
        }
    });
    let b = world.device("b");
    b.join("clone", &[]).exits(FAILED).says("HTTP 400");
    assert!((FILES / 2..FILES).contains(&b.paths().len()), "{}", b.paths().len());

    world.proxy.heal();
    b.join("clone", &[]).succeeds();
    assert_in_step(&a, &b);
}
