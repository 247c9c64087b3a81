//! A daemon at work.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use super::*;

#[test]
fn edits_renames_and_deletions_pass_between_daemons_without_an_echo() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    let [_sender, receiver] = [&a, &b].map(Daemon::in_step);
    a.replace(&note(1), "second", "edited");
    a.write("New/Deep/Note.md", "new\n");
    a.rename(&note(2), "Moved.md");
    a.remove(&note(3));
    for path in [&note(1), "New/Deep/Note.md", &note(2), "Moved.md", &note(3)] {
        await_arrival(&a, &b, path);
    }
    b.write("Reply.md", "reply\n");
    await_arrival(&b, &a, "Reply.md");
    assert_settled([&a, &b]);
    assert_in_step(&a, &b);

    let actions = receiver
        .events()
        .into_iter()
        .flat_map(|event| event["actions"].as_array().cloned().unwrap_or_default());
    let sent: Vec<_> =
        actions.filter(|action| action["action"] == "upload").map(|action| action["path"].clone()).collect();
    assert_eq!(sent, ["Reply.md"]);
    assert!(world.metadata(&note(1))["_rev"].as_str().unwrap().starts_with("2-"));
}

#[test]
fn each_way_of_saving_is_one_revision() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    let _daemons = [&a, &b].map(Daemon::in_step);
    let pause = || std::thread::sleep(Duration::from_millis(100));

    a.write(".scratch", "renamed into place\n");
    a.rename(".scratch", &note(1));

    let mut file = File::create(a.path(&note(2))).unwrap();
    for part in ["truncated, ", "then written ", "slowly\n"] {
        pause();
        file.write_all(part.as_bytes()).unwrap();
    }
    drop(file);

    a.remove(&note(3));
    pause();
    a.write(&note(3), "removed, then written\n");

    for number in 1..=3 {
        await_arrival(&a, &b, &note(number));
        assert!(world.metadata(&note(number))["_rev"].as_str().unwrap().starts_with("2-"), "note {number}");
    }
}

#[test]
fn other_commands_go_through_the_daemon_and_a_second_one_is_refused() {
    let world = World::new();
    let (a, b) = world.pair();
    let daemon = Daemon::in_step(&a);
    assert_eq!(a.path(".livesync/daemon.sock").metadata().unwrap().permissions().mode() & 0o077, 0);
    assert_ne!(a.run(&["daemon"]).says(&daemon.pid()).code, Some(0));

    a.run(&["status"]).succeeds().says("online");
    assert_eq!(a.run(&["cat", &note(1)]).succeeds().text(), note_text(1));
    assert_eq!(a.run(&["ls"]).succeeds().text().lines().count(), NOTES);
    for command in
        [&["rm", &note(2)][..], &["devices"], &["conflicts"], &["fetch"], &["config", "timeout", "30"]]
    {
        a.run(command).succeeds();
    }
    a.replace(&note(1), "second", "edited");
    sync_in_turn([&a, &b]);
    assert_in_step(&a, &b);
    assert!(!b.has(&note(2)));
}

#[test]
fn signals_end_it_cleanly_and_a_kill_needs_no_cleanup() {
    let world = World::new();
    let (a, b) = world.pair();
    for (number, signal) in ["KILL", "TERM", "INT"].into_iter().enumerate() {
        a.replace(&note(number), "second", "while it was stopped");
        assert_eq!(Daemon::in_step(&a).signal(signal).success(), signal != "KILL", "{signal}");
    }
    b.sync();
    assert_in_step(&a, &b);
}

#[test]
fn with_an_interval_it_polls_and_holds_no_connection_open() {
    let world = World::new();
    let (a, b) = world.pair();
    world.proxy.set_rule(|request| match request.uri().query() {
        Some(query) if query.contains("longpoll") => {
            testkit::proxy::Verdict::answer(400, &[], "no long requests")
        }
        _ => testkit::proxy::Verdict::Forward,
    });
    let daemons = [&a, &b].map(|device| Daemon::start(device, &["--interval", "1"]));
    daemons.iter().for_each(|daemon| daemon.await_event("event", "online"));
    a.replace(&note(1), "second", "edited");
    await_arrival(&a, &b, &note(1));
    assert!(daemons.iter().flat_map(Daemon::events).all(|event| event["event"] != "interrupted"));
}

#[test]
fn a_rescan_finds_what_the_watcher_cannot_see() {
    let world = World::new();
    let (a, b) = world.pair();
    fs::hard_link(a.path(&note(1)), world.path("link")).unwrap();
    let daemons = [Daemon::start(&a, &["--rescan", "1"]), Daemon::start(&b, &[])];
    daemons[0].await_event("event", "online");
    fs::write(world.path("link"), "written from outside the vault\n").unwrap();
    await_arrival(&a, &b, &note(1));
}

#[test]
fn the_hook_gets_changed_paths_as_input_and_never_through_a_shell() {
    let world = World::new();
    let (a, b) = world.pair();
    let record = world.path("record");
    let daemon = Daemon::start(&b, &["--", "tee", "-a", record.to_str().unwrap()]);
    daemon.await_event("event", "online");
    let name = "$(touch expanded); 'x'.md";
    a.write(name, "text\n");
    a.sync();
    eventually("the hook has run", || fs::read_to_string(&record).is_ok_and(|paths| paths.contains(name)));
    assert!(b.has(name) && !b.has("expanded"));
    assert!(!daemon.events().is_empty(), "the hook's output stays out of the events");
}

#[test]
fn the_hook_runs_at_the_start_and_after_any_command_until_it_succeeds() {
    let world = World::new();
    let (a, b) = (world.founder(&[]), world.device("b"));
    b.join("clone", &["--pull-only"]).succeeds();
    let (record, obstacle) = (world.path("record"), world.path("obstacle"));
    let address = format!("127.0.0.1:{}", testkit::free_port().unwrap());
    let script = r#"test ! -e "$1" && echo "[$(cat)]" >> "$0""#;
    let hook = ["sh", "-c", script, record.to_str().unwrap(), obstacle.to_str().unwrap()];
    let _daemon = Daemon::start(&b, &[&["--metrics", &address, "--"][..], &hook].concat());
    let await_runs = |runs: &str| {
        eventually(&format!("the runs are {runs}"), || {
            fs::read_to_string(&record).is_ok_and(|all| all == runs)
        })
    };
    let metrics = || {
        let reader = world.couch.at(&address).unwrap().send("GET", "metrics", &[]).unwrap().1;
        std::io::read_to_string(reader).unwrap()
    };
    await_runs("[]\n");

    b.write("Stray.md", "stray");
    b.run(&["fetch", "--delete-extra"]).succeeds();
    await_runs("[]\n[Stray.md]\n");

    fs::write(&obstacle, "").unwrap();
    a.pipe("new", &["put", "New.md"]).succeeds();
    eventually("the failure shows", || b.run(&["status"]).code == Some(ATTENTION));
    b.run(&["status"]).says("Hook    failed").says("exit status: 1");
    assert!(metrics().contains("\nlivesync_hook_failing 1\n"));

    fs::remove_file(&obstacle).unwrap();
    await_runs("[]\n[Stray.md]\n[New.md]\n");
    eventually("the failure is over", || b.run(&["status"]).code == Some(0));
    assert!(metrics().contains("\nlivesync_hook_failing 0\n"));
    assert!(
        metrics().contains("\nlivesync_hook_failures_total ") && !metrics().contains("hook_failures_total 0")
    );
}

#[test]
fn the_endpoint_gives_health_and_metrics() {
    let world = World::new();
    let a = world.founder(&[]);
    let address = format!("127.0.0.1:{}", testkit::free_port().unwrap());
    let get = |path: &str| {
        let (status, mut reader) = world.couch.at(&address).unwrap().send("GET", path, &[]).unwrap();
        let mut body = String::new();
        reader.read_to_string(&mut body).unwrap();
        (status, body)
    };
    let daemon = Daemon::start(&a, &["--metrics", &address]);
    daemon.await_event("event", "online");
    assert_eq!(get("health").0, 200);
    assert!(get("metrics").1.contains("# TYPE livesync_"));
    world.proxy.go_down();
    daemon.await_event("state", "offline");
    assert_eq!(get("health").0, 503);
}

#[test]
fn hidden_files_pass_live() {
    let world = World::new();
    let (a, b) = (world.founder(&["--no-encryption", "--hidden"]), world.device("b"));
    b.join("clone", &["--hidden"]).succeeds();
    let _daemons = [&a, &b].map(Daemon::in_step);
    a.write(".git/HEAD", "private");
    a.write(".obsidian/app.json", "{}");
    await_arrival(&a, &b, ".obsidian/app.json");
    assert!(!b.has(".git"));
}
