//! The quick run. `cargo xtask sim` plays many more seeds.

#[test]
fn devices_converge_on_what_their_users_meant() {
    for seed in 0..60 {
        assert_eq!(simulator::run(seed).verdict, Ok(()), "replay it with `cargo xtask sim --seed {seed}`");
    }
}

#[test]
fn a_seed_replays_step_for_step() {
    for seed in 100..105 {
        assert_eq!(simulator::run(seed).trace, simulator::run(seed).trace);
    }
    for seed in 0..2 {
        assert_eq!(simulator::run_among_peers(seed).trace, simulator::run_among_peers(seed).trace);
    }
}

#[test]
fn devices_converge_on_a_bucket_and_a_cursor_misses_no_pack() {
    // In the last seed two devices copy one pack at once, while a third stores another out of order.
    for seed in (0..10).chain([4827]) {
        let hint = format!("replay it with `cargo xtask sim --bucket --seed {seed}`");
        assert_eq!(simulator::run_on_bucket(seed).verdict, Ok(()), "{hint}");
    }
}

#[test]
fn peers_converge() {
    for seed in 0..6 {
        let hint = format!("replay it with `cargo xtask sim --peers --seed {seed}`");
        assert_eq!(simulator::run_among_peers(seed).verdict, Ok(()), "{hint}");
    }
}
