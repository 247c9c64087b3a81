//! Whatever causes a deletion, it passes the same hold, and a file that was not being synced is never deleted.

use std::fs;

use crate::deletions::assert_held;
use crate::harness::*;

#[test]
fn files_that_went_while_they_were_left_out_are_downloaded_again() {
    let world = World::new();
    let a = world.founder(&["--hidden"]);
    let files = ["Photos/one.png", "Ignored/two.png", ".obsidian/three.json", "Large.png"];
    for (file, size) in files.into_iter().zip([100, 200, 300, 1_100_000]) {
        a.write(file, "x".repeat(size));
    }
    a.run(&["config", "expose-hidden-names", "true"]).succeeds();
    a.sync();
    let all = a.contents();

    let ignore = |rule: &str| a.write(".livesync/ignore", rule);
    let set = |name: &str, value: &str| drop(a.run(&["config", name, value]).succeeds());
    let filters = [
        (&(|value: &str| set("only", value)) as &dyn Fn(&str), ["Folder 1", ""]),
        (&ignore, ["Ignored/", ""]),
        (&|value: &str| set("hidden", value), ["false", "true"]),
        (&|value: &str| set("max-size-mb", value), ["1", "50"]),
    ];
    for (file, (filter, [on, off])) in files.into_iter().zip(filters) {
        filter(on);
        a.run(&["sync"]);
        a.remove(file);
        a.run(&["sync"]);
        filter(off);
        assert_eq!(a.run(&["sync", "--json"]).succeeds().actions(), [(file.into(), "download".into())]);
        assert_eq!(a.contents(), all);
    }
    // Once they are synced again, deleting them counts again.
    a.remove(&note(0));
    assert_eq!(a.run(&["sync", "--json"]).succeeds().actions(), [(note(0), "delete_remote".into())]);
}

/// The mount exists only for the one command, in a namespace of its own.
#[cfg(target_os = "linux")]
#[test]
fn a_subfolder_that_is_unmounted_is_reported_and_nothing_is_deleted_or_written() {
    let world = World::new();
    let (a, b) = world.pair();
    a.rename("Folder 0", "../drive");
    fs::create_dir(a.path("Folder 0")).unwrap();
    let sync_with = |drive: &str| {
        let sync = a.command(&["sync"]);
        let mut mounted = testkit::livesync(std::path::Path::new("unshare"));
        mounted.args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            r#"mount --bind "$0" "$1" && shift && exec "$@""#,
        ]);
        mounted.args([world.path(drive), a.path("Folder 0")]).arg(sync.get_program());
        Run::of(mounted.args(sync.get_args()).envs(&a.env))
    };
    fs::create_dir(world.path("another drive")).unwrap();
    sync_with("another drive").exits(ATTENTION).says("its deletion is held");
    b.assert_settled();
    sync_with("drive").succeeds();

    b.write("Folder 0/New.md", "new\n");
    b.sync();
    let problems = a.run(&["sync", "--json", "--allow-deletions"]).exits(ATTENTION).problems();
    assert!(
        problems.len() > NOTES / 5 && problems.iter().all(|(_, cause)| cause == "not_mounted"),
        "{problems:?}"
    );
    assert_eq!(fs::read_dir(a.path("Folder 0")).unwrap().count(), 0);
    b.assert_settled();

    // The hint's other way out, for a folder that is no mount any more.
    a.rename("../drive", "Folder 0");
    a.run(&["sync"]).exits(ATTENTION).says(".livesync/mounts");
    a.write(".livesync/mounts", "");
    sync_in_turn([&a, &b]);
    assert_eq!(a.paths().len(), NOTES + 1);
    assert_in_step(&a, &b);
}

#[test]
fn a_fetch_does_not_let_held_deletions_through_even_with_a_new_store() {
    let world = World::new();
    let (a, b) = world.pair();
    (0..60).for_each(|number| a.remove(&note(number)));
    a.run(&["sync", "--allow-deletions"]).succeeds();
    assert_held(&b, 60, "removal_held");
    for loses_store in [false, true] {
        if loses_store {
            fs::remove_dir_all(b.path(".livesync/store")).unwrap();
        }
        b.run(&["fetch"]).exits(ATTENTION);
        assert_held(&b, 60, "removal_held");
        assert_eq!(b.paths().len(), NOTES);
        a.assert_settled();
    }
    b.run(&["sync", "--allow-deletions"]).succeeds();
    assert_in_step(&a, &b);
}

#[cfg(unix)]
#[test]
fn a_restore_that_deletes_many_needs_consent_and_its_undo_works_as_pasted() {
    let world = World::new();
    let a = world.device("it's a vault");
    a.write("My notes/Old.md", "old\n");
    a.touch("My notes/Old.md", -48);
    (0..62).for_each(|number| a.write(&format!("My notes/{number}.md"), note_text(number)));
    a.join("init", &[]).succeeds();
    world.backdate(&a);
    let all = a.contents();

    let restore = ["restore", "My notes", "--at", "20 hours ago"];
    a.run(&restore).exits(REFUSED).says("would delete My notes/61.md").says("--allow-deletions");
    assert_eq!(world.member("b").contents(), all);
    a.assert_settled();

    let paste = |run: Run| {
        let line = run.stderr.split_once("To undo that: livesync ").unwrap().1.trim_end().to_owned();
        let mut shell = testkit::livesync(std::path::Path::new("sh"));
        shell.args(["-c", &format!("exec \"$0\" {line}"), env!("CARGO_BIN_EXE_livesync")]);
        Run::of(shell.envs(&a.env)).succeeds()
    };
    let restored =
        a.run(&[&restore[..], &["--allow-deletions"]].concat()).succeeds().says("deleted 62 files");
    assert_eq!(a.paths(), ["My notes/Old.md"]);
    let undone = paste(restored).says("Restored 62 files.");
    assert_eq!(a.contents(), all);
    paste(undone);
    assert_eq!(a.paths(), ["My notes/Old.md"]);
}

#[test]
fn deletions_add_up_across_commands_in_both_directions_until_consent() {
    let world = World::new();
    let (a, b) = world.pair();
    let remove = |numbers: std::ops::Range<usize>| numbers.for_each(|number| a.remove(&note(number)));
    remove(0..20);
    sync_in_turn([&a, &b]);
    remove(20..37);
    sync_in_turn([&a, &b]);
    a.run(&["rm", &note(37), "--json"]).reports(&[(&note(37), "deletion_held")]);
    remove(38..40);
    assert_held(&a, 3, "deletion_held");
    b.assert_settled();

    a.run(&["sync", "--allow-deletions"]).succeeds();
    assert_held(&b, 3, "removal_held");
    b.run(&["sync", "--allow-deletions"]).succeeds();
    remove(40..60);
    sync_in_turn([&a, &b]);
    assert_eq!(b.paths().len(), NOTES - 60);
    assert_in_step(&a, &b);
}

#[test]
fn a_renamed_folder_is_no_deletion_even_if_its_notes_were_edited() {
    let world = World::new();
    let (a, b) = world.pair();
    for number in 0..60 {
        a.rename(&note(number), &format!("Archive/{}", note(number)));
        a.append(&format!("Archive/{}", note(number)), "moved\n");
    }
    sync_in_turn([&a, &b]);
    assert_in_step(&a, &b);
}

#[cfg(unix)]
#[test]
fn an_ignore_file_that_is_a_broken_link_stops_the_sync() {
    let world = World::new();
    let a = world.founder(&[]);
    a.write("Private.md", "private\n");
    std::os::unix::fs::symlink(world.path("gone"), a.path(".livesync/ignore")).unwrap();
    world.assert_no_writes(|| drop(a.run(&["sync"]).exits(FAILED).says("a link whose target is gone")));
}
