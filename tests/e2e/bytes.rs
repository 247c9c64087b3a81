//! Files arrive byte for byte, or not at all.

use serde_json::json;

use crate::harness::*;

#[test]
fn awkward_contents_arrive_identical_and_then_rest() {
    for options in [&[][..], &["--no-encryption"]] {
        let world = World::new();
        let (a, b) = (world.founder(options), world.member("b"));
        a.write("bom.md", "\u{feff}# Title\n");
        a.write("only bom.md", "\u{feff}");
        a.write("crlf.md", "one\r\ntwo\rthree\n\r\n");
        a.write("nul.md", "a\0b\u{1}\u{7f}\u{2028}");
        // Wherever these are cut, it is beside an emoji or a U+FEFF.
        a.write(
            "emoji.md",
            (0..20_000).filter_map(|step| char::from_u32(0x1f600 + step * step % 79)).collect::<String>(),
        );
        a.write("feff.md", "\u{feff}".repeat(20_000));
        a.write("percent.md", "%=not ciphertext");
        a.write("empty.md", "");
        a.write("empty.png", "");
        a.write_noise("noise.bin", 700_001, 1);
        sync_in_turn([&a, &b]);
        assert_in_step(&a, &b);
        assert_settled([&a, &b]);
        assert_eq!(b.run(&["cat", "noise.bin"]).succeeds().stdout, a.bytes("noise.bin"));
    }
}

#[test]
fn text_that_is_not_utf8_is_left_alone_and_reported() {
    let world = World::new();
    let (a, b) = world.pair();
    let files: [(&str, &[u8]); 2] = [(&note(1), b"caf\xe9\n"), ("table.csv", b"\xff\xfea\0,\0b\0")];
    files.iter().for_each(|(path, bytes)| a.write(path, bytes));
    a.run(&["sync", "--json"]).reports(&files.map(|(path, _)| (path, "not_utf8")));
    a.run(&["status"]).exits(ATTENTION).says("UTF-8");
    assert!(files.iter().all(|(path, bytes)| a.bytes(path) == *bytes));
    b.assert_settled();
}

#[test]
fn a_file_with_a_missing_or_altered_chunk_waits_until_the_chunk_is_back() {
    for (damage, cause) in
        [(json!({ "_deleted": true }), "missing_chunk"), (json!({ "data": "altered" }), "damaged")]
    {
        let world = World::new();
        let (a, b) = world.clear_pair();
        a.write(&note(1), testkit::vault::Prose::new(1).note(10_000));
        a.replace(&note(2), "second", "edited");
        a.sync();
        let id = testkit::escaped(world.metadata(&note(1))["children"][3].as_str().unwrap());
        let mut chunk = world.get(&id);
        let mut damaged = chunk.clone();
        damaged.as_object_mut().unwrap().extend(damage.as_object().unwrap().clone());
        world.put(damaged);

        b.run(&["sync", "--json"]).reports(&[(&note(1), cause)]);
        assert_eq!([b.text(&note(1)), b.text(&note(2))], [note_text(1), a.text(&note(2))]);
        b.run(&["status"]).exits(ATTENTION).says(&note(1));

        chunk.as_object_mut().unwrap().remove("_rev");
        if cause == "damaged" {
            chunk["_rev"] = world.get(&id)["_rev"].clone();
        }
        world.put(chunk);
        b.sync();
        assert_in_step(&a, &b);
    }
}

/// Only Linux counts every allocation against this limit.
#[cfg(target_os = "linux")]
#[test]
fn a_large_attachment_arrives_under_a_memory_cap() {
    let world = World::new();
    let (a, b) = world.pair();
    a.write_noise("Film.mp4", (amount("ATTACHMENT_MB", 16) as usize) << 20, 1);
    for device in [&a, &b] {
        device.run(&["config", "max-size-mb", "0"]).succeeds();
        device.run_limited("ulimit -d 262144", &["sync"]).succeeds();
    }
    assert_in_step(&a, &b);
}

#[cfg(unix)]
#[test]
fn a_write_that_runs_out_of_space_leaves_the_old_file_and_is_finished_later() {
    let world = World::new();
    let (a, b) = world.pair();
    a.write_noise("Scan.pdf", 1_000, 1);
    sync_in_turn([&a, &b]);
    a.write_noise("Scan.pdf", 6_000_000, 2);
    a.replace(&note(1), "second", "edited");
    a.sync();
    let (old, new) = (b.contents(), a.contents());
    // With the signal ignored, a write past this many blocks fails as on a full disk.
    for blocks in [0, 1, 100, 4_000] {
        let run = b.run_limited(&format!("trap '' XFSZ && ulimit -f {blocks}"), &["sync"]);
        assert!(matches!(run.code, Some(FAILED | ATTENTION)), "{run}");
        let now = b.contents();
        assert!(
            now.len() == old.len() && now.iter().all(|(path, hash)| [old[path], new[path]].contains(hash))
        );
    }
    b.sync();
    assert_in_step(&a, &b);
}
