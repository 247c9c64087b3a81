//! The runnable example of each stand-alone crate, on an encrypted vault.
#![expect(dead_code, reason = "the examples' `main` functions are not called here")]

#[path = "../../crates/gc/examples/collect.rs"]
mod collect;
#[path = "../../crates/datastructure/examples/conflicts.rs"]
mod conflicts;
#[path = "../../crates/setup-orchestrator/examples/download_vault.rs"]
mod download_vault;
#[path = "../../crates/streaming-fetch/examples/export.rs"]
pub mod export;
#[path = "../../crates/rebuilder/examples/mirror.rs"]
mod mirror;
#[path = "../../crates/chunk-delivery/examples/print_note.rs"]
mod print_note;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use codec::Secrets;
use datastructure::{Entry, RemoteDoc};
use gc::{GcError, Unattended};
use serde_json::json;
use setup_orchestrator::SetupError;
use testkit::escaped;
use testkit::proxy::{Request, Verdict};

use crate::harness::*;

fn secrets(passphrase: &str) -> Secrets {
    Secrets { passphrase: Some(passphrase.into()), id_key: None }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}

fn revision(device: &Device, path: &str) -> String {
    device.run(&["cat", path, "--json"]).succeeds().json()["rev"].as_str().unwrap().to_owned()
}

/// Has two devices change the same line of the second note.
fn cause_conflict(a: &Device, b: &Device) {
    a.replace(&note(1), "second", "mine");
    b.replace(&note(1), "second", "theirs");
    a.sync();
    b.run(&["sync", "--json"]).reports(&[(&note(1), "conflict")]);
}

/// The two revisions of that conflict, the winner first.
fn sides(device: &Device) -> [String; 2] {
    let conflicts = device.run(&["conflicts", "--json"]).json();
    let mut sides = [0, 1].map(|side| conflicts[0]["sides"][side]["rev"].as_str().unwrap().to_owned());
    sides.sort_by(|one, other| other.cmp(one));
    sides
}

/// The text of every file that these documents describe, by path.
fn texts(entries: &BTreeMap<String, Entry>) -> BTreeMap<String, String> {
    let piece = |id: &str| match &entries[id] {
        Entry::Chunk(chunk) => chunk.data.clone(),
        other => panic!("{other:?} is not a chunk"),
    };
    let files = entries.values().filter_map(Entry::as_file);
    files
        .map(|file| (file.path.clone(), file.children.iter().map(|id| piece(id.as_str())).collect()))
        .collect()
}

fn texts_of(device: &Device) -> BTreeMap<String, String> {
    device.paths().into_iter().map(|path| (path.clone(), device.text(&path))).collect()
}

fn live_chunks(world: &World) -> BTreeSet<String> {
    let ids = world.documents().into_iter().map(|doc| doc["_id"].as_str().unwrap().to_owned());
    ids.filter(|id| id.starts_with("h:")).collect()
}

fn is_page(request: &Request) -> bool {
    request.uri().query().is_some_and(|query| query.contains("include_docs=true"))
}

/// Runs `work`, and tells whether it read documents from the very start of the feed.
fn reads_from_the_start(world: &World, work: impl FnOnce()) -> bool {
    let seen = Arc::new(AtomicBool::new(false));
    let flag = seen.clone();
    world.proxy.set_rule(move |request| {
        flag.fetch_or(
            is_page(request) && request.uri().query().unwrap().contains("since=0&"),
            Ordering::SeqCst,
        );
        Verdict::Forward
    });
    work();
    world.proxy.heal();
    seen.load(Ordering::SeqCst)
}

#[test]
fn conflicts_lists_each_winner_and_where_a_conflict_forked() {
    let world = World::new();
    let (a, b) = world.pair();
    let fork = revision(&a, &note(1));
    a.remove(&note(2));
    cause_conflict(&a, &b);

    let mut lines = Vec::new();
    world.assert_no_writes(|| lines = block_on(conflicts::list(&world.url(), secrets(PASSPHRASE))).unwrap());
    let line_of =
        |number| lines.iter().find(|line| line.starts_with(&format!("{:?}: ", note(number)))).unwrap();
    let [winner, loser] = sides(&b);
    assert_eq!(*line_of(0), format!("{:?}: {}", note(0), revision(&a, &note(0))));
    assert_eq!(*line_of(1), format!("{:?}: {winner}, in conflict with {loser} since {fork}", note(1)));
    assert!(line_of(2).contains(": 2-") && line_of(2).ends_with(" (deleted)"));
    assert!((3..NOTES).map(line_of).all(|line| line.contains(": 1-") && !line.contains(['(', ','])));
    assert_eq!(lines.len(), NOTES);
    let error = block_on(conflicts::list(&world.url(), secrets("wrong"))).unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&codec::DecodeError::Undecryptable));
}

#[test]
fn export_decrypts_and_resumes_after_a_torn_line() {
    let world = World::new();
    let (a, folder) = (world.founder(&[]), world.path("export"));
    let export = |passphrase| block_on(export::export(&world.url(), secrets(passphrase), &folder, None));
    let exported = || {
        let lines = std::fs::read_to_string(folder.join("revisions.ndjson")).unwrap();
        let docs = lines.lines().map(|line| serde_json::from_str::<RemoteDoc>(line).unwrap());
        texts(
            &docs
                .filter_map(|doc| Some((doc.id.to_string(), serde_json::from_value(doc.body.0.into()).ok()?)))
                .collect(),
        )
    };
    let failure = export("wrong").unwrap_err().downcast::<streaming_fetch::Failure>().unwrap();
    assert_eq!(failure.stage, streaming_fetch::Stage::Decryption);
    export(PASSPHRASE).unwrap();
    assert_eq!(exported(), texts_of(&a));

    a.append("../export/revisions.ndjson", r#"{"_id":"half a li"#);
    a.write("New.md", "new\n");
    a.sync();
    assert_eq!(export(PASSPHRASE).unwrap(), 2, "only the new file and its chunk are read");
    assert_eq!(exported(), texts_of(&a));
}

#[test]
fn print_note_fetches_only_the_chunks_that_it_lacks() {
    let world = World::new();
    let a = world.founder(&[]);
    let before = live_chunks(&world);
    a.write_noise("scan.png", 1 << 20, 1);
    a.sync();
    let of_scan = &live_chunks(&world) - &before;
    let read = |passphrase, path: &str, cache| {
        block_on(print_note::read(&world.url(), secrets(passphrase), path, &world.path(cache)))
    };

    let requested = Arc::new(Mutex::new(Vec::new()));
    let log = requested.clone();
    world.proxy.set_rule(move |request| {
        let body: serde_json::Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let ids = body["docs"].as_array().into_iter().flatten();
        log.lock().unwrap().extend(ids.map(|doc| doc["id"].as_str().unwrap().to_owned()));
        Verdict::Forward
    });
    assert!((0..2).all(|_| read(PASSPHRASE, "scan.png", "cache").unwrap() == a.bytes("scan.png")));
    requested.lock().unwrap().sort();
    assert_eq!(*requested.lock().unwrap(), Vec::from_iter(of_scan.clone()), "each chunk is fetched once");
    assert_eq!(read(PASSPHRASE, &note(7), "cache").unwrap(), note_text(7).as_bytes());
    assert!(read("wrong", &note(7), "cache").unwrap_err().to_string().contains("passphrase"));

    let lost = of_scan.first().unwrap();
    world.put(json!({ "_id": lost, "_rev": world.get(&escaped(lost))["_rev"], "_deleted": true }));
    let error = read(PASSPHRASE, "scan.png", "empty cache").unwrap_err();
    assert_eq!(error.to_string(), format!("the server does not have chunk {lost}"));
}

fn mirrored(folder: &Path) -> BTreeMap<String, String> {
    let copy = local_store::Store::open(folder).unwrap().database(mirror::COPY).unwrap();
    let entries = copy.documents("").map(Result::unwrap).map(|(id, stored)| {
        let json = copy.body(&id, stored.tree.winner().unwrap()).unwrap().unwrap();
        (id.to_string(), serde_json::from_slice(&json).unwrap())
    });
    texts(&entries.collect())
}

#[test]
fn mirror_retries_resumes_and_starts_afresh_after_a_rebuild() {
    let world = World::new();
    let (a, folder) = (world.founder(&[]), world.path("mirror"));
    let mirror = || {
        let documents = block_on(mirror::mirror(&world.url(), secrets(PASSPHRASE), &folder)).unwrap();
        assert_eq!((documents, mirrored(&folder)), (world.documents().len(), texts_of(&a)));
    };
    let was_cut = Arc::new(AtomicBool::new(false));
    let flag = was_cut.clone();
    world.proxy.set_rule(move |request| {
        let is_first_page = is_page(request) && !flag.swap(true, Ordering::SeqCst);
        if is_first_page { Verdict::CutAfter(20_000) } else { Verdict::Forward }
    });
    mirror();
    assert!(was_cut.load(Ordering::SeqCst));

    a.replace(&note(3), "second", "edited");
    a.sync();
    assert!(!reads_from_the_start(&world, mirror));

    a.remove(&note(4));
    a.run(&["rebuild", "--yes"]).succeeds();
    assert!(reads_from_the_start(&world, mirror));
}

#[test]
fn download_vault_writes_nothing_until_the_fetch_succeeds_and_then_resumes() {
    let world = World::new();
    let (a, b) = (world.founder(&[]), world.device("b"));
    a.write_noise("scan.png", 300_000, 1);
    a.remove(&note(2));
    a.sync();
    b.write(&note(1), "mine\n");
    let download =
        |passphrase| block_on(download_vault::download(&world.url(), secrets(passphrase), &b.root));
    let failure = |passphrase| *download(passphrase).unwrap_err().downcast::<SetupError>().unwrap();
    let is_note = |path: &String| !path.starts_with(".setup/");

    assert!(matches!(failure("wrong"), SetupError::Fetch(_)));
    b.write("redflag.md", "");
    assert!(matches!(failure(PASSPHRASE), SetupError::Paused));
    b.remove("redflag.md");
    assert_eq!(b.paths().into_iter().filter(is_note).collect::<Vec<_>>(), [note(1)]);

    // A file in the place of a folder stops the scan, after the fetch has finished.
    b.write("Folder 3", "");
    assert!(matches!(failure(PASSPHRASE), SetupError::Scan(_)));
    b.remove("Folder 3");
    let missing = a.paths().iter().filter(|path| !b.has(path)).count();
    let expected = download_vault::Report { written: missing, differing: vec![note(1)] };
    assert!(!reads_from_the_start(&world, || assert_eq!(download(PASSPHRASE).unwrap(), expected)));
    let differences = testkit::vault::differences(&a.root, &b.root);
    assert_eq!(differences.into_iter().filter(is_note).collect::<Vec<_>>(), [note(1)]);
    assert_eq!(b.text(&note(1)), "mine\n");
}

#[test]
fn collect_removes_only_unused_chunks_and_can_undo_it() {
    let world = World::new();
    let (a, b) = world.pair();
    let before = live_chunks(&world);
    a.write_noise("scan.png", 300_000, 1);
    a.sync();
    let unused = &live_chunks(&world) - &before;
    a.write_noise("scan.png", 300_000, 2);
    cause_conflict(&a, &b);
    let (all, count) = (world.documents(), unused.len());
    let chunks = live_chunks(&world);
    let run = |passphrase, action| {
        block_on(collect::run(&world.url(), secrets(passphrase), &world.path("kept"), action))
    };
    let refusal = |passphrase, confirmation| {
        *run(passphrase, collect::Action::Collect(confirmation)).unwrap_err().downcast::<GcError>().unwrap()
    };

    world.assert_no_writes(|| {
        let counted = run(PASSPHRASE, collect::Action::DryRun).unwrap();
        assert_eq!(counted, format!("{count} of {} chunks are unused", chunks.len()));
        assert!(matches!(refusal("wrong", Unattended::Always), GcError::IncompleteMark { .. }));
    });
    let mut milestone = world.get("_local/obsydian_livesync_milestone");
    milestone["accepted_nodes"].as_array_mut().unwrap().push("silent".into());
    world.put(milestone);
    world.assert_no_writes(|| {
        assert!(matches!(refusal(PASSPHRASE, Unattended::IfDevicesAgree), GcError::Declined(_)));
    });

    let collected = run(PASSPHRASE, collect::Action::Collect(Unattended::Always)).unwrap();
    assert_eq!(collected, format!("collected {count} chunks; compaction: Completed"));
    assert_eq!(live_chunks(&world), &chunks - &unused);

    assert_eq!(run(PASSPHRASE, collect::Action::Undo).unwrap(), format!("{count} kept chunks are live"));
    let bodies = |docs: Vec<serde_json::Value>| -> Vec<_> {
        docs.into_iter()
            .map(|doc| ["_id", "type", "data", "e_", "path"].map(|key| doc[key].clone()))
            .collect()
    };
    assert!(count > 0 && bodies(world.documents()) == bodies(all), "a document differs from before");
}
