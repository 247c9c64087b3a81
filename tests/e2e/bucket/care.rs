//! The commands that look after a vault.

use super::*;

const NEW: &str = "a passphrase that is new";

#[test]
fn gc_refuses_by_name_and_rebuild_frees_the_bucket() {
    let world = World::on_bucket();
    let (a, b) = (founder(&world, &[]), world.member("b"));
    a.write_noise("Photo.png", 500_000, 1);
    a.sync();
    a.remove("Photo.png");
    a.sync();
    b.write("Only there.md", "only there\n");
    b.sync();
    world.assert_no_writes(|| {
        drop(a.run(&["gc", "--yes"]).exits(REFUSED).says("is for CouchDB").says("livesync rebuild"))
    });
    let total = || a.run(&["du", "--json"]).succeeds().json()["total_bytes"].as_u64().unwrap() as usize;
    let stored =
        || objects(&world).iter().filter(|(key, _)| is_pack(key)).map(|(_, pack)| pack.len()).sum::<usize>();
    assert!(total() == stored() && stored() > 500_000);
    assert!(!a.run(&["du"]).succeeds().says("livesync rebuild").all().contains("livesync gc"));

    let salt = control(&world, PARAMETERS)["pbkdf2salt"].clone();
    a.run(&["rebuild", "--yes"]).succeeds();
    assert!(stored() < 5_000 && control(&world, PARAMETERS)["pbkdf2salt"] != salt);
    assert!(a.trash_holds("only there\n"));
    b.run(&["sync"]).exits(REFUSED).says("livesync fetch");
    b.run(&["fetch"]).succeeds();
    a.sync();
    assert_eq!(a.paths(), ["One.md", "Only there.md", "Two.md"]);
    assert_in_step(&a, &b);
}

#[test]
fn a_rekey_that_is_interrupted_is_finished_by_repeating_it() {
    for allowed in (0..).step_by(3) {
        let world = World::on_bucket();
        // Without encryption at first, so that only the new key has to be derived.
        let a = founder(&world, CLEAR).without("LIVESYNC_PASSPHRASE").with("LIVESYNC_NEW_PASSPHRASE", NEW);
        world.bucket().put(&official_name(&world, 5), &official_pack("Left out.md", "left out")).unwrap();
        a.run(&["config", "ignore-patterns", "^Left"]).succeeds();
        let writes = Mutex::new(0);
        world.proxy.set_rule(move |request| {
            let mut writes = writes.lock().unwrap();
            *writes += usize::from(is_write(request));
            if *writes > allowed { s3_error(400, "InvalidRequest") } else { Verdict::Forward }
        });
        let is_whole = a.run(&["rekey", "--yes"]).code == Some(0);
        world.proxy.heal();
        if !is_whole {
            a.run(&["rekey", "--yes"]).succeeds();
        }
        let b = world.device("b").with("LIVESYNC_PASSPHRASE", NEW);
        b.join("clone", &[]).succeeds();
        assert_eq!(b.paths(), ["Left out.md", "One.md", "Two.md"], "after {allowed} writes");
        assert_eq!(b.text("One.md"), note_text(1));
        if is_whole {
            world.device("c").join("clone", &[]).exits(REFUSED).says("does not decrypt");
            return assert!(allowed > 8);
        }
    }
}

#[test]
fn a_backup_moves_a_vault_to_couchdb_and_back_with_its_history_and_conflicts() {
    let (world, back) = (World::on_bucket(), World::on_bucket());
    let (a, b) = (founder(&world, &[]), world.member("b"));
    a.write_noise("Photo.png", 300_000, 1);
    a.append("Two.md", "more\n");
    a.replace("One.md", "second", "mine");
    b.replace("One.md", "second", "yours");
    a.sync();
    let conflict = [("One.md", "conflict")];
    b.run(&["sync", "--json"]).reports(&conflict);
    let reference = world.device("reference");
    reference.join("clone", &["--json"]).reports(&conflict);
    let revisions = |device: &Device| {
        let log = device.run(&["log", "Two.md", "--json"]).succeeds().text();
        log.split('"')
            .filter(|word| word.len() == 34 && word.as_bytes()[1] == b'-')
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let first = revisions(&reference).into_iter().min().unwrap();

    let mut source = a;
    for (name, remote) in
        [("couch", format!("{}/{}", world.couch.url(), world.database)), ("bucket", back.url())]
    {
        let file = world.path(&format!("{name}.lsbackup")).to_str().unwrap().to_owned();
        source.run(&["backup", &file]).succeeds();
        source.run(&["restore-backup", &file, &remote]).succeeds();
        source.run(&["restore-backup", &file, &remote]).exits(REFUSED).says("already holds");
        source = world.device(name).via(remote);
        source.join("clone", &["--json"]).reports(&conflict);
        assert_in_step(&source, &reference);
        assert_eq!(source.run(&["cat", "Two.md", "--rev", &first]).succeeds().text(), note_text(2));
        source.run(&["verify"]).succeeds();
    }
    let ranges = control(&back, MILESTONE)["node_chunk_info"].clone();
    assert!(
        ranges
            .as_object()
            .unwrap()
            .values()
            .all(|range| *range == json!({ "min": 0, "max": 2, "current": 2 }))
    );
}

#[test]
fn hidden_files_need_no_switch_and_a_backup_does_not_show_their_names() {
    let world = World::on_bucket();
    let a = founder(&world, &["--hidden"]);
    a.write(".obsidian/telling name.json", "{}");
    a.sync();
    world.assert_no_writes(|| drop(a.run(&["config", "encrypt-hidden-names", "true"]).exits(REFUSED)));

    let file = world.path("backup").to_str().unwrap().to_owned();
    a.run(&["backup", &file]).succeeds();
    assert!(!std::fs::read_to_string(&file).unwrap().contains("telling"));
    let (couch, bucket) = (format!("{}/{}", world.couch.url(), world.database), World::on_bucket());
    for (name, remote) in [("b", couch), ("c", bucket.url())] {
        a.run(&["restore-backup", &file, &remote]).succeeds();
        let other = world.device(name).via(remote);
        other.join("clone", &["--hidden"]).succeeds();
        assert_eq!(other.text(".obsidian/telling name.json"), "{}");
    }
    assert_eq!(
        world.get("obsydian_livesync_version")["used_features"],
        json!(["encrypted-internal-metadata-v1"])
    );
}
