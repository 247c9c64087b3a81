//! Links that cut connections, fail at random or limit the rate.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use testkit::proxy::Verdict;

use crate::harness::*;

const PAGE: &str = "<!doctype html><title>Please wait</title>";

/// The database's URL through a relay that cuts each connection once `bytes` have passed in either direction.
fn cut_after(world: &World, bytes: u64) -> String {
    let (listener, upstream) = (TcpListener::bind("127.0.0.1:0").unwrap(), world.proxy.address().to_owned());
    let url = world.url().replace(&upstream, &listener.local_addr().unwrap().to_string());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(&upstream) else { return };
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                to.set_nodelay(true).unwrap();
                thread::spawn(move || {
                    let _ = io::copy(&mut (&from).take(bytes), &mut to);
                    [from, to].iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
                });
            }
        }
    });
    url
}

/// Runs every long command through `url`, on a vault whose feed, listing and content each exceed any one connection.
fn assert_long_commands_finish(world: &World, url: &str, notes: usize) {
    let device = |name| world.device(name).via(url);
    let a = device("a");
    (0..notes).for_each(|number| a.write(&note(number), note_text(number)));
    a.write_noise("Scan.pdf", 1_500_000, 1);
    a.join("init", &[]).succeeds();
    let (b, c) = (device("b"), device("c"));
    b.join("clone", &[]).succeeds();
    c.join("clone", &["--chunks", "all"]).succeeds();
    (0..notes).for_each(|number| b.replace(&note(number), "second", &format!("edit {number}")));
    sync_in_turn([&b, &a, &c]);
    assert_in_step(&a, &b);
    assert_in_step(&a, &c);

    let (backup, unpacked) = (world.path("backup"), world.device("unpacked"));
    a.run(&["backup", backup.to_str().unwrap()]).succeeds();
    Run::of(a.binary().arg("restore-backup").arg(&backup).arg(&unpacked.root)).succeeds();
    assert_in_step(&a, &unpacked);
    a.run(&["rebuild", "--yes"]).succeeds();
    world.proxy.heal();
    assert_in_step(&b, &world.member("d"));
}

#[test]
fn row_86_long_commands_finish_although_each_connection_is_cut_after_256_kb() {
    let world = World::new();
    assert_long_commands_finish(&world, &cut_after(&world, 256_000), 1_500);
}

#[test]
fn row_86_long_commands_finish_although_a_tenth_of_all_requests_fail() {
    let (world, random) = (World::new(), Mutex::new(fastrand::Rng::with_seed(86)));
    world.proxy.set_rule(move |_| match random.lock().unwrap().u32(..40) {
        0 => Verdict::answer(200, &[("content-type", "text/html")], PAGE),
        1 => Verdict::answer(502, &[], PAGE),
        2 => Verdict::HangUp,
        3 => Verdict::CutAfter(100),
        _ => Verdict::Forward,
    });
    assert_long_commands_finish(&world, &world.url(), NOTES);
}

#[test]
fn row_87_a_client_slows_down_to_five_requests_a_second() {
    let (world, allowed) = (World::new(), Mutex::new(None::<Instant>));
    world.proxy.set_rule(move |_| {
        let mut allowed = allowed.lock().unwrap();
        if allowed.is_some_and(|last| last.elapsed() < Duration::from_millis(200)) {
            return Verdict::answer(429, &[], PAGE);
        }
        *allowed = Some(Instant::now());
        Verdict::Forward
    });
    let a = world.device("a");
    (0..4).for_each(|seed| a.write_noise(&format!("Scan {seed}.pdf"), 2_000_000, seed));
    a.join("init", &[]).succeeds();
    assert_in_step(&a, &world.member("b"));
}

#[test]
fn row_88_a_proxys_refusal_is_named_as_such_and_a_daemon_waits_it_out() {
    let world = World::new();
    let (a, b) = world.pair();
    world.proxy.set_rule(|_| Verdict::answer(403, &[("content-type", "text/html")], PAGE));
    let run = a
        .run(&["sync"])
        .exits(FAILED)
        .says("a proxy in front of the server answered in its place, with HTTP 403");
    assert!(!run.all().contains("password"), "{run}");
    let daemon = crate::daemon::Daemon::start(&b, &[]);
    daemon.await_event("state", "offline");
    world.proxy.heal();
    a.write("Later.md", "after the refusal\n");
    a.sync();
    crate::daemon::await_arrival(&a, &b, "Later.md");
}

#[test]
fn a_request_that_keeps_failing_is_given_up_while_the_others_have_succeeded() {
    let (world, failures) = (World::new(), std::sync::Arc::new(AtomicUsize::new(0)));
    let (a, counted) = (world.founder(&[]), failures.clone());
    world.proxy.set_rule(move |request| match request.uri().path().ends_with("_milestone") {
        true => {
            Verdict::answer(503, &[("x-failure", &counted.fetch_add(1, Ordering::SeqCst).to_string())], "")
        }
        false => Verdict::Forward,
    });
    a.run(&["sync"]).exits(FAILED).says("HTTP 503");
    assert!((5..10).contains(&failures.load(Ordering::SeqCst)));
}

/// Among the copies in a cluster, CouchDB takes the `_local` document with the highest revision.
#[test]
fn row_89_each_marker_has_a_higher_revision_than_the_last() {
    let world = World::new();
    let a = world.founder(&[]);
    let revision = || {
        let marker = world
            .dump()
            .into_iter()
            .find(|doc| doc["_id"].as_str().unwrap().contains("livesync-marker"))
            .unwrap();
        marker["_rev"].as_str().unwrap().strip_prefix("0-").unwrap().parse::<u64>().unwrap()
    };
    for text in ["one", "two"] {
        let before = revision();
        a.write("Note.md", text);
        a.sync();
        assert_eq!(revision(), before + 1);
    }
}

#[test]
fn row_90_a_database_with_only_a_design_document_counts_as_empty() {
    let world = World::new();
    world.create();
    world.store(&[json!({ "_id": "_design/auth", "_rev": "1-a" })]);
    world.device("early").join("clone", &[]).exits(REFUSED).says("the database is empty");
    let (a, b) = world.pair();
    assert_in_step(&a, &b);
    assert_eq!(world.get("_design/auth")["_rev"], "1-a");
}
