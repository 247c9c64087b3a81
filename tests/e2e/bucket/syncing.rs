//! Ordinary use, and what it costs.

use super::*;

#[test]
fn edits_deletions_and_conflicts_pass_both_ways_and_the_bucket_sees_none_of_it() {
    let world = World::on_bucket();
    let (a, b) = world.pair();
    a.replace(&note(1), "first", "first, by a");
    b.replace(&note(1), "last", "last, by b");
    a.remove(&note(2));
    b.rename(&note(3), "Moved.md");
    b.write_noise("Photo.png", 300_000, 1);
    sync_in_turn([&a, &b, &a]);
    assert_eq!(a.text(&note(1)), note_text(1).replace("first", "first, by a").replace("last", "last, by b"));
    assert!(!b.has(&note(2)) && !a.has(&note(3)) && a.has("Moved.md") && a.has("Photo.png"));
    assert_in_step(&a, &b);

    a.replace(&note(4), "second", "mine");
    b.replace(&note(4), "second", "yours");
    a.sync();
    b.run(&["sync", "--json"]).reports(&[(&note(4), "conflict")]);
    a.run(&["sync", "--json"]).reports(&[(&note(4), "conflict")]);
    b.run(&["resolve", &note(4), "--mine"]).succeeds();
    a.sync();
    assert_eq!(a.text(&note(4)), note_text(4).replace("second", "yours"));
    assert_in_step(&a, &world.member("c"));

    for (_, pack) in objects(&world).into_iter().filter(|(key, _)| is_pack(key)) {
        let mut text = Vec::new();
        let _ = flate2::read::DeflateDecoder::new(&pack[..]).read_to_end(&mut text);
        assert!([text, pack].iter().all(|bytes| !String::from_utf8_lossy(bytes).contains("children")));
    }
    let stranger = world.device("d").with("LIVESYNC_PASSPHRASE", "another");
    world.assert_no_writes(|| drop(stranger.join("clone", &[]).exits(REFUSED).says("does not decrypt")));
    assert!(!stranger.has(".livesync"));
}

#[test]
fn a_quiet_sync_takes_three_reads_and_an_edit_makes_one_pack() {
    let world = World::on_bucket();
    let a = founder(&world, &[]);
    assert_eq!(requests_during(&world, || a.assert_settled()), counts([("GET control", 2), ("list", 1)]));
    a.append("One.md", "more\n");
    a.write("Three.md", "three\n");
    let requests = requests_during(&world, || a.sync());
    assert_eq!(
        requests
            .iter()
            .filter(|(kind, _)| kind.ends_with("pack") || kind.starts_with("PUT"))
            .collect::<Vec<_>>(),
        [&("PUT pack".to_owned(), 1)]
    );
}

#[test]
fn a_setup_uri_carries_the_bucket_and_its_prefix() {
    let world = World::on_bucket();
    let prefix = "my vaults/ü+a&b%20?#/ ";
    let a = world.device("a").via(world.bucket().connection_string(world.proxy.address(), prefix));
    a.write("One.md", "one\n");
    a.join("init", &[]).succeeds();
    assert!(world.bucket().keys_after("").unwrap().iter().all(|key| key.starts_with(prefix)));

    let uri = a.clone().with("LIVESYNC_URI_PASSPHRASE", "uri").run(&["setup-uri"]).succeeds().text();
    let b = world.device("b").via(uri.trim()).without("LIVESYNC_PASSPHRASE");
    b.clone().with("LIVESYNC_URI_PASSPHRASE", "uri").join("clone", &[]).succeeds();
    b.write("Two.md", "two\n");
    sync_in_turn([&b, &a]);
    assert_eq!(a.paths(), ["One.md", "Two.md"]);
    assert!(!a.run(&["config"]).succeeds().says("s3-prefix").all().contains(testkit::S3Server::KEYS.1));
    a.via(world.url()).join("clone", &[]).exits(REFUSED).says("already syncs with");
}

#[test]
fn a_folder_that_only_pulls_writes_nothing_and_does_not_heal() {
    let world = World::on_bucket();
    let (a, b) = (founder(&world, CLEAR), world.device("b"));
    world.assert_no_writes(|| drop(b.join("clone", &["--pull-only"]).succeeds()));
    world.bucket().put(&official_name(&world, -9_000), &official_pack("Late.md", "late")).unwrap();
    world.assert_no_writes(|| b.sync());
    a.sync();
    assert_eq!(b.paths(), ["Late.md", "One.md", "Two.md"]);
}

#[test]
fn a_file_waits_for_chunks_that_come_in_a_later_pack() {
    let world = World::on_bucket();
    let a = founder(&world, CLEAR);
    let whole = inflate(&official_pack("Slow.md", "slow"));
    let (chunk, metadata) = whole.split_at(whole.find('{').unwrap());
    world.bucket().put(&official_name(&world, 5), &deflate(metadata)).unwrap();
    a.run(&["sync", "--json"]).reports(&[("Slow.md", "missing_chunk")]);
    world.bucket().put(&official_name(&world, 5), &deflate(chunk)).unwrap();
    a.sync();
    assert_eq!(a.text("Slow.md"), "slow");
}

#[test]
fn an_attachment_is_not_held_twice_and_its_pack_is_fetched_again() {
    const SIZE: u64 = 14 << 20;
    let store_bytes = |device: &Device| -> u64 {
        let store = device.path(".livesync/store");
        testkit::vault::paths(&store).iter().map(|path| store.join(path).metadata().unwrap().len()).sum()
    };
    let world = World::on_bucket();
    let a = world.device("a");
    a.write_noise("Film.mp4", SIZE as usize, 1);
    a.join("init", &[]).succeeds();
    let (b, film) = (world.member("b"), a.bytes("Film.mp4"));
    for device in [&a, &b] {
        assert!(store_bytes(device) < SIZE / 4, "{}", store_bytes(device));
    }
    let requests = requests_during(&world, || assert!(b.run(&["cat", "Film.mp4"]).succeeds().stdout == film));
    assert!(requests.contains(&("GET pack".to_owned(), 5)), "{requests:?}");
    a.remove("Film.mp4");
    a.write("Note.md", "note\n");
    sync_in_turn([&a, &b]);
    a.run(&["restore", "Film.mp4"]).succeeds();
    b.sync();
    assert!(a.bytes("Film.mp4") == film && b.bytes("Film.mp4") == film);

    b.run(&["config", "chunks", "all"]).succeeds();
    b.sync();
    assert!(store_bytes(&b) > SIZE);
    world.proxy.go_down();
    assert!(b.run(&["cat", "Film.mp4"]).succeeds().stdout == film);
}

#[cfg(unix)]
#[test]
fn the_daemon_polls_with_one_listing_and_sends_a_burst_as_one_pack() {
    use crate::daemon::{Daemon, await_arrival};

    let world = World::on_bucket();
    // The timeout also bounds the time between two polls.
    let (a, b) = (founder(&world, &["--set", "timeout=4"]), world.member("b"));
    let (_daemon, before) = (Daemon::in_step(&a), packs(&world).len());
    let idle = requests_during(&world, || {
        let start = world.proxy.requests();
        eventually("it has polled twice", || world.proxy.requests() >= start + 2);
    });
    assert_eq!(idle.iter().map(|(kind, _)| &kind[..]).collect::<Vec<_>>(), ["list"]);

    for number in 0..3 {
        a.write(&format!("Burst {number}.md"), note_text(number));
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    eventually("the burst has arrived", || {
        b.sync();
        b.paths().len() == 5
    });
    assert_eq!(packs(&world).len(), before + 1);
    b.append("One.md", "from b\n");
    b.sync();
    await_arrival(&b, &a, "One.md");
}

#[test]
fn a_server_that_refuses_conditions_is_written_to_without() {
    let world = World::on_bucket();
    world.proxy.set_rule(|request| {
        match ["if-match", "if-none-match"].map(|name| request.headers().contains_key(name)) {
            [false, false] => Verdict::Forward,
            _ => s3_error(501, "NotImplemented"),
        }
    });
    let (a, b) = (founder(&world, &[]), world.member("b"));
    assert_in_step(&a, &b);
    assert_eq!(control(&world, MILESTONE)["node_info"].as_object().unwrap().len(), 2);
}

#[test]
fn a_clock_that_the_server_refuses_gives_way_to_the_servers() {
    let world = World::on_bucket();
    let a = founder(&world, &[]);
    let corrected = Arc::new(Mutex::new(0));
    let seen = corrected.clone();
    world.proxy.set_rule(move |request| {
        if request.uri().query().unwrap().contains("X-Amz-Date=20010101T00") {
            *seen.lock().unwrap() += 1;
        }
        Verdict::answer(
            403,
            &[("date", "Mon, 01 Jan 2001 00:00:30 GMT")],
            "<Error><Code>AccessDenied</Code></Error>",
        )
    });
    a.run(&["sync"]).exits(FAILED);
    assert!(*corrected.lock().unwrap() > 0);
}

#[test]
fn generation_13_is_signalled_in_the_milestone() {
    let key = "0123456789abcdef".repeat(4);
    for (nfc, range) in [(0, 3), (1, 4)] {
        let world = World::on_bucket();
        let settings = json!({
            "remoteConfigurations": { "one": { "uri": world.url() } }, "activeConfigurationId": "one",
            "encrypt": true, "usePathObfuscation": true, "idDerivationVersion": 1, "idDerivationKey": key,
            "pathNormalizationVersion": nfc, "encryptInternalMetadata": true,
        });
        let a = world.device("a").via(world.settings(settings));
        a.write("One.md", "one\n");
        a.join("init", &[]).succeeds();
        world.device("b").join("clone", &[]).exits(REFUSED).says("LIVESYNC_ID_KEY");
        let knowing = |key: &str| world.device("b").with("LIVESYNC_ID_KEY", format!("sls-id-v1:{key}"));
        knowing(&"f".repeat(64)).join("clone", &[]).exits(REFUSED).says("do not match");
        knowing(&key).join("clone", &[]).succeeds();
        assert_in_step(&a, &knowing(&key));

        let milestone = control(&world, MILESTONE);
        let ranges: Vec<_> = milestone["node_chunk_info"].as_object().unwrap().values().collect();
        assert_eq!(ranges, [&json!({ "min": range, "max": range, "current": range }); 2]);
        // In a bucket official peers always claim this, and stop at a mismatch.
        assert_eq!(milestone["tweak_values"]["PREFERRED"]["encryptInternalMetadata"], false);
        assert!(milestone["encrypted_id_derivation_proof"].as_str().unwrap().starts_with("%$"));

        change_control(&world, MILESTONE, |milestone| {
            for range in milestone["node_chunk_info"].as_object_mut().unwrap().values_mut() {
                *range = json!({ "min": 5, "max": 5, "current": 5 });
            }
        });
        world.assert_no_writes(|| drop(a.run(&["sync"]).exits(REFUSED).says("chunk format")));
    }
}

/// An official peer that has received files stops for good unless this document has come too.
#[test]
fn a_vault_with_paths_in_nfc_declares_that_in_its_first_pack_also_after_a_rebuild() {
    let world = World::on_bucket();
    let a = world.device("a").via(world.settings(json!({
        "remoteConfigurations": { "one": { "uri": world.url() } }, "activeConfigurationId": "one",
        "pathNormalizationVersion": 1,
    })));
    let assert_declared = || {
        let first: Value =
            serde_json::from_str(&inflate(&world.bucket().get(&packs(&world)[0]).unwrap())).unwrap();
        let found = json!([first["_id"], first["version"], first["used_features"]]);
        assert_eq!(found, json!(["obsydian_livesync_version", 13, ["nfc-path-identity-v1"]]));
        assert_in_step(&a, &world.member("b"));
        std::fs::remove_dir_all(world.path("b")).unwrap();
    };
    a.write("One.md", "one\n");
    a.join("init", CLEAR).succeeds();
    assert_declared();
    a.run(&["rebuild", "--yes"]).succeeds();
    a.run(&["unlock"]).succeeds();
    assert_declared();
}
