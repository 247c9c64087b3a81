//! The commands around syncing.

use std::fs::File;

use crate::harness::*;

#[test]
fn ls_cat_and_info_show_what_the_database_holds() {
    let world = World::new();
    let (_a, b) = world.clear_pair();
    let metadata = world.metadata(&note(1));
    let rev = metadata["_rev"].as_str().unwrap();
    assert_eq!(b.run(&["ls"]).succeeds().text().lines().count(), NOTES);
    assert_eq!(
        b.run(&["ls", &note(1)]).text(),
        format!("{}\t{}\t{}\t{rev}\n", note(1), metadata["size"], metadata["mtime"])
    );
    assert_eq!(b.run(&["cat", &note(1)]).succeeds().text(), note_text(1));
    b.run(&["info", &note(1)]).succeeds().says(rev);
    b.run(&["cat", "Absent.md"]).exits(FAILED).says("Absent.md");
    b.run(&["frobnicate"]).exits(USAGE);
    for command in [&["status"][..], &["ls"], &["info", &note(1)], &["conflicts"], &["devices"], &["config"]]
    {
        assert!(!b.run(&[command, &["--json"]].concat()).succeeds().json().is_null());
    }
    Run::of(b.binary().arg("status").current_dir(b.path("Folder 1"))).succeeds();
}

#[test]
fn put_and_rm_reach_other_devices_and_put_can_require_a_revision() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    let put = |text: &str, options: &[&str]| {
        std::fs::write(world.path("input"), text).unwrap();
        Run::of(a.command(&["put", &note(1)]).args(options).stdin(File::open(world.path("input")).unwrap()))
    };
    let first = world.metadata(&note(1))["_rev"].as_str().unwrap().to_owned();
    put("from a script\n", &["--rev", &first]).succeeds();
    put("from a stale script\n", &["--rev", &first]).exits(REFUSED);
    a.run(&["rm", &note(2)]).succeeds();
    b.sync();
    assert!(b.text(&note(1)) == "from a script\n" && !b.has(&note(2)));
    assert_eq!(world.metadata(&note(2))["deleted"], true);
    assert_in_step(&a, &b);
}

#[test]
fn fetch_starts_afresh_and_keeps_unsent_edits() {
    let world = World::new();
    let (a, b) = world.pair();
    for (number, command) in [(1, &["fetch"][..]), (3, &["fetch", "--standard"])] {
        a.replace(&note(number), "second", "from a");
        a.sync();
        b.replace(&note(number + 1), "second", "from b");
        b.run(command).succeeds();
        a.sync();
        assert!(b.text(&note(number)).contains("from a") && a.text(&note(number + 1)).contains("from b"));
    }
    assert_in_step(&a, &b);
}

#[test]
fn a_setup_uri_admits_another_device() {
    let world = World::new();
    let a = world.founder(&[]).with("LIVESYNC_URI_PASSPHRASE", "open sesame");
    let uri = a.run(&["setup-uri"]).succeeds().text();
    assert!(uri.starts_with("obsidian://setuplivesync?settings="));
    let b = world.device("b").without("LIVESYNC_PASSPHRASE").with("LIVESYNC_URI_PASSPHRASE", "open sesame");
    b.clone().via(uri).join("clone", &[]).succeeds();
    assert_in_step(&a, &b);
}

#[test]
fn devices_lists_every_member() {
    let world = World::new();
    let a = world.founder(&[]);
    world.member("kitchen-tablet");
    a.run(&["devices"]).succeeds().says("kitchen-tablet");
}

#[test]
fn lock_commands_fail_visibly() {
    let world = World::new();
    let a = world.founder(&[]);
    world.proxy.set_rule(|request| match is_write(request) {
        true => testkit::proxy::Verdict::answer(403, &[], r#"{"error":"forbidden","reason":"read only"}"#),
        false => testkit::proxy::Verdict::Forward,
    });
    for command in [&["lock"][..], &["rebuild", "--yes"]] {
        a.run(command).exits(FAILED).says("read only");
    }
    assert_eq!(a.paths().len(), NOTES);
}

#[test]
fn a_red_flag_pauses_everything() {
    let world = World::new();
    let (a, b) = world.pair();
    a.replace(&note(1), "second", "from a");
    a.sync();
    b.write("redflag.md", "");
    b.replace(&note(2), "second", "from b");
    world.assert_no_writes(|| drop(b.run(&["sync"]).exits(REFUSED).says("redflag.md")));
    assert_eq!(b.text(&note(1)), note_text(1));
    b.remove("redflag.md");
    sync_in_turn([&b, &a]);
    assert_in_step(&a, &b);
}

#[cfg(unix)]
#[test]
fn the_state_is_private_and_kept_out_of_git() {
    use std::os::unix::fs::PermissionsExt;

    let world = World::new();
    let a = world.founder(&[]);
    assert_eq!(a.path(".livesync").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(a.text(".livesync/.gitignore").trim(), "*");
}

#[test]
fn resolve_takes_a_folder_or_all_and_line_ends_are_named() {
    let world = World::new();
    let (a, b) = world.pair();
    let paths = ["in/one.md", "in/two.md", "inner.md"];
    for path in paths {
        a.write(path, "first\nsecond\n");
        b.write(path, if path == "inner.md" { "first\r\nsecond\r\n" } else { "other\r\n" });
    }
    a.sync();
    b.run(&["sync"]).exits(ATTENTION);
    assert_eq!(b.run(&["conflicts"]).text().matches("only in its line ends").count(), 1);

    b.run(&["resolve", "in", "--theirs"]).succeeds();
    b.run(&["sync", "--json"]).reports(&[("inner.md", "conflict")]);
    b.run(&["resolve", "--all", "--mine"]).succeeds();
    sync_in_turn([&b, &a]);
    assert_eq!(paths.map(|path| a.text(path)), ["first\nsecond\n", "first\nsecond\n", "first\r\nsecond\r\n"]);
    assert_in_step(&a, &b);
}
