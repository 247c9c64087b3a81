//! The eleven ways in which the official client loses an edit or stalls. `docs/object-storage.md` lists them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::*;

/// The note reaches another device, and travels as JSON, which official readers take as it is.
fn assert_sent_as_json(text: &str) {
    let world = World::on_bucket();
    let a = founder(&world, CLEAR);
    a.write("Odd.md", text);
    a.sync();
    let pack = inflate(&world.bucket().get(packs(&world).last().unwrap()).unwrap());
    let chunk: Value = serde_json::from_str(pack.lines().next().unwrap()).unwrap();
    assert_eq!(
        (&chunk["type"], &chunk["data"], chunk["_rev"].is_string()),
        (&json!("leaf"), &json!(text), true)
    );
    assert_eq!(world.member("b").text("Odd.md"), text);
}

#[test]
fn j1_a_piece_with_the_separator_arrives_whole() {
    assert_sent_as_json("left\u{1F}right\n");
}

#[test]
fn j2_a_piece_that_looks_escaped_arrives_as_it_is() {
    assert_sent_as_json(r"\frac{\nabla}{2}");
}

#[test]
fn j3_a_pack_below_the_cursor_is_read_and_copied_once() {
    let world = World::on_bucket();
    let (a, b, mut cursor) = (founder(&world, CLEAR), world.member("b"), Cursor::default());
    assert_eq!(cursor.advance(&world).len(), 2);
    world.bucket().put(&official_name(&world, -5_000), &official_pack("Late.md", "late")).unwrap();
    assert_eq!(cursor.advance(&world), [""; 0]);
    sync_in_turn([&a, &b, &a, &b]);
    assert_eq!(cursor.advance(&world), ["Late.md"]);
    assert_eq!([a.text("Late.md"), b.text("Late.md"), world.member("c").text("Late.md")], ["late"; 3]);
    assert_eq!(packs(&world).len(), 3);
}

#[test]
fn j3_an_upload_that_is_overtaken_is_stored_again() {
    let world = World::on_bucket();
    let (a, cursor) = (founder(&world, CLEAR), Arc::new(Mutex::new(Cursor::default())));
    let (name, is_first) = (official_name(&world, 5_000), AtomicBool::new(true));
    let reader = cursor.clone();
    let bucket = world.bucket().clone();
    world.proxy.set_rule(move |request| {
        if stores_a_pack(request) && is_first.swap(false, SeqCst) {
            bucket.put(&name, &official_pack("Quick.md", "quick")).unwrap();
            reader.lock().unwrap().0.clone_from(&name);
        }
        Verdict::Forward
    });
    a.write("Slow.md", "slow\n");
    a.sync();
    assert_eq!(cursor.lock().unwrap().advance(&world), ["Slow.md"]);
    assert_eq!(a.paths(), ["One.md", "Quick.md", "Slow.md", "Two.md"]);
}

#[test]
fn j4_a_name_from_the_future_hides_nothing() {
    let world = World::on_bucket();
    let (a, mut cursor) = (founder(&world, CLEAR), Cursor::default());
    let today = official_name(&world, 1_000);
    world.bucket().put(&official_name(&world, 24 * 3_600_000), &official_pack("Future.md", "soon")).unwrap();
    a.run(&["sync"]).succeeds().says("a clock that is ahead");
    assert_eq!(cursor.advance(&world).len(), 3);

    world.bucket().put(&today, &official_pack("Today.md", "now")).unwrap();
    a.write("Ours.md", "ours\n");
    a.sync();
    assert_eq!(cursor.advance(&world), ["Today.md", "Ours.md"]);
}

#[test]
fn j5_two_packs_of_one_millisecond_both_stay() {
    let world = World::on_bucket();
    let (a, b) = (founder(&world, CLEAR), world.member("b"));
    a.write("A.md", "a\n");
    b.write("B.md", "b\n");
    let (other, is_first) = (b.clone(), AtomicBool::new(true));
    world.proxy.set_rule(move |request| {
        if stores_a_pack(request) && is_first.swap(false, SeqCst) {
            other.sync();
        }
        Verdict::Forward
    });
    sync_in_turn([&a, &b]);
    let packs = packs(&world);
    assert_eq!(packs[1][..13], packs[2][..13]);
    assert_eq!(world.member("c").paths(), ["A.md", "B.md", "One.md", "Two.md"]);
}

#[test]
fn j6_what_a_failed_pack_held_is_sent_later() {
    let world = World::on_bucket();
    let a = founder(&world, &[]);
    (0..500).for_each(|number| a.write(&note(number), note_text(number)));
    a.write_noise("Film.mp4", 7 << 20, 1);
    let stored = AtomicUsize::new(0);
    world.proxy.set_rule(move |request| match stores_a_pack(request) && stored.fetch_add(1, SeqCst) > 0 {
        true => s3_error(400, "InvalidRequest"),
        false => Verdict::Forward,
    });
    a.run(&["sync"]).exits(FAILED);
    world.proxy.heal();
    a.sync();
    assert_in_step(&a, &world.member("b"));
}

#[test]
fn j7_an_unreadable_object_is_named_and_the_rest_syncs() {
    let world = World::on_bucket();
    let under = |name: &str, prefix| {
        world.device(name).via(world.bucket().connection_string(world.proxy.address(), prefix))
    };
    let (a, b, neighbour) = (under("a", "vault"), under("b", "vault"), under("neighbour", "other"));
    a.write("One.md", "one\n");
    a.join("init", &[]).succeeds();
    neighbour.write("Theirs.md", "theirs\n");
    neighbour.clone().with("LIVESYNC_PASSPHRASE", "another").join("init", &[]).succeeds();
    // Unlike `init`, the plug-in makes a vault at `vault2` beside one at `vault`.
    for (key, bytes) in objects(&world) {
        key.strip_prefix("other")
            .iter()
            .for_each(|name| world.bucket().put(&format!("vault2{name}"), &bytes).unwrap());
    }
    let theirs =
        || objects(&world).into_iter().filter(|(key, _)| key.starts_with("vault2")).collect::<Vec<_>>();
    let before = theirs();
    let foreign = "1700000000000-docs.jsonl.gz";
    let (_, pack) = before.iter().rfind(|(key, _)| is_pack(key)).unwrap();
    world.bucket().put(&format!("vault{foreign}"), pack).unwrap();

    b.join("clone", &[]).exits(ATTENTION).says(foreign).says("another passphrase").says("it is no pack");
    b.write("Two.md", "two\n");
    b.run(&["sync"]).exits(ATTENTION);
    a.run(&["sync"]).exits(ATTENTION);
    assert_eq!(a.paths(), ["One.md", "Two.md"]);
    a.run(&["rebuild", "--yes"]).exits(ATTENTION);
    assert!(theirs() == before && a.trash_holds(pack));
}

#[test]
fn j8_a_salt_is_never_replaced_and_one_that_was_is_still_known() {
    let world = World::on_bucket();
    let a = founder(&world, &[]);
    let original = objects(&world);
    world.proxy.set_rule(|request| match request.uri().path().ends_with(PARAMETERS) {
        true => Verdict::answer(404, &[], "a proxy's own page"),
        false => Verdict::Forward,
    });
    a.run(&["sync"]).exits(FAILED).says("HTTP 404");
    world.proxy.heal();
    assert!(objects(&world) == original);

    world.bucket().delete(PARAMETERS).unwrap();
    a.sync();
    assert!(objects(&world) == original);

    // This pack is out of order, but a copy of it would stop the official peers that have only the new salt.
    let old = world.bucket().get(&packs(&world)[0]).unwrap();
    world.bucket().put(&official_name(&world, -9_000), &old).unwrap();
    let count = packs(&world).len();
    change_control(&world, PARAMETERS, |parameters| parameters["pbkdf2salt"] = json!("A".repeat(43) + "="));
    a.write("Three.md", "three\n");
    a.sync();
    assert_eq!(packs(&world).len(), count + 1);
    assert_eq!(control(&world, PARAMETERS)["pbkdf2salt"], "A".repeat(43) + "=");
    assert_in_step(&a, &world.member("b"));
}

#[test]
fn j9_a_lock_outlasts_other_devices_and_a_failed_read() {
    let world = World::on_bucket();
    let (a, b) = (founder(&world, &[]), world.member("b"));
    // The other device has read the milestone, and is about to write its new name, when the lock is set.
    b.run(&["config", "device-name", "renamed"]).succeeds();
    let (locker, reads) = (a.clone(), AtomicUsize::new(0));
    world.proxy.set_rule(move |request| {
        if request.uri().path().ends_with(MILESTONE) && reads.fetch_add(1, SeqCst) == 2 {
            locker.run(&["lock"]).succeeds();
        }
        Verdict::Forward
    });
    b.run(&["sync"]);
    let locked = control(&world, MILESTONE);
    assert_eq!(locked["locked"], true);

    world.proxy.set_rule(|request| {
        match request.uri().path().ends_with(MILESTONE) && request.method() == "GET" {
            true => s3_error(400, "InvalidRequest"),
            false => Verdict::Forward,
        }
    });
    b.run(&["sync"]).exits(FAILED);
    b.write("Three.md", "three\n");
    world.assert_no_writes(|| drop(b.run(&["sync"]).exits(REFUSED).says("locked")));
    assert_eq!(control(&world, MILESTONE), locked);
    a.run(&["unlock"]).succeeds();
    sync_in_turn([&b, &a]);
    assert_eq!(a.text("Three.md"), "three\n");
}

#[test]
fn j10_after_a_wipe_nothing_is_deleted_and_everything_is_sent_again() {
    let world = World::on_bucket();
    let (a, b) = (founder(&world, &[]), world.member("b"));
    let delete = |keys: Vec<String>| keys.iter().for_each(|key| world.bucket().delete(key).unwrap());
    delete(packs(&world));
    a.append("One.md", "more\n");
    let files = a.contents();
    world.assert_no_writes(|| {
        drop(a.run(&["sync"]).exits(REFUSED).says("has lost the pack").says("livesync fetch"))
    });
    a.run(&["fetch"]).succeeds();
    assert_eq!((a.contents(), world.member("c").contents()), (files.clone(), files.clone()));

    delete(world.bucket().keys_after("").unwrap());
    world.assert_no_writes(|| {
        drop(a.run(&["sync"]).exits(REFUSED).says("was wiped").says("livesync rebuild"))
    });
    a.run(&["rebuild", "--yes"]).succeeds();
    b.run(&["sync"]).exits(REFUSED).says("livesync fetch");
    assert_eq!(b.paths(), ["One.md", "Two.md"]);
    assert_eq!((a.contents(), world.member("d").contents()), (files.clone(), files));
}

#[test]
fn j11_a_listing_is_followed_past_its_first_page() {
    let world = World::on_bucket();
    let a = founder(&world, CLEAR);
    let (start, empty) = (packs(&world)[0][..13].parse::<i64>().unwrap(), deflate(""));
    (1..=1_000)
        .for_each(|step| world.bucket().put(&format!("{}-docs.jsonl.gz", start + step), &empty).unwrap());
    world
        .bucket()
        .put(&format!("{}-docs.jsonl.gz", start + 1_001), &official_pack("Last.md", "last"))
        .unwrap();
    a.sync();
    assert_eq!(a.text("Last.md"), "last");
    assert_eq!(requests_during(&world, || a.assert_settled()), counts([("GET control", 2), ("list", 2)]));
}
