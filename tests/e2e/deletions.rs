//! A folder that has gone is not a wish to delete the notes.

use std::fs;

use crate::harness::*;

const MANY: usize = 60;

#[track_caller]
pub fn assert_held(device: &Device, count: usize, cause: &str) {
    let problems = device.run(&["sync", "--json"]).exits(ATTENTION).problems();
    assert_eq!(problems.len(), count);
    assert!(problems.iter().all(|problem| problem.1 == cause), "{problems:?}");
}

#[test]
fn an_unmounted_vault_stops_the_sync_until_it_is_back() {
    let world = World::new();
    let (a, b) = world.pair();
    fs::rename(&a.root, world.path("away")).unwrap();
    world.assert_no_writes(|| {
        assert_ne!(a.run(&["sync"]).code, Some(0));
        fs::create_dir(&a.root).unwrap();
        assert_ne!(a.run(&["sync"]).says("vault").code, Some(0));
    });
    fs::remove_dir(&a.root).unwrap();
    fs::rename(world.path("away"), &a.root).unwrap();
    assert_settled([&a, &b]);
}

#[test]
fn an_emptied_vault_deletes_nothing_and_resumes_when_the_files_are_back() {
    let world = World::new();
    let (a, b) = world.pair();
    (0..NOTES).for_each(|number| a.remove(&note(number)));
    assert_held(&a, NOTES, "deletion_held");
    b.assert_settled();
    (0..NOTES).for_each(|number| a.write(&note(number), note_text(number)));
    assert_settled([&a, &b]);
}

#[test]
fn a_mass_deletion_needs_consent_on_each_device_while_the_rest_syncs() {
    let world = World::new();
    let (a, b) = world.pair();
    (0..MANY).for_each(|number| a.remove(&note(number)));
    a.write("New.md", "new\n");
    assert_held(&a, MANY, "deletion_held");
    a.run(&["status"]).exits(ATTENTION).says("held");
    b.sync();
    assert_eq!(b.paths().len(), NOTES + 1);

    a.run(&["sync", "--allow-deletions"]).succeeds();
    assert_held(&b, MANY, "removal_held");
    assert_eq!(b.paths().len(), NOTES + 1);
    b.run(&["sync", "--allow-deletions"]).succeeds();
    assert_in_step(&a, &b);
    assert!(b.trash_holds(note_text(0)));
}

#[test]
fn restore_undoes_held_deletions_in_both_directions() {
    let world = World::new();
    let (a, b) = world.pair();
    (0..MANY).for_each(|number| a.remove(&note(number)));
    assert_held(&a, MANY, "deletion_held");
    a.run(&["restore"]).succeeds();
    assert_in_step(&a, &b);

    (0..MANY).for_each(|number| a.remove(&note(number)));
    a.run(&["sync", "--allow-deletions"]).succeeds();
    assert_held(&b, MANY, "removal_held");
    b.run(&["restore"]).succeeds();
    sync_in_turn([&b, &a]);
    assert_eq!(a.paths().len(), NOTES);
    assert_in_step(&a, &b);
}

#[test]
fn deleting_all_of_a_tiny_vault_is_held() {
    let world = World::new();
    let a = world.device("a");
    (0..3).for_each(|number| a.write(&note(number), note_text(number)));
    a.join("init", &[]).succeeds();
    (0..3).for_each(|number| a.remove(&note(number)));
    assert_held(&a, 3, "deletion_held");
}

#[test]
fn a_renamed_folder_arrives_without_its_chunks_and_leaves_nothing_behind() {
    let world = World::new();
    let (a, b) = world.pair();
    (0..500).for_each(|number| a.write(&format!("Old/Deep/{number}.md"), note_text(NOTES + number)));
    sync_in_turn([&a, &b]);
    a.rename("Old", "New");
    let writes = world.writes_during(|| a.sync());
    assert!(!writes.is_empty() && !writes.iter().any(|write| write.contains(r#""_id":"h:"#)));
    b.sync();
    assert_in_step(&a, &b);
    assert!(!b.has("Old"));
}
