//! Looking after the database: collecting, checking, mending, going back, backing up and serving.

mod backup;
mod foreign;
mod gc;
mod gc_devices;
mod golden;
mod history;
mod repair;
mod serve;
mod timeline;

use serde_json::{Value, json};
use testkit::escaped;

use crate::harness::*;

/// Collects without a question, and without the wait for compaction.
#[track_caller]
fn collect(device: &Device, options: &[&str]) -> Value {
    device.run(&[&["gc", "--yes", "--no-compact", "--json"], options].concat()).succeeds().json()
}

#[track_caller]
fn back_up(world: &World, device: &Device) -> String {
    let file = world.path("notes.lsbackup").to_str().unwrap().to_owned();
    device.run(&["backup", &file]).succeeds();
    file
}

/// Writes a file and sends it.
#[track_caller]
fn save(device: &Device, path: &str, content: impl AsRef<[u8]>) {
    device.write(path, content);
    device.sync();
}

#[track_caller]
fn revision(device: &Device, path: &str) -> String {
    device.run(&["cat", path, "--json"]).succeeds().json()["rev"].as_str().unwrap().to_owned()
}

/// The chunks of a file in a clear database.
fn chunks_of(world: &World, path: &str) -> Vec<String> {
    serde_json::from_value(world.metadata(path)["children"].clone()).unwrap()
}

fn is_live(world: &World, id: &str) -> bool {
    world.couch.has(&format!("{}/{}", world.database, escaped(id)))
}

/// Ends a document as the plug-in's collection does.
fn end(world: &World, id: &str) {
    world.put(json!({ "_id": id, "_rev": world.get(&escaped(id))["_rev"], "_deleted": true }));
}

/// Gives a document a next revision with this field changed.
fn alter(world: &World, id: &str, field: &str, value: Value) {
    let mut doc = world.get(&escaped(id));
    doc[field] = value;
    world.put(doc);
}

/// Metadata for chunks that are there already, as a device that reuses them publishes it.
fn naming(path: &str, like: &Value) -> Value {
    let mut doc = like.clone();
    doc.as_object_mut().unwrap().remove("_rev");
    (doc["_id"], doc["path"]) = (path.to_lowercase().into(), path.into());
    doc
}

/// Gives the first note's document in an encrypted database a revision that no passphrase opens.
fn garble_metadata(world: &World) {
    let doc =
        world.documents().into_iter().find(|doc| doc["_id"].as_str().unwrap().starts_with("f:")).unwrap();
    let mut path = doc["path"].as_str().unwrap().to_owned();
    path.replace_range(30..38, "AAAAAAAA");
    alter(world, doc["_id"].as_str().unwrap(), "path", path.into());
}
