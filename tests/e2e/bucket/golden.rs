//! Buckets that the official CLI wrote.

use super::*;

fn check(name: &str) {
    let (world, golden) = (World::on_bucket(), Golden::bucket(name));
    let device = world.device("a").via(golden.load_objects(&world)).without("LIVESYNC_PASSPHRASE");
    let (before, problems) = (packs(&world), golden.problems());
    let assert_problems =
        |run: Run| if problems.is_empty() { run.succeeds() } else { run.reports(&problems) };
    assert_problems(device.join("clone", &["--json"]));
    assert_eq!(device.paths(), Vec::from_iter(golden.files().into_keys()));
    golden.assert_files(&device);
    assert_eq!(assert_problems(device.run(&["sync", "--json"])).actions(), []);
    assert_eq!(packs(&world), before, "cloning stored a pack");

    for (path, file) in golden.files() {
        let others = ["history", "conflicts"].into_iter().filter_map(|list| file[list].as_array()).flatten();
        for other in others {
            let read = device.run(&["cat", path, "--rev", other["rev"].as_str().unwrap()]).succeeds();
            assert_eq!(Golden::sha256(&read.stdout), other["sha256"], "{path}");
        }
    }

    device.append("History.md", "more\n");
    assert_problems(device.run(&["sync", "--json"]));
    let other = world.device("b").via(&device.remote).without("LIVESYNC_PASSPHRASE");
    assert_problems(other.join("clone", &["--json"]));
    assert_in_step(&device, &other);
}

#[test]
fn plain() {
    check("plain");
}

#[test]
fn e2ee_obfuscated() {
    check("e2ee-obfuscated");
}

#[test]
fn two_devices() {
    check("two-devices");
}

#[test]
fn legacy_v1() {
    check("legacy-v1");
}
