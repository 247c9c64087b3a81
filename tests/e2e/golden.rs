//! Databases that official peers wrote.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::*;

macro_rules! remotes {
    ($($(#[$condition:meta])* $name:ident)*) => {
        $($(#[$condition])* #[test] fn $name() { check(&stringify!($name).replace('_', "-")); })*
    };
}

remotes! {
    plain e2ee e2ee_obfuscated e2ee_obfuscated_compressed compressed hidden_files legacy_mix generation_13
    // It has names that differ only by case.
    #[cfg(target_os = "linux")] case_sensitive
}

fn check(name: &str) {
    let read = |file| {
        let path = format!("{}/../../tests/golden/remotes/{name}/{file}", env!("CARGO_MANIFEST_DIR"));
        std::fs::read_to_string(path).unwrap()
    };
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    let (settings, expected) = (parse(&read("settings.json")), parse(&read("expected.json")));
    let world = World::new();
    world.load(
        [read("docs.ndjson"), read("local.ndjson")]
            .iter()
            .flat_map(|lines| lines.lines())
            .map(parse)
            .collect(),
    );
    let documents = world.documents();

    let groups = ["files", "hidden"].into_iter().filter_map(|group| expected[group].as_object()).flatten();
    let mut files: BTreeMap<_, _> =
        groups.map(|(path, file)| (path.trim_start_matches("i:"), file)).collect();
    let conflicted = files.iter().filter(|(_, file)| file["conflicted"] == true);
    let mut problems: Vec<_> = conflicted.map(|(path, _)| (*path, "conflict")).collect();
    if cfg!(windows) {
        problems
            .extend(files.extract_if(.., |path, _| path.contains(':')).map(|(path, _)| (path, "bad_path")));
    }

    for chunks in ["on-demand", "all"] {
        // The user gives only the secrets; the settings come from the server.
        let mut device = world.device(chunks).without("LIVESYNC_PASSPHRASE");
        if settings["encrypt"] == true {
            device = device.with("LIVESYNC_PASSPHRASE", settings["passphrase"].as_str().unwrap());
        }
        if let Some(key) = settings["idDerivationKey"].as_str() {
            device = device.with("LIVESYNC_ID_KEY", format!("sls-id-v1:{key}"));
        }
        device.join("clone", &["--chunks", chunks, "--hidden", "--json"]).reports(&problems);
        assert_eq!(device.paths(), Vec::from_iter(files.keys().copied()), "{chunks}");
        for (path, file) in &files {
            let sha256 = hex::encode(ring::digest::digest(&ring::digest::SHA256, &device.bytes(path)));
            assert_eq!(
                json!([sha256, device.mtime_ms(path)]),
                json!([file["sha256"], file["mtime"]]),
                "{chunks}: {path}"
            );
        }
        assert_eq!(device.run(&["sync", "--json"]).reports(&problems).actions(), []);
    }
    assert!(world.documents() == documents, "cloning changed a document");
}
