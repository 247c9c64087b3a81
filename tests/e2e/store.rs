//! The store of a device or of the embedded server, after a full disk, a kill, damage, or a copy.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{Couch, Running, vault};

use crate::harness::*;

/// `livesync serve` on a folder of its own, at an address that outlasts a restart.
struct Host {
    folder: TempDir,
    couch: Couch,
}

impl Host {
    fn new() -> Self {
        let url = format!("http://admin:password@127.0.0.1:{}", testkit::free_port().unwrap());
        Self { folder: tempfile::tempdir().unwrap(), couch: Couch::new(&url).unwrap() }
    }

    fn device(&self, name: &str) -> Device {
        let device = Device::new(self.folder.path().join(name), format!("{}/notes", self.couch.url()));
        device.with("LIVESYNC_USER", "admin").with("LIVESYNC_PASSWORD", "password")
    }

    fn founder(&self) -> Device {
        let device = self.device("a");
        (0..20).for_each(|number| device.write(&note(number), note_text(number)));
        device.join("init", &["--no-encryption"]).succeeds();
        device
    }

    fn store(&self) -> PathBuf {
        self.folder.path().join("data/store")
    }

    /// Dropping it is a kill.
    fn spawn(&self) -> Running {
        let (host, messages) = (self.device("data"), fs::File::create(self.folder.path().join("messages")));
        let mut command = host.binary();
        command.args(["serve", "--listen", self.couch.address()]).arg(&host.root);
        Running::start(command.stdout(Stdio::null()).stderr(messages.unwrap())).unwrap()
    }

    fn start(&self) -> Running {
        let server = self.spawn();
        self.couch.wait_until_up().unwrap();
        server
    }

    fn messages(&self) -> String {
        fs::read_to_string(self.folder.path().join("messages")).unwrap()
    }
}

/// Changes the log from the last place at which it holds `text`.
fn damage(store: &Path, text: &str, bytes: usize) {
    let log = store.join("000001.log");
    let mut content = fs::read(&log).unwrap();
    let at = content.windows(text.len()).rposition(|found| found == text.as_bytes()).unwrap() + text.len();
    content[at..][..bytes].iter_mut().for_each(|byte| *byte ^= 0x15);
    fs::write(log, content).unwrap();
}

fn copy(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::create_dir_all(to).unwrap();
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

/// With the signal ignored, a write past this many blocks fails as on a full disk.
#[cfg(unix)]
fn room_for(blocks: usize) -> String {
    format!("trap '' XFSZ && ulimit -f {blocks}")
}

#[cfg(unix)]
#[test]
fn a_command_on_a_full_disk_leaves_a_store_that_opens() {
    let world = World::new();
    let (a, b) = world.pair();
    for blocks in [0, 1, 40] {
        b.write("Edited.md", format!("with room for {blocks} blocks\n"));
        b.run_limited(&room_for(blocks), &["sync"]).exits(FAILED);
        sync_in_turn([&b, &a]);
        assert_in_step(&a, &b);
    }
}

#[cfg(unix)]
#[test]
fn a_server_that_starts_on_a_full_disk_or_is_killed_while_it_opens_starts_again() {
    let host = Host::new();
    let server = host.start();
    let a = host.founder();
    drop(server);
    let data = host.device("data");
    data.run_limited(&room_for(0), &["serve", data.root.to_str().unwrap(), "--listen", "127.0.0.1:0"])
        .exits(FAILED);
    for millis in (0..60).step_by(4) {
        let _server = host.spawn();
        std::thread::sleep(Duration::from_millis(millis));
    }
    let (_server, b) = (host.start(), host.device("b"));
    b.join("clone", &[]).succeeds();
    assert_in_step(&a, &b);
}

#[test]
fn a_command_that_ends_leaves_its_index_for_the_next() {
    let world = World::new();
    let a = world.founder(&[]);
    let witness = a.path(".livesync/store/index-1/witness");
    fs::create_dir(&witness).unwrap();
    for command in
        [&["sync"][..], &["status"], &["ls"], &["cat", &note(1)], &["log"], &["verify"], &["du"], &["sync"]]
    {
        a.replace(&note(1), "last", "the last");
        a.run(command);
        assert!(witness.exists() && a.has(".livesync/store/seal"), "{command:?}");
    }
}

#[test]
fn without_its_index_and_its_format_file_a_device_goes_on() {
    let world = World::new();
    let a = world.founder(&[]);
    fs::write(a.path(".livesync/store/index-1/db"), "").unwrap();
    a.remove(".livesync/store/format");
    world.assert_no_writes(|| a.assert_settled());
    assert_eq!(a.run(&["ls"]).succeeds().text().lines().count(), NOTES);
}

#[test]
fn a_damaged_body_on_a_device_is_named_and_a_fetch_mends_it() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    damage(&b.path(".livesync/store"), r#"{"file":{"path":"Folder 1/Note 1.m"#, 1);
    b.run(&["verify"]).exits(FAILED).says("folder 1/note 1.md").says("livesync fetch");
    assert_eq!(b.run(&["cat", &note(2)]).succeeds().text(), note_text(2));

    b.replace(&note(1), "second", "not sent yet");
    b.run(&["fetch"]).succeeds();
    b.run(&["verify"]).succeeds();
    a.sync();
    assert!(a.text(&note(1)).contains("not sent yet"));
    assert_in_step(&a, &b);
}

#[test]
fn a_gap_in_a_devices_log_stops_the_sync_until_a_fetch() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    damage(&b.path(".livesync/store"), "record/folder 1/note 1.md", 20);
    b.remove(".livesync/store/seal");
    b.replace(&note(2), "second", "not sent yet");
    world.assert_no_writes(|| {
        drop(b.run(&["sync"]).exits(FAILED).says("folder 1/note 1.md").says("livesync fetch"))
    });
    assert_eq!(b.run(&["cat", &note(3)]).succeeds().text(), note_text(3));

    b.run(&["fetch"]).succeeds();
    sync_in_turn([&b, &a]);
    assert!(a.text(&note(2)).contains("not sent yet"));
    assert_in_step(&a, &b);
}

#[test]
fn a_damaged_chunk_on_the_server_blocks_its_file_alone_and_repair_mends_it() {
    let host = Host::new();
    let server = host.start();
    let a = host.founder();
    drop(server);
    damage(&host.store(), "# Note 7", 1);

    let (_server, b) = (host.start(), host.device("b"));
    b.join("clone", &[]).exits(ATTENTION).says(&note(7)).says("server's copy");
    assert_eq!(vault::differences(&a.root, &b.root), [note(7)]);
    assert!(host.messages().contains("is damaged") && host.messages().contains("livesync repair"));
    a.run(&["repair"]).succeeds();
    b.sync();
    assert_in_step(&a, &b);
}

#[test]
fn damaged_metadata_on_the_server_is_named_and_repair_mends_it() {
    let host = Host::new();
    let server = host.start();
    let a = host.founder();
    drop(server);
    damage(&host.store(), "Folder 2/Note 7", 1);

    let (_server, b) = (host.start(), host.device("b"));
    for (device, mode) in [(&host.device("all"), "all"), (&b, "on-demand")] {
        device
            .join("clone", &["--chunks", mode])
            .exits(ATTENTION)
            .says("folder 2/note 7.md")
            .says("server's copy");
    }
    assert_eq!(vault::differences(&a.root, &b.root), [note(7)]);
    let backup = host.folder.path().join("backup");
    a.run(&["backup", backup.to_str().unwrap()]).exits(REFUSED).says("folder 2/note 7.md");

    a.run(&["verify"]).exits(ATTENTION).says(&note(7));
    a.run(&["repair"]).succeeds();
    b.sync();
    b.run(&["verify"]).succeeds();
    assert_in_step(&a, &b);
}

#[test]
fn a_gap_in_the_servers_log_is_named_and_a_fetch_on_a_device_fills_it() {
    let host = Host::new();
    let server = host.start();
    let a = host.founder();
    drop(server);
    damage(&host.store(), "folder 2/note 7.md", 20);

    let (_server, b) = (host.start(), host.device("b"));
    assert!(host.messages().contains("folder 2/note 7.md") && host.messages().contains("livesync fetch"));
    b.join("clone", &[]).succeeds();
    assert_eq!(vault::differences(&a.root, &b.root), [note(7)]);
    a.run(&["fetch"]).succeeds();
    b.sync();
    assert_in_step(&a, &b);
}

#[test]
fn the_server_compacts_by_itself_and_a_kill_meanwhile_loses_nothing() {
    let (host, mut random, mut turn) = (Host::new(), fastrand::Rng::with_seed(1), 0);
    let mut server = host.start();
    host.couch.call("PUT", "db", &Value::Null).unwrap();
    for _ in 0..6 {
        for _ in 0..random.usize(10..30) {
            turn += 1;
            let ids: Vec<_> = (1..=turn).rev().map(|turn| format!("r{turn}")).collect();
            let doc = json!({ "_id": "note", "_revisions": { "start": turn, "ids": ids }, "text": "x".repeat(300_000) });
            host.couch.store("db", &[doc, json!({ "_id": format!("small {turn}"), "_rev": "1-a" })]).unwrap();
        }
        host.couch.call("POST", "db/_compact", &json!({})).unwrap();
        std::thread::sleep(Duration::from_millis(random.u64(..25)));
        drop(server);
        server = host.start();
        assert_eq!(host.couch.get("db").unwrap()["doc_count"], turn + 1);
        assert_eq!(host.couch.get("db/note").unwrap()["_rev"], format!("{turn}-r{turn}"));
    }
    // Without being asked, and without a kill.
    for _ in 0..60 {
        let rev = host.couch.get("db/note").unwrap()["_rev"].clone();
        host.couch.call("PUT", "db/note", &json!({ "_rev": rev, "text": "y".repeat(300_000) })).unwrap();
    }
    eventually("the log is small", || {
        host.couch.get("db").unwrap()["sizes"]["file"].as_u64() < Some(10_000_000)
    });
    assert!(!host.messages().contains("damaged"));
}

#[test]
fn a_migration_that_is_killed_or_has_no_room_is_finished_by_the_next_command() {
    let folder = tempfile::tempdir().unwrap();
    let vault_1 = |name: &str| {
        copy(&fixture("vault-1"), &folder.path().join(name));
        Device::new(folder.path().join(name), String::new()).without("LIVESYNC_PASSPHRASE")
    };
    let served = |device: &Device| {
        [["conflicts", "--json"], ["cat", "Plain.md"]].map(|command| device.run(&command).text())
    };
    let expected = served(&vault_1("undisturbed"));
    assert!(expected[0].contains("Conflict.md") && expected[1] == "A plain note.\n");

    for millis in (0..60).step_by(3) {
        let device = vault_1(&millis.to_string());
        let command = Running::start(device.command(&["ls"]).stdout(Stdio::null())).unwrap();
        std::thread::sleep(Duration::from_millis(millis));
        drop(command);
        assert_eq!(served(&device), expected, "killed after {millis} ms");
    }
    #[cfg(unix)]
    {
        let device = vault_1("full");
        let store = || vault::contents(&device.path(".livesync/store"));
        let before = store();
        for blocks in [0, 100] {
            device.run_limited(&room_for(blocks), &["ls"]).exits(FAILED);
            assert_eq!(store(), before);
        }
        assert_eq!(served(&device), expected);
    }
}

#[test]
fn a_copied_state_folder_is_named_and_a_fetch_makes_it_a_device_of_its_own() {
    let world = World::new();
    let (a, b) = (world.founder(&[]), world.device("b"));
    copy(&a.root, &b.root);
    a.write("From a.md", "a\n");
    a.sync();
    b.write("From b.md", "b\n");
    world.assert_no_writes(|| {
        let run = b.run(&["sync"]).exits(REFUSED).says("is a copy").says("livesync fetch");
        assert!(!run.all().contains("rebuild"));
    });

    b.run(&["fetch"]).succeeds();
    for turn in 0..3 {
        a.write(&format!("a {turn}.md"), "more from a\n");
        b.write(&format!("b {turn}.md"), "more from b\n");
        sync_in_turn([&a, &b, &a]);
    }
    assert_eq!(a.paths().len(), NOTES + 8);
    assert_in_step(&a, &b);
}
