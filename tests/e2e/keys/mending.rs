//! `repair`, after a document has taken the place of a file's real revision.

use serde_json::{Value, json};
use testkit::escaped;

use super::*;

/// The document that the server has for a file.
fn document(world: &World, device: &Device, path: &str) -> Value {
    world.get(&escaped(device.run(&["info", path, "--json"]).succeeds().json()["id"].as_str().unwrap()))
}

/// Stores `body` as the next revision under the id of `victim`.
fn overwrite(world: &World, victim: &Value, mut body: Value) {
    let current = world.get(&escaped(victim["_id"].as_str().unwrap()));
    (body["_id"], body["_rev"]) = (current["_id"].clone(), current["_rev"].clone());
    world.put(body);
}

fn forged() -> Value {
    json!({ "path": "x.md", "type": "notes", "data": "forged", "size": 6, "mtime": 1, "ctime": 1 })
}

/// Leaves the server with the body of no earlier revision of that document.
fn compact(world: &World, earlier: &Value) {
    let [id, rev] = ["_id", "_rev"].map(|key| earlier[key].as_str().unwrap());
    world.call("POST", "_compact", json!({}));
    eventually("the revision is gone", || {
        !world.couch.has(&format!("{}/{}?rev={rev}", world.database, escaped(id)))
    });
}

#[track_caller]
fn assert_everywhere(world: &World, devices: [&Device; 2], files: &BTreeMap<String, String>) {
    for device in devices.into_iter().chain([&world.member("witness")]) {
        device.sync();
        assert_eq!(&texts(device), files);
    }
    devices[0].run(&["verify"]).succeeds();
}

#[test]
fn a_file_whose_id_holds_another_files_document_is_published_again() {
    let world = World::new();
    let (a, b) = (small_founder(&world, &[]), world.member("b"));
    let (files, [zero, one]) = (texts(&a), [0, 1].map(|number| document(&world, &a, &note(number))));
    overwrite(&world, &one, zero);
    for command in ["sync", "verify"] {
        a.run(&[command, "--json"]).reports(&[(&note(1), "misaddressed")]);
    }
    // A device that cannot tell whose id it is leaves it alone.
    compact(&world, &one);
    let late = world.device("late");
    late.join("clone", &[]).exits(ATTENTION);
    late.run(&["repair"]).exits(ATTENTION);

    a.run(&["repair"]).succeeds().says(&format!("repaired: {}", note(1)));
    assert_everywhere(&world, [&b, &late], &files);
    assert_eq!(texts(&a), files);
}

#[test]
fn swapped_documents_are_mended_and_an_unsent_edit_stays() {
    let world = World::new();
    let (a, b) = (small_founder(&world, &[]), world.member("b"));
    let [zero, one] = [0, 1].map(|number| document(&world, &a, &note(number)));
    overwrite(&world, &zero, one.clone());
    overwrite(&world, &one, zero);
    a.append(&note(0), "not sent yet\n");
    let files = texts(&a);
    a.run(&["repair"]).succeeds();
    assert_everywhere(&world, [&a, &b], &files);
}

#[test]
fn an_old_document_under_an_unused_id_is_given_up_on_request() {
    let world = World::new();
    let (a, b) = (small_founder(&world, &[]), world.member("b"));
    let mut old = document(&world, &a, &note(0));
    a.remove(&note(0));
    a.sync();
    let files = texts(&a);
    old.as_object_mut().unwrap().remove("_rev");
    old["_id"] = "f:0".into();
    world.put(old);
    a.run(&["repair"]).exits(ATTENTION).says("--discard-unreadable");
    a.run(&["repair", "--discard-unreadable"]).succeeds().says("kept:");
    assert!(a.trash_holds(note_text(0)));
    assert_everywhere(&world, [&a, &b], &files);
}

#[test]
fn a_deleted_file_stays_deleted_and_can_be_restored() {
    let world = World::new();
    let (a, b) = (small_founder(&world, &[]), world.member("b"));
    let (before, doc) = (texts(&a), document(&world, &a, &note(0)));
    a.remove(&note(0));
    a.sync();
    let files = texts(&a);
    overwrite(&world, &doc, forged());
    // This device has not seen the deletion, and still has the file.
    b.run(&["repair", "--discard-unencrypted"]).succeeds();
    assert_everywhere(&world, [&a, &b], &files);
    a.run(&["restore", &note(0)]).succeeds();
    assert_eq!(texts(&a), before);
}

#[test]
fn an_edit_that_the_repairing_device_cannot_read_is_kept_by_the_device_that_has_it() {
    let world = World::new();
    let (a, b) = (small_founder(&world, &[]), world.member("b"));
    let mut files = texts(&a);
    (0..2).for_each(|number| a.append(&note(number), "important\n"));
    a.sync();
    let (edited, docs) = (a.text(&note(0)), [0, 1].map(|number| document(&world, &a, &note(number))));
    docs.iter().for_each(|doc| overwrite(&world, doc, forged()));
    compact(&world, &docs[1]);
    a.append(&note(1), "not sent yet\n");
    files.insert(note(1), a.text(&note(1)));

    b.run(&["repair", "--discard-unencrypted"]).succeeds();
    a.run(&["sync"]).succeeds().says("kept:");
    assert!(a.trash_holds(edited));
    assert_everywhere(&world, [&a, &b], &files);
}

#[test]
fn a_repair_that_can_read_nothing_of_a_file_leaves_it_kept_where_it_was() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    let doc = document(&world, &a, &note(0));
    overwrite(&world, &doc, forged());
    compact(&world, &doc);
    let late = world.device("late");
    late.join("clone", &[]).exits(ATTENTION);
    late.run(&["repair", "--discard-unencrypted"]).succeeds();
    a.run(&["sync"]).succeeds().says("kept:");
    assert!(a.trash_holds(note_text(0)));
    assert_eq!([a.paths(), late.paths()], [[note(1), note(2)], [note(1), note(2)]]);
}
