use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use testkit::proxy::{Request, Verdict};

use super::*;

/// A file that the old database has, and the new one is not to have.
const AT_STAKE: &str = "At stake.md";

/// An answer that the client does not retry, so that a test need not wait for its pauses.
fn refusal() -> Verdict {
    Verdict::answer(400, &[], r#"{"error":"bad_request","reason":"interrupted"}"#)
}

/// Refuses the first request for which `is_first` holds, and all that follow it.
fn stop_at(world: &World, is_first: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Arc<AtomicBool> {
    let stopped = Arc::new(AtomicBool::new(false));
    let seen = stopped.clone();
    world.proxy.set_rule(move |request| {
        seen.fetch_or(is_first(request), SeqCst);
        if seen.load(SeqCst) { refusal() } else { Verdict::Forward }
    });
    stopped
}

/// Stops `command` at each of its requests in turn, and repeats it. `command` gets the round's number, and
/// `passphrase` says which opens the database after that round.
fn sweep(
    world: &World,
    a: &Device,
    files: BTreeMap<String, String>,
    passphrase: fn(usize) -> String,
    command: impl Fn(usize) -> Run,
) {
    for round in 1.. {
        let (requests, is_at_write) = (AtomicUsize::new(1), Arc::new(AtomicBool::new(false)));
        let seen = is_at_write.clone();
        let stopped = stop_at(world, move |request| {
            let is_first = requests.fetch_add(1, SeqCst) == round;
            seen.fetch_or(is_first && is_write(request), SeqCst);
            is_first
        });
        let run = command(round);
        world.proxy.heal();
        if !stopped.load(SeqCst) {
            assert!(round > 30, "{round} requests are too few");
            return drop(run.succeeds());
        }
        let clone = |name: &str, passphrase: String| {
            let device = knowing(&world.device(&format!("{name} {round}")), &passphrase);
            (device.join("clone", &["--pull-only"]).code == Some(0)).then(|| texts(&device))
        };
        // The server's state changes only with a write, so this sees each one.
        let is_at_write = is_at_write.load(SeqCst);
        for (name, passphrase) in
            [("old", passphrase(round - 1)), ("new", passphrase(round))].into_iter().filter(|_| is_at_write)
        {
            if let Some(mut cloned) = clone(name, passphrase) {
                cloned.remove(AT_STAKE);
                assert_eq!(cloned, files, "request {round}");
            }
        }
        command(round).succeeds();
        assert!(!a.has(".livesync/rebuild"), "request {round}");
        if is_at_write {
            assert_eq!(clone("whole", passphrase(round)).as_ref(), Some(&files), "request {round}");
        }
    }
}

#[test]
fn rebuild_is_finished_after_a_failure_at_each_request() {
    let world = World::new();
    // Deriving keys would take most of the time, and the sweep of `rekey` covers encryption.
    let a = small_founder(&world, &["--no-encryption"]);
    let (files, latest) = (texts(&a), AtomicUsize::new(0));
    sweep(
        &world,
        &a,
        texts(&a),
        |_| PASSPHRASE.to_owned(),
        |round| {
            let text = format!("only the server has this in round {round}\n");
            if latest.swap(round, SeqCst) != round {
                world.forge(AT_STAKE, &text);
            }
            let run = a.run(&["rebuild", "--yes"]);
            assert!(run.code != Some(0) || a.trash_holds(&text), "request {round}");
            run
        },
    );
    assert_eq!((texts(&a), texts(&world.member("last"))), (files.clone(), files));
}

#[test]
fn rekey_is_finished_after_a_failure_at_each_request() {
    let world = World::new();
    let files = texts(&small_founder(&world, &[]));
    // Only the server has the other notes, so any round that lost one would show in every later round.
    let a = world.device("partial");
    a.join("clone", &["--set", "only=Folder 0"]).succeeds();
    let passphrase = |round| if round == 0 { PASSPHRASE.to_owned() } else { format!("number {round}") };
    sweep(&world, &a, files, passphrase, |round| {
        let a = knowing(&a, &passphrase(round - 1)).with("LIVESYNC_NEW_PASSPHRASE", passphrase(round));
        a.run(&["rekey", "--yes"])
    });
    assert_eq!(stored(&a).run(&["verify", "--json"]).succeeds().json()["files"], 3);
}

#[test]
fn a_bad_gateway_or_a_lost_answer_at_any_write_is_outlasted() {
    let faults: [fn() -> Verdict; 2] = [|| Verdict::answer(502, &[], "Bad Gateway"), || Verdict::CutAfter(0)];
    for (fault, command) in faults.into_iter().flat_map(|fault| [(fault, "rebuild"), (fault, "rekey")]) {
        let world = World::new();
        let a = small_founder(&world, &[]).with("LIVESYNC_NEW_PASSPHRASE", NEW);
        let failed = Mutex::new(HashSet::new());
        world.proxy.set_rule(move |request| {
            let is_at_stake = is_write(request) || request.uri().path().contains("/_se");
            match is_at_stake
                && failed.lock().unwrap().insert(format!("{} {}", request.method(), request.uri()))
            {
                true => fault(),
                false => Verdict::Forward,
            }
        });
        a.run(&[command, "--yes"]).succeeds();
        let b = knowing(&world.device("b"), if command == "rekey" { NEW } else { PASSPHRASE });
        b.join("clone", &[]).succeeds();
        assert_eq!(texts(&b), texts(&a));
    }
}

/// Stops the command once it has sent the chunks, and before it has sent the files that name them.
fn stop_at_metadata(world: &World) {
    stop_at(world, |request| {
        request.uri().path().ends_with("_bulk_docs")
            && String::from_utf8_lossy(request.body()).contains("\"f:")
    });
}

#[test]
fn a_rebuild_that_was_cut_off_while_uploading_keeps_everyone_out_and_goes_on() {
    let world = World::new();
    let (a, b) = world.pair();
    let backup = world.path("notes.lsbackup").to_str().unwrap().to_owned();
    b.run(&["backup", &backup]).succeeds();
    let whole = std::fs::read(&backup).unwrap();
    stop_at_metadata(&world);
    a.run(&["rebuild", "--yes"]).exits(FAILED);

    let fetch = &["fetch", "--prefer", "remote", "--delete-extra"][..];
    world.assert_no_writes(|| {
        world.device("c").join("clone", &[]).exits(REFUSED).says("not whole");
        for command in [fetch, &["backup", &backup]] {
            b.run(command).exits(REFUSED).says("not whole");
        }
        for command in [fetch, &["sync"], &["unlock"], &["gc", "--yes"]] {
            a.run(command).exits(REFUSED).says("`livesync rebuild` did not finish");
        }
        a.run(&["status"]).exits(FAILED).says("`livesync rebuild` has not finished");
    });
    assert_eq!(std::fs::read(&backup).unwrap(), whole);
    let writes = world.writes_during(|| drop(a.run(&["rebuild"]).succeeds()));
    assert!(
        writes.iter().all(|write| !write.starts_with("DELETE") && !write.contains("\"h:")),
        "it started over"
    );
    assert_eq!(b.run(&["fetch", "--json"]).succeeds().actions(), []);
    assert_eq!(texts(&world.member("c")), texts(&b));
}

#[test]
fn an_interrupted_rekey_keeps_its_copy_whatever_is_tried_next() {
    let world = World::new();
    let files = texts(&small_founder(&world, &[]));
    let a = world.device("partial");
    a.join("clone", &["--set", "only=Folder 0"]).succeeds();
    stop_at_metadata(&world);
    rekey(&a).exits(FAILED);
    world.assert_no_writes(|| {
        a.run(&["rebuild", "--yes"]).exits(REFUSED).says("`livesync rekey` did not finish");
        let mistyped = a.clone().with("LIVESYNC_NEW_PASSPHRASE", "mistyped");
        mistyped.run(&["rekey", "--yes"]).exits(REFUSED).says("another new passphrase");
    });

    world.delete();
    world.device("empty").join("init", &[]).succeeds();
    world.assert_no_writes(|| drop(rekey(&a).exits(REFUSED).says("livesync fetch")));
    a.run(&["fetch"]).succeeds();
    let copy = a.path(a.run(&["status", "--json"]).json()["kept"][0].as_str().unwrap());
    let folder = knowing(&world.device("folder"), NEW);
    folder.run(&["restore-backup", copy.to_str().unwrap(), folder.root.to_str().unwrap()]).succeeds();
    assert_eq!(texts(&folder), files);
}

#[test]
fn a_rekey_is_finished_even_without_the_store() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    stop_at(&world, |request| request.method() == "PUT" && !request.uri().path()[1..].contains('/'));
    rekey(&a).exits(FAILED);
    world.proxy.heal();
    assert!(!world.couch.has(&world.database));
    std::fs::remove_dir_all(a.path(".livesync/store")).unwrap();
    rekey(&a).succeeds();
    let b = knowing(&world.device("b"), NEW);
    b.join("clone", &[]).succeeds();
    assert_eq!((b.paths().len(), texts(&b)), (3, texts(&a)));
}

#[test]
fn a_rebuild_that_is_repeated_after_another_devices_rekey_keeps_the_encryption() {
    let world = World::new();
    let a = stored(&small_founder(&world, &["--no-encryption"]));
    let b = stored(&world.device("b"));
    b.join("clone", &[]).succeeds();
    stop_at(&world, |request| request.method() == "DELETE");
    a.run(&["rebuild", "--yes"]).exits(FAILED);
    world.proxy.heal();
    b.run(&["mark-resolved"]).succeeds();
    rekey(&b).succeeds();

    knowing(&a, NEW).run(&["config", "passphrase"]).succeeds();
    a.run(&["rebuild", "--yes"]).succeeds();
    a.run(&["status"]).succeeds().says("(encrypted)");
    assert_eq!(b.run(&["fetch", "--json"]).succeeds().actions(), []);
    assert_in_step(&a, &b);
}

#[test]
fn another_device_can_rebuild_what_a_lost_one_left_unfinished() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    let b = world.member("b");
    stop_at_metadata(&world);
    a.run(&["rebuild", "--yes"]).exits(FAILED);
    world.proxy.heal();
    b.run(&["fetch"]).exits(REFUSED).says("livesync rebuild");
    b.run(&["rebuild", "--yes"]).succeeds();
    assert_eq!(texts(&world.member("c")), texts(&a));
}
