//! `log` and `restore`.

use super::*;

/// Saves a file that is dated so many hours ago, and returns its revision.
fn save_at(device: &Device, path: &str, text: &str, hours_ago: i64) -> String {
    device.write(path, text);
    device.touch(path, -hours_ago);
    device.sync();
    revision(device, path)
}

/// Its notes and its database are a day old.
fn founder(world: &World) -> Device {
    let a = world.device("a");
    for number in 0..NOTES {
        a.write(&note(number), note_text(number));
        a.touch(&note(number), -24);
    }
    a.join("init", &[]).succeeds();
    world.backdate(&a);
    a
}

/// One field of each entry.
#[track_caller]
fn log(device: &Device, arguments: &[&str], field: &str) -> Value {
    let entries = device.run(&[&["log", "--json"], arguments].concat()).succeeds().json();
    entries.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

/// Returns the time that undoes it.
#[track_caller]
fn restore(device: &Device, arguments: &[&str]) -> String {
    let said = device.run(&[&["restore"], arguments].concat()).succeeds().stderr;
    said.split_once("--at ").and_then(|(_, rest)| rest.split_whitespace().next()).expect(&said).to_owned()
}

#[test]
fn a_fresh_clone_shows_dated_history_with_differences_and_restores_a_revision() {
    let world = World::new();
    let a = founder(&world);
    let revs =
        [("one\n", 9), ("two\n", 6), ("three\n", 3)].map(|(text, ago)| save_at(&a, "plan.md", text, ago));
    let b = world.member("b");
    assert_eq!(log(&b, &["plan.md"], "rev"), json!([revs[2], revs[1], revs[0]]));
    assert_eq!(log(&b, &["plan.md", "--at", "5 hours ago"], "rev"), json!([revs[1], revs[0]]));
    assert_eq!(log(&b, &["-n", "1"], "mtime"), json!([a.mtime_ms("plan.md")]));
    b.run(&["log", "plan.md"]).succeeds().says("-one\n+two");

    let undo = restore(&b, &["plan.md", "--rev", &revs[0]]);
    a.sync();
    assert!(a.text("plan.md") == "one\n" && revision(&a, "plan.md").starts_with("4-"));
    restore(&a, &["plan.md", "--at", &undo]);
    assert_eq!(a.text("plan.md"), "three\n");
}

#[test]
fn an_edit_that_was_never_synced_survives_a_restore_whatever_its_date() {
    for hours in [0, 24 * 365] {
        let world = World::new();
        let a = founder(&world);
        let first = revision(&a, &note(1));
        a.write(&note(1), "not sent yet");
        a.touch(&note(1), hours);
        let undo = restore(&a, &[&note(1), "--rev", &first]);
        assert_eq!(a.text(&note(1)), note_text(1));
        restore(&a, &[&note(1), "--at", &undo]);
        assert_eq!(a.text(&note(1)), "not sent yet");
    }
}

#[test]
fn deleted_files_and_folders_come_back_even_after_a_collection() {
    let world = World::new();
    let a = founder(&world);
    let before = a.contents();
    a.remove(&note(1));
    std::fs::remove_dir_all(a.path("Folder 2")).unwrap();
    a.run(&["sync", "--allow-deletions"]).succeeds();
    a.run(&["gc", "--yes"]).succeeds();

    let b = world.member("b");
    assert_eq!(log(&b, &["--deleted"], "deleted"), json!(vec![true; NOTES / 5 + 1]));
    restore(&b, &[&note(1)]);
    assert!(b.has(&note(1)) && !b.has("Folder 2"));
    restore(&b, &["Folder 2"]);
    a.sync();
    assert!(a.contents() == before && b.contents() == before);
    b.run(&["restore", &note(1)]).exits(USAGE).says("not deleted");
    b.run(&["restore", "Nowhere"]).exits(FAILED).says("no file or folder");
}

#[test]
fn a_folder_or_the_vault_goes_back_to_a_time_and_forward_again() {
    let world = World::new();
    let a = founder(&world);
    let then = a.contents();
    (0..NOTES).step_by(2).for_each(|number| a.write(&note(number), "scrambled"));
    a.remove(&note(1));
    save(&a, "ransom.md", "pay");
    let (now, b) = (a.contents(), world.member("b"));

    world.assert_no_writes(|| {
        drop(
            b.run(&["restore", "--at", "2 hours ago", "--dry-run"])
                .succeeds()
                .says("76 files would be restored, and 1 file deleted"),
        )
    });
    assert_eq!(b.contents(), now);
    let undo = restore(&b, &["Folder 0", "--at", "2 hours ago"]);
    assert!(b.text(&note(0)) == note_text(0) && b.text(&note(2)) == "scrambled");
    restore(&b, &["--at", "2 hours ago"]);
    a.sync();
    assert!(a.contents() == then && b.contents() == then);
    restore(&b, &["--at", &undo]);
    assert_eq!(b.contents(), now);
}

#[test]
fn what_a_collection_took_is_said_to_be_gone_but_the_collector_still_has_it() {
    let world = World::new();
    let a = founder(&world);
    let first = save_at(&a, "scan.png", "the first scan", 9);
    save_at(&a, "scan.png", "the second scan", 3);
    collect(&a, &[]);
    let b = world.member("b");
    assert_eq!(log(&b, &["scan.png"], "available"), json!([true, false]));
    for options in [&["--dry-run"][..], &[]] {
        b.run(&[&["restore", "scan.png", "--rev", &first], options].concat())
            .exits(ATTENTION)
            .says("not available");
    }

    a.run(&["gc", "--yes"]).succeeds();
    let c = world.member("c");
    c.run(&["log", "scan.png"]).succeeds().says("no longer available");
    c.run(&["restore", "--at", "5 hours ago"]).exits(ATTENTION).says("compacted");
    assert_eq!(c.text("scan.png"), "the second scan");

    assert_eq!(log(&a, &["scan.png"], "available"), json!([true, true]));
    restore(&a, &["scan.png", "--rev", &first]);
    c.sync();
    assert_eq!(c.text("scan.png"), "the first scan");
}

#[test]
fn a_first_revision_says_nothing_of_a_time_before_the_database_was_made() {
    let world = World::new();
    let a = founder(&world);
    save_at(&a, &note(1), "edited since", 1);
    a.run(&["rebuild", "--yes"]).succeeds();
    let (files, b) = (a.contents(), world.member("b"));
    b.run(&["restore", "--at", "2 hours ago"]).exits(ATTENTION).says("not available");
    assert_eq!(b.contents(), files);
}

#[test]
fn going_back_in_time_deletes_no_file_that_this_device_leaves_out() {
    let world = World::new();
    let (a, b) = (founder(&world), world.member("b"));
    b.write(".livesync/ignore", "Private/\n");
    b.run(&["config", "max-size-mb", "1"]).succeeds();
    let then = b.contents();
    a.write("Private/new.md", "left out there");
    a.write_noise("large.png", 1_100_000, 1);
    let files = a.contents();
    save(&a, "new.md", "synced there");
    b.run(&["restore", "--at", "2 hours ago"]).exits(ATTENTION).says("Private/new.md");
    a.sync();
    assert!(a.contents() == files && b.contents() == then);
}
