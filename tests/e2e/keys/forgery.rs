use serde_json::{Value, json};

use super::*;

const CODE: &str = ".obsidian/plugins/p/main.js";
const FORGED: &str = "forged by the server\n";

/// Publishes a file, and gives the documents that are new on the server: its metadata, then its one chunk.
fn publish(world: &World, device: &Device, path: &str, text: &str) -> [Value; 2] {
    let before = world.documents();
    device.write(path, text);
    device.sync();
    let mut new: Vec<_> = world.documents().into_iter().filter(|doc| !before.contains(doc)).collect();
    new.sort_by_key(|doc| doc["type"] == "leaf");
    new.try_into().unwrap()
}

/// A document's next revision, or a new document, with nothing but `fields`.
fn over(doc: &Value, mut fields: Value) -> Value {
    for key in ["_id", "_rev"].into_iter().filter(|key| !doc[key].is_null()) {
        fields[key] = doc[key].clone();
    }
    fields
}

fn legacy(path: &str) -> Value {
    json!({ "path": path, "type": "notes", "data": FORGED, "size": FORGED.len(), "mtime": 1, "ctime": 1 })
}

fn causes(run: Run) -> Vec<String> {
    run.exits(ATTENTION).says("accept-unencrypted").problems().into_iter().map(|(_, cause)| cause).collect()
}

#[test]
fn nothing_that_the_key_did_not_seal_reaches_a_disk_or_is_published_again() {
    let world = World::new();
    let a = small_founder(&world, &["--hidden", "--set", "expose-hidden-names=true"]);
    let [[one, _], [two, _], [three, _], [code, _], [_, chunk]] =
        ["One.md", "Two.md", "Three.md", CODE, "Other.md"]
            .map(|path| publish(&world, &a, path, &format!("the text of {path}\n")));
    let files = texts(&a);
    let clear =
        |path| json!({ "path": path, "type": "plain", "children": [chunk["_id"]], "size": 0, "mtime": 1 });
    let mut sealed_with_data = three.clone();
    (sealed_with_data["type"], sealed_with_data["data"]) = ("notes".into(), FORGED.into());
    let forgeries = [
        over(&one, legacy("One.md")),
        over(&two, clear("Two.md")),
        sealed_with_data,
        over(&code, legacy(&format!("i:{CODE}"))),
        over(&json!({ "_id": "f:0" }), legacy("New.md")),
        over(&json!({ "_id": "f:1" }), clear("Misaddressed.md")),
        over(&json!({ "_id": "named.md" }), clear("Named.md")),
        over(&json!({ "_id": "i:f:0" }), clear("Disguised.md")),
    ];
    let expected = vec!["undecodable"; forgeries.len()];
    forgeries.into_iter().for_each(|doc| world.put(doc));
    // Nor may the server switch the guard off.
    let mut milestone = world.get("_local/obsydian_livesync_milestone");
    milestone["tweak_values"]["PREFERRED"]["acceptUnencryptedContent"] = true.into();
    world.put(milestone);

    let documents = world.documents();
    assert_eq!(causes(a.run(&["sync", "--json"])), expected);
    assert_eq!(causes(a.run(&["verify", "--json"])), expected);
    a.run(&["repair", "--discard-unreadable"]).exits(ATTENTION);
    rekey(&a).exits(REFUSED);
    assert!(world.documents() == documents);
    assert_eq!(texts(&a), files);
    for chunks in ["on-demand", "all"] {
        let b = world.device(chunks);
        assert_eq!(causes(b.join("clone", &["--hidden", "--chunks", chunks, "--json"])), expected);
        assert_eq!(b.paths(), [&note(0), &note(1), &note(2), "Other.md"]);
    }

    for _twice in 0..2 {
        a.run(&["repair", "--discard-unencrypted"]).succeeds();
    }
    let c = world.device("c");
    c.join("clone", &["--hidden"]).succeeds();
    assert_eq!((texts(&a), texts(&c)), (files.clone(), files));
}

#[test]
fn a_very_old_vault_needs_the_setting_which_a_clone_takes_from_the_plug_in() {
    let (world, golden) = (World::new(), Golden::new("legacy-mix"));
    golden.load(&world);
    let strict = golden.device(&world, "strict");
    strict.join("clone", &[]).exits(ATTENTION).says("accept-unencrypted");
    assert!(strict.paths().len() < golden.files().len());
    strict.run(&["config", "accept-unencrypted", "true"]).succeeds();
    strict.run(&["fetch", "--json"]).reports(&golden.problems());
    golden.assert_files(&strict);

    let invited =
        golden.device(&world, "invited").via(world.settings(json!({ "acceptUnencryptedContent": true })));
    invited.join("clone", &["--json"]).reports(&golden.problems());
    golden.assert_files(&invited);
}

#[test]
fn repair_does_not_seal_what_was_taken_in_while_the_setting_was_on() {
    let world = World::new();
    let a = small_founder(&world, &["--set", "accept-unencrypted=true"]);
    world.put(over(&json!({ "_id": "f:0" }), legacy("New.md")));
    a.run(&["sync"]).exits(ATTENTION);
    a.run(&["config", "accept-unencrypted", "false"]).succeeds();
    let documents = world.documents();
    a.run(&["repair"]).exits(ATTENTION);
    assert!(world.documents() == documents);
    assert_eq!(a.paths(), [note(0), note(1), note(2)]);
}

#[test]
fn swapped_chunks_are_reported_and_repaired() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    let [[_, mut yes], [_, mut no]] =
        [("Yes.md", "sell it\n"), ("No.md", "keep it\n")].map(|(path, text)| publish(&world, &a, path, text));
    std::mem::swap(&mut yes["data"], &mut no["data"]);
    [yes, no].into_iter().for_each(|chunk| world.put(chunk));

    let both = [("No.md", "damaged"), ("Yes.md", "damaged")];
    let clones = ["on-demand", "all"].map(|chunks| {
        let b = world.device(chunks);
        b.join("clone", &["--chunks", chunks, "--json"]).reports(&both);
        assert_eq!(b.paths(), [note(0), note(1), note(2)]);
        b
    });
    a.run(&["verify", "--json"]).reports(&both);
    rekey(&a).exits(REFUSED);
    a.run(&["repair"]).succeeds();
    for b in &clones {
        b.sync();
        assert_eq!(texts(b), texts(&a));
    }
}

#[test]
fn a_file_that_records_no_size_is_given_up_at_the_limit() {
    let world = World::new();
    let a = small_founder(&world, &["--no-encryption", "--set", "max-size-mb=1"]);
    world.put(json!({ "_id": "h:large", "type": "leaf", "data": "x".repeat(1_000_000) }));
    for (path, copies) in [("fits.md", 1), ("sixty.md", 60), ("vast.md", 100_000)] {
        world.put(json!({ "_id": path, "path": path, "type": "plain", "size": 0, "children": vec!["h:large"; copies] }));
    }
    let before = world.proxy.requests();
    a.run(&["sync", "--json"]).reports(&[("sixty.md", "too_large"), ("vast.md", "too_large")]);
    assert_eq!(a.paths(), [&note(0), &note(1), &note(2), "fits.md"]);
    assert!(world.proxy.requests() - before < 100, "the rest of the file was still fetched");
}

#[test]
fn giving_up_an_unreadable_revision_keeps_the_file_that_was_its_only_copy() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    publish(&world, &a, "Plan.md", "the first draft\n");
    let [newest, _] = publish(&world, &a, "Plan.md", "the only copy\n");
    // The revision decays where it is, and its parent stays readable.
    let id = newest["_id"].as_str().unwrap().to_owned();
    let mut dump = world.dump();
    let leaf = dump.iter_mut().find(|doc| doc["_id"] == id).unwrap();
    let parent = format!("1-{}", leaf["_revisions"]["ids"][1].as_str().unwrap());
    leaf["path"] = "/\\:%=AAAA".into();
    dump.push(world.get(&format!("{}?rev={parent}&revs=true", testkit::escaped(&id))));
    world.delete();
    world.load(dump);

    a.run(&["fetch", "--standard", "--json"]).reports(&[("Plan.md", "undecodable")]);
    a.run(&["repair", "--discard-unreadable"]).succeeds();
    assert_eq!([a.text("Plan.md"), world.member("b").text("Plan.md")], ["the only copy\n"; 2]);
}

#[test]
fn fetch_does_not_follow_a_server_that_turns_obfuscation_off() {
    let world = World::new();
    let a = small_founder(&world, &[]);
    let mut milestone = world.get("_local/obsydian_livesync_milestone");
    milestone["tweak_values"]["PREFERRED"]["usePathObfuscation"] = false.into();
    world.put(milestone);
    world.assert_no_writes(|| {
        for command in ["sync", "fetch"] {
            a.run(&[command]).exits(REFUSED).says("usePathObfuscation");
        }
    });
}
