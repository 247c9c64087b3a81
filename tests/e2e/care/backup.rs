use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use testkit::proxy::Verdict;

use super::*;

#[test]
fn a_backup_stays_encrypted_and_restores_with_its_history() {
    let (world, other) = (World::new(), World::new());
    let a = world.founder(&[]);
    let first = revision(&a, &note(1));
    save(&a, &note(1), "second version");
    save(&a, &note(1), "third version");
    world.assert_no_writes(|| drop(back_up(&world, &a)));
    let backup = back_up(&world, &a);
    let text = fs::read_to_string(&backup).unwrap();
    assert!(!text.contains("Note 1") && !text.contains("third version"));

    a.run(&["restore-backup", &backup, &other.url()]).succeeds();
    let b = other.member("b");
    assert_in_step(&a, &b);
    assert_eq!(b.run(&["cat", &note(1), "--rev", &first]).succeeds().text(), note_text(1));
    save(&b, "new.md", "the restored database takes edits");
}

#[test]
fn a_folder_needs_the_passphrase_and_no_server() {
    let world = World::new();
    let (a, plain) = (world.founder(&[]), world.device("plain"));
    let arguments = ["restore-backup", &back_up(&world, &a), plain.root.to_str().unwrap()];
    world.proxy.go_down();
    plain.clone().without("LIVESYNC_PASSPHRASE").run(&arguments).exits(REFUSED).says("LIVESYNC_PASSPHRASE");
    plain.clone().with("LIVESYNC_PASSPHRASE", "another").run(&arguments).exits(REFUSED).says("passphrase");
    plain.run(&arguments).succeeds();
    assert_in_step(&a, &plain);
    assert!(!plain.has(".livesync"));
}

#[test]
fn a_damaged_or_truncated_backup_restores_nothing() {
    let (world, other) = (World::new(), World::new());
    let (a, plain) = (world.founder(&[]), world.device("plain"));
    let backup = back_up(&world, &a);
    let whole = fs::read(&backup).unwrap();
    let (mut flipped, middle) = (whole.clone(), whole.len() / 2);
    flipped[middle] ^= 1;
    let lines: Vec<_> = whole.split_inclusive(|byte| *byte == b'\n').collect();
    let damaged = [
        (flipped, "is damaged"),
        (whole[..middle].to_vec(), "cut short"),
        (lines[..lines.len() - 1].concat(), "cut short"),
        ([&lines[..9], &lines[10..]].concat().concat(), "checksum"),
        (whole.repeat(2), "checksum"),
        (Vec::new(), "does not begin like"),
    ];
    for (bytes, cause) in damaged {
        fs::write(&backup, bytes).unwrap();
        for target in [&other.url(), plain.root.to_str().unwrap()] {
            a.run(&["restore-backup", &backup, target]).exits(FAILED).says(cause);
        }
        assert!(!other.couch.has(&other.database) && fs::read_dir(&plain.root).unwrap().next().is_none());
    }
}

#[test]
fn nothing_but_an_earlier_backup_is_overwritten() {
    let world = World::new();
    let a = world.founder(&[]);
    let (backup, letter) = (back_up(&world, &a), world.path("letter.txt"));
    fs::write(&letter, "Dear Ann").unwrap();
    a.run(&["backup", letter.to_str().unwrap()]).exits(REFUSED);
    assert_eq!(fs::read_to_string(letter).unwrap(), "Dear Ann");
    a.run(&["restore-backup", &backup, a.root.to_str().unwrap()]).exits(REFUSED).says("not empty");
    world.assert_no_writes(|| drop(a.run(&["restore-backup", &backup, &world.url()]).exits(REFUSED)));

    let whole = fs::read(&backup).unwrap();
    world.proxy.set_rule(|request| match request.uri().path().ends_with("/_bulk_get") {
        true => Verdict::answer(403, &[], r#"{"error":"forbidden","reason":"no"}"#),
        false => Verdict::Forward,
    });
    a.run(&["backup", &backup]).exits(FAILED);
    assert!(fs::read(&backup).unwrap() == whole);
}

#[test]
fn a_backup_is_not_written_where_it_would_be_synced() {
    let world = World::new();
    let a = world.founder(&[]);
    a.run(&["backup", a.path("notes.lsbackup").to_str().unwrap()]).exits(REFUSED).says("inside the vault");
    a.run(&["backup", a.path(".livesync/notes.lsbackup").to_str().unwrap()]).succeeds();
    a.assert_settled();
}

#[test]
fn an_interrupted_restore_admits_no_device_and_can_be_repeated() {
    let (world, other) = (World::new(), World::new());
    let a = world.founder(&[]);
    a.write_noise("scan.png", 3 << 20, 1);
    a.sync();
    let (arguments, writes) = (["restore-backup", &back_up(&world, &a), &other.url()], AtomicUsize::new(0));
    other.proxy.set_rule(move |request| {
        match request.uri().path().ends_with("/_bulk_docs") && writes.fetch_add(1, Ordering::Relaxed) > 0 {
            true => Verdict::answer(403, &[], r#"{"error":"forbidden","reason":"no"}"#),
            false => Verdict::Forward,
        }
    });
    a.run(&arguments).exits(FAILED);
    other.proxy.heal();
    other.device("early").join("clone", &[]).exits(REFUSED);
    a.run(&arguments).succeeds();
    assert_in_step(&a, &other.member("b"));
}

#[test]
fn a_backup_goes_through_a_pipe_beside_a_daemon() {
    use std::process::Stdio;
    let (world, other) = (World::new(), World::new());
    let (a, plain) = (world.founder(&[]), world.device("plain"));
    let _daemon = crate::daemon::Daemon::in_step(&a);
    let stdout = if cfg!(unix) { "/dev/stdout" } else { "-" };
    for (out, target) in [("-", plain.root.to_str().unwrap()), (stdout, &other.url())] {
        let mut backup = a.command(&["backup", out]).stdout(Stdio::piped()).spawn().unwrap();
        Run::of(a.command(&["restore-backup", "-", target]).stdin(backup.stdout.take().unwrap())).succeeds();
        assert!(backup.wait().unwrap().success());
    }
    assert_in_step(&a, &plain);
    assert_in_step(&a, &other.member("b"));
    assert_eq!(fs::read_dir(a.path(".livesync/transfer")).unwrap().count(), 0);

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Run::of(a.command(&["backup", "-"]).stdout(writer)).exits(FAILED).says("the whole backup");
    a.run(&["backup", "-", "--json"]).exits(USAGE);
    a.run(&["backup", plain.root.to_str().unwrap()]).exits(REFUSED).says("name a file in it");
}

#[test]
fn a_backup_is_listed_and_gives_back_one_note_or_folder() {
    let world = World::new();
    let a = world.device("a");
    let paths =
        [".obsidian/app.json", "C++ (old)/a.md", "C++ (old)/b.md~", "C++/a.md", "plan.md", "plan.md.txt"];
    a.write(".livesync/ignore", "!*.md~\n");
    paths.iter().for_each(|path| a.write(path, path));
    a.join("init", &["--no-encryption", "--hidden"]).succeeds();
    let backup = back_up(&world, &a);
    let listed = a.run(&["restore-backup", &backup, "--dry-run"]).succeeds().text();
    assert_eq!(Vec::from_iter(listed.lines()), paths);

    for (number, (only, expected)) in
        [("./C++ (old)/", &paths[1..3]), ("Plan.md", &paths[4..5]), (".obsidian", &paths[..1])]
            .into_iter()
            .enumerate()
    {
        let plain = world.device(&number.to_string());
        let restore = ["restore-backup", &backup, plain.root.to_str().unwrap(), "--only", only];
        a.run(&[&restore[..], &["--dry-run"]].concat()).succeeds();
        assert_eq!(plain.paths(), [""; 0]);
        a.run(&restore).succeeds();
        assert_eq!(plain.paths(), expected);
        expected.iter().for_each(|path| assert_eq!(plain.text(path), *path));
    }
    a.run(&["restore-backup", &backup, "--dry-run", "--only", "plan.md", "--only", "plan"])
        .exits(FAILED)
        .says("no such file");
    a.run(&["restore-backup", &backup, &world.url(), "--only", "plan.md"]).exits(USAGE);
}

#[test]
fn a_backup_repeats_the_order_of_the_one_before() {
    let world = World::new();
    let a = world.founder(&[]);
    let documents = || {
        let text = fs::read_to_string(back_up(&world, &a)).unwrap();
        Vec::from_iter(text.lines().filter(|line| line.starts_with("leaf ")).map(str::to_owned))
    };
    let before = documents();
    save(&a, "new.md", "one more chunk, and one more file");
    let mut after = documents();
    assert_eq!(after.len(), before.len() + 2);
    after.retain(|line| before.contains(line));
    assert!(after == before);
}
