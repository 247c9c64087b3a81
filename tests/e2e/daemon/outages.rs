//! A daemon never stops silently, and resumes by itself.

use std::sync::atomic::{AtomicBool, Ordering};

use testkit::proxy::Verdict;

use super::*;

#[test]
fn it_waits_for_a_server_that_is_down_at_the_start() {
    let world = World::new();
    let (a, b) = world.pair();
    a.replace(&note(1), "second", "from a");
    a.sync();
    b.replace(&note(2), "second", "from b");
    world.proxy.go_down();
    let daemon = Daemon::start(&b, &[]);
    daemon.await_event("state", "offline");
    assert_ne!(b.run(&["status"]).says("offline").code, Some(0));

    world.proxy.heal();
    daemon.await_event("event", "online");
    b.run(&["status"]).succeeds();
    a.sync();
    assert_in_step(&a, &b);
}

#[test]
fn it_notices_a_feed_that_has_fallen_silent() {
    let world = World::new();
    let (a, b) = world.pair();
    b.run(&["config", "timeout", "2"]).succeeds();
    let has_stalled = std::sync::Arc::new(AtomicBool::new(false));
    let stalled = has_stalled.clone();
    world.proxy.set_rule(move |request| {
        let is_live = request.uri().query().is_some_and(|query| query.contains("longpoll"));
        if is_live && !stalled.swap(true, Ordering::SeqCst) {
            Verdict::StallAfter(0)
        } else {
            Verdict::Forward
        }
    });
    let _daemon = Daemon::in_step(&b);
    eventually("the feed has stalled", || has_stalled.load(Ordering::SeqCst));
    a.replace(&note(1), "second", "edited");
    a.sync();
    await_arrival(&a, &b, &note(1));
}

#[test]
fn a_vault_that_is_moved_away_deletes_nothing_and_resumes() {
    let world = World::new();
    let (a, b) = world.pair();
    let daemon = Daemon::in_step(&b);
    fs::rename(&b.root, world.path("away")).unwrap();
    fs::create_dir(&b.root).unwrap();
    a.replace(&note(1), "second", "edited");
    a.sync();
    daemon.await_event("kind", "unmounted");
    a.assert_settled();
    // This fails if anything was written to the empty mount point.
    fs::rename(world.path("away"), &b.root).unwrap();
    await_arrival(&a, &b, &note(1));

    b.replace(&note(2), "second", "watched again");
    eventually("the edit is sent", || {
        a.run(&["sync"]).code == Some(0) && a.text(&note(2)).contains("watched again")
    });
    assert_in_step(&a, &b);
}

#[test]
fn a_vault_that_is_emptied_deletes_nothing_while_the_rest_syncs() {
    let world = World::new();
    let (a, b) = world.pair();
    let _daemon = Daemon::in_step(&a);
    (0..5).for_each(|folder| fs::remove_dir_all(a.path(&format!("Folder {folder}"))).unwrap());
    a.write("New.md", "new\n");
    eventually("the deletions are held", || a.run(&["status"]).all().contains("held"));
    a.run(&["sync"]).exits(ATTENTION);
    b.sync();
    assert_eq!(b.paths().len(), NOTES + 1);

    (0..NOTES).for_each(|number| a.write(&note(number), note_text(number)));
    eventually("the hold has lifted", || a.run(&["status"]).code == Some(0));
    b.assert_settled();
}

#[test]
fn a_file_that_comes_and_goes_never_adds_up_to_a_mass_deletion() {
    let world = World::new();
    let a = world.device("a");
    (0..5).for_each(|number| a.write(&note(number), note_text(number)));
    a.join("init", &["--no-encryption"]).succeeds();
    let _daemon = Daemon::in_step(&a);
    for round in 0..25 {
        a.write("Scratch.md", format!("{round}\n"));
        a.sync();
        a.remove("Scratch.md");
        a.sync();
    }
}

#[test]
fn a_mass_deletion_by_a_peer_is_held_until_it_is_allowed() {
    let world = World::new();
    let (a, b) = world.pair();
    let _daemon = Daemon::in_step(&b);
    (0..60).for_each(|number| a.remove(&note(number)));
    a.run(&["sync", "--allow-deletions"]).succeeds();
    b.run(&["sync"]).exits(ATTENTION);
    assert_eq!(b.paths().len(), NOTES);
    b.run(&["sync", "--allow-deletions"]).succeeds();
    assert_in_step(&a, &b);
}

#[test]
fn it_writes_nothing_to_a_locked_or_replaced_database() {
    let world = World::new();
    let (a, b) = world.pair();
    let daemon = Daemon::in_step(&b);
    for (number, command, kind, way_forward) in [
        (1, &["lock"][..], "locked", &["mark-resolved"][..]),
        (2, &["rebuild", "--yes"], "replaced", &["fetch"]),
    ] {
        a.run(command).succeeds();
        let (before, name) = (world.documents(), format!("Meanwhile {number}.md"));
        b.write(&name, "text\n");
        daemon.await_event("kind", kind);
        assert_ne!(b.run(&["status"]).says("livesync ").code, Some(0));
        assert!(world.documents() == before);

        b.run(way_forward).succeeds();
        sync_in_turn([&b, &a]);
        assert!(a.has(&name));
    }
}

#[test]
fn it_waits_out_a_lockout_but_never_repeats_a_refused_password() {
    let world = World::new();
    let (a, b) = world.pair();
    let refuse = |status, error: &str, reason: &str| {
        let body = serde_json::json!({ "error": error, "reason": reason }).to_string();
        world.proxy.set_rule(move |_| Verdict::answer(status, &[], body.clone()));
    };
    refuse(403, "forbidden", "Account is temporarily locked due to multiple authentication failures");
    a.run(&["sync"]).exits(FAILED).says("too many failed logins");
    let daemon = Daemon::start(&b, &[]);
    daemon.await_event("kind", "too_many_logins");
    world.proxy.heal();
    daemon.await_event("event", "online");

    refuse(412, "nodedown", "progress not possible");
    b.write("Meanwhile.md", "text\n");
    daemon.await_event("state", "offline");
    refuse(401, "unauthorized", "Name or password is incorrect.");
    assert_eq!(daemon.await_exit().code(), Some(FAILED));
}

#[cfg(target_os = "linux")]
#[test]
fn it_resumes_once_a_full_disk_has_room_again() {
    let world = World::new();
    let (a, b) = world.pair();
    // With the signal ignored, a write past the limit fails as on a full disk.
    let (daemon, mut shell) = (b.command(&["daemon", "--json"]), testkit::livesync("sh".as_ref()));
    shell.args(["-c", "trap '' XFSZ && exec \"$@\"", "sh"]).arg(daemon.get_program());
    let daemon = Daemon::spawn(&b, shell.args(daemon.get_args()).envs(&b.env));
    daemon.await_event("event", "online");
    let limit_files = |bytes: &str| {
        let limit = format!("--fsize={bytes}:");
        assert!(Command::new("prlimit").args(["--pid", &daemon.pid(), &limit]).status().unwrap().success());
    };
    // The edit's records get only part of the way into the log.
    limit_files(&(fs::metadata(b.path(".livesync/store/000001.log")).unwrap().len() + 50).to_string());
    b.replace(&note(1), "second", "edited on a full disk");
    daemon.await_event("state", "stopped");
    limit_files("unlimited");
    daemon.await_event("event", "online");
    a.sync();
    assert_in_step(&a, &b);
}
