//! The form of a pack.
#![cfg(test)]

use datastructure::ChunkId;
use journal::pack::{self, Damage, Record};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn readings(line: &str) -> (String, Option<String>) {
    match pack::records(&pack::deflate([line])).ok().and_then(|mut records| records.readable.pop()) {
        Some(Record::Chunk { data, literal, .. }) => (data, literal),
        _ => panic!("{line:?} is no chunk"),
    }
}

#[test]
fn chunks_are_written_as_official_peers_write_them() {
    let line = |data| pack::chunk_line(&ChunkId::new("h:1"), data);
    assert_eq!(line(r"one \n line"), "~h:1\u{1F}one \\n line\n");
    assert_eq!(line("a\\b\r\n"), "~h:1\u{1F}\\fa\\\\b\\r\\n\n");
}

#[test]
fn a_line_that_may_be_escaped_has_both_readings() {
    assert_eq!(readings("~h:1\u{1F}\\frac{1}{2}\n"), (r"\frac{1}{2}".into(), None));
    assert_eq!(readings("~h:1\u{1F}\\frac{\\nu}\n"), ("rac{\nu}".into(), Some(r"\frac{\nu}".into())));
    assert_eq!(readings("~h:1\u{1F}a\u{1F}b\n"), ("a\u{1F}b".into(), None));
}

#[test]
fn a_chunk_in_json_may_have_an_empty_revision_as_current_peers_write_it() {
    let line = r#"{"_id":"h:1","_rev":"","type":"leaf","data":"\\frac"}"#;
    assert_eq!(readings(&format!("{line}\n")), (r"\frac".into(), None));
}

#[test]
fn a_pack_that_is_cut_anywhere_is_truncated() {
    let whole = pack::deflate(["~h:1\u{1F}one\n", "~h:2\u{1F}two\n"]);
    for length in 0..whole.len() {
        assert_eq!(pack::records(&whole[..length]).err(), Some(Damage::Truncated), "{length}");
    }
    assert_eq!(pack::records(&pack::deflate([])).map(|records| records.readable.len()), Ok(0));
}

#[test]
fn a_bomb_of_bytes_or_of_records_is_refused() {
    let line = "x".repeat(1 << 20);
    assert_eq!(pack::records(&pack::deflate([line.as_str(); 65])).err(), Some(Damage::TooLarge));
    assert_eq!(
        pack::records(&pack::deflate(["\n".repeat(1_000_001).as_str()])).err(),
        Some(Damage::TooLarge)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_piece_comes_back_at_the_first_reading(parts in prop::collection::vec(0..9_usize, 0..6)) {
        let piece: String = parts.iter().map(|&part| ["\\f", "\\", "n", "r", "\n", "\r", "\u{1F}", "~", "é"][part]).collect();
        prop_assert_eq!(readings(&pack::chunk_line(&ChunkId::new("h:1"), &piece)).0, piece);
    }

    #[test]
    fn no_bytes_cause_a_panic(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
        prop_assert!(pack::records(&bytes).is_err());
    }
}
