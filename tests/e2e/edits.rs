//! No edit is lost, whoever else was editing.

use std::sync::Once;

use serde_json::json;
use testkit::proxy::Verdict;

use crate::harness::*;

#[test]
fn an_edit_reaches_a_device_that_was_stopped_and_nothing_else_happens() {
    let world = World::new();
    let (a, b) = world.pair();
    a.replace(&note(1), "second", "edited");
    assert_eq!(a.run(&["sync", "--json"]).succeeds().actions(), [(note(1), "upload".into())]);
    assert_eq!(b.run(&["sync", "--json"]).succeeds().actions(), [(note(1), "download".into())]);
    a.assert_settled();
    assert_in_step(&a, &b);
    assert_eq!((b.paths().len(), b.mtime_ms(&note(1))), (NOTES, a.mtime_ms(&note(1))));
}

#[test]
fn edits_to_different_lines_are_merged_whichever_is_newer() {
    let world = World::new();
    let (a, b) = world.pair();
    for (number, hours) in [(1, -1), (2, 1)] {
        a.replace(&note(number), "first", "from a");
        b.replace(&note(number), "last", "from b");
        b.touch(&note(number), hours);
    }
    sync_in_turn([&a, &b, &a]);
    for number in [1, 2] {
        assert_eq!(
            a.text(&note(number)),
            note_text(number).replace("first", "from a").replace("last", "from b")
        );
    }
    assert_in_step(&a, &b);
    b.assert_settled();
}

#[test]
fn clashing_edits_are_a_conflict_on_both_devices_until_one_resolves_it() {
    let world = World::new();
    let (a, b) = world.pair();
    let edited = note(1);
    for (device, words) in [(&a, "from a"), (&b, "from b")] {
        device.replace(&edited, "second", words);
        device.write("New.md", words);
    }
    a.sync();
    for (device, own) in [(&b, "from b"), (&a, "from a")] {
        device.run(&["sync", "--json"]).reports(&[(&edited, "conflict"), ("New.md", "conflict")]);
        assert!(device.text(&edited).contains(own) && device.text("New.md") == own);
        device.run(&["conflicts"]).says(&edited).says("New.md");
    }
    a.run(&["resolve", &edited, "--mine"]);
    a.run(&["resolve", "New.md", "--theirs"]);
    sync_in_turn([&a, &b]);
    assert!(b.text(&edited).contains("from a") && b.text("New.md") == "from b");
    assert_in_step(&a, &b);
    assert_in_step(&a, &world.member("c"));
}

#[test]
fn neither_version_of_an_image_is_lost_when_another_peer_picks_one() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    a.write_noise("photo.png", 200_000, 0);
    sync_in_turn([&a, &b]);
    a.write_noise("photo.png", 200_000, 1);
    b.write_noise("photo.png", 200_000, 2);
    let versions = [&a, &b].map(|device| device.bytes("photo.png"));
    a.sync();
    for device in [&b, &a] {
        device.run(&["sync", "--json"]).reports(&[("photo.png", "conflict")]);
    }

    let loser = world.get("photo.png?conflicts=true")["_conflicts"][0].clone();
    world.put(json!({ "_id": "photo.png", "_rev": loser, "_deleted": true }));
    let said = [&a, &b].map(|device| device.run(&["sync"]).all()).concat();
    assert_in_step(&a, &b);
    for (device, version) in [&a, &b].into_iter().zip(versions) {
        assert!(device.bytes("photo.png") == version || device.trash_holds(version));
    }
    assert!(said.contains("trash"), "{said}");
}

#[test]
fn an_edit_outlives_a_deletion_in_either_order() {
    let world = World::new();
    let (a, b) = world.pair();
    for (deleter, editor, number) in [(&a, &b, 1), (&b, &a, 2)] {
        deleter.remove(&note(number));
        editor.replace(&note(number), "second", "edited");
    }
    sync_in_turn([&a, &b, &a]);
    assert!(a.text(&note(1)).contains("edited") && a.text(&note(2)).contains("edited"));
    assert_in_step(&a, &b);
}

#[test]
fn a_touch_does_not_undo_a_deletion() {
    let world = World::new();
    let (a, b) = world.pair();
    a.remove(&note(1));
    b.touch(&note(1), 1);
    sync_in_turn([&a, &b, &a]);
    assert!(!a.has(&note(1)) && !b.has(&note(1)));
    assert!(b.trash_holds(note_text(1)));
}

#[test]
fn a_touch_does_not_clash_with_later_edits() {
    let world = World::new();
    let (a, b) = world.pair();
    a.touch(&note(1), 1);
    for line in ["once\n", "twice\n"] {
        b.write(&note(1), b.text(&note(1)) + line);
        b.sync();
    }
    assert_eq!(a.run(&["sync", "--json"]).succeeds().actions(), [(note(1), "download".into())]);
    assert_eq!(a.text(&note(1)), note_text(1) + "once\ntwice\n");
}

#[test]
fn an_edit_is_sent_whatever_the_clocks_say() {
    let world = World::new();
    let (a, b) = world.pair();
    b.replace(&note(3), "first", "from next year");
    b.touch(&note(3), 24 * 366);
    sync_in_turn([&b, &a]);

    let before = a.mtime(&note(1));
    (1..=3).for_each(|number| a.replace(&note(number), "second", "SECOND"));
    a.set_mtime(&note(1), before);
    a.touch(&note(2), -24 * 366);
    sync_in_turn([&a, &b]);
    assert!((1..=3).all(|number| b.text(&note(number)).contains("SECOND")));
}

#[test]
fn a_file_edited_between_planning_and_replacement_is_kept_and_merged() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    a.replace(&note(1), "first", "from a");
    a.sync();
    // Chunks are asked for only once the plan stands.
    let chunk = world.metadata(&note(1))["children"][0].to_string();
    let (editor, once) = (b.clone(), Once::new());
    world.proxy.set_rule(move |request| {
        if String::from_utf8_lossy(request.body()).contains(&chunk) {
            once.call_once(|| editor.replace(&note(1), "last", "from b"));
        }
        Verdict::Forward
    });
    b.run(&["sync"]);
    assert!(b.text(&note(1)).contains("from b"));
    sync_in_turn([&b, &a]);
    assert_eq!(a.text(&note(1)), note_text(1).replace("first", "from a").replace("last", "from b"));
    assert_in_step(&a, &b);
}

#[test]
fn a_save_by_renaming_is_one_revision() {
    let world = World::new();
    let a = world.founder(&["--no-encryption"]);
    a.write("scratch", "saved\n");
    a.rename("scratch", &note(1));
    assert_eq!(a.run(&["sync", "--json"]).succeeds().actions(), [(note(1), "upload".into())]);
    assert!(world.metadata(&note(1))["_rev"].as_str().unwrap().starts_with("2-"));
}

#[test]
fn merges_keep_deletions_and_whole_insertions_and_decline_broken_json() {
    let world = World::new();
    let (a, b) = world.pair();
    a.write("Board.canvas", r#"{"nodes":[{"id":"1","text":"x"}],"edges":[]}"#);
    sync_in_turn([&a, &b]);

    a.replace(&note(1), "\nthird\n\nlast\n", "");
    b.replace(&note(1), "# Note 1", "# Renamed");
    a.replace(&note(2), "second\n", "second\na1\na2\n");
    b.replace(&note(2), "second\n", "second\nb1\nb2\n");
    a.replace("Board.canvas", "\"x\"", "\"y\"");
    b.write("Board.canvas", r#"{"nodes":[{"id":"1","#);
    a.sync();
    for device in [&b, &a] {
        device.run(&["sync", "--json"]).reports(&[("Board.canvas", "conflict")]);
        assert_eq!(device.text(&note(1)), "# Renamed\n\nfirst\n\nsecond\n");
        assert!(["\na1\na2\n", "\nb1\nb2\n"].iter().all(|block| device.text(&note(2)).contains(block)));
    }
    assert_eq!(a.text(&note(2)), b.text(&note(2)));
    assert!(a.text("Board.canvas").contains("\"y\"") && b.text("Board.canvas").ends_with(','));
}

#[test]
fn a_dry_run_lists_the_real_actions_and_changes_nothing() {
    let world = World::new();
    let (a, b) = world.pair();
    for (device, own) in [(&a, 10), (&b, 20)] {
        device.write(&format!("New {own}.md"), "new\n");
        device.replace(&note(own), "second", "edited");
        device.remove(&note(own + 1));
    }
    a.replace(&note(1), "first", "from a");
    b.replace(&note(1), "last", "from b");
    a.sync();

    let (before, mut planned) = (b.contents(), Vec::new());
    world.assert_no_writes(|| planned = b.run(&["sync", "--dry-run", "--json"]).succeeds().actions());
    assert_eq!((b.contents(), planned.len()), (before, 7));
    assert_eq!(b.run(&["sync", "--json"]).succeeds().actions(), planned);
}

#[test]
fn a_pull_only_device_never_writes_to_the_server() {
    let world = World::new();
    let (a, mirror) = (world.founder(&[]), world.device("mirror"));
    mirror.write("Extra.md", "only here\n");
    world.assert_no_writes(|| drop(mirror.join("clone", &["--pull-only"])));
    a.replace(&note(1), "first", "from a");
    a.replace(&note(2), "first", "from a");
    a.sync();
    a.run(&["lock"]).succeeds();

    mirror.replace(&note(2), "last", "from the mirror");
    mirror.remove(&note(3));
    world.assert_no_writes(|| {
        mirror.run(&["sync"]).exits(ATTENTION).says("only pulls");
        for command in
            [&["lock"][..], &["unlock"], &["mark-resolved"], &["rebuild", "--yes"], &["rm", &note(4)]]
        {
            assert_ne!(mirror.run(command).code, Some(0), "{command:?}");
        }
        mirror.run(&["fetch"]);
    });
    assert_eq!(mirror.text(&note(1)), a.text(&note(1)));
    assert!(mirror.text(&note(2)).contains("from the mirror") && mirror.has("Extra.md"));
}
