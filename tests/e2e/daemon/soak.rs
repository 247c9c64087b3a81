//! Three daemons under random edits and kills. `cargo xtask e2e --soak 600` makes it a long one.

use std::io::Write;
use std::time::{Duration, Instant};

use super::*;

const FILES_EACH: usize = 10;

#[test]
fn three_daemons_under_random_edits_and_kills_end_identical() {
    let (span, seed) = (Duration::from_secs(amount("SOAK_SECONDS", 5)), amount("SEED", fastrand::u64(..)));
    println!("LIVESYNC_E2E_SEED={seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let world = World::new();
    let devices = [world.founder(&[]), world.member("b"), world.member("c")];
    // The first is never killed, so that a leak would show in it.
    let mut daemons = Vec::from(devices.each_ref().map(Daemon::in_step));

    let (start, mut lines, mut halfway) = (Instant::now(), Vec::new(), None);
    while start.elapsed() < span {
        let index = rng.usize(..devices.len());
        let (device, scratch) = (&devices[index], format!("Scratch {index}/{}.png", rng.usize(..5)));
        match rng.u8(..40) {
            0 if index > 0 => {
                drop(daemons.remove(index));
                daemons.insert(index, Daemon::start(device, &[]));
            }
            1..4 if device.has(&scratch) => device.remove(&scratch),
            1..8 => device.write_noise(&scratch, rng.usize(..200_000), rng.u64(..)),
            _ => {
                // Each device has notes of its own, so that every line must survive without a person's help.
                let (path, line) =
                    (note(index * FILES_EACH + rng.usize(..FILES_EACH)), format!("Line {}.\n", lines.len()));
                File::options()
                    .append(true)
                    .open(device.path(&path))
                    .unwrap()
                    .write_all(line.as_bytes())
                    .unwrap();
                lines.push((path, line));
            }
        }
        if start.elapsed() > span / 2 {
            halfway.get_or_insert_with(|| resident_mb(&daemons[0]));
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..100)));
    }

    daemons.iter().for_each(|daemon| daemon.await_event("event", "online"));
    eventually("the folders are identical", || {
        devices.iter().all(|device| device.contents() == devices[0].contents())
    });
    assert!(lines.iter().all(|(path, line)| devices[0].text(path).matches(line).count() == 1));
    devices.iter().for_each(Device::sync);
    let (before, after) = (halfway.unwrap_or(u64::MAX / 2), resident_mb(&daemons[0]));
    println!("{} lines; {before} MB halfway, and {after} MB at the end", lines.len());
    assert!(after <= before + 10, "memory grew from {before} MB to {after} MB");
}

fn resident_mb(daemon: &Daemon) -> u64 {
    let pid = sysinfo::Pid::from_u32(daemon.process.0.id());
    let mut system = sysinfo::System::new();
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid]), true);
    system.process(pid).unwrap().memory() >> 20
}
