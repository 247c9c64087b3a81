//! What the operating system does not tell a watcher.

use super::*;

#[test]
fn a_renamed_folder_is_still_watched() {
    let world = World::new();
    let (a, b) = world.pair();
    let _daemons = [&a, &b].map(Daemon::in_step);
    a.write("New/Deep/Note.md", "new\n");
    await_arrival(&a, &b, "New/Deep/Note.md");
    a.rename("New", "Renamed");
    await_arrival(&a, &b, "New/Deep/Note.md");
    await_arrival(&a, &b, "Renamed/Deep/Note.md");
    a.write("Renamed/Deep/Note.md", "edited\n");
    await_arrival(&a, &b, "Renamed/Deep/Note.md");
    fs::rename(a.path("Renamed"), world.path("outside")).unwrap();
    await_arrival(&a, &b, "Renamed/Deep/Note.md");
}

#[cfg(target_os = "linux")]
#[test]
fn a_folder_that_was_made_while_events_were_lost_is_watched() {
    let world = World::new();
    let (a, b) = world.pair();
    let daemons = [&a, &b].map(Daemon::in_step);
    let room = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    daemons[0].send("STOP");
    // An overflow in a watch's first second is put down to its own walk.
    std::thread::sleep(std::time::Duration::from_secs(1));
    // Each opening is an event, unless it repeats the one before.
    (0..=room.trim().parse().unwrap()).for_each(|count: usize| drop(a.bytes(&note(count % 2))));
    a.write("Unseen/Note.md", "found by the scan\n");
    daemons[0].send("CONT");
    await_arrival(&a, &b, "Unseen/Note.md");
    a.write("Unseen/Note.md", "found by the watcher\n");
    await_arrival(&a, &b, "Unseen/Note.md");
}
