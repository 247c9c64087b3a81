//! Living beside the plug-in: reading its settings, and inviting a phone that runs it.

use std::collections::BTreeSet;
use std::fs;

use livesync::RemoteSettings;
use qrcode::{Color, EcLevel, QrCode};
use serde_json::{Value, json};

use crate::harness::{Device, FAILED, REFUSED, Run, USAGE, World, assert_in_step};

const URI_PASSPHRASE: &str = "open sesame";
const TWO_CLIENTS: &str = "the LiveSync plug-in is enabled in this folder";

/// The device that made the database from one note.
fn founder(world: &World) -> Device {
    let device = world.device("a").with("LIVESYNC_URI_PASSPHRASE", URI_PASSPHRASE);
    device.write("Note.md", "text");
    device.join("init", &[]).succeeds();
    device
}

fn imported(run: &Run) -> RemoteSettings {
    RemoteSettings::from_setup_uri(&run.text(), Some(&URI_PASSPHRASE.into()), 0).unwrap()
}

fn install_plugin(world: &World, device: &Device, settings: Value) {
    device.write(".obsidian/community-plugins.json", r#"["calendar", "obsidian-livesync"]"#);
    device
        .write(".obsidian/plugins/obsidian-livesync/data.json", fs::read(world.settings(settings)).unwrap());
}

#[track_caller]
fn assert_omits(run: &Run, words: &str) {
    assert!(!run.all().contains(words), "did not expect {words:?} in {run}");
}

#[test]
fn row_81_a_plugin_that_syncs_the_same_folder_is_pointed_out() {
    let world = World::new();
    let (a, b) = (world.device("a"), world.device("b"));
    for (device, verb) in [(&a, "init"), (&b, "clone")] {
        install_plugin(&world, device, json!({}));
        for run in [device.join(verb, &[]), device.run(&["status"])] {
            run.succeeds()
                .says(&format!("{TWO_CLIENTS}, for the same database"))
                .says("turn the plug-in off");
        }
    }
    install_plugin(&world, &a, json!({ "couchDB_URI": "https://couch.example.com" }));
    a.run(&["status"]).succeeds().says("perhaps for the same database");

    for harmless in [json!({ "couchDB_DBNAME": "other" }), json!({ "isConfigured": false })] {
        install_plugin(&world, &a, harmless);
        assert_omits(&a.run(&["status"]).succeeds(), TWO_CLIENTS);
    }
    b.write(".obsidian/community-plugins.json", r#"["calendar"]"#);
    assert_omits(&b.run(&["status"]).succeeds(), TWO_CLIENTS);
}

#[test]
fn row_83_a_quoted_number_counts_and_an_unused_pattern_does_no_harm() {
    let world = World::new();
    let a = founder(&world);
    let settings = json!({
        "syncMaxSizeInMB": "20",
        "minimumChunkSize": "20",
        "syncInternalFilesIgnorePatterns": "cache, *.jpg",
    });
    let b = world.device("b").via(world.settings(settings));
    b.join("clone", &[]).succeeds();
    assert_in_step(&a, &b);
    assert_eq!(b.run(&["config", "max-size-mb"]).succeeds().text(), "20\n");

    b.run(&["config", "hidden", "true"]).exits(USAGE).says("`hidden-ignore-patterns`").says("*.jpg");
    b.run(&["config", "hidden-only-patterns", "*.css"]).exits(USAGE).says("*.css");
    b.assert_settled();
    let c = world.device("c").via(&b.remote);
    c.join("clone", &["--hidden", "--set", "hidden-ignore-patterns=\\.jpg$"]).succeeds();
}

#[test]
fn row_83_a_filter_that_cannot_be_followed_stops_the_clone_before_it_writes() {
    let world = World::new();
    founder(&world);
    for (settings, exit, named) in [
        (json!({ "syncMaxSizeInMB": "20 MB" }), FAILED, "`syncMaxSizeInMB`"),
        (json!({ "useIgnoreFiles": "yes" }), FAILED, "`useIgnoreFiles`"),
        (json!({ "syncIgnoreRegEx": "*.jpg" }), USAGE, "`ignore-patterns`"),
    ] {
        let b = world.device("b").via(world.settings(settings));
        b.join("clone", &[]).exits(exit).says(named);
        assert!(!b.has(".livesync"));
    }
}

#[test]
fn row_91_a_setup_uri_turns_automatic_sync_on() {
    let world = World::new();
    let run = founder(&world).run(&["setup-uri"]).succeeds().says("set Sync Mode to LiveSync");
    let values = imported(&run).values;
    for trigger in ["syncOnStart", "periodicReplication", "syncOnFileOpen", "syncAfterMerge"] {
        assert_eq!(values.get(trigger), Some(&json!(true)), "{trigger}");
    }
}

#[test]
fn row_92_a_joining_plugin_is_not_led_astray() {
    let world = World::new();
    let a = founder(&world);
    let run = a.run(&["setup-uri"]).succeeds().says("If its Doctor proposes a change");
    assert_eq!(imported(&run).values.get("doctorProcessedVersion"), Some(&json!("1.0.33")));

    let (milestone, version) = (world.get("_local/obsydian_livesync_milestone"), env!("CARGO_PKG_VERSION"));
    let nodes = milestone["node_info"].as_object().unwrap().values();
    let labels: Vec<_> = nodes.map(|node| node["plugin_version"].as_str().unwrap()).collect();
    assert_eq!(labels, [format!("livesync/{version}")]);
    assert_eq!(a.run(&["devices", "--json"]).succeeds().json()["devices"][0]["version"], version);

    a.run(&["config", "encrypt-hidden-names", "true"]).succeeds();
    let run = a.run(&["setup-uri"]).succeeds();
    assert_eq!(imported(&run).values["encryptInternalMetadata"], true);
    assert_omits(&run, "Doctor");
}

#[test]
fn row_93_an_address_that_a_phone_cannot_use_is_named_and_can_be_replaced() {
    let world = World::new();
    let a = founder(&world);
    a.run(&["setup-uri"])
        .succeeds()
        .says("works only on this machine")
        .says("--url")
        .says("Join this device");
    for (url, flaw) in [
        ("https://localhost:6984", "works only on this machine"),
        ("https://[::1]", "works only on this machine"),
        ("https://couch.example.com/Couch", "has a capital letter"),
        ("http://couch.example.com", "is not https"),
    ] {
        let run = a.run(&["setup-uri", "--url", url]).succeeds().says(flaw);
        assert_eq!(run.stderr.matches("warning:").count(), 1, "{run}");
    }
    for url in
        ["https://Couch.example.com/".to_owned(), format!("https://couch.example.com/{}", world.database)]
    {
        let run = a.run(&["setup-uri", "--url", &url]).succeeds().says("overwrite the server");
        assert_omits(&run, "warning:");
        let RemoteSettings { url, database, .. } = imported(&run);
        assert_eq!((url.as_str(), &database), ("https://couch.example.com", &world.database));
    }
    a.run(&["config", "url"]).succeeds().says(world.proxy.address());
}

#[test]
fn row_94_the_qr_code_can_be_written_as_an_image() {
    let world = World::new();
    let (a, file) = (founder(&world), world.path("invite.svg"));
    a.run(&["setup-uri", "--qr-file", a.path("invite.svg").to_str().unwrap()])
        .exits(REFUSED)
        .says("inside the vault");
    let uri = a.run(&["setup-uri", "--qr-file", file.to_str().unwrap()]).succeeds().text();

    // Each dark module is a square of 4 pixels that begins `Mx y`, inside a margin of 4 modules.
    let image = fs::read_to_string(&file).unwrap();
    let squares = image.split_once(" d=\"").unwrap().1.split('M').skip(1);
    let module = |pixels: &str| pixels.parse::<usize>().unwrap() / 4 - 4;
    let corners = squares.map(|square| square.split_once('h').unwrap().0.split_once(' ').unwrap());
    let drawn: BTreeSet<_> = corners.map(|(x, y)| (module(x), module(y))).collect();
    let code = QrCode::with_error_correction_level(uri.trim(), EcLevel::L).unwrap();
    let modules = (0..code.width()).flat_map(|x| (0..code.width()).map(move |y| (x, y)));
    assert!(
        drawn == modules.filter(|at| code[*at] == Color::Dark).collect(),
        "the image is not the URI's code"
    );

    a.run(&["setup-uri", "--qr-file", world.path("invite.png").to_str().unwrap()]).exits(USAGE).says(".svg");
}

/// The terminal comes from util-linux's `script`.
#[cfg(target_os = "linux")]
#[test]
fn row_94_a_small_terminal_is_named_before_any_prompt() {
    let world = World::new();
    let a = founder(&world);
    let in_terminal = |device: &Device, size: &str| {
        let line = format!("stty {size} && \"$BINARY\" setup-uri --qr");
        let mut script = testkit::livesync("script".as_ref());
        script.args(["-qec", &line, "/dev/null"]).env("BINARY", env!("CARGO_BIN_EXE_livesync"));
        Run::of(script.envs(&device.env).current_dir(&device.root))
    };
    let run = in_terminal(&a.clone().without("LIVESYNC_URI_PASSPHRASE"), "cols 80 rows 24");
    assert_omits(&run.exits(FAILED).says("this terminal has 80 and 24").says("--qr-file"), "passphrase");
    in_terminal(&a, "cols 200 rows 100").succeeds().says("█");
}

#[test]
fn init_says_when_to_encrypt_hidden_names() {
    let world = World::new();
    world.assert_no_writes(|| {
        let run = world.device("a").join("init", &["--set", "encrypt-hidden-names=true"]);
        run.exits(USAGE).says("run `livesync config encrypt-hidden-names true` after `init`");
    });
}

#[test]
fn restoring_to_a_folder_speaks_of_no_vault() {
    let world = World::new();
    let (a, backup, folder) = (founder(&world), world.path("notes.lsbackup"), world.device("plain"));
    a.run(&["backup", backup.to_str().unwrap()]).succeeds();
    let arguments = ["restore-backup", backup.to_str().unwrap(), folder.root.to_str().unwrap()];
    for user in
        [folder.clone().without("LIVESYNC_PASSPHRASE"), folder.clone().with("LIVESYNC_PASSPHRASE", "wrong")]
    {
        assert_omits(&user.run(&arguments).exits(REFUSED).says("when the backup was made"), "`livesync ");
    }
    let run = folder.run(&arguments).succeeds();
    assert_eq!(run.stderr, format!("Restored 1 file to {}.\n", folder.root.display()));
    assert_in_step(&a, &folder);
}
