use serde_json::json;

use super::*;

#[test]
fn a_passphrase_that_does_not_open_the_database_is_neither_stored_nor_built_with() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    let (secrets, files) = (a.bytes(".livesync/secrets.json"), texts(&a));
    world.assert_no_writes(|| {
        for command in
            [&["config", "passphrase"][..], &["rebuild", "--yes"], &["repair"], &["fetch"], &["sync"]]
        {
            knowing(&a, NEW).run(command).exits(REFUSED).says("livesync rekey");
        }
    });
    assert_eq!(a.bytes(".livesync/secrets.json"), secrets);
    assert_eq!(texts(&world.member("b")), files);

    // With the database gone, only the device itself can tell that the passphrase is another.
    world.delete();
    world.assert_no_writes(|| drop(knowing(&a, NEW).run(&["rebuild", "--yes"]).exits(REFUSED)));
    stored(&a).run(&["rebuild", "--yes"]).succeeds();
    assert_eq!(texts(&world.member("c")), files);
}

#[test]
fn only_rekey_turns_encryption_on_and_no_rebuild_turns_it_off() {
    let world = World::new();
    let a = stored(&small_founder(&world, &["--no-encryption"]));
    let b = stored(&world.device("b"));
    b.join("clone", &[]).succeeds();
    knowing(&a, NEW).run(&["config", "passphrase"]).exits(REFUSED).says("livesync rekey");
    a.run(&["status"]).succeeds().says("(not encrypted)");

    rekey(&a).succeeds();
    a.run(&["status"]).succeeds().says("(encrypted)");
    let assert_sealed = || {
        let held = json!(world.dump()).to_string();
        assert!(["Note", "note 1", "older", "second"].iter().all(|clear| !held.contains(clear)), "{held}");
    };
    assert_sealed();
    world.assert_no_writes(|| {
        for command in [&["sync"][..], &["fetch"], &["rebuild", "--yes"]] {
            b.run(command).exits(REFUSED).says("livesync config passphrase");
        }
    });
    knowing(&b, NEW).run(&["config", "passphrase"]).succeeds();
    b.run(&["rebuild", "--yes"]).succeeds();
    assert_sealed();
    assert_eq!(a.run(&["fetch", "--json"]).succeeds().actions(), []);
    assert_in_step(&a, &b);
}

#[test]
fn a_device_with_the_same_files_rejoins_and_uploads_nothing() {
    let world = World::new();
    let (a, b) = world.pair();
    rekey(&a).succeeds().says("150 files").says("LIVESYNC_PASSPHRASE");
    let (a, b, documents) = (stored(&a), stored(&b), world.documents());
    world.assert_no_writes(|| {
        for command in [&["sync"][..], &["fetch"], &["rebuild", "--yes"], &["mark-resolved"], &["repair"]] {
            b.run(command).exits(REFUSED).says("livesync config passphrase");
        }
        world.device("lost phone").join("clone", &[]).exits(REFUSED);
    });
    for _twice in 0..2 {
        knowing(&b, NEW).run(&["config", "passphrase"]).succeeds();
        assert_eq!(b.run(&["fetch", "--json"]).succeeds().actions(), []);
        rekey(&a).succeeds().says("already has that passphrase");
    }
    assert_settled([&a, &b]);
    assert!(world.documents() == documents);
    assert_eq!(b.run(&["verify", "--json"]).succeeds().json()["files"], NOTES);
    assert_in_step(&a, &b);
}

#[test]
fn a_device_that_is_behind_rejoins_with_its_unsent_edits_and_brings_nothing_back() {
    let world = World::new();
    let a = stored(&world.founder(&[]));
    let (b, mirror) = (stored(&world.member("b")), world.device("mirror"));
    mirror.join("clone", &["--pull-only"]).succeeds();
    a.replace(&note(1), "second", "edited on a");
    a.remove(&note(2));
    a.rename(&note(3), "Moved.md");
    b.replace(&note(4), "second", "edited on b");
    b.write("New on b.md", "new\n");
    let mut expected = texts(&a);
    expected.extend([note(4), "New on b.md".to_owned()].map(|path| (path.clone(), b.text(&path))));

    rekey(&a).succeeds();
    for device in [&b, &mirror] {
        knowing(device, NEW).run(&["config", "passphrase"]).succeeds();
        stored(device).run(&["fetch"]).succeeds();
    }
    a.sync();
    for device in [&a, &b, &mirror] {
        assert_eq!(texts(device), expected);
    }
    a.run(&["restore", &note(2)]).succeeds();
    assert_eq!(a.text(&note(2)), note_text(2));
}

#[test]
fn what_this_device_leaves_out_and_open_conflicts_are_carried_over() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    let b = world.member("b");
    a.write_noise("Photos/large.png", 5 << 20, 1);
    for (device, text) in [(&a, "said a"), (&b, "said b")] {
        device.replace(&note(1), "second", text);
        device.run(&["sync"]);
    }
    let partial = world.device("partial");
    partial.join("clone", &["--set", "only=Folder 0", "--set", "max-size-mb=1"]).succeeds();
    let sides = |device: &Device| device.run(&["conflicts", "--json"]).json();
    let before = sides(&b);

    rekey(&partial).succeeds().says("1 earlier revision of 1 file");
    assert_eq!(partial.paths(), [note(0)]);
    knowing(&b, NEW).run(&["fetch", "--json"]).reports(&[(&note(1), "conflict")]);
    assert!(b.text(&note(1)).contains("said b"));
    assert_eq!(sides(&knowing(&b, NEW)), before);
    let c = knowing(&world.device("c"), NEW);
    c.join("clone", &["--json"]).reports(&[(&note(1), "conflict")]);
    assert_eq!((c.paths(), c.bytes("Photos/large.png")), (a.paths(), a.bytes("Photos/large.png")));
    c.run(&["conflicts"]).says("said a").says("said b");
}

#[test]
fn it_asks_first_and_stops_at_a_file_that_it_cannot_take_in() {
    let world = World::new();
    let a = small_founder(&world, &["--no-encryption"]);
    world.put(
        json!({ "_id": "lost.md", "path": "lost.md", "type": "plain", "children": ["h:gone"], "size": 4 }),
    );
    a.run(&["rekey", "--yes"]).exits(USAGE).says("LIVESYNC_NEW_PASSPHRASE");
    let unconfirmed = a.clone().with("LIVESYNC_NEW_PASSPHRASE", NEW);
    world.assert_no_writes(|| drop(unconfirmed.run(&["rekey"]).exits(REFUSED).says("--yes")));
    let documents = world.documents();
    rekey(&a).exits(REFUSED).says("lost.md").says("livesync repair");
    assert!(world.documents() == documents);
    assert_eq!(a.run(&["devices", "--json"]).json()["locked"], false);

    a.write("lost.md", "");
    a.run(&["sync", "--json"]).reports(&[("lost.md", "conflict")]);
    a.run(&["resolve", "lost.md", "--mine"]).succeeds();
    a.remove("lost.md");
    rekey(&a).succeeds();
    let b = knowing(&world.device("b"), NEW);
    b.join("clone", &[]).succeeds();
    assert_eq!(b.paths(), [note(0), note(1), note(2)]);
}

#[test]
fn an_edit_that_arrives_between_the_copy_and_the_lock_is_carried_over() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    let b = world.device("b").via(format!("{}/{}", world.couch.url(), world.database));
    b.join("clone", &[]).succeeds();
    b.write("Late.md", "late\n");
    let (late, once) = (b.clone(), std::sync::Once::new());
    world.proxy.set_rule(move |request| {
        if String::from_utf8_lossy(request.body()).contains(r#""locked":true"#) {
            once.call_once(|| late.sync());
        }
        testkit::proxy::Verdict::Forward
    });
    rekey(&a).succeeds();
    assert_eq!(texts(&a), texts(&b));
}

#[test]
fn edits_that_reached_only_the_old_database_are_sent_again() {
    let world = World::new();
    let a = stored(&small_founder(&world, &[]));
    let b = stored(&world.device("b").via(format!("{}/{}", world.couch.url(), world.database)));
    knowing(&b, PASSPHRASE).join("clone", &[]).succeeds();
    b.write("Late.md", "late\n");
    b.replace(&note(1), "second", "edited on b");
    let (late, files) = (b.clone(), texts(&b));
    world.proxy.set_rule(move |request| {
        if request.method() == "DELETE" {
            late.run(&["sync"]).exits(REFUSED).says("mark-resolved");
            late.run(&["mark-resolved"]).succeeds();
            late.sync();
        }
        testkit::proxy::Verdict::Forward
    });
    rekey(&a).succeeds();
    world.proxy.heal();
    assert!(!a.has("Late.md"));

    knowing(&b, NEW).run(&["config", "passphrase"]).succeeds();
    // The new database does not know the revision that the edit became, so nothing shows which side is newer.
    b.run(&["fetch", "--json"]).reports(&[(&note(1), "conflict")]);
    b.run(&["resolve", &note(1), "--mine"]).succeeds();
    a.sync();
    assert_eq!((texts(&a), texts(&b)), (files.clone(), files));
}

#[cfg(unix)]
#[test]
fn daemons_go_on_under_the_new_passphrase() {
    use crate::daemon::{Daemon, await_arrival};

    let world = World::new();
    let a = stored(&small_founder(&world, &[]));
    let b = stored(&world.member("b"));
    let daemons = [&a, &b].map(Daemon::in_step);
    rekey(&a).succeeds();
    daemons[1].await_event("kind", "replaced");
    a.write("From a.md", "a\n");
    b.write("From b.md", "b\n");
    knowing(&b, NEW).run(&["config", "passphrase"]).succeeds();
    eventually("the daemon has the new passphrase", || b.run(&["fetch"]).code == Some(0));
    await_arrival(&a, &b, "From a.md");
    await_arrival(&b, &a, "From b.md");
    let c = knowing(&world.device("c"), NEW);
    c.join("clone", &[]).succeeds();
    assert_eq!((c.paths().len(), texts(&a), texts(&b)), (5, texts(&c), texts(&c)));
}

mod golden {
    use super::*;

    crate::for_each_golden_remote!(check);

    fn check(golden: &Golden) {
        let world = World::new();
        golden.load(&world);
        let [a, b] = ["a", "b"].map(|name| golden.clone_from(&world, name, "on-demand"));
        let customisation = |device: &Device| device.run(&["ls", "ix:"]).succeeds().text();
        let before = customisation(&a);
        rekey(&a).exits(ATTENTION);

        let b = stored(&b).without("LIVESYNC_ID_KEY");
        knowing(&b, NEW).run(&["config", "passphrase"]).succeeds();
        assert_eq!(b.run(&["fetch", "--json"]).reports(&golden.problems()).actions(), []);
        let c = knowing(&world.device("c"), NEW);
        c.join("clone", &["--hidden", "--json"]).reports(&golden.problems());
        assert_eq!(c.paths(), Vec::from_iter(golden.files().into_keys()));
        golden.assert_files(&c);
        assert_eq!(customisation(&c), before);
        c.run(&["verify"]).succeeds();
    }
}

#[test]
fn under_a_daemon_fetch_may_follow_the_new_passphrase_at_once() {
    let world = World::new();
    let (a, b) = (small_founder(&world, &[]), stored(&world.member("b")));
    let _daemon = crate::daemon::Daemon::in_step(&b);
    rekey(&a).succeeds();
    b.append(&note(0), "not sent yet\n");
    let files = texts(&b);
    knowing(&b, NEW).run(&["config", "passphrase"]).succeeds();
    b.run(&["fetch"]).succeeds();
    stored(&a).sync();
    assert_eq!([texts(&a), texts(&b)], [files.clone(), files]);
}

#[test]
fn after_a_rekey_a_stale_variable_is_named_and_a_repeat_warns_of_nothing() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    rekey(&a).succeeds();
    a.run(&["sync"]).exits(REFUSED).says("LIVESYNC_PASSPHRASE");
    let again = rekey(&stored(&a)).succeeds().says("already has that passphrase");
    assert!(!again.all().contains("replaces"), "{again}");
}
