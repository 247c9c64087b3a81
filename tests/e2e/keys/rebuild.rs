use super::*;

fn named(run: &Run) -> Vec<&str> {
    run.stderr.lines().filter_map(|line| line.strip_prefix("  ")).collect()
}

#[test]
fn it_names_what_only_the_server_has_before_it_asks_and_saves_that_first() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    a.run(&["rebuild"]).exits(REFUSED).says("has every current file");
    let b = world.member("b");
    b.write("Unseen.md", "never pulled\n");
    b.write("Private/Left out.md", "left out\n");
    b.write("Both.md", "the same on both\n");
    b.replace(&note(0), "second", "edited on b");
    b.sync();
    a.write(".livesync/ignore", "Private/\n");
    a.write("Both.md", "the same on both\n");
    a.replace(&note(1), "second", "edited on a");
    a.remove(&note(2));

    world.assert_no_writes(|| {
        let run = a.run(&["rebuild"]).exits(REFUSED).says("Only the server has 4 files");
        assert_eq!(named(&run), [&note(0), &note(2), "Private/Left out.md", "Unseen.md"]);
    });
    a.run(&["rebuild", "--yes"]).succeeds().says("kept:");
    for path in [&note(0), &note(2), "Private/Left out.md", "Unseen.md"] {
        assert!(a.trash_holds(b.bytes(path)), "{path}");
    }
    assert_eq!(texts(&world.member("c")), texts(&a));
}

#[test]
fn it_also_looks_into_a_database_that_this_device_never_joined() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    world.delete();
    let other = world.device("other");
    other.write("Theirs.md", "theirs\n");
    other.write(&note(0), note_text(0));
    other.join("init", &["--no-encryption"]).succeeds();
    assert_eq!(named(&a.run(&["rebuild", "--yes"]).succeeds()), ["Theirs.md"]);
    assert!(a.trash_holds("theirs\n"));
    assert_eq!(texts(&world.member("c")), texts(&a));
}

#[test]
fn what_it_cannot_read_is_saved_as_a_backup() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    let mut files = texts(&a);
    files.insert("Old.md".to_owned(), "very old\n".to_owned());
    let before = world.documents();
    let b = world.member("b");
    b.write("Old.md", "");
    b.sync();
    let doc =
        world.documents().into_iter().find(|doc| !before.contains(doc) && doc["type"] != "leaf").unwrap();
    world.put(serde_json::json!({
        "_id": doc["_id"], "_rev": doc["_rev"], "path": "Old.md", "type": "notes", "data": "very old\n", "size": 9,
    }));

    a.run(&["rebuild", "--yes"]).succeeds().says("1 document that cannot be read");
    let backup = a.path(a.run(&["status", "--json"]).json()["kept"][0].as_str().unwrap());
    let folder = world.device("folder");
    let (backup, root) = (backup.to_str().unwrap(), folder.root.to_str().unwrap());
    folder.run(&["restore-backup", backup, root, "--accept-unencrypted"]).succeeds();
    assert_eq!(texts(&folder), files);
}
