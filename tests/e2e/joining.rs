//! Every way to name a remote, and every choice for a folder that already has files.

use std::time::{SystemTime, UNIX_EPOCH};

use codec::settings::{Expiry, RemoteSettings};
use serde_json::json;

use crate::harness::*;

#[test]
fn every_form_of_remote_is_accepted() {
    let world = World::new();
    let a = world.device("a");
    a.write("Note.md", "text\n");
    a.join("init", &[]).succeeds();
    let ((user, password), address, database) =
        (world.couch.account(), world.proxy.address(), &world.database);
    let secret_file = |name: &str, secret: &str| {
        std::fs::write(world.path(name), format!("{secret}\r\n")).unwrap();
        world.path(name).display().to_string()
    };

    let file =
        world.settings(json!({ "encrypt": true, "usePathObfuscation": true, "passphrase": PASSPHRASE }));
    let saved_on_windows = world.path("settings.json");
    std::fs::write(
        &saved_on_windows,
        format!("\u{feff}{}", std::fs::read_to_string(&file).unwrap().replace('\n', "\r\n")),
    )
    .unwrap();
    let mut settings = RemoteSettings::from_url(&world.url()).unwrap();
    settings.secrets.passphrase = Some(PASSPHRASE.into());
    settings.values = codec::Format { encrypt: true, obfuscate: true, ..Default::default() }.to_tweaks();
    let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    let uri = |expiry| settings.to_setup_uri(&"open sesame".into(), expiry).unwrap();
    let complete = |name| world.device(name).without("LIVESYNC_PASSPHRASE");
    let sealed = |name, uri: String| complete(name).via(uri).with("LIVESYNC_URI_PASSPHRASE", "open sesame");
    let bare = |device: Device| device.via(format!("http://{address}/{database}"));

    for device in [
        world.device("pasted").via(format!(" \"{}/\"\n", world.url())),
        bare(world.device("variables")).with("LIVESYNC_USER", user).with("LIVESYNC_PASSWORD", password),
        bare(complete("secret files"))
            .with("LIVESYNC_USER_FILE", secret_file("user", user))
            .with("LIVESYNC_PASSWORD_FILE", secret_file("password", password))
            .with("LIVESYNC_PASSPHRASE_FILE", secret_file("passphrase", PASSPHRASE)),
        world
            .device("connection string")
            .via(format!("sls+http://{user}:{password}@{address}/?db={database}")),
        complete("data").via(&file),
        complete("windows").via(saved_on_windows.display()),
        sealed("uri", uri(Expiry::Persistent)),
        sealed("time-bound", uri(Expiry::TimeBound { now_ms })),
        complete("qr").via(settings.to_qr_uri().unwrap()),
    ] {
        println!("{}", device.root.display());
        device.join("clone", &[]).succeeds();
        assert_in_step(&a, &device);
        // What was given once is remembered.
        Device { env: Default::default(), ..device }.sync();
    }
    let expired = sealed("expired", uri(Expiry::TimeBound { now_ms: now_ms - 8 * 86_400_000 }));
    assert_ne!(expired.join("clone", &[]).says("expired").code, Some(0));
    assert_ne!(
        complete("locked")
            .via(uri(Expiry::Persistent))
            .join("clone", &[])
            .says("LIVESYNC_URI_PASSPHRASE")
            .code,
        Some(0)
    );
}

#[test]
fn an_unusable_remote_is_refused_by_name_and_nothing_is_made() {
    let world = World::new();
    let address = world.proxy.address();
    for (remote, cause) in [
        (format!("http://{address}"), "names no database"),
        (format!("sls+s3://key:secret@{address}/?prefix=notes/"), "name no bucket"),
        (world.settings(json!({ "remoteType": "ONLY_P2P" })), "name no room"),
    ] {
        let device = world.device("a").via(remote);
        assert_ne!(device.join("clone", &[]).says(cause).code, Some(0));
        assert!(!device.has(".livesync"));
    }
    assert_eq!(world.proxy.requests(), 0);
}

/// Clones into a folder with an extra file, an equal one, and an older and a newer version of two others.
fn clone_into_used_folder(world: &World, options: &[&str]) -> (Device, Device, Run) {
    let (a, b) = (world.founder(&[]), world.device("b"));
    b.write("Extra.md", "extra\n");
    b.write(&note(0), note_text(0));
    for (number, text, hours) in [(1, "older\n", -1), (2, "newer\n", 1)] {
        b.write(&note(number), text);
        b.touch(&note(number), hours);
    }
    let run = b.join("clone", &[options, &["--json"]].concat());
    (a, b, run)
}

#[test]
fn by_default_a_used_folder_keeps_both_sides() {
    let world = World::new();
    let (a, b, run) = clone_into_used_folder(&world, &[]);
    let conflicts = [(&note(1)[..], "conflict"), (&note(2), "conflict")];
    run.reports(&conflicts);
    a.run(&["sync", "--json"]).reports(&conflicts);
    assert_eq!([b.text(&note(1)), b.text(&note(2)), a.text("Extra.md")], ["older\n", "newer\n", "extra\n"]);
    assert_eq!([a.text(&note(1)), a.text(&note(2))], [note_text(1), note_text(2)]);
}

#[test]
fn newer_wins_and_the_loser_is_kept() {
    let world = World::new();
    let (a, b, run) = clone_into_used_folder(&world, &["--prefer", "newer"]);
    run.succeeds();
    a.sync();
    assert_eq!([a.text(&note(1)), a.text(&note(2))], [note_text(1), "newer\n".to_owned()]);
    assert!(b.trash_holds("older\n") && a.has("Extra.md"));
    assert_in_step(&a, &b);
}

#[test]
fn remote_wins_and_extras_go_to_the_trash() {
    let world = World::new();
    let (a, b, run) = clone_into_used_folder(&world, &["--prefer", "remote", "--delete-extra"]);
    run.succeeds();
    a.assert_settled();
    assert_in_step(&a, &b);
    assert!(["older\n", "newer\n", "extra\n"].iter().all(|text| b.trash_holds(text)));
}

#[test]
fn fast_fetch_stops_at_a_damaged_document_and_standard_fetch_goes_on() {
    let world = World::new();
    world.founder(&[]);
    let mut doc =
        world.documents().into_iter().rfind(|doc| doc["_id"].as_str().unwrap().starts_with("f:")).unwrap();
    let (id, path) = (doc["_id"].as_str().unwrap().to_owned(), doc["path"].as_str().unwrap().to_owned());
    doc["path"] = json!(format!("{}AAAA{}", &path[..30], &path[34..]));
    world.put(doc);

    let b = world.device("b");
    b.join("clone", &[]).exits(FAILED).says(&id).says("--standard");
    assert_eq!(b.paths(), [""; 0]);
    b.join("clone", &["--standard"]).exits(ATTENTION).says(&id);
    assert_eq!(b.paths().len(), NOTES - 1);
}
