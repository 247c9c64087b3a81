//! The check of the devices that comes before a collection.

use super::*;

const MILESTONE: &str = "_local/obsydian_livesync_milestone";

fn with_garbage(world: &World) -> Device {
    let a = world.founder(&["--no-encryption"]);
    world.put(json!({ "_id": "h:orphan", "type": "leaf", "data": "named by nothing" }));
    a
}

fn edit_milestone(world: &World, edit: impl FnOnce(&mut Value)) {
    let mut milestone = world.get(MILESTONE);
    edit(&mut milestone);
    world.put(milestone);
}

#[track_caller]
fn assert_warns_and_asks(world: &World, device: &Device, warning: &str) {
    device.run(&["gc"]).exits(REFUSED).says(warning).says("--yes");
    device.run(&["gc", "--if-devices-agree"]).exits(REFUSED).says(warning);
    assert!(is_live(world, "h:orphan"));
    device.run(&["gc", "--yes", "--no-compact"]).succeeds().says(warning);
    assert!(!is_live(world, "h:orphan"));
}

#[test]
fn a_device_that_is_behind_is_a_warning() {
    let world = World::new();
    let a = with_garbage(&world);
    world.member("b");
    save(&a, "new.md", "unseen by the other");
    assert_warns_and_asks(&world, &a, "changes ago");
}

#[test]
fn an_accepted_device_without_an_entry_is_a_warning() {
    let world = World::new();
    let a = with_garbage(&world);
    edit_milestone(&world, |milestone| {
        milestone["accepted_nodes"].as_array_mut().unwrap().push("phone".into())
    });
    assert_warns_and_asks(&world, &a, "phone has never recorded");
}

#[test]
fn a_retired_device_can_be_forgotten_and_is_listed_again_if_it_returns() {
    let world = World::new();
    let (a, b) = (with_garbage(&world), world.device("b"));
    b.join("clone", &["--set", "device-name=Old Phone"]).succeeds();
    let preferred = world.get(MILESTONE)["tweak_values"]["PREFERRED"].clone();
    save(&a, "new.md", "unseen by the other");
    a.run(&["gc", "--if-devices-agree"]).exits(REFUSED).says("Old Phone").says("devices --forget");

    let listed = a.run(&["devices", "--forget", "old phone ", "--json"]).succeeds().json();
    assert_eq!(listed["devices"].as_array().unwrap().len(), 1);
    let (own, milestone) = (listed["devices"][0]["node"].as_str().unwrap(), world.get(MILESTONE));
    assert_eq!(milestone["accepted_nodes"], json!([own]));
    for (entries, count) in [("node_info", 1), ("node_chunk_info", 1), ("tweak_values", 2)] {
        assert_eq!(milestone[entries].as_object().unwrap().len(), count);
    }
    assert_eq!(milestone["tweak_values"]["PREFERRED"], preferred);
    a.run(&["gc", "--if-devices-agree", "--no-compact"]).succeeds();

    b.write("late.md", "written in retirement");
    sync_in_turn([&b, &a]);
    assert_in_step(&a, &b);
    a.run(&["devices"]).succeeds().says("Old Phone");
}

#[test]
fn only_one_other_device_is_ever_forgotten() {
    let world = World::new();
    let a = with_garbage(&world);
    let own = a.run(&["devices", "--json"]).json()["devices"][0]["node"].as_str().unwrap().to_owned();
    edit_milestone(&world, |milestone| {
        for node in ["first", "second"] {
            milestone["node_info"][node] = json!({ "device_name": "phone", "progress": "soon" });
        }
    });
    world.assert_no_writes(|| {
        a.run(&["devices", "--forget", "phone"]).exits(USAGE).says("first, second");
        a.run(&["devices", "--forget", &own]).exits(USAGE).says("is this device");
        a.run(&["devices", "--forget", "PREFERRED"]).exits(FAILED).says("no device");
    });
    a.run(&["devices", "--forget", "first"]).succeeds();
    a.run(&["gc", "--yes"]).exits(REFUSED).says("second").says("devices --forget");
    a.run(&["devices", "--forget", "phone"]).succeeds();
    a.run(&["gc", "--yes", "--no-compact"]).succeeds();
}

#[test]
fn devices_in_step_allow_a_run_on_a_schedule() {
    let world = World::new();
    let a = with_garbage(&world);
    let b = world.member("b");
    for _ in 0..2 {
        sync_in_turn([&a, &b]);
        a.run(&["gc", "--if-devices-agree", "--no-compact"]).succeeds();
    }
    assert!(!is_live(&world, "h:orphan"));
}

#[test]
fn no_entries_or_unparseable_progress_stop_it_despite_yes() {
    let world = World::new();
    let a = with_garbage(&world);
    edit_milestone(&world, |milestone| milestone["node_info"]["phone"] = json!({ "progress": "soon" }));
    a.run(&["gc", "--yes"]).exits(REFUSED).says("phone");
    edit_milestone(&world, |milestone| milestone["node_info"] = json!({}));
    a.run(&["gc", "--yes"]).exits(REFUSED).says("no device has recorded");
    assert!(is_live(&world, "h:orphan"));
}

#[test]
fn a_folder_that_only_pulls_may_plan_but_not_collect() {
    let world = World::new();
    with_garbage(&world);
    let mirror = world.device("mirror");
    mirror.join("clone", &["--pull-only"]).succeeds();
    world.assert_no_writes(|| {
        mirror.run(&["gc", "--dry-run"]).succeeds();
        mirror.run(&["gc", "--yes"]).exits(REFUSED);
    });
}
