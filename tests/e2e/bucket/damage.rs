//! Objects, keys and addresses that are wrong.

use super::*;

#[test]
fn each_bad_pack_is_named_with_its_cause_and_is_tried_again() {
    let world = World::on_bucket();
    let a = founder(&world, CLEAR);
    let whole = official_pack("Cut.md", "cut");
    let bad = [
        (whole[..whole.len() / 2].to_vec(), "is truncated"),
        (Vec::new(), "is truncated"),
        (deflate("~h:1\u{1F}no end"), "is truncated"),
        (vec![0xFF; 100], "does not decompress"),
        (deflate(vec![b'x'; 65 << 20]), "more than 64 MiB"),
        (
            deflate(format!("nonsense\n\n{}", inflate(&official_pack("Among.md", "among")))),
            "2 of the pack's records",
        ),
    ];
    let names = bad.each_ref().map(|(bytes, _)| {
        let name = official_name(&world, 10);
        world.bucket().put(&name, bytes).unwrap();
        name
    });
    world.bucket().put(&official_name(&world, 10), &official_pack("After.md", "after")).unwrap();
    a.write("Ours.md", "ours\n");
    let run = a.run(&["sync", "--json"]).reports(&names.each_ref().map(|name| (&name[..], "bad_object")));
    for (problem, (_, cause)) in run.json()["problems"].as_array().unwrap().iter().zip(&bad) {
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    a.run(&["status"]).says(&names[0]);
    let b = world.device("b");
    b.join("clone", &[]).exits(ATTENTION);
    assert_eq!(b.paths(), ["After.md", "Among.md", "One.md", "Ours.md", "Two.md"]);

    world.bucket().put(&names[0], &whole).unwrap();
    names[1..5].iter().for_each(|name| world.bucket().delete(name).unwrap());
    a.run(&["sync", "--json"]).reports(&[(&names[5], "bad_object")]);
    assert_eq!(a.text("Cut.md"), "cut");
}

#[test]
fn a_damaged_pack_deletes_nothing_stops_what_would_lose_it_and_is_repaired() {
    let world = World::on_bucket();
    let a = founder(&world, &[]);
    a.write_noise("Photo.png", 200_000, 1);
    a.write("Three.md", "three\n");
    a.sync();
    let (files, name) = (a.contents(), packs(&world).pop().unwrap());
    let pack = world.bucket().get(&name).unwrap();
    world.bucket().put(&name, &pack[..pack.len() - 1]).unwrap();

    a.run(&["sync", "--json"]).reports(&[(&name, "bad_object")]);
    let problems = a.run(&["verify", "--json"]).exits(ATTENTION).problems();
    let paths: std::collections::BTreeSet<_> = problems.iter().map(|(path, _)| &path[..]).collect();
    assert_eq!(Vec::from_iter(paths), [&name, "Photo.png", "Three.md"]);
    a.run(&["backup", world.path("backup").to_str().unwrap()]).exits(REFUSED).says(&name);
    a.clone().with("LIVESYNC_NEW_PASSPHRASE", "new").run(&["rekey", "--yes"]).exits(REFUSED).says(&name);

    a.run(&["repair"]).exits(ATTENTION).says(&name);
    world.bucket().delete(&name).unwrap();
    a.run(&["fetch"]).succeeds();
    a.run(&["verify"]).succeeds();
    assert_eq!((a.contents(), world.member("b").contents()), (files.clone(), files));
}

#[test]
fn wrong_keys_and_wrong_places_are_named_and_nothing_is_made() {
    let world = World::on_bucket();
    let (key, secret) = testkit::S3Server::KEYS;
    let refusal = |verb: &str, remote: String, cause: &str| {
        let device = world.device("a").via(remote);
        let run = device.join(verb, &[]).says(cause);
        assert!(run.code != Some(0) && !run.all().contains(secret) && !device.has(".livesync"), "{run}");
    };
    for verb in ["init", "clone"] {
        refusal(verb, world.url().replace(key, "GKffffffffffffffffffffffff"), "check the access key");
        refusal(verb, world.url().replace(&format!("{key}:{secret}@"), ""), "needs an access key");
        refusal(verb, world.url().replace(&world.database, "absent"), "no such bucket");
        refusal(verb, world.url() + "../up/", "a folder named . or ..");
    }
    refusal("clone", world.url(), "is empty");
    world.bucket().put("photo.jpg", b"not ours").unwrap();
    refusal("init", world.url(), "such as photo.jpg");
    world.bucket().put("1700000000000-docs.jsonl.gz", &official_pack("One.md", "one")).unwrap();
    refusal("init", world.url(), "already holds");
    refusal("clone", world.url(), "no milestone");
    world.bucket().put("a1~manifest.json", b"{}").unwrap();
    refusal("clone", world.url(), "Adaptive Journal");
    assert_eq!(world.bucket().keys_after("").unwrap().len(), 3);
}

#[test]
fn a_login_page_that_answers_an_upload_is_not_taken_for_success() {
    let world = World::on_bucket();
    let a = founder(&world, &[]);
    a.write("Three.md", "three\n");
    world.proxy.set_rule(|request| match stores_a_pack(request) {
        true => Verdict::answer(200, &[], "<html>Please log in</html>"),
        false => Verdict::Forward,
    });
    a.run(&["sync"]).exits(FAILED).says("a web page");
    world.proxy.heal();
    a.sync();
    assert_in_step(&a, &world.member("b"));
}

#[test]
fn a_prefix_that_the_server_lists_wrongly_or_that_lies_within_a_vault_is_refused() {
    let world = World::on_bucket();
    let a = founder(&world, &[]);
    let before = objects(&world);
    let b = || world.device("b");
    b().via(world.url() + "inner/").join("init", &[]).exits(REFUSED).says("objects for its own");
    b().via(world.url() + "/lead/").join("init", &[]).exits(USAGE).says("slash");

    a.write("Three.md", "three\n");
    world.proxy.set_rule(|request| match request.uri().path().ends_with('/') {
        true => {
            Verdict::answer(200, &[], "<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>")
        }
        false => Verdict::Forward,
    });
    b().join("clone", &[]).exits(FAILED).says("listing leaves out");
    a.run(&["backup", world.path("backup").to_str().unwrap()]).exits(FAILED).says("listing leaves out");
    world.proxy.heal();
    assert_eq!(objects(&world), before);
}

#[test]
fn a_fetch_sends_the_chunks_that_a_lost_pack_held() {
    let world = World::on_bucket();
    let a = founder(&world, CLEAR);
    a.write_noise("Photo.png", 200_000, 1);
    a.write("Three.md", "three\n");
    a.sync();
    let lost = packs(&world).pop().unwrap();
    a.rename("Photo.png", "Moved.png");
    a.rename("Three.md", "Moved.md");
    a.sync();
    world.bucket().delete(&lost).unwrap();
    a.run(&["sync"]).exits(REFUSED).says("livesync fetch");
    a.run(&["fetch"]).succeeds();
    assert_eq!(a.paths(), ["Moved.md", "Moved.png", "One.md", "Two.md"]);
    assert_in_step(&a, &world.member("b"));
}

#[test]
fn a_sync_puts_a_lost_milestone_back() {
    let world = World::on_bucket();
    let (a, b) = (founder(&world, &[]), world.member("b"));
    world.bucket().delete(MILESTONE).unwrap();
    world.device("c").join("clone", &[]).exits(REFUSED).says("puts the milestone back");
    a.write("Three.md", "three\n");
    a.sync();
    b.sync();
    assert_in_step(&a, &b);
    assert_in_step(&a, &world.member("c"));
}

#[test]
fn a_mirror_keeps_the_files_whose_pack_cannot_be_read() {
    let world = World::on_bucket();
    let (a, mirror) = (founder(&world, CLEAR), world.device("mirror"));
    mirror.join("clone", &["--mirror"]).succeeds();
    let name = packs(&world).pop().unwrap();
    let pack = world.bucket().get(&name).unwrap();
    world.bucket().put(&name, &pack[..40]).unwrap();
    mirror.run(&["fetch"]).exits(ATTENTION).says(&name);
    assert_eq!(mirror.contents(), a.contents());
}
