//! Programs that write notes: through `put`, and through a file that they keep open.

#[cfg(target_os = "linux")]
use std::io::Write;

use crate::harness::*;

#[test]
fn put_and_rm_change_what_this_device_last_showed() {
    let world = World::new();
    let (a, b) = world.pair();
    (1..=3).for_each(|number| b.replace(&note(number), "first", "from b"));
    b.sync();
    // One command must not move on what the next one takes as shown.
    for (number, shown) in [1, 2].map(|number| (number, a.run(&["cat", &note(number)]).succeeds().text())) {
        a.pipe(&(shown + "more\n"), &["put", &note(number)]).succeeds();
        assert_eq!(a.text(&note(number)), note_text(number).replace("first", "from b") + "more\n");
    }
    a.run(&["rm", &note(3)]).exits(REFUSED).says("another device has changed it");
    assert_eq!(a.text(&note(3)), note_text(3).replace("first", "from b"));
    sync_in_turn([&a, &b]);
    assert_in_step(&a, &b);
}

#[test]
fn appended_text_follows_a_move() {
    let world = World::new();
    let (a, b) = world.pair();
    b.rename(&note(1), "Moved.md");
    b.sync();
    a.pipe("more\n", &["put", &note(1), "--append"]).succeeds();
    b.sync();
    assert_eq!((b.text("Moved.md"), b.paths().len()), (note_text(1) + "more\n", NOTES));
    assert_in_step(&a, &b);
}

#[test]
fn rm_and_a_late_resolve_say_why_they_cannot_do_as_asked() {
    let world = World::new();
    let (a, b) = world.pair();
    for (device, text) in [(&a, "from a"), (&b, "from b"), (&a, "from a")] {
        device.write(&note(1), text);
        device.run(&["sync"]);
    }
    a.run(&["rm", &note(1)]).exits(REFUSED).says("in conflict");
    assert_eq!(a.text(&note(1)), "from a");
    a.run(&["resolve", &note(1), "--mine"]).succeeds();
    b.run(&["resolve", &note(1), "--mine"]).exits(FAILED).says("already ended").says(".livesync/trash/kept");
    assert!(b.text(&note(1)) == "from a" && b.trash_holds("from b"));
}

#[test]
fn put_refuses_to_empty_a_note_unless_it_is_told_to() {
    let world = World::new();
    let (a, b) = world.pair();
    a.pipe("", &["put", &note(1)]).exits(REFUSED).says("--allow-empty");
    a.pipe("", &["put", &note(2), "--append"]).succeeds();
    a.pipe("", &["put", &note(3), "--allow-empty"]).succeeds();
    a.pipe("", &["put", "New.md"]).succeeds();
    b.sync();
    let texts = [&note(1), &note(2), &note(3), "New.md"].map(|path| b.text(path));
    assert_eq!(texts, [note_text(1), note_text(2), String::new(), String::new()]);
    assert_in_step(&a, &b);
}

#[test]
fn put_appends_after_every_devices_text_and_begins_lines_on_a_line_of_their_own() {
    let world = World::new();
    let (a, b) = world.pair();
    b.write("Log.md", "no line break");
    b.sync();
    for (input, path) in [("one\n", "Log.md"), ("tw", "Log.md"), ("o", "Log.md"), ("new\n", "New.md")] {
        a.pipe(input, &["put", path, "--append"]).succeeds();
    }
    b.sync();
    assert_eq!([b.text("Log.md"), b.text("New.md")], ["no line break\none\ntwo", "new\n"]);
    assert_in_step(&a, &b);
}

#[cfg(target_os = "linux")]
#[test]
fn what_is_written_to_a_replaced_or_deleted_file_reaches_the_note() {
    let world = World::new();
    let (a, b) = world.pair();
    let mut files = [1, 2].map(|number| a.open_to_append(&note(number)));
    b.replace(&note(1), "first", "from b");
    b.remove(&note(2));
    sync_in_turn([&b, &a]);
    assert!(!a.has(&note(2)));

    let mut written = String::new();
    for line in ["one\n", "two\n", "three\n"] {
        files.iter_mut().for_each(|file| file.write_all(line.as_bytes()).unwrap());
        written += line;
        sync_in_turn([&a, &b]);
        assert_eq!(b.text(&note(1)), note_text(1).replace("first", "from b") + &written);
        assert_eq!(b.text(&note(2)), note_text(2) + &written);
    }
    let set_aside = || std::fs::read_dir(a.path(".livesync/replaced")).unwrap().count();
    assert_eq!(set_aside(), 2);
    drop(files);
    // A command that another test is starting may hold a copy of the handles for a moment.
    eventually("the files are released", || {
        a.assert_settled();
        set_aside() == 0
    });
    assert_in_step(&a, &b);
}

#[cfg(target_os = "linux")]
#[test]
fn a_device_that_only_pulls_keeps_such_writes_in_the_trash() {
    let world = World::new();
    let (a, mirror) = (world.founder(&[]), world.device("mirror"));
    mirror.join("clone", &["--pull-only"]).succeeds();
    let mut file = mirror.open_to_append(&note(1));
    a.replace(&note(1), "first", "from a");
    sync_in_turn([&a, &mirror]);
    file.write_all(b"late\n").unwrap();
    drop(file);
    eventually("the write is kept", || {
        mirror.sync();
        mirror.has(".livesync/trash") && mirror.trash_holds(note_text(1) + "late\n")
    });
    assert_in_step(&a, &mirror);
}
