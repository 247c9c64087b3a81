//! Object Storage. `cargo xtask e2e --buckets` runs these on MinIO and Garage, and `cargo test` on a server in memory.

mod care;
mod damage;
mod golden;
mod syncing;
mod weaknesses;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use testkit::proxy::{Request, Verdict};

use crate::harness::*;

const MILESTONE: &str = "_00000000-milestone.json";
const PARAMETERS: &str = "_obsidian_livesync_journal_sync_parameters.json";
const CLEAR: &[&str] = &["--no-encryption"];

/// The device that made the vault from two notes.
fn founder(world: &World, options: &[&str]) -> Device {
    let device = world.device("a");
    device.write("One.md", note_text(1));
    device.write("Two.md", note_text(2));
    device.join("init", options).succeeds();
    device
}

fn is_pack(key: &str) -> bool {
    key.ends_with("docs.jsonl.gz")
}

fn stores_a_pack(request: &Request) -> bool {
    request.method() == "PUT" && is_pack(request.uri().path())
}

fn packs(world: &World) -> Vec<String> {
    world.bucket().keys_after("").unwrap().into_iter().filter(|key| is_pack(key)).collect()
}

fn objects(world: &World) -> BTreeMap<String, Vec<u8>> {
    let keys = world.bucket().keys_after("").unwrap();
    keys.into_iter().map(|key| (key.clone(), world.bucket().get(&key).unwrap())).collect()
}

fn control(world: &World, name: &str) -> Value {
    serde_json::from_slice(&world.bucket().get(name).unwrap()).unwrap()
}

fn change_control(world: &World, name: &str, change: impl FnOnce(&mut Value)) {
    let mut doc = control(world, name);
    change(&mut doc);
    world.bucket().put(name, doc.to_string().as_bytes()).unwrap();
}

fn deflate(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn inflate(pack: &[u8]) -> String {
    let mut text = String::new();
    flate2::read::DeflateDecoder::new(pack).read_to_string(&mut text).unwrap();
    text
}

/// A clear pack with a new note of one line, as an official peer writes it.
fn official_pack(path: &str, text: &str) -> Vec<u8> {
    let (chunk, hash) = (format!("h:{}", hex::encode(path)), "a".repeat(32));
    let doc = json!({
        "_id": path.to_lowercase(), "_rev": format!("1-{hash}"), "_revisions": { "start": 1, "ids": [hash] },
        "path": path, "type": "plain", "children": [chunk], "eden": {}, "size": text.len(),
        "ctime": 1_700_000_000_000_u64, "mtime": 1_700_000_000_000_u64,
    });
    deflate(format!("~{chunk}\u{1F}{text}\n{doc}\n"))
}

/// The name that an official peer gives a pack, by a clock this far ahead of the newest pack.
fn official_name(world: &World, ahead_ms: i64) -> String {
    format!("{}-docs.jsonl.gz", packs(world).last().unwrap()[..13].parse::<i64>().unwrap() + ahead_ms)
}

/// Reads a clear bucket as official peers do: only above the greatest name that it has seen.
#[derive(Default)]
struct Cursor(String);

impl Cursor {
    /// The paths of the files in the packs that it finds.
    fn advance(&mut self, world: &World) -> Vec<String> {
        let mut paths = Vec::new();
        for key in world.bucket().keys_after(&self.0).unwrap().into_iter().filter(|key| !key.starts_with('_'))
        {
            let text = inflate(&world.bucket().get(&key).unwrap());
            for line in text.split_terminator('\n').filter(|line| !line.starts_with('~')) {
                paths
                    .extend(serde_json::from_str::<Value>(line).unwrap()["path"].as_str().map(str::to_owned));
            }
            self.0 = key;
        }
        paths
    }
}

/// Runs `work`, and counts the requests of each kind that devices sent meanwhile.
fn requests_during(world: &World, work: impl FnOnce()) -> Vec<(String, usize)> {
    let counts = Arc::new(Mutex::new(BTreeMap::new()));
    let seen = counts.clone();
    world.proxy.set_rule(move |request| {
        let kind = match request.uri().path() {
            path if is_pack(path) => format!("{} pack", request.method()),
            path if path.ends_with('/') => "list".to_owned(),
            _ => format!("{} control", request.method()),
        };
        *seen.lock().unwrap().entry(kind).or_default() += 1;
        Verdict::Forward
    });
    work();
    world.proxy.heal();
    counts.lock().unwrap().clone().into_iter().collect()
}

fn counts<const N: usize>(counts: [(&str, usize); N]) -> Vec<(String, usize)> {
    counts.map(|(kind, count)| (kind.to_owned(), count)).into()
}

fn s3_error(status: u16, code: &str) -> Verdict {
    Verdict::answer(status, &[], format!("<Error><Code>{code}</Code><Message>No.</Message></Error>"))
}
