//! A device writes only to the database that it joined, and only with the right secrets.

use std::sync::atomic::{AtomicUsize, Ordering};

use testkit::proxy::Verdict;

use crate::harness::*;

#[test]
fn a_wrong_or_missing_passphrase_is_refused_before_any_write() {
    let world = World::new();
    world.founder(&[]);
    let b = world.device("b");
    b.write("Mine.md", "mine\n");
    let unencrypted = world.settings(serde_json::json!({ "encrypt": false }));
    world.assert_no_writes(|| {
        b.clone().with("LIVESYNC_PASSPHRASE", "wrong").join("clone", &[]).exits(REFUSED).says("passphrase");
        for remote in [world.url(), unencrypted] {
            let run = b.clone().without("LIVESYNC_PASSPHRASE").via(remote).join("clone", &[]);
            assert_ne!(run.says("LIVESYNC_PASSPHRASE").code, Some(0));
        }
    });
    assert_eq!(b.paths(), ["Mine.md"]);
    b.join("clone", &[]).succeeds();
}

#[test]
fn a_mistyped_database_is_not_created() {
    let world = World::new();
    world.assert_no_writes(|| drop(world.device("b").join("clone", &[]).exits(FAILED).says("database")));
    assert!(!world.couch.has(&world.database));
}

#[test]
fn a_wrong_password_is_tried_once() {
    let world = World::new();
    let remote = format!("http://{}:mistyped@{}/{}", world.database, world.proxy.address(), world.database);
    for verb in ["clone", "init"] {
        let before = world.proxy.requests();
        let run = world.device(verb).via(&remote).join(verb, &[]).exits(FAILED).says("password");
        assert!(!run.all().contains("mistyped"));
        // Newer servers lock an account after five failures.
        assert_eq!(world.proxy.requests() - before, 1, "{verb}");
    }
}

#[test]
fn init_refuses_a_database_that_is_in_use() {
    let world = World::new();
    world.founder(&[]);
    let (b, before) = (world.device("b"), world.dump());
    b.write("Mine.md", "mine\n");
    b.join("init", &[]).exits(REFUSED).says("clone");
    assert_eq!(world.dump(), before);
}

#[test]
fn a_deleted_database_is_not_made_again_and_its_successor_is_joined_by_fetch() {
    let world = World::new();
    let (_a, b) = world.pair();
    b.write("Mine.md", "mine\n");
    world.delete();
    assert_ne!(b.run(&["sync"]).code, Some(0));
    assert!(!world.couch.has(&world.database));

    let successor = world.device("successor");
    successor.write("Theirs.md", "theirs\n");
    successor.join("init", &[]).succeeds();
    world.assert_no_writes(|| drop(b.run(&["sync"]).exits(REFUSED).says("livesync fetch")));
    b.run(&["fetch"]).succeeds();
    successor.run(&["sync"]).succeeds();
    assert_eq!(b.paths().len(), NOTES + 2);
    assert_in_step(&successor, &b);
}

#[test]
fn a_database_restored_from_an_older_backup_is_noticed_and_no_edit_is_lost() {
    let world = World::new();
    let a = world.founder(&[]);
    let backup = world.dump();
    a.replace(&note(1), "second", "after the backup");
    a.sync();
    world.delete();
    world.load(backup);

    a.replace(&note(2), "second", "after the restore");
    world.assert_no_writes(|| drop(a.run(&["sync"]).exits(REFUSED).says("livesync fetch")));
    a.run(&["fetch"]);
    assert!(a.text(&note(1)).contains("after the backup") && a.text(&note(2)).contains("after the restore"));
    let b = world.device("b");
    b.join("clone", &[]);
    assert!(b.text(&note(2)).contains("after the restore"));
}

#[test]
fn a_lock_keeps_other_devices_out_until_they_are_marked_resolved_or_it_is_lifted() {
    let world = World::new();
    let (a, b) = world.pair();
    let c = world.member("c");
    a.run(&["lock"]).succeeds();
    for (device, name) in [(&b, "b.md"), (&c, "c.md")] {
        device.write(name, "written under the lock\n");
        world
            .assert_no_writes(|| drop(device.run(&["sync"]).exits(REFUSED).says("locked").says("livesync ")));
    }
    b.run(&["mark-resolved"]).succeeds();
    b.sync();
    c.run(&["sync"]).exits(REFUSED);
    a.run(&["unlock"]).succeeds();
    sync_in_turn([&c, &a]);
    assert_eq!(a.paths().len(), NOTES + 2);
}

#[test]
fn rebuild_asks_first_then_replaces_the_database_and_others_must_fetch() {
    let world = World::new();
    let (a, b) = world.pair();
    a.replace(&note(1), "second", "rebuilt");
    b.write("Mine.md", "mine\n");
    world.assert_no_writes(|| assert_ne!(a.run(&["rebuild"]).says("--yes").code, Some(0)));
    a.run(&["rebuild", "--yes"]).succeeds();
    a.assert_settled();

    world.assert_no_writes(|| drop(b.run(&["sync"]).exits(REFUSED).says("livesync fetch")));
    b.run(&["fetch", "--prefer", "remote"]).succeeds();
    a.sync();
    assert!(a.has("Mine.md") && b.text(&note(1)).contains("rebuilt"));
    assert_in_step(&a, &b);
}

#[test]
fn rebuild_outlasts_a_server_that_still_claims_the_deleted_name() {
    let world = World::new();
    let a = world.founder(&[]);
    let claims = AtomicUsize::new(0);
    world.proxy.set_rule(move |request| {
        let is_creation = request.method() == "PUT" && !request.uri().path()[1..].contains('/');
        match is_creation && claims.fetch_add(1, Ordering::SeqCst) < 2 {
            true => Verdict::answer(412, &[], r#"{"error":"file_exists","reason":"It exists."}"#),
            false => Verdict::Forward,
        }
    });
    a.run(&["rebuild", "--yes"]).succeeds();
    a.assert_settled();
}

#[test]
fn an_unknown_protocol_or_version_stops_the_sync() {
    let world = World::new();
    let a = world.founder(&[]);
    a.write("Mine.md", "mine\n");
    for (id, key) in [
        ("_local/obsidian_livesync_sync_parameters", "protocolVersion"),
        ("obsydian_livesync_version", "version"),
    ] {
        let set = |value| {
            let mut doc = world.get(id);
            let old = std::mem::replace(&mut doc[key], value);
            world.put(doc);
            old
        };
        let known = set(99.into());
        world.assert_no_writes(|| drop(a.run(&["sync"]).exits(REFUSED).says("99")));
        set(known);
    }
    a.sync();
}
