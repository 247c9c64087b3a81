//! The history that a device keeps of what it has shown.

use std::time::Duration;

use super::*;

/// A time that is after all that has happened, and before all that follows.
fn mark() -> String {
    std::thread::sleep(Duration::from_millis(5));
    let now = jiff::Timestamp::now().to_string();
    std::thread::sleep(Duration::from_millis(5));
    now
}

/// Each entry as `CHANGE PATH`, then `< FROM` for a move, and `*` if it was made on this device.
#[track_caller]
fn story(device: &Device, arguments: &[&str]) -> Vec<String> {
    let entries = device.run(&[&["log", "--json"], arguments].concat()).succeeds().json();
    let line = |entry: &Value| {
        let text = |key: &str| entry[key].as_str().unwrap_or_default().to_owned();
        let from = if entry["from"].is_null() { String::new() } else { format!(" < {}", text("from")) };
        format!("{} {}{from}{}", text("change"), text("path"), if entry["here"] == true { " *" } else { "" })
    };
    entries.as_array().unwrap().iter().map(line).collect()
}

fn long_note(title: &str) -> String {
    (0..200).map(|line| format!("{title}, line {line}, with some words to fill it.\n")).collect()
}

#[test]
fn an_old_copy_put_over_a_note_is_seen_and_undone() {
    let world = World::new();
    let (a, b) = world.pair();
    let (then, tuesday) = (a.contents(), mark());
    a.write(&note(1), "a copy from last year");
    a.touch(&note(1), -24 * 365);
    a.sync();
    b.sync();
    assert_eq!(story(&a, &["-n", "1"]), [format!("changed {} *", note(1))]);
    assert_eq!(story(&b, &["-n", "1"]), [format!("changed {}", note(1))]);

    b.run(&["restore", "--at", &tuesday]).succeeds().says("Restored 1 file.");
    a.sync();
    assert!(a.contents() == then && b.contents() == then);
    assert_eq!(story(&b, &["-n", "1"]), [format!("changed {} *", note(1))]);
}

#[test]
fn the_log_since_a_time_tells_each_kind_of_change_and_whose_it_is() {
    let world = World::new();
    let (a, b) = world.pair();
    save(&a, "before.md", "not listed");
    b.sync();
    let morning = mark();
    for step in 0..4 {
        match step {
            0 => a.write("new.md", "new"),
            1 => b.append(&note(1), "more"),
            2 => a.rename(&note(2), "moved.md"),
            _ => b.remove(&note(3)),
        }
        [&a, &b, &a].into_iter().for_each(Device::sync);
    }
    let expected = |[first, second]: [&str; 2]| {
        [
            format!("deleted {}{second}", note(3)),
            format!("moved moved.md < {}{first}", note(2)),
            format!("changed {}{second}", note(1)),
            format!("added new.md{first}"),
        ]
    };
    assert_eq!(story(&a, &["--since", &morning]), expected([" *", ""]));
    assert_eq!(story(&b, &["--since", &morning]), expected(["", " *"]));
    assert_eq!(story(&b, &["--deleted"]), [format!("deleted {} *", note(3))]);
    b.run(&["log", "--since", "yesterday"]).succeeds().says("moved    elsewhere");
}

#[test]
fn history_follows_a_move_which_leaves_no_trash_and_can_be_undone() {
    let world = World::new();
    let (a, b) = world.pair();
    save(&a, "draft.md", long_note("first"));
    let first = revision(&a, "draft.md");
    save(&a, "draft.md", long_note("second"));
    b.sync();
    let (then, before) = (a.contents(), mark());
    a.rename("draft.md", "Done/essay.md");
    std::fs::rename(a.path("Folder 1"), a.path("Archive")).unwrap();
    a.sync();
    a.append("Done/essay.md", "the end\n");
    a.sync();
    b.sync();
    let (now, c) = (a.contents(), world.member("c"));
    assert_eq!(testkit::vault::paths(&b.path(".livesync/trash")), [""; 0]);
    for device in [&b, &c] {
        assert_eq!(
            story(device, &["Done/essay.md"]),
            ["changed Done/essay.md", "moved Done/essay.md < draft.md", "changed draft.md", "added draft.md"]
        );
    }
    assert_eq!(b.run(&["cat", "Done/essay.md", "--rev", &first[..7]]).succeeds().text(), long_note("first"));
    b.run(&["cat", "Done/essay.md", "--rev", "1"]).exits(USAGE).says("several revisions");

    // Going back with one end of a move brings the other end along, and so does undoing that.
    let undo =
        b.run(&["restore", "Done", "--at", &before, "--json"]).succeeds().json()["undo_at"].as_i64().unwrap();
    assert!(b.text("draft.md") == long_note("second") && !b.has("Done") && b.has("Archive"));
    b.run(&["restore", "Done", "--at", &jiff::Timestamp::from_millisecond(undo).unwrap().to_string()])
        .succeeds();
    assert_eq!(b.contents(), now);

    b.run(&["restore", "--at", &before]).succeeds();
    a.sync();
    assert!(a.contents() == then && b.contents() == then);
}

#[test]
fn a_move_that_was_made_before_the_clone_is_undone_too() {
    let world = World::new();
    let a = world.founder(&[]);
    let (then, before) = (a.contents(), mark());
    a.rename(&note(1), "moved.md");
    a.sync();
    let b = world.member("b");
    b.run(&["restore", "moved.md", "--at", &before]).succeeds();
    assert_eq!(b.contents(), then);
}

#[test]
fn what_a_device_has_shown_outlives_collection_compaction_and_a_rebuild() {
    let world = World::new();
    let (a, b) = world.pair();
    let mut states = Vec::new();
    for number in 0..3 {
        a.write("plan.md", long_note(&format!("version {number}")));
        a.write_noise("scan.png", 300_000, number);
        a.remove(&note(number as usize));
        a.sync();
        b.sync();
        states.push((b.contents(), mark(), revision(&b, "plan.md")));
    }
    a.run(&["gc", "--yes", "--expire-deleted", "0"]).succeeds();
    a.run(&["rebuild", "--yes"]).succeeds();
    b.run(&["fetch"]).succeeds();
    assert_eq!(b.run(&["cat", "plan.md", "--rev", &states[0].2]).succeeds().text(), long_note("version 0"));
    b.run(&["log", "plan.md"]).succeeds().says("-version 0, line 199");

    for (contents, time, _) in &states {
        b.run(&["restore", "--at", time]).succeeds();
        a.sync();
        assert!(a.contents() == *contents && b.contents() == *contents);
    }
    a.run(&["verify"]).succeeds();
}

#[test]
fn attachments_are_kept_up_to_a_size_and_notes_only_if_history_is_on() {
    let world = World::new();
    let (a, b) = world.pair();
    b.run(&["config", "history-size-mb", "1"]).succeeds();
    for number in 0..4 {
        a.write_noise("scan.png", 300_000, number);
        a.sync();
        b.sync();
    }
    a.run(&["gc", "--yes"]).succeeds();
    let log = b.run(&["log", "scan.png", "--json"]).succeeds().json();
    let available: Vec<_> = log.as_array().unwrap().iter().map(|entry| entry["available"] == true).collect();
    assert_eq!(available, [true, true, true, false]);

    b.run(&["config", "history-days", "0"]).succeeds();
    save(&b, "plan.md", "unrecorded");
    assert_eq!(story(&b, &["-n", "1"]), ["added plan.md"]);
}

#[test]
fn going_back_deletes_no_file_that_a_wider_filter_has_only_brought_here() {
    let world = World::new();
    let a = world.founder(&[]);
    let b = world.device("b");
    b.join("clone", &["--set", "only=Folder 0"]).succeeds();
    let (files, narrow) = (a.contents(), mark());
    b.run(&["config", "only", ""]).succeeds();
    b.sync();
    b.run(&["restore", "--at", &narrow]).succeeds().says("Nothing to restore");
    assert_eq!(b.contents(), files);
}

#[test]
fn du_names_the_files_behind_history_and_deleted_space() {
    let world = World::new();
    let a = world.founder(&[]);
    for (number, path) in (0..).zip(["scan.png", "scan.png", "film.mp4"]) {
        a.write_noise(path, 200_000, number);
        a.sync();
    }
    a.remove("film.mp4");
    a.sync();
    let usage = a.run(&["du", "--json"]).succeeds().json();
    let paths =
        |key: &str| Vec::from_iter(usage[key].as_array().unwrap().iter().map(|file| file["path"].clone()));
    assert_eq!([paths("largest_history"), paths("largest_deleted")], [["scan.png"], ["film.mp4"]]);
    a.run(&["du"]).succeeds().says("gc --expire-deleted");
}

#[test]
fn going_back_does_not_bring_up_the_last_version_that_a_left_out_file_had_here() {
    let world = World::new();
    let (a, b) = world.pair();
    b.run(&["config", "only", "Folder 0"]).succeeds();
    b.run(&["config", "max-size-mb", "1"]).succeeds();
    b.sync();
    a.write(&note(1), "weeks of work");
    a.write(&note(5), long_note("grown").repeat(150));
    a.remove(&note(2));
    a.sync();
    b.run(&["sync"]).exits(ATTENTION);
    let (then, before) = (a.contents(), mark());
    for is_widened in [false, true] {
        save(&a, &note(0), "oops");
        if is_widened {
            b.run(&["config", "only", ""]).succeeds();
        }
        b.run(&["restore", "--at", &before]).succeeds().says("Restored 1 file.");
        a.sync();
        assert_eq!(a.contents(), then);
    }
}

#[test]
fn a_file_in_conflict_is_restored_only_after_it_has_been_resolved() {
    let world = World::new();
    let (a, b) = world.pair();
    save(&a, &note(1), "AAA");
    b.write(&note(1), "BBB");
    b.run(&["sync"]).exits(ATTENTION);
    b.run(&["restore", &note(1), "--rev", "1"]).exits(ATTENTION).says("livesync resolve");
    a.run(&["sync"]).exits(ATTENTION);
    assert_eq!([a.text(&note(1)), b.text(&note(1))], ["AAA", "BBB"]);

    b.run(&["resolve", &note(1), "--rev", &revision_of_side(&b, "theirs")[..8]]).succeeds();
    assert_eq!(story(&b, &["-n", "1"]), [format!("changed {} *", note(1))]);
    b.run(&["restore", &note(1), "--rev", "1"]).succeeds();
    assert_eq!(b.text(&note(1)), note_text(1));
}

fn revision_of_side(device: &Device, side: &str) -> String {
    let listing = device.run(&["conflicts", "Folder 1"]).exits(ATTENTION).text();
    listing.split_once(side).unwrap().1.split_whitespace().next().unwrap().to_owned()
}

#[test]
fn a_garbled_note_is_restored_and_a_dry_run_counts_what_was_not_yet_sent() {
    let world = World::new();
    let a = world.founder(&[]);
    let (then, before) = (a.contents(), mark());
    a.write(&note(1), b"caf\xe9");
    a.write(&note(2), "not sent");
    a.write("new.md", "not sent");
    a.run(&["restore", "--at", &before, "--dry-run"])
        .succeeds()
        .says("2 files would be restored, and 1 file deleted");
    a.run(&["restore", "--at", &before]).succeeds().says("Restored 2 files, and deleted 1 file");
    assert!(a.contents() == then && a.trash_holds(b"caf\xe9"));
}

#[test]
fn what_the_log_calls_available_can_be_read_and_upkeep_adds_no_entries() {
    let world = World::new();
    let a = world.founder(&[]);
    a.run(&["config", "history-size-mb", "0"]).succeeds();
    let start = mark();
    save(&a, "scan.png", "the first scan");
    save(&a, "scan.png", "the second scan");
    a.rename("scan.png", "moved.png");
    a.sync();
    let expected = ["moved moved.png < scan.png *", "changed scan.png *", "added scan.png *"];
    collect(&a, &["--expire-deleted", "0"]);
    assert_eq!(a.run(&["cat", "scan.png", "--rev", "1"]).succeeds().text(), "the first scan");
    assert_eq!(story(&a, &["--since", &start]), expected);
    assert_eq!(story(&a, &["--deleted"]), [""; 0]);
    a.run(&["rebuild", "--yes"]).succeeds();
    assert_eq!(story(&a, &["--since", &start]), expected);
    assert_eq!(a.run(&["log", "moved.png", "--json"]).succeeds().json()[0]["available"], true);
    a.clone()
        .with("LIVESYNC_NEW_PASSPHRASE", PASSPHRASE.to_owned() + "2")
        .run(&["rekey", "--yes"])
        .succeeds();
    assert_eq!(story(&a.without("LIVESYNC_PASSPHRASE"), &["--since", &start]), expected);
}

#[test]
fn an_attachment_is_kept_although_the_server_collected_it_while_this_device_was_away() {
    let world = World::new();
    let (a, b) = world.pair();
    a.write_noise("scan.png", 300_000, 1);
    a.write_noise("photo.jpg", 300_000, 2);
    a.sync();
    b.sync();
    let (then, before) = (b.contents(), mark());
    a.write_noise("scan.png", 300_000, 3);
    a.remove("photo.jpg");
    a.sync();
    a.run(&["gc", "--yes", "--expire-deleted", "0"]).succeeds();
    b.run(&["restore", "--at", &before]).succeeds();
    assert_eq!(world.member("c").contents(), then);
}
