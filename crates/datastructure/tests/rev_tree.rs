//! Revision trees behave as CouchDB's do under `new_edits: false`.

use datastructure::{History, RevTree, limits};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

/// `"3 c b"` is revision `3-c` with parent `2-b`. A trailing `!` makes it a tombstone.
fn write(tree: &mut RevTree<String>, revision: &str) -> bool {
    let mut words = revision.trim_end_matches('!').split(' ');
    let start: u64 = words.next().and_then(|word| word.parse().ok()).expect("a generation");
    let history =
        serde_json::from_value(json!({"start": start, "ids": Vec::from_iter(words)})).expect("a history");
    tree.insert(&history, revision.ends_with('!'), Some(revision.to_owned()))
}

#[track_caller]
fn check(revisions: &[&str], leaves: &[&str]) -> RevTree<String> {
    let mut tree = RevTree::default();
    revisions.iter().for_each(|revision| _ = write(&mut tree, revision));
    let found = tree
        .leaves()
        .into_iter()
        .map(|leaf| format!("{}{}", leaf.rev, if leaf.tombstone { "!" } else { "" }));
    assert_eq!(Vec::from_iter(found), leaves);
    tree
}

#[test]
fn winner_is_live_then_of_higher_generation_then_of_greater_hash() {
    check(&["1 a", "9 f!"], &["1-a", "9-f!"]);
    check(&["9 f", "10 a"], &["10-a", "9-f"]);
    check(&["2 b a", "2 c a"], &["2-c", "2-b"]);
}

#[test]
fn revision_without_ancestry_is_a_false_conflict_until_its_ancestry_arrives() {
    assert!(check(&["1 a", "3 c"], &["3-c", "1-a"]).is_conflicted());
    check(&["1 a", "3 c", "3 c b a"], &["3-c"]);
}

#[test]
fn one_shared_id_extends_a_branch_and_none_makes_a_second_root() {
    let tree = check(&["3 c b a", "4 d c"], &["4-d"]);
    assert_eq!(
        json!(tree.history(&tree.winner().unwrap().rev)),
        json!({"start": 4, "ids": ["d", "c", "b", "a"]})
    );
    check(&["4 d c b a", "6 f e"], &["6-f", "4-d"]);
}

#[test]
fn tombstoned_document_is_revived_only_by_a_new_revision() {
    check(&["1 a", "2 b a!", "1 a"], &["2-b!"]);
    assert!(!check(&["1 a", "2 b a!", "1 n"], &["1-n", "2-b!"]).is_conflicted());
    check(&["1 a", "2 b a!", "3 c b"], &["3-c"]);
}

#[test]
fn known_revision_keeps_its_body_and_a_bodiless_one_gains_it() {
    let mut tree = check(&["2 b a"], &["2-b"]);
    assert!(!write(&mut tree, "2 b"));
    assert!(write(&mut tree, "1 a"));
    assert_eq!(Vec::from_iter(tree.nodes().iter().filter_map(|node| node.body.as_deref())), ["1 a", "2 b a"]);
}

#[test]
fn shared_lineage_starts_at_the_fork() {
    let tree = check(&["4 d c b a", "3 x b a"], &["4-d", "3-x"]);
    let shared = tree.shared_lineage(&"4-d".parse().unwrap(), &"3-x".parse().unwrap());
    assert_eq!(Vec::from_iter(shared.map(|node| node.rev.to_string())), ["2-b", "1-a"]);
}

#[test]
fn stemming_bounds_each_branch_and_keeps_every_leaf() {
    let root = History::root([0; 16]);
    let (short, mut long) = (root.child([1; 16]), root.child([2; 16]));
    let mut tree = RevTree::default();
    tree.insert(&short, false, Some(()));
    for length in 3..=limits::REVISIONS + 50 {
        long = long.child([2; 16]);
        if length % 50 == 0 {
            tree.insert(&long, false, Some(()));
        }
    }
    assert_eq!(Vec::from_iter(tree.leaves().iter().map(|leaf| &leaf.rev)), [long.rev(), short.rev()]);
    assert_eq!((tree.history(long.rev()), tree.history(short.rev())), (long.clone(), short));
    assert_eq!(tree.nodes().len(), limits::REVISIONS + 2);
    assert!(!tree.insert(&long, false, Some(())));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn winner_is_couchdbs_whatever_the_insertion_order(
        edits in prop::collection::vec((0..6_usize, any::<u128>(), any::<bool>(), any::<u16>()), 1..40),
    ) {
        // Each edit builds on the one so many places before it; 0, or too far back, makes a root.
        let (mut histories, mut is_leaf) = (Vec::<History>::new(), vec![true; edits.len()]);
        for (index, &(back, hash, ..)) in edits.iter().enumerate() {
            histories.push(match index.checked_sub(back).filter(|_| back > 0) {
                Some(parent) => {
                    is_leaf[parent] = false;
                    histories[parent].child(hash.to_be_bytes())
                }
                None => History::root(hash.to_be_bytes()),
            });
        }
        let rank = |&index: &usize| (!edits[index].2, histories[index].revs().count(), edits[index].1);
        let winner = (0..edits.len()).filter(|index| is_leaf[*index]).max_by_key(rank);

        let build = |order: &[usize]| {
            let mut tree = RevTree::default();
            order.iter().for_each(|&index| _ = tree.insert(&histories[index], edits[index].2, Some(index)));
            tree
        };
        let mut order = Vec::from_iter(0..edits.len());
        let as_written = build(&order);
        order.sort_by_key(|index| edits[*index].3);
        prop_assert_eq!(as_written.winner().and_then(|leaf| leaf.body), winner);
        prop_assert_eq!(build(&order), as_written);
    }
}
