//! One device moves a file while another edits it.

use std::sync::Once;

use serde_json::json;
use testkit::proxy::Verdict;

use crate::harness::*;

fn archived(number: usize) -> String {
    format!("Archive/Note {number}.md")
}

#[test]
fn an_edit_follows_a_move_whichever_device_syncs_first() {
    for mover_is_first in [true, false] {
        let world = World::new();
        let (a, b) = world.pair();
        a.write_noise("Photo.png", 5_000, 1);
        sync_in_turn([&a, &b]);
        let mut expected = a.paths();

        let moves = [(note(1), archived(1)), (note(2), "Renamed.md".into()), (note(3), archived(3))];
        for (from, to) in moves.iter().chain([&("Photo.png".into(), "Archive/Photo.png".into())]) {
            a.rename(from, to);
            *expected.iter_mut().find(|path| *path == from).unwrap() = to.clone();
        }
        a.replace("Renamed.md", "first", "from a");
        a.replace(&archived(3), "first", "from a");
        (1..=3).for_each(|number| b.append(&note(number), "from b\n"));
        b.write_noise("Photo.png", 6_000, 2);
        let photo = b.bytes("Photo.png");
        sync_in_turn(if mover_is_first { [&a, &b, &a] } else { [&b, &a, &b] });

        expected.sort();
        assert_eq!(a.paths(), expected);
        assert_eq!(a.text(&archived(1)), note_text(1) + "from b\n");
        assert_eq!(a.text("Renamed.md"), note_text(2).replace("first", "from a") + "from b\n");
        assert_eq!(a.text(&archived(3)), note_text(3).replace("first", "from a") + "from b\n");
        assert_eq!(a.bytes("Archive/Photo.png"), photo);
        assert_in_step(&a, &b);
        assert_settled([&a, &b]);
    }
}

#[test]
fn an_edit_follows_two_moves_and_an_official_peers_move() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    for (from, to) in [(note(1), "Between.md".to_owned()), ("Between.md".to_owned(), archived(1))] {
        a.rename(&from, &to);
        a.sync();
    }
    let mut old = world.metadata(&note(2));
    let mut new = old.clone();
    (new["_id"], new["path"], old["deleted"]) =
        (json!(archived(2).to_lowercase()), json!(archived(2)), json!(true));
    new.as_object_mut().unwrap().remove("_rev");
    [new, old].into_iter().for_each(|doc| world.put(doc));

    (1..=2).for_each(|number| b.append(&note(number), "from b\n"));
    sync_in_turn([&b, &a]);
    assert!((1..=2).all(|number| a.text(&archived(number)) == note_text(number) + "from b\n"));
    assert_eq!(a.paths().len(), NOTES);
    assert_in_step(&a, &b);
}

#[test]
fn a_note_from_the_same_template_is_no_move() {
    let world = World::new();
    let (a, b) = world.pair();
    for name in ["Monday.md", "Tuesday.md"] {
        a.write(name, "# Today\n");
        a.touch(name, -24);
    }
    sync_in_turn([&a, &b]);
    a.remove("Monday.md");
    a.write("Wednesday.md", "# Today\n");
    b.append("Monday.md", "from b\n");
    sync_in_turn([&a, &b, &a]);
    let texts = ["Monday.md", "Tuesday.md", "Wednesday.md"].map(|name| a.text(name));
    assert_eq!(texts, ["# Today\nfrom b\n", "# Today\n", "# Today\n"]);
    assert_in_step(&a, &b);
}

#[test]
fn both_stay_and_are_reported_if_the_new_place_is_unclear_or_the_edit_does_not_fit() {
    let world = World::new();
    let (a, b) = world.pair();
    a.remove(&note(1));
    ["One/Note 1.md", "Two/Note 1.md"].iter().for_each(|copy| a.write(copy, note_text(1)));
    a.rename(&note(2), &archived(2));
    a.replace(&archived(2), "first", "from a");
    (1..=2).for_each(|number| b.replace(&note(number), "first", "from b"));
    a.sync();
    for device in [&b, &a] {
        device.run(&["sync", "--json"]).reports(&[(&note(1), "conflict"), (&note(2), "conflict")]);
        assert!(
            (1..=2).all(|number| device.text(&note(number)) == note_text(number).replace("first", "from b"))
        );
        assert_eq!(device.text("One/Note 1.md"), note_text(1));
        assert_eq!(device.text(&archived(2)), note_text(2).replace("first", "from a"));
    }
    // Either deleting the old path or keeping it ends the conflict.
    b.remove(&note(1));
    b.run(&["resolve", &note(2), "--mine"]).succeeds();
    sync_in_turn([&b, &a]);
    assert!(!a.has(&note(1)) && a.has(&note(2)));
    assert_in_step(&a, &b);
}

#[test]
fn an_edit_never_lands_in_another_note_that_has_taken_the_name_or_looks_alike() {
    let world = World::new();
    let (a, b) = world.pair();
    let template = "# Tasks\n\n- [ ] gym\n- [ ] read\n";
    let names = ["One/index.md", "Today.md", "x.md", "y.md"];
    names.iter().for_each(|name| a.write(name, template));
    a.touch("One/index.md", -24);
    ["x.md", "y.md"].iter().for_each(|name| a.append(name, &format!("- {name}\n")));
    sync_in_turn([&a, &b]);

    a.remove("One/index.md");
    a.write("Two/index.md", template);
    a.rename("Today.md", "Monday.md");
    a.write("Today.md", template);
    [("x.md", "swap"), ("y.md", "x.md"), ("swap", "y.md")].iter().for_each(|(from, to)| a.rename(from, to));
    let mut expected = a.contents();
    names[..3].iter().for_each(|name| b.replace(name, "[ ] gym", "[x] gym"));
    a.sync();
    for device in [&b, &a] {
        device.run(&["sync", "--json"]).reports(&[0, 1, 2].map(|index| (names[index], "conflict")));
    }
    expected.insert(names[0].to_owned(), b.contents()[names[0]]);
    assert_eq!(a.contents(), expected);
    assert!(names[..3].iter().all(|name| b.text(name).contains("[x] gym")));
}

#[test]
fn a_hidden_file_that_has_taken_a_name_is_refused_like_any_other() {
    let world = World::new();
    let a = world.founder(&["--hidden", "--set", "expose-hidden-names=true"]);
    a.write(".obsidian/today.md", "template\n");
    a.sync();
    a.run(&["config", "expose-hidden-names", "false"]).succeeds();

    a.rename(".obsidian/today.md", "Monday.md");
    a.write(".obsidian/today.md", "template\n");
    a.run(&["sync", "--json"]).reports(&[(".obsidian/today.md", "name_would_show")]);
}

#[test]
fn a_fetch_keeps_a_move_that_was_not_sent_yet() {
    let world = World::new();
    let (a, b) = world.pair();
    a.rename(&note(1), &archived(1));
    let expected = a.contents();
    a.run(&["fetch"]).succeeds();
    b.sync();
    assert!(a.contents() == expected && b.contents() == expected);
}

#[test]
fn an_edit_follows_a_file_that_moves_again_while_its_first_move_is_being_sent() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    // This file is read first, and is too large to be read to its end before its first chunks are looked up.
    a.write_noise("A film.mp4", 12_000_000, 1);
    let (mover, once) = (a.clone(), Once::new());
    world.proxy.set_rule(move |request| {
        if String::from_utf8_lossy(request.body()).contains("\"h:") {
            once.call_once(|| mover.rename("Between.md", &archived(1)));
        }
        Verdict::Forward
    });
    a.rename(&note(1), "Between.md");
    b.append(&note(1), "from b\n");
    let sent = a.run(&["sync", "--json"]).succeeds().actions();
    assert_eq!(
        Vec::from_iter(sent.into_iter().map(|(path, _)| path)),
        ["A film.mp4".into(), archived(1), note(1)]
    );
    sync_in_turn([&b, &a]);

    assert_eq!(a.text(&archived(1)), note_text(1) + "from b\n");
    assert_eq!(a.paths().len(), NOTES + 1);
    assert_in_step(&a, &b);
}
