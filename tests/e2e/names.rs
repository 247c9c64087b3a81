//! Awkward names, and things that are not files.

use std::fs;

use crate::harness::*;

#[test]
fn a_rename_of_letter_case_keeps_the_document() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    let documents = world.documents().len();
    a.rename("Folder 1/Note 1.md", "Folder 1/NOTE 1.md");
    a.rename("Folder 2", "FOLDER 2");
    sync_in_turn([&a, &b]);
    assert_eq!(a.paths(), b.paths());
    assert!(b.paths().contains(&"FOLDER 2/Note 2.md".to_owned()));
    assert_eq!(world.metadata(&note(1))["path"], "Folder 1/NOTE 1.md");
    assert_eq!(world.documents().len(), documents);
    assert_settled([&a, &b]);
}

/// Other systems' usual file systems cannot hold such twins.
#[cfg(target_os = "linux")]
#[test]
fn twins_by_case_or_unicode_form_never_overwrite_each_other() {
    let world = World::new();
    let (a, b) = world.pair();
    let twins = [["Plan.md", "PLAN.md"], ["Caf\u{e9}.md", "Cafe\u{301}.md"]];
    for [first, _] in twins {
        a.write(first, "the first\n");
    }
    sync_in_turn([&a, &b]);
    for [_, second] in twins {
        a.write(second, "the second\n");
    }
    a.run(&["sync", "--json"]).reports(&twins.map(|[_, second]| (second, "name_clash")));
    b.sync();
    for [first, second] in twins {
        assert_eq!(
            [a.text(first), b.text(first), a.text(second)],
            ["the first\n", "the first\n", "the second\n"]
        );
    }
}

#[test]
fn a_file_becomes_a_folder_and_back() {
    let world = World::new();
    let (a, b) = world.pair();
    a.write("Thing", "a file");
    sync_in_turn([&a, &b]);
    a.remove("Thing");
    a.write("Thing/Inside.md", "in a folder\n");
    sync_in_turn([&a, &b]);
    assert_eq!(b.text("Thing/Inside.md"), "in a folder\n");

    fs::remove_dir_all(b.path("Thing")).unwrap();
    b.write("Thing", "a file again");
    sync_in_turn([&b, &a]);
    assert_eq!(a.text("Thing"), "a file again");
    assert_in_step(&a, &b);
}

#[test]
fn a_file_and_a_folder_of_one_name_each_stay_where_they_were_made() {
    let world = World::new();
    let (a, b) = world.pair();
    a.write("Thing", "a file");
    b.write("Thing/Inside.md", "in a folder\n");
    a.sync();
    b.run(&["sync", "--json"]).reports(&[("Thing", "obstructed")]);
    a.run(&["sync", "--json"]).reports(&[("Thing/Inside.md", "obstructed")]);
    assert_eq!([a.text("Thing"), b.text("Thing/Inside.md")], ["a file", "in a folder\n"]);
}

#[cfg(unix)]
#[test]
fn names_with_special_characters_are_synced_or_listed_with_the_reason() {
    for options in [&[][..], &["--no-encryption"]] {
        let world = World::new();
        let (a, b) = (world.founder(options), world.member("b"));
        let names = [
            "why?.md",
            "#1.md",
            "100%2F.md",
            "a+b.md",
            "*.md",
            "at 10:30.md",
            "_first.md",
            " space.md",
            "dot.",
            "_design/x.md",
        ];
        let reserved = "h:chunk.md";
        names.iter().chain([&reserved]).for_each(|name| a.write(name, format!("in {name}\n")));
        let listed = a.run(&["sync", "--json"]).problems();
        b.sync();
        for name in names {
            assert_eq!(b.text(name), a.text(name));
        }
        assert_ne!(b.has(reserved), listed.iter().any(|(path, _)| path == reserved));
    }
}

#[cfg(unix)]
#[test]
fn links_and_sockets_are_listed_never_followed_and_never_taken_as_deleted() {
    use std::os::unix::fs::symlink;

    let world = World::new();
    let (a, b) = world.pair();
    let (outside, before) = (world.device("outside"), b.contents());
    outside.write("Private.md", "not part of the vault\n");
    symlink(&outside.root, a.path("Linked")).unwrap();
    a.remove(&note(1));
    symlink(outside.path("Private.md"), a.path(&note(1))).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(a.path("socket")).unwrap();

    a.run(&["sync", "--json"]).reports(&[
        ("Linked", "symlink"),
        (&note(1), "symlink"),
        ("socket", "special"),
    ]);
    b.assert_settled();
    assert_eq!(b.contents(), before);
}

#[cfg(unix)]
#[test]
fn unreadable_files_and_folders_are_listed_and_never_taken_as_deleted() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    use std::os::unix::process::CommandExt;
    const NOBODY: u32 = 65_534;

    let world = World::new();
    let (a, b) = (world.founder(&[]), world.device("b"));
    // Root can read anything, so it hands the vault and a copy of the binary to another user.
    let is_root = fs::metadata(&b.root).unwrap().uid() == 0;
    let binary = world.path("livesync");
    assert!(
        std::process::Command::new("cp")
            .arg(b.binary().get_program())
            .arg(&binary)
            .status()
            .unwrap()
            .success()
    );
    let set_mode =
        |path: &std::path::Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    set_mode(&world.path(""), 0o755);
    let run = |command: std::process::Command| {
        let mut copy = testkit::livesync(&binary);
        if is_root {
            chown(&b.root, Some(NOBODY), Some(NOBODY)).unwrap();
            copy.uid(NOBODY).gid(NOBODY);
        }
        Run::of(copy.args(command.get_args()).envs(&b.env).current_dir(&b.root))
    };
    run(b.join_command("clone", &[])).succeeds();

    let closed = [b.path(&note(1)), b.path("Folder 2")];
    closed.iter().for_each(|path| set_mode(path, 0));
    let problems = run(b.command(&["sync", "--json"])).exits(ATTENTION).problems();
    closed.iter().for_each(|path| set_mode(path, 0o700));
    assert!(problems.iter().all(|(_, cause)| cause == "unreadable"), "{problems:?}");
    assert!(
        [&note(1), "Folder 2"].iter().all(|closed| problems.iter().any(|(path, _)| path.starts_with(closed)))
    );
    a.assert_settled();
    run(b.command(&["sync"])).succeeds();
}

#[test]
fn an_ignored_path_is_not_sent_and_is_never_a_deletion() {
    let world = World::new();
    let (a, b) = world.pair();
    a.write(".livesync/ignore", "\u{feff}*.tmp\r\nFolder 1/\r\n");
    a.write("draft.tmp", "scratch");
    a.remove(&note(1));
    assert_settled([&a, &b]);
    assert_eq!(b.paths().len(), NOTES);
}

#[test]
fn hidden_files_are_synced_only_on_request_and_never_the_secret_ones() {
    let world = World::new();
    let a = world.device("a");
    for path in
        ["Note.md", ".obsidian/app.json", ".git/config", ".obsidian/plugins/obsidian-livesync/data.json"]
    {
        a.write(path, "{}");
    }
    a.join("init", &["--no-encryption", "--hidden"]).succeeds();
    assert_eq!(world.member("plain").paths(), ["Note.md"]);
    let b = world.device("b");
    b.join("clone", &["--hidden"]).succeeds();
    assert_eq!(b.paths(), [".obsidian/app.json", "Note.md"]);
    let hidden = world.documents().into_iter().filter(|doc| doc["_id"].as_str().unwrap().starts_with("i:"));
    assert_eq!(hidden.count(), 1);
}
