//! A database, the devices that share it, and what they print.

mod device;
mod golden;
mod run;
mod server;
mod world;

pub use device::Device;
pub use golden::Golden;
pub use run::Run;
pub use world::{NOTES, PASSPHRASE, World, is_write, note, note_text};

/// Exit codes.
pub const FAILED: i32 = 1;
pub const USAGE: i32 = 2;
pub const ATTENTION: i32 = 3;
pub const REFUSED: i32 = 4;

/// An amount that an option of `cargo xtask e2e` can change.
pub fn amount(name: &str, default: u64) -> u64 {
    std::env::var(format!("LIVESYNC_E2E_{name}")).map_or(default, |amount| amount.parse().unwrap())
}

#[track_caller]
pub fn eventually(condition: &str, holds: impl FnMut() -> bool) {
    testkit::wait_until(condition, holds).unwrap();
}

#[track_caller]
pub fn assert_in_step(one: &Device, other: &Device) {
    assert_eq!(testkit::vault::differences(&one.root, &other.root), [""; 0], "the folders differ");
}

#[track_caller]
pub fn sync_in_turn<const N: usize>(devices: [&Device; N]) {
    for device in devices {
        device.sync();
    }
}

#[track_caller]
pub fn assert_settled<const N: usize>(devices: [&Device; N]) {
    for device in devices {
        device.assert_settled();
    }
}
