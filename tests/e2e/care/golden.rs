//! Databases that official peers wrote survive a backup and a collection.

use super::*;

crate::for_each_golden_remote!(check);

fn check(golden: &Golden) {
    let (world, restored) = (World::new(), World::new());
    golden.load(&world);
    let device = golden.clone_from(&world, "a", "on-demand");
    let backup = back_up(&world, &device);

    let folder = golden.device(&world, "folder");
    let mut restore = vec!["restore-backup", &backup, folder.root.to_str().unwrap()];
    restore.extend(golden.has_unencrypted_notes().then_some("--accept-unencrypted"));
    folder.run(&restore).exits(folder_exit(golden));
    golden.assert_files(&folder);
    let copies = folder.paths().into_iter().filter(|path| !golden.files().contains_key(path.as_str()));
    let mut copies: Vec<_> = copies.map(|path| Golden::sha256(&folder.bytes(&path))).collect();
    let mut sides: Vec<_> =
        losing_sides(golden).iter().map(|(_, side)| side["sha256"].as_str().unwrap()).collect();
    copies.sort();
    sides.sort_unstable();
    assert_eq!(copies, sides);

    restored
        .device("empty")
        .without("LIVESYNC_PASSPHRASE")
        .run(&["restore-backup", &backup, &restored.url()])
        .succeeds();
    assert!(restored.documents() == world.documents());
    let full = golden.clone_from(&restored, "b", "all");
    assert_beyond_the_folder(golden, &full);

    for (world, collector) in [(&world, &device), (&restored, &full)] {
        assert_ne!(collector.run(&["gc", "--yes", "--json"]).succeeds().json()["collected"], 0);
        assert_beyond_the_folder(golden, &golden.clone_from(world, "c", "on-demand"));
    }
}

fn folder_exit(golden: &Golden) -> i32 {
    if golden.problems().iter().all(|(_, cause)| *cause == "conflict") { 0 } else { ATTENTION }
}

fn losing_sides(golden: &Golden) -> Vec<(&str, &Value)> {
    let files = golden.files().into_iter();
    files
        .flat_map(|(path, file)| {
            file["conflicts"].as_array().into_iter().flatten().map(move |side| (path, side))
        })
        .collect()
}

/// The losing sides of conflicts, and the plug-in's customisation documents.
#[track_caller]
fn assert_beyond_the_folder(golden: &Golden, device: &Device) {
    let customisation = golden.expected["customisation"].as_object().into_iter().flatten();
    for (path, version) in
        losing_sides(golden).into_iter().chain(customisation.map(|(path, file)| (&**path, file)))
    {
        let read = device.run(&["cat", path, "--rev", version["rev"].as_str().unwrap()]).succeeds();
        assert_eq!(Golden::sha256(&read.stdout), version["sha256"], "{path}");
    }
}
