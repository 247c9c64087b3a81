//! The quick run. `cargo xtask sim` plays many more seeds.

#[test]
fn devices_converge_and_lose_nothing() {
    // The last two need a device to revive chunks of content that it never has to download.
    for seed in (0..60).chain([2_268, 4_976]) {
        assert_eq!(simulator::run(seed).verdict, Ok(()), "replay it with `cargo xtask sim --seed {seed}`");
    }
}

#[test]
fn a_seed_replays_step_for_step() {
    for seed in 100..105 {
        assert_eq!(simulator::run(seed).trace, simulator::run(seed).trace);
    }
}
