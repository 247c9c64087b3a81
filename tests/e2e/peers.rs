//! Peer-to-peer sync, over WebRTC in a network namespace that has only loopback. It needs no server.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;
use tempfile::TempDir;
use testkit::{Running, ran_in_loopback_only};

use crate::daemon::{Daemon, await_arrival};
use crate::harness::*;

const ROOM_PASSPHRASE: &str = "open-sesame";
const RELAY: &str = "127.0.0.1:4000";

struct Room {
    folder: TempDir,
    relay: Option<Running>,
}

impl Room {
    fn open() -> Self {
        let mut room = Self { folder: TempDir::with_prefix("e2e-").unwrap(), relay: None };
        room.restart_relay();
        room
    }

    fn restart_relay(&mut self) {
        self.relay = None;
        let mut command = self.device("relay").binary();
        let command = command.args(["relay", "--listen", RELAY]).stdout(Stdio::piped()).stderr(Stdio::null());
        let relay = self.relay.insert(Running::start(command).unwrap());
        let url = BufReader::new(relay.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert_eq!(url, format!("ws://{RELAY}"));
    }

    fn device(&self, name: &str) -> Device {
        Device::new(
            self.folder.path().join(name),
            format!("sls+p2p://:{ROOM_PASSPHRASE}@Our%20room?relays=ws://{RELAY}"),
        )
    }
}

/// Runs `init` or `clone` under the name of the device's folder.
#[track_caller]
fn join(device: &Device, verb: &str, accepted: &[&str]) -> Run {
    let mut options = vec![format!("--set=device-name={}", device.root.file_name().unwrap().display())];
    options.extend(accepted.iter().map(|name| format!("--accept-peer={name}")));
    let run = device.join(verb, &options.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(!run.all().contains(ROOM_PASSPHRASE), "{run}");
    run
}

#[track_caller]
fn await_the_same_files(devices: [&Device; 3]) {
    eventually("all have the same files", || {
        devices.iter().all(|device| testkit::vault::differences(&devices[0].root, &device.root).is_empty())
    });
}

#[test]
fn three_peers_converge_through_restarts_of_each_and_of_the_relay() {
    if ran_in_loopback_only() {
        return;
    }
    let mut room = Room::open();
    let names = ["a", "b", "c"];
    let devices = names.map(|name| room.device(name));
    let [a, b, c] = &devices;
    (0..NOTES).for_each(|number| a.write(&note(number), note_text(number)));
    a.write_noise("scan.png", 3 << 20, 1);
    join(a, "init", &["b", "c"]).succeeds().says("No peer has been synced with");
    let mut daemons = vec![Daemon::in_step(a)];
    join(b, "clone", &["a", "c"]).succeeds().says("In step with a: 151 files downloaded");
    daemons.push(Daemon::in_step(b));
    join(c, "clone", &["a", "b"]).succeeds();
    daemons.push(Daemon::in_step(c));

    // Each is killed in turn, and changes a line of a note while another device changes another.
    for (index, word) in ["first", "second", "third"].into_iter().enumerate() {
        let (stopped, running) = (&devices[index], &devices[(index + 1) % 3]);
        drop(daemons.remove(index));
        stopped.replace(&note(index), word, "while stopped");
        stopped.remove(&note(10 + index));
        running.replace(&note(index), "last", "meanwhile");
        await_arrival(running, &devices[(index + 2) % 3], &note(index));
        if index == 1 {
            room.restart_relay();
        }
        daemons.insert(index, Daemon::start(stopped, &[]));
        let merged = note_text(index).replace(word, "while stopped").replace("last", "meanwhile");
        eventually("the edits are merged", || {
            devices.iter().all(|device| device.text(&note(index)) == merged)
        });
    }
    await_the_same_files([a, b, c]);
    assert_eq!(a.paths().len(), NOTES + 1 - 3);
    eventually("a is in step with both", || a.run(&["sync", "--json"]).json()["peers"] == json!(["b", "c"]));
}

#[test]
fn a_daemon_carries_changes_between_devices_that_are_never_online_together() {
    if ran_in_loopback_only() {
        return;
    }
    let room = Room::open();
    let [hub, laptop] = ["hub", "laptop"].map(|name| room.device(name));
    (0..4).for_each(|number| hub.write(&note(number), note_text(number)));
    join(&hub, "init", &["laptop", "phone"]).succeeds();
    let _daemon = Daemon::in_step(&hub);
    join(&laptop, "clone", &["hub"]).succeeds();
    let uri = hub.clone().with("LIVESYNC_URI_PASSPHRASE", "uri").run(&["setup-uri"]).succeeds().text();
    let phone =
        room.device("phone").via(uri).without("LIVESYNC_PASSPHRASE").with("LIVESYNC_URI_PASSPHRASE", "uri");
    join(&phone, "clone", &["hub"]).succeeds();

    laptop.replace(&note(0), "first", "laptop");
    laptop.replace(&note(1), "second", "laptop");
    laptop.remove(&note(2));
    laptop.run(&["sync"]).succeeds().says("In step with hub");
    phone.replace(&note(0), "last", "phone");
    phone.replace(&note(1), "second", "phone");
    phone.run(&["sync", "--json"]).reports(&[(&note(1), "conflict")]);
    laptop.run(&["sync", "--json"]).reports(&[(&note(1), "conflict")]);
    assert_eq!(laptop.text(&note(1)), note_text(1).replace("second", "laptop"));
    phone.run(&["resolve", &note(1), "--mine"]).succeeds();
    sync_in_turn([&phone, &laptop]);

    await_the_same_files([&hub, &laptop, &phone]);
    assert_eq!(hub.paths(), [0, 1, 3].map(note));
    assert_eq!(hub.text(&note(0)), note_text(0).replace("first", "laptop").replace("last", "phone"));
    assert_eq!(hub.text(&note(1)), note_text(1).replace("second", "phone"));
    assert!(laptop.trash_holds(note_text(1).replace("second", "laptop")));

    // What needs no server works as elsewhere, and the rest says so.
    assert_eq!(phone.run(&["verify", "--json"]).succeeds().json()["files"], 3);
    let (backup, unpacked) = (room.folder.path().join("backup"), room.device("unpacked"));
    hub.run(&["backup", backup.to_str().unwrap()]).succeeds();
    assert!(!String::from_utf8_lossy(&fs::read(&backup).unwrap()).contains("laptop"));
    Run::of(unpacked.binary().arg("restore-backup").args([&backup, &unpacked.root])).succeeds();
    assert_in_step(&hub, &unpacked);
    for command in [&["gc", "--yes"][..], &["rebuild", "--yes"], &["lock"], &["du"]] {
        phone.run(command).exits(REFUSED).says("needs a central server");
    }
    phone.run(&["restore", &note(2)]).succeeds();
    phone.sync();
    await_arrival(&phone, &hub, &note(2));
    assert_eq!(hub.text(&note(2)), note_text(2));

    // A mass deletion waits for consent on each side.
    let all = hub.paths();
    all.iter().for_each(|path| phone.remove(path));
    let each = |cause| all.iter().map(|path| (path.as_str(), cause)).collect::<Vec<_>>();
    phone.run(&["sync", "--json"]).reports(&each("deletion_held"));
    phone.run(&["sync", "--allow-deletions"]).succeeds();
    eventually("the hub holds it", || hub.run(&["status", "--json"]).problems().len() == all.len());
    hub.run(&["status", "--json"]).reports(&each("removal_held"));
    assert_eq!(hub.paths(), all);
}

#[test]
fn the_door_is_closed_until_each_side_has_accepted_the_other() {
    if ran_in_loopback_only() {
        return;
    }
    let room = Room::open();
    let [home, guest] = ["my home", "guest"].map(|name| room.device(name));
    home.write("Private.md", "private");
    join(&home, "init", &[]).succeeds();
    let daemon = Daemon::in_step(&home);

    join(&guest, "clone", &[]).exits(REFUSED).says("repeat the command with --accept-peer='my home'");
    join(&guest, "clone", &["My Home"]).exits(REFUSED).says("`my home` has not accepted this device");
    let is_waiting = |event: &serde_json::Value| {
        event["peers"][0]["name"] == "guest" && event["peers"][0]["accepted"] == false
    };
    assert!(daemon.events().iter().any(is_waiting));
    home.run(&["devices", "--accept", "guest"]).succeeds();
    eventually("the daemon knows", || home.run(&["devices"]).text().contains("offline  accepted  guest"));
    let mistaken = guest.clone().with("LIVESYNC_PASSPHRASE", "another");
    join(&mistaken, "clone", &["my home"]).exits(REFUSED).says("passphrase");
    assert!(guest.paths().is_empty() && !guest.has(".livesync"));

    join(&guest, "clone", &["my home"]).succeeds();
    assert_in_step(&home, &guest);
    assert!(daemon.signal("TERM").success());
    guest.run(&["config", "timeout", "1"]).succeeds();
    assert!(!guest.run(&["sync"]).exits(FAILED).says("no peer was reached").all().contains("In step"));
}

#[test]
fn two_devices_that_each_sync_once_exchange_their_changes() {
    if ran_in_loopback_only() {
        return;
    }
    let room = Room::open();
    let [a, b] = ["a", "b"].map(|name| room.device(name));
    join(&a, "init", &["b"]).succeeds();
    let (file, relays) = (room.folder.path().join("data.json"), format!("ws://{RELAY}"));
    let settings = json!({
        "remoteType": "ONLY_P2P", "P2P_roomID": "Our room", "P2P_passphrase": ROOM_PASSPHRASE, "P2P_relays": relays,
    });
    fs::write(&file, settings.to_string()).unwrap();
    join(&b.clone().via(file.display()), "init", &["a"]).succeeds();
    a.write("Short.md", "short");
    (0..NOTES).for_each(|number| b.write(&note(number), note_text(number)));
    std::thread::scope(|threads| {
        threads.spawn(|| a.run(&["sync"]).succeeds().says("In step with b"));
        b.run(&["sync"]).succeeds().says("In step with a");
    });
    assert_in_step(&a, &b);
    assert_eq!(a.paths().len(), NOTES + 1);
}

/// A daemon with one note, and a clone of it.
fn nas_and_laptop(room: &Room) -> (Device, Daemon, Device) {
    let [nas, laptop] = ["nas", "laptop"].map(|name| room.device(name));
    nas.write("Old.md", "old");
    join(&nas, "init", &["laptop"]).succeeds();
    nas.run(&["status"]).exits(ATTENTION).says("Synced  never");
    let daemon = Daemon::in_step(&nas);
    join(&laptop, "clone", &["nas"]).succeeds();
    (nas, daemon, laptop)
}

#[test]
fn a_change_counts_as_unsent_until_a_peer_has_it() {
    if ran_in_loopback_only() {
        return;
    }
    let room = Room::open();
    let (nas, daemon, laptop) = nas_and_laptop(&room);
    assert!(daemon.signal("TERM").success());
    nas.run(&["status"]).succeeds();
    let synced_at = laptop.run(&["status", "--json"]).succeeds().json()["synced_at"].clone();
    assert!(synced_at.is_i64());

    laptop.pipe("new", &["put", "New.md"]).succeeds().says("run `livesync sync`");
    laptop.run(&["rm", "Old.md"]).succeeds().says("run `livesync sync`");
    laptop.run(&["status", "New.md"]).exits(ATTENTION).says("not yet sent to any peer");
    laptop.run(&["status"]).exits(ATTENTION).says("2 changes not yet sent to any peer");
    let status = laptop.run(&["status", "--json"]).json();
    assert_eq!((&status["unsent"], &status["synced_at"]), (&json!(["New.md", "Old.md"]), &synced_at));

    let _daemon = Daemon::in_step(&nas);
    laptop.run(&["fetch", "--prefer", "remote"]).exits(REFUSED).says("changes that no peer has");
    laptop.run(&["fetch", "--delete-extra"]).exits(REFUSED);
    assert_eq!(nas.paths(), ["Old.md"]);
    assert!(!laptop.run(&["fetch"]).succeeds().says("In step with nas").all().contains("older copy"));
    laptop.run(&["status", "New.md"]).succeeds().says("in step");
    laptop.run(&["status"]).succeeds();
    eventually("the nas has both changes", || nas.paths() == ["New.md"]);
    laptop.run(&["fetch", "--prefer", "remote", "--delete-extra"]).succeeds();
    assert_in_step(&nas, &laptop);
}

#[test]
fn a_daemon_that_its_only_peer_refuses_needs_attention() {
    if ran_in_loopback_only() {
        return;
    }
    let room = Room::open();
    let (nas, daemon, laptop) = nas_and_laptop(&room);
    eventually("the laptop has left", || nas.run(&["status"]).text().contains("no peer is online"));
    nas.run(&["status", "--require-daemon"]).succeeds();
    assert!(daemon.signal("TERM").success());
    nas.run(&["config", "accept-peers", "another"]).succeeds();
    let _daemons = [&nas, &laptop].map(|device| Daemon::start(device, &[]));
    let reason = "`nas` has not accepted this device";
    eventually("it is refused", || {
        let status = laptop.run(&["status"]).text();
        status.contains(reason) && status.contains("Daemon  online")
    });
    laptop.run(&["status", "--require-daemon"]).exits(ATTENTION).says(reason);

    let run = laptop.run(&["config", "relays", "ws://user:SECRET@127.0.0.1:4000"]).exits(USAGE);
    assert!(!run.all().contains("SECRET") && !laptop.run(&["config"]).all().contains("SECRET"));
}
