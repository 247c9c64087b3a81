use std::sync::Mutex;

use testkit::proxy::Verdict;

use super::*;

const OLD: &str = "a text that was later replaced\n";

/// Leaves the chunk of [`OLD`] unused, and returns the metadata that named it.
fn supersede(world: &World, device: &Device) -> Value {
    save(device, "draft.md", OLD);
    let old = world.metadata("draft.md");
    save(device, "draft.md", "what replaced it\n");
    old
}

fn space_comes_back(chunks: &str, rewrites: u64) {
    let world = World::new();
    let (a, b) = (world.founder(&["--chunks", chunks]), world.member("b"));
    for seed in 0..rewrites {
        a.write_noise("scan.png", 1 << 20, seed);
        a.sync();
    }
    a.replace(&note(1), "second", "mine");
    b.replace(&note(1), "second", "theirs");
    let conflict = [(&*note(1), "conflict")];
    a.sync();
    b.run(&["sync", "--json"]).reports(&conflict);

    let usage = a.run(&["du", "--json"]).succeeds().json();
    let collected = a.run(&["gc", "--yes", "--json"]).succeeds().json();
    let bytes = |value: &Value| value.as_u64().unwrap();
    assert_eq!(collected["compaction"], "completed");
    assert!(bytes(&collected["bytes_before"]) > rewrites << 20, "{collected}");
    assert!(bytes(&collected["bytes_after"]) * 3 < bytes(&collected["bytes_before"]), "{collected}");
    let freed = bytes(&collected["bytes_before"]) - bytes(&collected["bytes_after"]);
    assert!(bytes(&usage["collectable_bytes"]).abs_diff(freed) < freed / 4, "{usage} {collected}");
    assert_eq!(
        bytes(&usage["history"]["chunks"]) + bytes(&usage["unused"]["chunks"]),
        collected["collected"]
    );

    let c = world.device("c");
    c.join("clone", &["--json"]).reports(&conflict);
    assert!(testkit::vault::differences(&a.root, &c.root).iter().all(|path| *path == note(1)));
    let sides = c.run(&["conflicts", "--json"]).json()[0]["sides"].clone();
    let read =
        |side: &Value| c.run(&["cat", &note(1), "--rev", side["rev"].as_str().unwrap()]).succeeds().text();
    let texts: Vec<_> = sides.as_array().unwrap().iter().map(read).collect();
    assert!(texts.len() == 2 && [&a, &b].iter().all(|device| texts.contains(&device.text(&note(1)))));
    c.run(&["verify"]).succeeds();
    assert_eq!(collect(&a, &[])["collected"], 0);
}

#[test]
fn row_34_space_comes_back_on_demand() {
    space_comes_back("on-demand", 100);
}

#[test]
fn row_34_space_comes_back_with_a_full_replica() {
    space_comes_back("all", 12);
}

#[test]
fn row_35_collected_content_that_is_written_again_is_live() {
    for chunks in ["on-demand", "all"] {
        let world = World::new();
        let a = world.founder(&["--no-encryption", "--chunks", chunks]);
        let old = supersede(&world, &a);
        let (b, chunk) = (world.device("b"), old["children"][0].as_str().unwrap());
        b.join("clone", &["--chunks", chunks]).succeeds();
        // Once by a device that has yet to hear of the collection, and once by the collector.
        for (name, writer) in [("c", &b), ("d", &a)] {
            assert_ne!(collect(&a, &[])["collected"], 0);
            assert!(!is_live(&world, chunk));
            save(writer, "again.md", OLD);
            assert!(is_live(&world, chunk));
            assert_eq!(world.member(name).text("again.md"), OLD);
            save(writer, "again.md", name);
        }
    }
}

#[test]
fn row_36_a_chunk_that_comes_into_use_during_the_sweep_is_revived() {
    for chunks in ["on-demand", "all"] {
        let world = World::new();
        let a = world.founder(&["--no-encryption", "--chunks", chunks]);
        let reuse = Mutex::new(Some(naming("reuse.md", &supersede(&world, &a))));
        let (couch, database) = (world.couch.clone(), world.database.clone());
        world.proxy.set_rule(move |request| {
            if String::from_utf8_lossy(request.body()).contains("\"_deleted\":true")
                && let Some(doc) = reuse.lock().unwrap().take()
            {
                couch.call("PUT", &format!("{database}/reuse.md"), &doc).unwrap();
            }
            Verdict::Forward
        });
        assert_eq!(collect(&a, &[])["revived"], 1);
        assert_eq!(world.member("c").text("reuse.md"), OLD);
    }
}

#[test]
fn a_collected_chunk_that_is_named_later_is_revived_by_the_next_sync() {
    for chunks in ["on-demand", "all"] {
        let world = World::new();
        let (a, b) = (world.founder(&["--no-encryption"]), world.device("b"));
        a.write_noise("scan.png", 300_000, 1);
        a.sync();
        let (old, bytes) = (world.metadata("scan.png"), a.bytes("scan.png"));
        save(&a, "scan.png", "another");
        // The collector never had the file, so only its copy of the chunks can serve.
        b.join("clone", &["--chunks", chunks]).succeeds();
        collect(&b, &[]);
        world.put(naming("late.png", &old));
        b.sync();
        assert!(world.member("c").bytes("late.png") == bytes);
    }
}

#[test]
fn row_37_nothing_is_collected_while_metadata_cannot_be_decrypted() {
    for chunks in ["on-demand", "all"] {
        let world = World::new();
        let a = world.founder(&["--chunks", chunks]);
        save(&a, &note(1), "edited");
        garble_metadata(&world);
        let before = world.documents();
        a.run(&["gc", "--yes"]).exits(REFUSED).says("livesync verify");
        a.run(&["gc", "--dry-run"]).exits(REFUSED);
        assert!(world.documents() == before);
    }
}

#[test]
fn a_dry_run_writes_nothing_and_counts_what_a_real_one_takes() {
    let world = World::new();
    let a = world.founder(&["--no-encryption"]);
    supersede(&world, &a);
    world.assert_no_writes(|| {
        assert_eq!(a.run(&["gc", "--dry-run", "--json"]).succeeds().json()["unreachable"], 1);
        a.run(&["gc", "--dry-run"]).succeeds().says("1 of ");
    });
    assert_eq!(collect(&a, &[])["collected"], 1);
}

#[test]
fn hidden_customisation_and_deleted_documents_keep_their_chunks() {
    let world = World::new();
    let a = world.founder(&["--no-encryption"]);
    let kept = ["i:.obsidian/app.json", "ix:phone/config/app.json", "ps:phone/plugin.md"];
    kept.iter().for_each(|path| world.forge(path, "{}"));
    save(&a, "gone.md", "a note that is deleted\n");
    a.remove("gone.md");
    world.put(json!({ "_id": "h:orphan", "type": "leaf", "data": "named by nothing" }));

    assert_eq!(collect(&a, &[])["collected"], 1);
    assert!(!is_live(&world, "h:orphan"));
    for path in kept.into_iter().chain(["gone.md"]) {
        assert!(is_live(&world, &chunks_of(&world, path)[0]), "{path}");
    }
}

#[test]
fn recent_history_is_kept_on_request_and_is_not_compacted_away() {
    let world = World::new();
    let a = world.founder(&[]);
    let mut revisions = Vec::new();
    for days in [30, 20, 2, 1] {
        a.write("diary.md", format!("as of {days} days ago\n"));
        a.touch("diary.md", -24 * days);
        a.sync();
        revisions.push(revision(&a, "diary.md"));
    }
    let collected =
        world.member("b").run(&["gc", "--yes", "--keep-history", "7", "--json"]).succeeds().json();
    assert_eq!(json!([collected["collected"], collected["compaction"]]), json!([1, "skipped"]));
    let c = world.member("c");
    let readable = revisions.iter().map(|rev| c.run(&["cat", "diary.md", "--rev", rev]).code == Some(0));
    assert_eq!(Vec::from_iter(readable), [false, true, true, true]);
}

#[test]
fn old_deletions_expire_on_request_and_stay_deleted() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    for path in ["old.md", "recent.md"] {
        save(&a, path, format!("the text of {path}\n"));
        b.sync();
        a.remove(path);
    }
    a.sync();
    let (old, recent) = (chunks_of(&world, "old.md"), chunks_of(&world, "recent.md"));
    alter(&world, "old.md", "mtime", json!(1_600_000_000_000_u64));

    assert_eq!(collect(&a, &[])["expired_files"], 0);
    assert_eq!(collect(&a, &["--expire-deleted", "30"])["expired_files"], 1);
    assert!(!is_live(&world, "old.md") && !is_live(&world, &old[0]) && is_live(&world, &recent[0]));
    sync_in_turn([&b, &a]);
    assert!(!a.has("old.md") && !b.has("old.md") && !is_live(&world, &old[0]));
}

#[test]
fn a_failed_compaction_is_reported_apart_from_success() {
    let world = World::new();
    let a = world.founder(&["--no-encryption"]);
    supersede(&world, &a);
    world.proxy.set_rule(|request| match request.uri().path().ends_with("/_compact") {
        true => {
            Verdict::answer(401, &[], r#"{"error":"unauthorized","reason":"You are not a server admin."}"#)
        }
        false => Verdict::Forward,
    });
    a.run(&["gc", "--yes"]).exits(ATTENTION).says("Collected 1 chunk").says("compaction failed");
}

#[test]
fn du_tells_the_uses_apart_and_writes_nothing() {
    let world = World::new();
    let a = world.founder(&["--no-encryption"]);
    supersede(&world, &a);
    a.write_noise("large.png", 200_000, 1);
    save(&a, "gone.md", "a note that is deleted\n");
    a.remove("gone.md");
    a.sync();
    world.put(json!({ "_id": "h:orphan", "type": "leaf", "data": "named by nothing" }));
    let b = world.member("b");
    world.assert_no_writes(|| {
        let usage = b.run(&["du", "--json"]).succeeds().json();
        assert_eq!(["history", "deleted", "unused"].map(|share| &usage[share]["chunks"]), [1, 1, 1]);
        assert_eq!(json!([usage["files"], usage["largest"][0]["path"]]), json!([NOTES + 2, "large.png"]));
        b.run(&["du"]).succeeds().says("Uncompacted").says("would free");
    });
}
