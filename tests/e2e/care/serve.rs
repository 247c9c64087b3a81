//! `livesync serve` as a process.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use testkit::Running;

use super::*;

fn serve(host: &Device, address: &str) -> (Running, Value) {
    serve_by(host.binary(), host, address)
}

fn serve_by(mut command: std::process::Command, host: &Device, address: &str) -> (Running, Value) {
    command.args(["serve", "--json", "--listen", address]).arg(&host.root);
    let (mut server, mut line) = (Running::start(command.stdout(Stdio::piped())).unwrap(), String::new());
    BufReader::new(server.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
    (server, serde_json::from_str(&line).unwrap())
}

#[test]
fn devices_sync_through_it_and_a_kill_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let host = Device::new(folder.path().join("data"), String::new());
    let (server, started) = serve(&host, "127.0.0.1:0");
    let (url, password) = (started["url"].as_str().unwrap(), started["password"].as_str().unwrap());
    let device = |name| {
        let device = Device::new(folder.path().join(name), format!("{url}/notes"));
        device.with("LIVESYNC_USER", "admin").with("LIVESYNC_PASSWORD", password)
    };
    let (a, b) = (device("a"), device("b"));
    (0..NOTES).for_each(|number| a.write(&note(number), note_text(number)));
    a.join("init", &[]).succeeds();
    b.clone().with("LIVESYNC_PASSWORD", "another").join("clone", &[]).exits(FAILED);
    host.run(&["serve", host.root.to_str().unwrap(), "--listen", "127.0.0.1:0"]).exits(REFUSED);
    host.run(&["serve", a.root.to_str().unwrap(), "--listen", "127.0.0.1:0"]).exits(REFUSED).says("vault");

    drop(server);
    let (_server, restarted) = serve(&host, url.trim_start_matches("http://"));
    assert!(restarted["password"].is_null());
    b.join("clone", &[]).succeeds();
    save(&b, "new.md", "after the restart");
    a.sync();
    assert_in_step(&a, &b);
}

#[test]
fn a_phone_that_was_invited_with_its_own_account_is_shut_out_alone() {
    let folder = tempfile::tempdir().unwrap();
    let host = Device::new(folder.path().join("data"), String::new());
    let ((_server, started), data) = (serve(&host, "127.0.0.1:0"), host.root.to_str().unwrap());
    let add = |name| {
        let added = host.run(&["account", "add", data, name, "--database", "notes", "--json"]).succeeds();
        added.json()["password"].as_str().unwrap().to_owned()
    };
    let a = Device::new(folder.path().join("a"), format!("{}/notes", started["url"].as_str().unwrap()));
    let a = a.with("LIVESYNC_USER", "ann").with("LIVESYNC_PASSWORD", add("ann"));
    a.write("one.md", "one");
    a.join("init", &[]).succeeds();

    let (password, inviter) = (add("phone"), a.clone().with("LIVESYNC_URI_PASSPHRASE", "for the phone"));
    let invite = ["setup-uri", "--account", "phone"];
    inviter.run(&invite).exits(USAGE).says("LIVESYNC_ACCOUNT_PASSWORD");
    inviter.clone().with("LIVESYNC_ACCOUNT_PASSWORD", "wrong").run(&invite).exits(FAILED);
    let uri = inviter.with("LIVESYNC_ACCOUNT_PASSWORD", password).run(&invite).succeeds().text();
    let phone = Device::new(folder.path().join("phone"), uri.trim().to_owned());
    let phone = phone.with("LIVESYNC_URI_PASSPHRASE", "for the phone");
    phone.join("clone", &[]).succeeds();
    save(&phone, "two.md", "two");

    host.run(&["account", "rm", data, "phone"]).succeeds();
    assert_eq!(host.run(&["account", "ls", data]).succeeds().text(), "ann\tnotes\n");
    save(&a, "three.md", "three");
    phone.run(&["sync"]).exits(FAILED);
    assert_eq!([a.paths(), phone.paths()], [&["one.md", "three.md", "two.md"][..], &["one.md", "two.md"]]);
}

/// The guide's steps. Under `cargo xtask e2e`, the world's server is CouchDB.
#[test]
fn a_vault_moves_to_it_and_back_with_its_history_conflicts_and_unsent_edits() {
    let world = World::new();
    let (a, b) = world.pair();
    let first = revision(&a, &note(1));
    save(&a, &note(1), "rewritten");
    save(&a, &note(2), "by a");
    b.write(&note(2), "from b");
    let host = Device::new(world.path("data"), String::new());
    let (_server, started) = serve(&host, "127.0.0.1:0");
    let embedded = [started["url"].as_str().unwrap(), "admin", started["password"].as_str().unwrap()];
    let (home, (user, password)) = (format!("http://{}", world.proxy.address()), world.couch.account());
    let sync = |device: &Device| drop(device.run(&["sync", "--json"]).reports(&[(&note(2), "conflict")]));

    for (name, [url, user, password]) in [("there", embedded), ("back", [&home, user, password])] {
        [&b, &a].into_iter().for_each(sync);
        let backup = back_up(&world, &a);
        if name == "there" {
            world.delete();
        }
        let remote = format!("{url}/{}", world.database);
        let admin =
            world.device(name).via(&remote).with("LIVESYNC_USER", user).with("LIVESYNC_PASSWORD", password);
        admin.run(&["restore-backup", &backup, &remote]).succeeds();
        b.write(&format!("{name}.md"), "not yet sent");
        for device in [&b, &a] {
            device.run(&["config", "url", url]).succeeds();
            device.run(&["config", "user", user]).succeeds();
            device.clone().with("LIVESYNC_PASSWORD", password).run(&["config", "password"]).succeeds();
            device.run(&["fetch", "--json"]).reports(&[(&note(2), "conflict")]);
        }
        assert_eq!(testkit::vault::differences(&a.root, &b.root), [note(2)]);
        assert_eq!([a.text(&note(2)), b.text(&note(2))], ["by a", "from b"]);
        assert_eq!(a.text(&format!("{name}.md")), "not yet sent");
        // A new device has only what the new server has.
        admin.join("clone", &[]).exits(ATTENTION);
        assert_eq!(admin.paths(), a.paths());
        assert_eq!(admin.run(&["cat", &note(1), "--rev", &first]).succeeds().text(), note_text(1));
    }
    b.run(&["resolve", &note(2), "--mine"]).succeeds();
    a.sync();
    assert_in_step(&a, &b);
}

#[cfg(unix)]
#[test]
fn it_stops_cleanly_when_asked_to() {
    let folder = tempfile::tempdir().unwrap();
    let (mut server, _) = serve(&Device::new(folder.path().join("data"), String::new()), "127.0.0.1:0");
    assert!(std::process::Command::new("kill").arg(server.0.id().to_string()).status().unwrap().success());
    assert_eq!(server.0.wait().unwrap().code(), Some(0));
}

#[cfg(target_os = "linux")]
#[test]
fn it_resumes_once_a_full_disk_has_room_again() {
    let folder = tempfile::tempdir().unwrap();
    let host = Device::new(folder.path().join("data"), String::new());
    // With the signal ignored, a write past the limit fails as on a full disk.
    let mut shell = testkit::livesync("sh".as_ref());
    shell.args(["-c", "trap '' XFSZ && exec \"$@\"", "sh"]).arg(host.binary().get_program());
    let (server, started) = serve_by(shell, &host, "127.0.0.1:0");
    let (url, password) = (started["url"].as_str().unwrap(), started["password"].as_str().unwrap());
    let couch = testkit::Couch::new(&url.replace("//", &format!("//admin:{password}@"))).unwrap();
    let put = |id: &str| couch.call("PUT", &format!("db/{id}"), &json!({}));
    let limit_files = |bytes: &str| {
        let (pid, limit) = (server.0.id().to_string(), format!("--fsize={bytes}:"));
        assert!(
            std::process::Command::new("prlimit").args(["--pid", &pid, &limit]).status().unwrap().success()
        );
    };
    couch.call("PUT", "db", &Value::Null).unwrap();
    put("before").unwrap();
    limit_files("50");
    assert!(put("refused").is_err());
    limit_files("unlimited");
    testkit::wait_until("the server takes writes again", || put("after").is_ok()).unwrap();
    assert!(couch.has("db/before") && couch.has("db/after"));
}

#[cfg(unix)]
#[test]
fn it_waits_for_a_folder_that_has_gone_and_makes_no_new_one() {
    let folder = tempfile::tempdir().unwrap();
    let [data, away] = ["data", "away"].map(|name| folder.path().join(name));
    let host = Device::new(data.clone(), String::new());
    let (_server, started) = serve_by(host.binary(), &host, "127.0.0.1:0");
    let (url, password) = (started["url"].as_str().unwrap(), started["password"].as_str().unwrap());
    let couch = testkit::Couch::new(&url.replace("//", &format!("//admin:{password}@"))).unwrap();
    let put = |id: &str| couch.call("PUT", &format!("db/{id}"), &json!({}));
    couch.call("PUT", "db", &Value::Null).unwrap();
    put("before").unwrap();
    std::fs::rename(&data, &away).unwrap();
    assert!(put("refused").is_err());
    // Long enough for an attempt to open it again.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(put("meanwhile").is_err() && !data.exists());
    std::fs::rename(&away, &data).unwrap();
    testkit::wait_until("the server takes writes again", || put("after").is_ok()).unwrap();
    assert!(couch.has("db/before") && couch.has("db/after"));
}
