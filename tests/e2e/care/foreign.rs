//! Documents that another tool wrote, by other rules than LiveSync's.

use super::*;

const CAFE: &str = "Café ✅ done\n";

/// Stores a note as another tool would, with a chunk id of its own choice.
fn store_note(world: &World, id: &str, path: &str, text: &str, size: usize) {
    let chunk = format!("h:of-{id}");
    world.put(json!({ "_id": chunk, "type": "leaf", "data": text }));
    world.put(json!({ "_id": id, "path": path, "type": "plain", "children": [chunk], "size": size, "ctime": 1, "mtime": 1 }));
}

#[test]
fn row_82_a_size_that_counts_characters_is_accepted() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    store_note(&world, "cafe.md", "cafe.md", CAFE, 12);
    b.write("cafe.md", CAFE);
    let before = world.documents();
    sync_in_turn([&a, &b]);
    assert!(world.documents() == before);
    assert_eq!(a.text("cafe.md"), CAFE);
    a.run(&["verify"]).succeeds();

    a.replace("cafe.md", "Café", "Tea");
    b.append("cafe.md", "more\n");
    sync_in_turn([&a, &b, &a]);
    assert_eq!(a.text("cafe.md"), "Tea ✅ done\nmore\n");
    assert_in_step(&a, &b);
}

#[test]
fn row_82_a_twin_whose_id_keeps_its_case_becomes_a_conflict() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    save(&a, "plan.md", "ours\n");
    b.sync();
    store_note(&world, "Plan.md", "Plan.md", "theirs\n", 7);
    a.run(&["sync"]).exits(ATTENTION).says("`livesync repair`");
    a.run(&["repair"]).succeeds();
    assert!(!is_live(&world, "Plan.md"));
    b.run(&["sync", "--json"]).reports(&[("plan.md", "conflict")]);
    a.run(&["conflicts"]).says("theirs");
    assert_eq!([&a, &b].map(|device| device.text("plan.md")), ["ours\n"; 2]);

    a.run(&["resolve", "plan.md", "--both"]).succeeds();
    sync_in_turn([&a, &b]);
    let plans = a.paths().into_iter().filter(|path| path.to_lowercase().starts_with("plan"));
    assert_eq!(plans.map(|path| a.text(&path)).collect::<Vec<_>>(), ["theirs\n", "ours\n"]);
    assert_in_step(&a, &b);
}

#[test]
fn row_82_a_blocked_text_is_shown_and_accepted_as_the_hint_says() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    store_note(&world, "odd.md", "Odd.md", CAFE, 40);
    store_note(&world, "other.md", "Other.md", CAFE, 40);
    let hint = a.run(&["sync"]).exits(ATTENTION);
    hint.says("`livesync cat --unchecked PATH`").says("`livesync repair --accept PATH`");
    assert_eq!(a.run(&["cat", "--unchecked", "Odd.md"]).succeeds().text(), CAFE);
    a.run(&["cat", "Odd.md"]).exits(FAILED);

    a.run(&["repair", "--accept", "absent.md"]).exits(FAILED).says("no file absent.md");
    a.run(&["repair", "--accept", "Odd.md"]).exits(ATTENTION).says("repaired: Odd.md");
    b.run(&["sync", "--json"]).reports(&[("Other.md", "damaged")]);
    assert_eq!([&a, &b].map(|device| device.text("Odd.md")), [CAFE; 2]);
    assert_eq!(world.metadata("Odd.md")["size"], CAFE.len());
}

#[test]
fn accepting_a_damaged_text_does_not_cost_another_device_the_true_one() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    save(&a, "draft.md", "the true text\n");
    alter(&world, &chunks_of(&world, "draft.md")[0], "data", "cut short".into());
    b.run(&["repair", "--accept", "draft.md"]).succeeds();
    a.run(&["sync"]).succeeds().says("trash/kept");
    assert_eq!(a.text("draft.md"), "cut short");
    assert!(a.trash_holds("the true text\n"));
    assert_in_step(&a, &b);
}

#[test]
fn accepting_changes_nothing_on_a_device_that_can_repair() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    save(&a, "draft.md", "the true text\n");
    alter(&world, &chunks_of(&world, "draft.md")[0], "data", "cut short".into());
    a.run(&["repair", "--accept", "draft.md"]).succeeds();
    b.sync();
    assert_eq!(b.text("draft.md"), "the true text\n");
    assert_in_step(&a, &b);
}

#[test]
fn an_accepted_document_with_the_wrong_id_is_a_side_of_a_conflict() {
    let world = World::new();
    let a = world.founder(&["--no-encryption"]);
    store_note(&world, "elsewhere", &note(1), "theirs\n", 7);
    a.run(&["repair"]).exits(ATTENTION).says("--accept");
    a.run(&["repair", "--accept", &note(1)]).succeeds();
    a.run(&["sync", "--json"]).reports(&[(&note(1), "conflict")]);
    assert_eq!((a.text(&note(1)), is_live(&world, "elsewhere")), (note_text(1), false));
}

#[test]
fn a_short_note_that_was_read_while_altered_gives_way_to_the_true_one() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    save(&a, "t.md", "pay 100\n");
    alter(&world, &chunks_of(&world, "t.md")[0], "data", "pay 900\n".into());
    b.sync();
    a.run(&["verify", "--json"]).reports(&[("t.md", "damaged")]);
    a.run(&["repair"]).succeeds();
    b.run(&["verify", "--json"]).reports(&[("t.md", "decayed")]);
    b.run(&["repair"]).succeeds();
    sync_in_turn([&a, &b]);
    assert_eq!(b.text("t.md"), "pay 100\n");
    assert!(b.trash_holds("pay 900\n"));
    assert_in_step(&a, &b);
}
