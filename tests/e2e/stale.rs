//! An old copy of a file or of the server never wins.

use std::fs;

use crate::harness::*;

/// What the other devices have not seen.
fn edit_delete_and_rename(device: &Device) {
    for (old, new) in [("first", "once"), ("once", "twice")] {
        device.replace(&note(1), old, new);
        device.sync();
    }
    device.remove(&note(2));
    device.rename(&note(3), "Renamed.md");
    device.replace(&note(4), "first", "then deleted");
    device.sync();
    device.remove(&note(4));
    device.sync();
}

#[test]
fn a_device_that_lost_its_store_and_a_stale_copy_follow_a_server_that_has_compacted() {
    let world = World::new();
    let ((a, b), copy) = (world.pair(), world.device("copy"));
    (0..NOTES).for_each(|number| copy.write(&note(number), note_text(number)));
    edit_delete_and_rename(&b);
    let expected = b.contents();
    world.call("POST", "_compact", serde_json::json!({}));
    eventually("the compaction has ended", || world.get("")["compact_running"] == false);

    fs::remove_dir_all(a.path(".livesync/store")).unwrap();
    a.run(&["fetch"]).succeeds();
    copy.join("clone", &[]).succeeds();
    b.assert_settled();
    assert!([&a, &b, &copy].iter().all(|device| device.contents() == expected));
    assert!(a.trash_holds(note_text(2)) && !a.has(".livesync/trash/kept"));

    // A device that is in step may bring the same bytes back on purpose.
    a.write(&note(2), note_text(2));
    a.run(&["fetch"]).succeeds();
    b.sync();
    assert_eq!(b.text(&note(2)), note_text(2));
}

#[test]
fn a_stale_copy_of_what_another_client_wrote_follows_too_but_an_edit_stays() {
    let world = World::new();
    let (a, copy) = (world.founder(&["--no-encryption"]), world.device("copy"));
    for name in ["Changed.md", "Deleted.md", "Edited.md"] {
        world.forge(name, "old\n");
        copy.write(name, if name == "Edited.md" { "own\n" } else { "old\n" });
    }
    a.sync();
    a.write("Changed.md", "new\n");
    a.remove("Deleted.md");
    a.remove("Edited.md");
    a.sync();
    copy.join("clone", &[]).succeeds();
    a.sync();
    assert_eq!(
        (a.text("Changed.md"), a.has("Deleted.md"), a.text("Edited.md")),
        ("new\n".into(), false, "own\n".into())
    );
    assert_in_step(&a, &copy);
}

#[test]
fn a_device_that_only_pulls_notices_a_restored_server() {
    let world = World::new();
    let a = world.founder(&[]);
    let add_notes = |device: &Device, name: &str, count: usize| {
        (0..count).for_each(|number| device.write(&format!("{name} {number}.md"), note_text(NOTES + number)));
        device.sync();
    };
    let (backup, mirrors) = (world.dump(), [world.device("early"), world.device("late")]);
    mirrors[0].join("clone", &["--pull-only"]).succeeds();
    add_notes(&a, "Lost", 10);
    mirrors[0].sync();
    mirrors[1].join("clone", &["--pull-only"]).succeeds();

    // A server whose files are put back also keeps its start time, which a new database would give away.
    world.delete();
    world.load(backup);
    for mirror in &mirrors {
        forget_start_time(mirror);
    }
    let b = world.member("b");
    add_notes(&b, "New", 20);
    for mirror in &mirrors {
        mirror.run(&["sync"]).exits(REFUSED).says("older copy");
        mirror.run(&["verify"]).exits(REFUSED);
        mirror.run(&["fetch", "--delete-extra"]).succeeds();
        assert_in_step(&b, mirror);
        mirror.assert_settled();
    }
}

fn forget_start_time(device: &Device) {
    use replicator::ports::Replica;
    let store = local_store::Store::open(&device.path(".livesync/store")).unwrap();
    let state = livesync::State::new(store).unwrap();
    let mut membership = state.membership().unwrap().unwrap();
    membership.identity.started = None;
    state.set_membership(&membership).unwrap();
    state.flush().unwrap();
}

#[test]
fn a_newer_note_is_sent_even_if_it_is_all_that_the_folder_holds() {
    let world = World::new();
    let (a, b) = (world.founder(&[]), world.device("b"));
    b.write(&note(1), "newer\n");
    b.touch(&note(1), 1);
    b.join("clone", &["--prefer", "newer"]).succeeds();
    a.sync();
    assert_eq!(a.text(&note(1)), "newer\n");
    assert_in_step(&a, &b);
}

#[test]
fn a_stale_copy_of_a_file_whose_deletion_has_expired_does_not_come_back() {
    let world = World::new();
    let (a, b) = (world.founder(&[]), world.device("b"));
    b.write(&note(1), note_text(1));
    a.remove(&note(1));
    a.sync();
    assert_eq!(
        a.run(&["gc", "--yes", "--expire-deleted", "0", "--json"]).succeeds().json()["expired_files"],
        1
    );
    b.join("clone", &[]).succeeds();
    a.assert_settled();
    assert_in_step(&a, &b);
    assert!(!b.has(&note(1)) && b.trash_holds(note_text(1)));
}
