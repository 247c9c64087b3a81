//! Changing the passphrase, replacing the database, and what a server can do without the key.

mod forgery;
mod interruptions;
mod mending;
mod rebuild;
mod rekey;

use std::collections::BTreeMap;

use crate::harness::*;

const NEW: &str = "a new and longer passphrase";

/// The device that made an encrypted database from three notes.
fn small_founder(world: &World, options: &[&str]) -> Device {
    let a = world.device("a");
    (0..3).for_each(|number| a.write(&note(number), note_text(number)));
    a.join("init", options).succeeds();
    a
}

/// The same folder, with only its stored secrets.
fn stored(device: &Device) -> Device {
    device.clone().without("LIVESYNC_PASSPHRASE")
}

fn knowing(device: &Device, passphrase: &str) -> Device {
    device.clone().with("LIVESYNC_PASSPHRASE", passphrase)
}

#[track_caller]
fn rekey(device: &Device) -> Run {
    let run = device.clone().with("LIVESYNC_NEW_PASSPHRASE", NEW).run(&["rekey", "--yes"]);
    assert!(!run.all().contains(NEW), "{run}");
    run
}

fn texts(device: &Device) -> BTreeMap<String, String> {
    device.paths().into_iter().map(|path| (path.clone(), device.text(&path))).collect()
}
