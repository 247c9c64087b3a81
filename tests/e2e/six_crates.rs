//! Each test drives the client, and holds only through a rule of one of the six stand-alone crates.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use livesync::{Client, CollectRequest, Consent, Credentials, ReadRequest, quiet};
use serde_json::json;
use testkit::proxy::{Request, Verdict};

use crate::harness::*;

fn body(request: &Request) -> String {
    String::from_utf8_lossy(request.body()).into_owned()
}

/// Records the body of each request for documents from now on.
fn record_reads(world: &World) -> Arc<Mutex<Vec<String>>> {
    let reads = Arc::new(Mutex::new(Vec::new()));
    let seen = reads.clone();
    world.proxy.set_rule(move |request| {
        seen.lock().unwrap().extend(request.uri().path().ends_with("/_bulk_get").then(|| body(request)));
        Verdict::Forward
    });
    reads
}

#[test]
fn datastructure_picks_the_servers_winner_for_the_client() {
    let world = World::new();
    let a = world.founder(&["--no-encryption"]);
    let leaf = |rev: &str, deleted: bool| json!({ "_id": "x.png", "_rev": rev, "_deleted": deleted, "path": "x.png", "type": "newnote", "children": [], "size": 0 });
    world.store(&[leaf("9-f", false), leaf("10-a", false), leaf("10-b", false), leaf("11-a", true)]);
    a.run(&["config", "pull-only", "true"]).succeeds();
    a.run(&["sync"]).exits(ATTENTION);
    assert_eq!(world.metadata("x.png")["_rev"], "10-b");
    let info = a.run(&["info", "x.png", "--json"]).json();
    assert_eq!((&info["rev"], &info["conflicts"]), (&json!("10-b"), &json!(["10-a", "9-f"])));
}

#[test]
fn streaming_fetch_lets_a_default_clone_resume_within_its_listing() {
    let world = World::new();
    let a = world.founder(&["--no-encryption"]);
    let name = |number| format!("x{number:04}.md");
    let empty = |number| json!({ "_id": name(number), "_rev": "1-a", "path": name(number), "type": "plain", "children": [], "size": 0 });
    world.store(&(0..1_200).map(empty).collect::<Vec<_>>());
    world.proxy.set_rule(move |request| match body(request).contains(&name(1_199)) {
        true => Verdict::answer(400, &[("content-type", "application/json")], r#"{"error":"bad_request"}"#),
        false => Verdict::Forward,
    });
    let b = world.device("b");
    b.join("clone", &[]).exits(FAILED);
    assert_eq!(b.paths(), [""; 0]);

    let reads = record_reads(&world);
    b.join("clone", &[]).succeeds();
    let is_read = |number| reads.lock().unwrap().iter().any(|read| read.contains(&name(number)));
    assert_eq!([0, 800, 900, 1_199].map(is_read), [false, false, true, true]);
    a.sync();
    assert_in_step(&a, &b);
}

#[test]
fn rebuilder_tries_a_clone_again_when_one_request_has_used_up_its_retries() {
    for (name, options) in [("fast", &[][..]), ("standard", &["--standard"])] {
        let (world, failures) = (World::new(), AtomicUsize::new(0));
        let (a, b) = (world.founder(&[]), world.device(name));
        world.proxy.set_rule(move |request| {
            match request.uri().path().ends_with("/_changes") && failures.fetch_add(1, Ordering::SeqCst) < 12
            {
                true => Verdict::answer(503, &[("retry-after", "0")], ""),
                false => Verdict::Forward,
            }
        });
        b.join("clone", options).succeeds().says("trying again in 0 s");
        assert_in_step(&a, &b);
    }
}

#[test]
fn setup_orchestrator_keeps_sync_out_of_an_unfinished_clone_and_remembers_its_choices() {
    let world = World::new();
    let (a, b) = (world.founder(&[]), world.device("b"));
    b.write(&note(0), "mine\n");
    world.proxy.set_rule(|request| match request.uri().path().ends_with("/_changes") {
        true => Verdict::answer(400, &[("content-type", "application/json")], r#"{"error":"bad_request"}"#),
        false => Verdict::Forward,
    });
    b.join("clone", &["--prefer", "remote"]).exits(FAILED);
    world.proxy.heal();
    b.run(&["sync"]).exits(REFUSED).says("did not finish");
    assert_eq!(b.paths(), [note(0)]);

    b.run(&["fetch"]).succeeds();
    assert_in_step(&a, &b);
    assert!(b.trash_holds("mine\n"));
}

#[test]
fn chunk_delivery_lets_two_readers_of_one_client_share_a_request() {
    let world = World::new();
    let a = world.founder(&[]);
    a.write_noise("scan.png", 2_000, 1);
    a.sync();
    let (client, observer) = (Client::open(&a.root, Credentials::default()).unwrap(), quiet());
    let read = async |name| {
        let into = world.path(name);
        std::fs::write(&into, "").unwrap();
        let request =
            ReadRequest { path: "scan.png".to_owned(), rev: None, unchecked: false, into: into.clone() };
        client.call(request, &observer).await.unwrap();
        std::fs::read(into).unwrap()
    };
    let reads = record_reads(&world);
    world.proxy.set_round_trip(std::time::Duration::from_millis(500));
    let copies =
        tokio::runtime::Runtime::new().unwrap().block_on(async { tokio::join!(read("one"), read("two")) });
    assert_eq!(copies, (a.bytes("scan.png"), a.bytes("scan.png")));
    assert_eq!(reads.lock().unwrap().len(), 1);
}

#[test]
fn gc_carries_out_the_plan_that_was_confirmed_and_no_other() {
    let world = World::new();
    let a = world.founder(&[]);
    for text in ["first\n", "second\n"] {
        a.write("draft.md", text);
        a.sync();
    }
    let collect = |consent, plan_file| {
        let client = Client::open(&a.root, Credentials::default()).unwrap();
        let request =
            CollectRequest { consent, plan_file, skip_compaction: true, ..CollectRequest::default() };
        tokio::runtime::Runtime::new().unwrap().block_on(client.call(request, &quiet())).unwrap()
    };
    assert_eq!(collect(Consent::DryRun, Some(world.path("plan"))).unreachable, 1);
    a.write("draft.md", "third\n");
    assert_eq!(collect(Consent::Given, Some(world.path("plan"))).collected, 1);
    assert_eq!(collect(Consent::Given, None).collected, 1);
}
