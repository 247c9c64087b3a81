use reconciler::ports::{Ledger, Vault};

use super::*;

const SCAN: &str = "scan.png";

/// A founder of a clear database with an attachment, which no merge base holds.
fn with_scan(world: &World) -> Device {
    let a = world.founder(&["--no-encryption"]);
    a.write_noise(SCAN, 300_000, 1);
    a.sync();
    a
}

/// A device that came too late to read the attachment.
fn latecomer(world: &World) -> Device {
    let device = world.device("late");
    device.join("clone", &[]).exits(ATTENTION);
    device
}

#[track_caller]
fn assert_found(world: &World, device: &Device, path: &str, cause: &str) {
    world.assert_no_writes(|| drop(device.run(&["verify", "--json"]).reports(&[(path, cause)])));
}

#[track_caller]
fn assert_repaired(world: &World, device: &Device, options: &[&str], path: &str, bytes: &[u8]) {
    device.run(&[&["repair"], options].concat()).succeeds();
    device.run(&["verify"]).succeeds();
    assert!(world.member("witness").bytes(path) == bytes && device.bytes(path) == bytes);
}

#[test]
fn a_sound_vault_needs_nothing() {
    let world = World::new();
    let a = world.founder(&[]);
    assert_eq!(a.run(&["verify", "--json"]).succeeds().json()["files"], NOTES);
    let before = world.documents();
    a.run(&["repair"]).succeeds().says("Nothing needs repair");
    assert!(world.documents() == before);
}

#[test]
fn row_38_a_file_published_with_dead_chunks_is_named_and_healed_from_the_folder() {
    let world = World::new();
    let a = with_scan(&world);
    let (published, bytes) = (world.metadata(SCAN), a.bytes(SCAN));
    chunks_of(&world, SCAN).iter().for_each(|id| end(&world, id));
    world.put(naming("copy.png", &published));

    let late = latecomer(&world);
    late.run(&["verify", "--json"]).reports(&[("copy.png", "missing_chunk"), (SCAN, "missing_chunk")]);
    late.run(&["repair"]).exits(ATTENTION).says("--backup");
    assert_repaired(&world, &a, &[], "copy.png", &bytes);
    late.sync();
    assert_in_step(&a, &late);
}

#[test]
fn row_38_healed_from_a_backup() {
    let world = World::new();
    let a = with_scan(&world);
    let backup = back_up(&world, &a);
    end(&world, &chunks_of(&world, SCAN)[1]);
    let late = latecomer(&world);
    assert_found(&world, &late, SCAN, "missing_chunk");
    assert_repaired(&world, &late, &["--backup", &backup], SCAN, &a.bytes(SCAN));
}

#[test]
fn healed_from_an_encrypted_backup_that_is_older_than_a_rebuild() {
    let world = World::new();
    let a = world.founder(&[]);
    let backup = back_up(&world, &a);
    a.run(&["rebuild", "--yes"]).succeeds();
    end(&world, world.documents().iter().find(|doc| doc["type"] == "leaf").unwrap()["_id"].as_str().unwrap());
    let late = latecomer(&world);
    late.run(&["repair", "--backup", &backup]).succeeds();
    assert_in_step(&a, &late);
}

#[test]
fn healed_from_the_store() {
    let world = World::new();
    let (a, full) = (with_scan(&world), world.device("full"));
    full.write(".livesync/ignore", "*.png\n");
    full.join("clone", &["--chunks", "all"]).succeeds();
    assert!(!full.has(SCAN));
    end(&world, &chunks_of(&world, SCAN)[1]);
    assert_found(&world, &full, SCAN, "missing_chunk");
    full.run(&["repair"]).succeeds();
    assert!(world.member("witness").bytes(SCAN) == a.bytes(SCAN));
}

#[test]
fn healed_from_the_trash() {
    let world = World::new();
    let (a, b) = (with_scan(&world), world.member("b"));
    let (chunks, bytes) = (chunks_of(&world, SCAN), a.bytes(SCAN));
    a.remove(SCAN);
    sync_in_turn([&a, &b]);
    chunks.iter().for_each(|id| end(&world, id));
    alter(&world, SCAN, "deleted", false.into());
    assert_found(&world, &b, SCAN, "missing_chunk");
    assert_repaired(&world, &b, &[], SCAN, &bytes);
}

#[test]
fn a_file_that_another_splitter_cut_is_published_afresh() {
    let world = World::new();
    let a = world.founder(&["--no-encryption"]);
    world.forge("foreign.md", "cut by other rules\n");
    a.sync();
    end(&world, &chunks_of(&world, "foreign.md")[0]);
    assert_found(&world, &a, "foreign.md", "missing_chunk");
    assert_repaired(&world, &a, &[], "foreign.md", b"cut by other rules\n");
}

#[test]
fn an_altered_chunk_is_put_right() {
    let world = World::new();
    let a = with_scan(&world);
    let chunk = world.get(&escaped(&chunks_of(&world, SCAN)[1]));
    let altered = format!("AAAAAAAA{}", &chunk["data"].as_str().unwrap()[8..]);
    alter(&world, chunk["_id"].as_str().unwrap(), "data", altered.into());
    assert_found(&world, &a, SCAN, "damaged");
    assert_repaired(&world, &a, &[], SCAN, &a.bytes(SCAN));
}

#[test]
fn a_chunk_that_cannot_be_decrypted_is_put_right() {
    let world = World::new();
    let a = world.founder(&[]);
    let chunk = world.documents().into_iter().find(|doc| doc["type"] == "leaf").unwrap();
    let mut data = chunk["data"].as_str().unwrap().to_owned();
    data.replace_range(30..38, "AAAAAAAA");
    alter(&world, chunk["_id"].as_str().unwrap(), "data", data.into());
    assert_eq!(a.run(&["verify", "--json"]).exits(ATTENTION).problems()[0].1, "damaged");
    a.run(&["repair"]).succeeds();
    assert_in_step(&a, &world.member("witness"));
}

#[test]
fn a_wrong_size_is_named_and_the_last_readable_revision_is_offered() {
    let world = World::new();
    let a = with_scan(&world);
    let (sound, bytes) = (revision(&a, SCAN), a.bytes(SCAN));
    alter(&world, SCAN, "size", 7.into());
    assert_found(&world, &a, SCAN, "damaged");
    assert_eq!(a.run(&["repair", "--json"]).exits(ATTENTION).json()["remaining"][0]["last_readable"], sound);
    a.run(&["restore", SCAN, "--rev", &sound]).succeeds();
    assert_repaired(&world, &a, &[], SCAN, &bytes);
}

#[test]
fn metadata_that_cannot_be_decrypted_is_given_up_only_on_request() {
    let world = World::new();
    let a = world.founder(&[]);
    let before = a.contents();
    garble_metadata(&world);
    let (path, cause) = a.run(&["verify", "--json"]).exits(ATTENTION).problems().remove(0);
    assert!(cause == "undecodable" && a.has(&path));
    a.run(&["repair"]).exits(ATTENTION).says("--discard-unreadable");
    assert_repaired(&world, &a, &["--discard-unreadable"], &path, &a.bytes(&path));
    assert_eq!(a.contents(), before);
    collect(&a, &[]);
}

#[test]
fn misaddressed_metadata_moves_to_its_id() {
    let world = World::new();
    let a = with_scan(&world);
    let mut stray = naming("Stray.png", &world.metadata(SCAN));
    stray["_id"] = "elsewhere.png".into();
    world.put(stray);
    assert_found(&world, &a, "Stray.png", "misaddressed");
    assert_repaired(&world, &a, &[], "Stray.png", &a.bytes(SCAN));
    assert!(!is_live(&world, "elsewhere.png"));
}

#[test]
fn misaddressed_metadata_stays_where_its_id_is_taken_or_its_path_is_claimed_twice() {
    let world = World::new();
    let a = with_scan(&world);
    let strays = [
        ("one", note(1), note(4)),
        ("two", "Twice.md".into(), note(2)),
        ("three", "Twice.md".into(), note(3)),
    ];
    for (id, path, like) in strays {
        let mut stray = naming(&path, &world.metadata(&like));
        stray["_id"] = id.into();
        world.put(stray);
    }
    let before = world.documents();
    a.run(&["repair"]).exits(ATTENTION);
    let problems = [note(1), "Twice.md".into(), "Twice.md".into()].map(|path| (path, "misaddressed".into()));
    assert_eq!(a.run(&["verify", "--json"]).problems(), problems);
    assert!(world.documents() == before);
}

#[cfg(feature = "real-couchdb")]
#[test]
fn a_purged_document_is_published_again() {
    let world = World::new();
    let a = with_scan(&world);
    world.call("POST", "_purge", json!({ SCAN: [world.metadata(SCAN)["_rev"]] }));
    assert_found(&world, &a, SCAN, "vanished");
    assert_repaired(&world, &a, &[], SCAN, &a.bytes(SCAN));
}

#[test]
fn a_file_that_decayed_on_the_disk_is_fetched_again() {
    let world = World::new();
    let a = with_scan(&world);
    let bytes = a.bytes(SCAN);
    a.write_noise(SCAN, bytes.len(), 2);
    let decayed = a.bytes(SCAN);
    // A failing disk leaves the file's times alone. No program can, so the record is made to match them.
    let state = livesync::State::new(local_store::Store::open(&a.path(".livesync/store")).unwrap()).unwrap();
    let id = datastructure::DocId::new(SCAN);
    let mut record = state.record(&id).unwrap();
    let folder = vault_fs::Folder::open(&a.root, Default::default()).unwrap();
    let synced = record.synced.as_mut().unwrap();
    synced.stat = folder.probe(&synced.path).unwrap().map(|found| found.stat);
    state.set_record(&id, &record).unwrap();
    replicator::ports::Replica::flush(&state).unwrap();
    drop(state);

    assert_found(&world, &a, SCAN, "decayed");
    assert_repaired(&world, &a, &[], SCAN, &bytes);
    assert!(a.trash_holds(decayed));
}

#[test]
fn repair_names_a_file_whose_deleted_chunk_it_has_revived() {
    let world = World::new();
    let a = world.founder(&["--no-encryption"]);
    let mut chunk = world.get(world.metadata(&note(1))["children"][0].as_str().unwrap());
    chunk["_deleted"] = true.into();
    world.put(chunk);
    assert_eq!(a.run(&["repair", "--json"]).succeeds().json()["repaired"][0]["path"], note(1));
    assert_in_step(&a, &world.member("b"));
}
