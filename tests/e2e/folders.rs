//! Vaults on shared folders, mounts and exFAT, and names that other devices treat differently.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use serde_json::json;

use crate::daemon::Daemon;
use crate::harness::*;

/// Runs a system tool, and returns what it printed.
#[track_caller]
fn tool(command: &[&str], path: &Path) -> String {
    let needs = "this test needs root, FUSE and the packages that .ci/run installs";
    let output = Command::new(command[0]).args(&command[1..]).arg(path).output();
    let output = output.unwrap_or_else(|error| panic!("{needs}: {command:?}: {error}"));
    assert!(output.status.success(), "{needs}: {command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// It is unmounted when it is dropped.
struct Mount {
    at: PathBuf,
    loop_device: Option<String>,
}

impl Mount {
    fn new(command: &[&str], at: PathBuf) -> Self {
        fs::create_dir_all(&at).unwrap();
        tool(command, &at);
        Self { at, loop_device: None }
    }

    fn tmpfs(at: PathBuf) -> Self {
        Self::new(&["mount", "-t", "tmpfs", "tmpfs"], at)
    }

    /// It is on the same device as what surrounds it.
    fn bind(at: PathBuf) -> Self {
        Self::new(&["mount", "--bind", at.to_str().unwrap()], at.clone())
    }

    fn exfat(at: PathBuf) -> Self {
        let image = at.with_extension("img");
        fs::File::create(&image).unwrap().set_len(256 << 20).unwrap();
        tool(&["mkfs.exfat"], &image);
        let device = tool(&["losetup", "--find", "--show"], &image);
        let mount = Self { at, loop_device: Some(device.clone()) };
        fs::create_dir_all(&mount.at).unwrap();
        tool(&["mount.exfat-fuse", &device], &mount.at);
        mount
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.at).status();
        if let Some(device) = &self.loop_device {
            let _ = Command::new("losetup").args(["--detach", device]).status();
        }
    }
}

/// The owner, group and mode.
fn access(path: PathBuf) -> (u32, u32, u32) {
    let found = fs::metadata(path).unwrap();
    (found.uid(), found.gid(), found.mode() & 0o777)
}

/// A founder of a clear database with these files, each of which holds `one`.
fn founder(world: &World, paths: &[&str]) -> Device {
    let a = world.device("a");
    paths.iter().for_each(|path| a.write(path, "one\n"));
    a.join("init", &["--no-encryption"]).succeeds();
    a
}

#[test]
fn row_74_files_keep_their_owners_and_new_ones_get_what_the_folder_gives() {
    let world = World::new();
    let (a, b) = (founder(&world, &["old.md"]), world.member("b"));
    tool(&["chown", "1001:2000"], &b.root);
    fs::set_permissions(&b.root, Permissions::from_mode(0o2770)).unwrap();
    tool(&["setfacl", "-m", "d:u::rwx,d:g::rwx,d:o::-,d:u:1003:rwx"], &b.root);
    chown(b.path("old.md"), Some(1002), Some(2001)).unwrap();
    fs::set_permissions(b.path("old.md"), Permissions::from_mode(0o640)).unwrap();
    tool(&["setfattr", "-n", "user.tag", "-v", "red"], &b.path("old.md"));

    for path in ["old.md", "new.md", "sub/new.md"] {
        a.write(path, "two\n");
    }
    sync_in_turn([&a, &b]);
    assert_in_step(&a, &b);
    assert_eq!(access(b.path("old.md")), (1002, 2001, 0o640));
    assert_eq!(tool(&["getfattr", "--only-values", "-n", "user.tag"], &b.path("old.md")), "red");
    assert_eq!(access(b.path("sub")), (1001, 2000, 0o770));
    for path in ["new.md", "sub/new.md"] {
        assert_eq!(access(b.path(path)), (1001, 2000, 0o660));
        assert!(tool(&["getfacl", "-n"], &b.path(path)).contains("user:1003:"));
    }
    assert_settled([&a, &b]);
}

#[test]
fn row_74_what_root_leaves_in_a_users_state_folder_is_the_users() {
    let world = World::new();
    let (a, b) = (founder(&world, &["old.md", "other.md"]), world.member("b"));
    tool(&["chown", "-R", "1001:2000"], &b.root);
    let outside = world.path("outside");
    fs::write(&outside, "").unwrap();
    std::os::unix::fs::symlink(&outside, b.path(".livesync/link")).unwrap();
    a.remove("old.md");
    sync_in_turn([&a, &b]);
    b.run(&["config", "max-size-mb", "60"]).succeeds();
    let find = Command::new("find").arg(&b.root).args(["!", "-uid", "1001"]).output().unwrap();
    assert_eq!((String::from_utf8_lossy(&find.stdout), access(outside).0), ("".into(), 0));
    assert!(b.has(".livesync/trash"));
}

#[test]
fn row_76_names_that_only_exfat_takes_for_one_stay_two_notes() {
    let world = World::new();
    let a = founder(&world, &["οδος.md", "σ.md"]);
    let _mount = Mount::exfat(world.path("stick"));
    let b = world.device("stick/b").with("XDG_CONFIG_HOME", world.path("config").display());
    b.join("clone", &[]).succeeds();
    a.rename("οδος.md", "ΟΔΟΣ.md");
    sync_in_turn([&a, &b, &b, &a]);
    assert_eq!(a.paths(), ["ΟΔΟΣ.md", "σ.md"]);
    assert_in_step(&a, &b);

    a.write("ς.md", "another note\n");
    a.sync();
    b.append("σ.md", "an edit\n");
    b.run(&["sync", "--json"]).reports(&[("ς.md", "obstructed")]);
    a.sync();
    assert_eq!([a.text("σ.md"), a.text("ς.md")], [b.text("σ.md"), "another note\n".to_owned()]);
}

/// A command whose every `flock` fails with this error.
fn without_locks(device: &Device, error: &str, arguments: &[&str]) -> Command {
    let (command, mut traced) = (device.command(arguments), testkit::livesync(Path::new("strace")));
    // With `-D` the process that is started is the command itself, so signals reach it.
    traced.args(["-Dfqq", "-o/dev/null", "-etrace=flock", &format!("-einject=flock:error={error}")]);
    traced.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    traced.arg(command.get_program()).args(command.get_args());
    traced
}

#[test]
fn row_84_without_locks_a_vault_syncs_and_still_admits_one_process() {
    let world = World::new();
    let (a, b) = (founder(&world, &["old.md"]), world.member("b"));
    let run = |error, arguments| Run::of(&mut without_locks(&b, error, arguments));
    b.write("new.md", "two\n");
    run("ENOLCK", &["sync"]).exits(1).says("could not lock");
    run("ENOSYS", &["sync"]).succeeds();
    a.sync();
    assert_in_step(&a, &b);

    let daemon = Daemon::spawn(&b, &mut without_locks(&b, "ENOSYS", &["daemon", "--json"]));
    daemon.await_event("event", "online");
    // Only a command that finds the store locked asks the daemon.
    run("EOPNOTSUPP", &["status"]).succeeds().says(&daemon.pid());
    b.write("new.md", "three\n");
    run("ENOSYS", &["sync"]).succeeds();
    daemon.signal("KILL");
    run("ENOSYS", &["sync"]).succeeds();
    a.sync();
    assert_in_step(&a, &b);
    assert_settled([&a, &b]);
}

#[test]
fn row_75_files_arrive_and_are_deleted_across_mounts() {
    let mounts = [(Mount::tmpfs as fn(_) -> _, "sub"), (Mount::bind, "sub"), (Mount::tmpfs, ".livesync")];
    for (mount, folder) in mounts {
        let world = World::new();
        let (a, b) =
            (founder(&world, &["sub/edited.md", "sub/deep/gone.md", "sub/stays.md"]), world.device("b"));
        let _mount = mount(b.path(folder));
        b.join("clone", &[]).succeeds();
        assert_in_step(&a, &b);

        let mut editor = b.open_to_append("sub/edited.md");
        a.write("sub/edited.md", "zero\n\none\n");
        a.remove("sub/deep/gone.md");
        sync_in_turn([&a, &b]);
        assert_eq!(b.text("sub/edited.md"), "zero\n\none\n");
        assert!(!b.has("sub/deep") && b.trash_holds("one\n"));

        // What a program still writes to the replaced file is not lost either.
        std::io::Write::write_all(&mut editor, b"\nlate\n").unwrap();
        drop(editor);
        sync_in_turn([&b, &a]);
        assert_eq!(a.text("sub/edited.md"), "zero\n\none\n\nlate\n");
        assert_settled([&a, &b]);
        assert_eq!(b.paths(), ["sub/edited.md", "sub/stays.md"]);
        assert!(!b.has(".livesync-transit") && !b.has("sub/.livesync-transit"));
    }
}

#[test]
fn row_76_a_vault_on_exfat_syncs_and_keeps_its_secrets_elsewhere() {
    let world = World::new();
    let a = founder(&world, &["n.md", "sub/x.md"]);
    let _mount = Mount::exfat(world.path("stick"));
    let [config, runtime] = ["config", "runtime"].map(|name| world.path(name));
    let b = world
        .device("stick/b")
        .with("XDG_CONFIG_HOME", config.display())
        .with("XDG_RUNTIME_DIR", runtime.display());
    b.join("clone", &[]).succeeds();

    let password = format!("\"password\": {}", json!(world.couch.account().1));
    assert!(!b.text(".livesync/secrets.json").contains(&password));
    let secrets = fs::read_dir(config.join("livesync")).unwrap().next().unwrap().unwrap().path();
    assert!(fs::read_to_string(&secrets).unwrap().contains(&password));
    assert_eq!(access(secrets).2, 0o600);

    a.rename("n.md", "N.md");
    a.rename("sub", "SUB");
    sync_in_turn([&a, &b]);
    a.write("N.md", "two\n");
    a.write("SUB/x.md", "two\n");
    sync_in_turn([&a, &b]);
    assert_eq!(b.paths(), ["N.md", "sub/x.md"]);
    assert_eq!([b.text("N.md"), b.text("sub/x.md")], ["two\n"; 2]);
    assert_settled([&b, &a]);

    let daemon = Daemon::in_step(&b);
    b.run(&["status", "--require-daemon"]).succeeds();
    assert_eq!(access(runtime.join("livesync")).2, 0o700);
    a.write("N.md", "three\n");
    a.sync();
    eventually("the edit arrives", || fs::read(b.path("N.md")).is_ok_and(|text| text == b"three\n"));
    drop(daemon);

    a.write("What?.md", "one\n");
    a.sync();
    b.run(&["sync", "--json"]).reports(&[("What?.md", "bad_path")]).says("does not allow the name");
    a.assert_settled();
}

#[test]
fn row_77_litter_is_sent_only_on_request_and_never_deleted() {
    let litter =
        ["#a.md#", "#recycle/a.md", "Thumbs.db", "a.md~", "sub/@eaDir/a.jpg", "sub/desktop.ini", "~$a.docx"];
    let notes = ["#1.md", "a.md", "~$5 lunches.md"];
    let world = World::new();
    let (a, b) = (founder(&world, &[&litter[..], &notes].concat()), world.member("b"));
    assert_eq!(b.paths(), notes);
    a.run(&["status", "Thumbs.db"]).succeeds().says("`!Thumbs.db` in .livesync/ignore");

    for device in [&a, &b] {
        device.write(".livesync/ignore", "!#*#\n!#recycle/\n!Thumbs.db\n!*~\n!@eaDir\n!desktop.ini\n!~$*\n");
        device.sync();
    }
    assert_in_step(&a, &b);

    // `a` is now a device that synced them before they were left out.
    a.remove(".livesync/ignore");
    world.assert_no_writes(|| {
        a.sync();
        assert_in_step(&a, &b);
        a.remove("Thumbs.db");
        assert_settled([&a, &b]);
    });
    assert_eq!(b.paths().len(), litter.len() + notes.len());
}

#[test]
fn row_78_the_published_path_is_the_one_that_gives_the_id() {
    let here = ["Cafe\u{301}/a\u{a0}b.md", "Shot 9.41\u{202f}AM.md"];
    let there = ["Caf\u{e9}/a b.md", "Shot 9.41 AM.md"];
    let world = World::new();
    let (a, b) = (founder(&world, &here), world.member("b"));
    assert_eq!(b.paths(), there);
    for (writer, reader, paths, text) in [(&a, &b, here, "two\n"), (&b, &a, there, "three\n")] {
        paths.iter().for_each(|path| writer.write(path, text));
        sync_in_turn([writer, reader]);
        assert_eq!([a.paths(), b.paths()], [here, there]);
        assert!(reader.paths().iter().all(|path| reader.text(path) == text));
        there.iter().for_each(|path| assert_eq!(world.metadata(path)["path"], *path));
        assert_settled([&a, &b]);
    }

    // A new file joins the folder that is here, and commands take this disk's spelling.
    b.write("Caf\u{e9}/new.md", "new\n");
    sync_in_turn([&b, &a]);
    assert_eq!(a.paths(), [here[0], "Cafe\u{301}/new.md", here[1]]);
    a.run(&["ls", "Cafe\u{301}"]).succeeds().says("new.md");
    assert_settled([&a, &b]);

    // The official CLI derives an id from the exact spelling, so its documents keep theirs.
    world.forge("x\u{202f}y.md", "one\n");
    a.sync();
    a.write("x\u{202f}y.md", "two\n");
    a.sync();
    let document = world.metadata("x\u{202f}y.md");
    assert_eq!(
        (&document["path"], &document["_rev"].as_str().unwrap()[..2]),
        (&json!("x\u{202f}y.md"), "2-")
    );
}

#[test]
fn row_79_status_says_which_devices_will_miss_a_name() {
    let world = World::new();
    let (a, b) =
        (founder(&world, &["Call 10:30.md", "COM1.md", "COM10.md", "Why?.md", "fine.md"]), world.member("b"));
    assert_in_step(&a, &b);
    let expected = json!([
        { "path": "COM1.md", "missed_by": "devices that run Windows" },
        { "path": "Call 10:30.md", "missed_by": "Obsidian on Windows and Android, and older plug-ins and official CLIs on any system" },
        { "path": "Why?.md", "missed_by": "Obsidian on Windows and Android, and the official CLI" },
    ]);
    assert_eq!(b.run(&["status", "--json"]).succeeds().json()["unportable"], expected);
    a.run(&["status"]).succeeds().says("will not reach devices that run Windows:\n  COM1.md\n");
    a.run(&["status", "Call 10:30.md"]).succeeds().says("will not reach Obsidian on Windows and Android");
}

#[test]
fn row_80_ctime_starts_as_the_time_of_birth_and_survives_a_rename() {
    let world = World::new();
    let (a, b) = (founder(&world, &["other.md"]), world.member("b"));
    a.write("first.md", "a note\n");
    let born = fs::metadata(a.path("first.md")).unwrap().created().expect("this test needs times of birth");
    let born = born.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    a.touch("first.md", 5);
    sync_in_turn([&a, &b]);
    assert_eq!(world.metadata("first.md")["ctime"], born);

    for (device, from, to) in [(&b, "first.md", "second.md"), (&a, "second.md", "sub/third.md")] {
        device.rename(from, to);
        sync_in_turn([device, &a, &b]);
        assert_eq!(world.metadata(to)["ctime"], born);
    }
}
