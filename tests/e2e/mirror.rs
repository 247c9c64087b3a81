//! Folders that only pull: mirrors, and undoing a change by hand.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::*;

/// What a report says was kept, by path. Each must be in `trash/kept`.
fn kept(device: &Device, report: &Value) -> BTreeMap<String, Vec<u8>> {
    let entry = |kept: &Value| {
        let place = kept["kept_as"].as_str().unwrap();
        assert!(place.starts_with(".livesync/trash/kept/"));
        (kept["path"].as_str().unwrap().to_owned(), device.bytes(place))
    };
    report["kept"].as_array().unwrap().iter().map(entry).collect()
}

fn files<const N: usize>(files: [(&str, &[u8]); N]) -> BTreeMap<String, Vec<u8>> {
    files.into_iter().map(|(path, bytes)| (path.to_owned(), bytes.to_vec())).collect()
}

#[test]
fn in_a_mirror_the_server_always_wins_and_what_differed_is_kept() {
    let world = World::new();
    let (a, mirror) = (world.founder(&[]), world.device("mirror"));
    mirror.write("Before.md", "before the clone");
    mirror.write(&note(0), "differs");
    let cloned = mirror.join("clone", &["--mirror", "--json", "--set", "max-size-mb=1"]).succeeds().json();
    assert_eq!(kept(&mirror, &cloned), files([("Before.md", b"before the clone"), (&note(0), b"differs")]));
    assert_in_step(&a, &mirror);

    a.replace(&note(2), "first", "from a");
    a.remove(&note(3));
    a.sync();
    let large = vec![b'x'; 2 << 20];
    let changes = files([
        (&note(1), b"an edit"),
        (&note(2), b"an edit beside one upstream"),
        (&note(3), b"an edit of a deleted note"),
        (&note(4), b"Latin-1: caf\xe9"),
        (&note(5), &large),
        (&format!("{}/Inside.md", note(6)), b"in a folder that has a note's place"),
        ("New/Stray.png", b"a stray file"),
        ("Moved.md", note_text(8).as_bytes()),
    ]);
    [6, 7, 8].into_iter().for_each(|number| mirror.remove(&note(number)));
    changes.iter().for_each(|(path, bytes)| mirror.write(path, bytes));
    mirror.run(&["status"]).says("(mirror)").says("which the next sync undoes");

    world.assert_no_writes(|| {
        let before = mirror.contents();
        mirror.run(&["sync", "--dry-run"]);
        assert_eq!(mirror.contents(), before);
        assert!(kept(&mirror, &mirror.run(&["sync", "--json"]).succeeds().json()) == changes);
        mirror.assert_settled();
        // It stays a mirror until that setting is changed too.
        mirror.run(&["config", "pull-only", "false"]).succeeds();
        mirror.run(&["rm", &note(9)]).exits(REFUSED).says("config mirror false");
    });
    assert_in_step(&a, &mirror);
}

#[test]
fn a_mirror_leaves_alone_what_is_left_out_and_holds_only_the_servers_mass_deletion() {
    let world = World::new();
    let (a, mirror) = (world.founder(&[]), world.device("mirror"));
    mirror.join("clone", &["--mirror", "--set", "only=Folder 1"]).succeeds();
    mirror.write(".livesync/ignore", "*.html\n");
    for path in ["Folder 1/index.html", "Folder 1/.htaccess", "Mine.md", &note(2)] {
        mirror.write(path, "left out");
    }
    let before = mirror.contents();
    (0..40).for_each(|number| mirror.write(&format!("Folder 1/Stray {number}.md"), number.to_string()));
    assert_eq!(kept(&mirror, &mirror.run(&["sync", "--json"]).succeeds().json()).len(), 40);
    assert_eq!(mirror.contents(), before);

    (1..NOTES).step_by(5).for_each(|number| a.remove(&note(number)));
    a.sync();
    mirror.run(&["sync"]).exits(ATTENTION).says("--allow-deletions");
    assert_eq!(mirror.contents(), before);
    mirror.run(&["sync", "--allow-deletions"]).succeeds();
    let mut left = mirror.paths();
    left.retain(|path| !path.ends_with(".htaccess"));
    assert_eq!(left, ["Folder 1/index.html", &note(2), "Mine.md"]);
    assert!(mirror.has("Folder 1/.htaccess"));
}

#[cfg(unix)]
#[test]
fn a_mirrors_daemon_undoes_a_change_as_it_is_made() {
    let world = World::new();
    let (a, mirror) = (world.founder(&[]), world.device("mirror"));
    mirror.join("clone", &["--mirror"]).succeeds();
    let _daemon = crate::daemon::Daemon::in_step(&mirror);
    mirror.write(&note(1), "an edit");
    mirror.write("Stray.md", "a stray file");
    mirror.remove(&note(2));
    eventually("the changes are undone", || {
        let is_back = |number| std::fs::read(mirror.path(&note(number))).ok() == Some(a.bytes(&note(number)));
        is_back(1) && is_back(2) && !mirror.has("Stray.md")
    });
    mirror.run(&["sync"]).succeeds();
    assert_in_step(&a, &mirror);
    assert!(mirror.trash_holds("an edit") && mirror.trash_holds("a stray file"));
}

#[test]
fn a_folder_that_only_pulls_says_where_the_server_is_ahead_and_restore_takes_its_state() {
    let world = World::new();
    let (a, b) = (world.founder(&[]), world.device("b"));
    b.join("clone", &["--pull-only"]).succeeds();
    a.replace(&note(1), "first", "from a");
    a.remove(&note(2));
    a.sync();
    for path in [&note(1), &note(2), &note(3), "Folder 2/Stray.md", "Folder 22.md"] {
        b.write(path, format!("b's {path}"));
    }
    b.run(&["sync"]).exits(ATTENTION).says("livesync restore PATH");
    assert_eq!(b.run(&["status", "--json"]).json()["server_ahead"], json!([note(1), note(2)]));
    let paths = format!(
        "{}\n    Folder 2/Note 2.md\n    Folder 2/Stray.md\n    Folder 22.md\n    {}\n",
        note(1),
        note(3)
    );
    b.run(&["status"])
        .exits(ATTENTION)
        .says(&format!("  5 paths: changed here, and not sent because this folder only pulls\n    {paths}"))
        .says(&format!("keeps that out:\n  {}\n  {}\n", note(1), note(2)));

    world.assert_no_writes(|| {
        let before = b.contents();
        b.run(&["restore"]).exits(REFUSED);
        b.run(&["restore", &note(1), "--at", "1 hour ago"]).exits(REFUSED);
        b.run(&["restore", &note(1), "--dry-run"]).succeeds().says("1 file would be restored");
        assert_eq!(b.contents(), before);

        let restored = b.run(&["restore", &note(1), "--json"]).succeeds().json();
        assert_eq!(restored["restored"], json!([note(1)]));
        assert_eq!(kept(&b, &restored["report"]), files([(&note(1), b"b's Folder 1/Note 1.md")]));
        let restored = b.run(&["restore", "Folder 2", "--json"]).succeeds().json();
        assert_eq!(restored["removed"], json!([note(2), "Folder 2/Stray.md"]));
        assert_eq!(kept(&b, &restored["report"]).len(), 2);
    });
    assert_eq!(testkit::vault::differences(&a.root, &b.root), [&note(3), "Folder 22.md"]);
    assert_eq!(b.run(&["status", "--json"]).json()["server_ahead"], json!([]));
}

#[test]
fn a_mirror_needs_the_id_key_to_know_a_stray_file() {
    let (world, golden) = (World::new(), Golden::new("generation-13"));
    golden.load(&world);
    let device = golden.device(&world, "mirror").without("LIVESYNC_ID_KEY");
    device.join("clone", &["--mirror"]).exits(REFUSED).says("LIVESYNC_ID_KEY");
    assert!(!device.has(".livesync"));
    device.join("clone", &["--pull-only", "--json"]).reports(&golden.problems());
    device.run(&["config", "mirror", "true"]).succeeds();
    device.run(&["sync"]).exits(REFUSED).says("LIVESYNC_ID_KEY");
}
