//! Merging Markdown and plain text.

use merge::Declined::{FrontMatter, NotUtf8, Overlap, UnsupportedType};
use merge::{Declined, diff, is_mergeable};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn merge(base: &str, ours: &str, theirs: &str) -> Result<String, Declined> {
    merge::merge("a.md", base.as_bytes(), ours.as_bytes(), theirs.as_bytes())
        .map(|bytes| String::from_utf8(bytes).expect("a merge of text is text"))
}

#[test]
fn merges_and_then_holds_both_sides() {
    #[rustfmt::skip]
    let cases = [
        ("different lines", "a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", "A\nb\nC\n"),
        ("adjacent lines", "a\nb\n", "A\nb\n", "a\nB\n", "A\nB\n"),
        ("alternating lines", "a\nb\nc\n", "A\nb\nC\n", "a\nB\nc\n", "A\nB\nC\n"),
        ("the same change", "a\nb\nc\nd\ne\n", "A\nb\nC\nd\ne\n", "a\nb\nC\nd\nE\n", "A\nb\nC\nd\nE\n"),
        ("a deletion beside an edit", "a\nb\nc\n", "A\nb\nc\n", "a\nc\n", "A\nc\n"),
        ("a trailing deletion", "a\nb\nc\nd\n", "A\nb\nc\nd\n", "a\nb\n", "A\nb\n"),
        ("a deletion within a deletion", "a\nb\nc\nd\ne\n", "a\nd\ne\n", "a\nb\nd\nE\n", "a\nd\nE\n"),
        ("insertions at one place", "a\nz\n", "a\nL1\nL2\nz\n", "a\nR1\nR2\nz\n", "a\nL1\nL2\nR1\nR2\nz\n"),
        ("insertions that share a line", "a\n", "a\n# L\n- x\n", "a\n# R\n- x\n", "a\n# L\n- x\n# R\n- x\n"),
        ("one insertion within the other", "a\nm\nz\n", "A\nm\n1\nz\n", "a\nm\n0\n1\n2\nz\n", "A\nm\n0\n1\n2\nz\n"),
        ("one line in two places", "a\nb\n", "x\na\nb\n", "a\nb\nx\n", "x\na\nb\nx\n"),
        ("an insertion beside an edit", "a\nb\n", "A\nb\n", "a\nx\nb\n", "A\nx\nb\n"),
        ("paragraphs", "a\n\nb\n", "a\nX\n\nb\n", "a\n\nY\n\nb\n", "a\nX\n\nY\n\nb\n"),
        ("a swap", "a\nb\nc\nd\n", "a\nb\nc\nD\n", "b\na\nc\nd\n", "b\na\nc\nD\n"),
        ("an empty base", "", "L", "R", "L\nR"),
        ("no final newline", "a", "a\nL", "a\nR", "a\nL\nR"),
        ("an edit of an unended line", "a", "A", "a\nb", "A\nb"),
        ("a final newline added", "a\nb", "A\nb", "a\nb\n", "A\nb\n"),
        ("CRLF", "a", "a\r\nL", "a\r\nR", "a\r\nL\r\nR"),
        ("a change to CRLF", "a\nb\n", "a\r\nb\r\n", "a\nB\nc\n", "a\r\nB\r\nc\r\n"),
        ("mixed endings", "a\r\nb\nc\r\n", "A\r\nb\nc\r\n", "a\r\nb\nC\r\n", "A\r\nb\nC\r\n"),
        ("a BOM", "\u{FEFF}a\n", "\u{FEFF}L\na\n", "\u{FEFF}R\na\n", "\u{FEFF}L\nR\na\n"),
        ("two new keys", "---\n---\n", "---\na: 1\n---\n", "---\nb: 2\n---\n", "---\na: 1\nb: 2\n---\n"),
    ];
    for (what, base, ours, theirs, expected) in cases {
        for (ours, theirs) in [(ours, theirs), (expected, theirs), (expected, ours), (ours, expected)] {
            assert_eq!(
                merge(base, ours, theirs).as_deref(),
                Ok(expected),
                "{what}: {ours:?} with {theirs:?}"
            );
        }
    }
}

#[test]
fn declines_in_either_order() {
    #[rustfmt::skip]
    let cases = [
        ("one line", "a\nb\n", "L\nb\n", "R\nb\n", Overlap),
        ("an edit against a deletion", "a\nb\nc\n", "a\nB\nc\n", "a\nc\n", Overlap),
        ("two edits against a deletion", "a\nb\nc\n", "A\nB\nc\n", "a\nc\n", Overlap),
        ("an edit against a cleared line", "a\nb\nc\n", "a\nB\n\nc\n", "a\n\nc\n", Overlap),
        ("an edit against an emptied file", "a\nb\n", "a\nB\n", "", Overlap),
        ("an insertion within a deletion", "a\nb\nc\n", "a\nx\nb\nc\n", "c\n", Overlap),
        ("one key twice", "---\n---\n", "---\na: 1\n---\n", "---\na: 2\n---\n", FrontMatter),
        ("one list twice", "---\n---\n", "---\ntags:\n  - x\n---\n", "---\ntags:\n  - y\n---\n", FrontMatter),
        ("two front matters", "x\n", "---\na: 1\n---\nx\n", "---\na: 2\n---\nx\n", FrontMatter),
    ];
    for (what, base, ours, theirs, expected) in cases {
        assert_eq!(merge(base, ours, theirs), Err(expected), "{what}");
        assert_eq!(merge(base, theirs, ours), Err(expected), "{what}, swapped");
    }
}

#[test]
fn takes_only_text_under_a_known_suffix() {
    assert!(["a.md", "A.MD", "a.txt", ".obsidian/app.json", "a.Canvas"].into_iter().all(is_mergeable));
    assert!(!["md", "a.png", "a.md/b", "a.csv"].into_iter().any(is_mergeable));
    assert_eq!(merge::merge("a.png", b"a", b"a", b"b"), Err(UnsupportedType));
    assert_eq!(merge::merge("a.md", b"a\nb\n", b"caf\xE9\nb\n", b"a\nB\n"), Err(NotUtf8));
}

#[test]
fn shows_a_unified_diff() {
    assert_eq!(diff("a\n", "a\n"), "");
    assert_eq!(diff("", "a"), "@@ -0,0 +1,1 @@\n+a\n\\ No newline at end of file\n");
    let old: String = (1..=14).map(|line| format!("{line}\n")).collect();
    assert_eq!(
        diff(&old, &old.replace("5\n", "five\n").replace("14\n", "")),
        "@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n 8\n@@ -11,4 +11,3 @@\n 11\n 12\n 13\n-14\n"
    );
}

/// What one side does at a line of the base.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Keep,
    Delete,
    Edit,
    AddLine,
    AddParagraph,
}

/// For each line of the base: whether it is blank, and what each side does there.
fn plan(changes: &'static [Action]) -> impl Strategy<Value = Vec<(bool, [Action; 2])>> {
    let action = || prop_oneof![3 => Just(Action::Keep), 1 => proptest::sample::select(changes)];
    proptest::collection::vec((proptest::bool::weighted(0.3), [action(), action()]), 0..12)
}

/// The base, our side and their side.
fn write(plan: &[(bool, [Action; 2])]) -> [String; 3] {
    [None, Some(0), Some(1)].map(|side| {
        let lines = plan.iter().enumerate().map(|(number, (is_blank, actions))| {
            let old = if *is_blank { "\n".into() } else { format!("old {number}.\n") };
            let new = format!("new {side:?} {number}");
            match side.map_or(Action::Keep, |side| actions[side]) {
                Action::Delete => String::new(),
                Action::Edit if !is_blank => format!("{new}.\n"),
                Action::Keep | Action::Edit => old,
                Action::AddLine => format!("{old}{new}.\n"),
                Action::AddParagraph => format!("{old}{new}a.\n\n{new}b.\n"),
            }
        });
        lines.collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_addition_and_deletion_holds(
        plan in plan(&[Action::Delete, Action::Edit, Action::AddLine, Action::AddParagraph])
    ) {
        let [base, ours, theirs] = write(&plan);
        let Ok(merged) = merge(&base, &ours, &theirs) else { return Ok(()) };
        for line in [&base, &ours, &theirs].into_iter().flat_map(|text| text.lines()).filter(|line| !line.is_empty()) {
            let survives = !base.contains(line) || (ours.contains(line) && theirs.contains(line));
            prop_assert_eq!(merged.matches(line).count(), usize::from(survives), "{} in {:?}", line, merged);
        }
    }

    #[test]
    fn insertions_always_merge_and_stay_merged(plan in plan(&[Action::AddLine, Action::AddParagraph])) {
        let [base, ours, theirs] = write(&plan);
        let merged = merge(&base, &ours, &theirs).unwrap();
        for side in [&ours, &theirs] {
            prop_assert_eq!(merge(&base, &merged, side), Ok(merged.clone()));
        }
    }

    #[test]
    fn no_new_line_is_lost_among_repeats(texts in proptest::array::uniform3("([abc]?\r?\n){0,8}[abc]?")) {
        let [base, ours, theirs] = &texts;
        let Ok(merged) = merge(base, ours, theirs) else { return Ok(()) };
        for line in ours.lines().chain(theirs.lines()).filter(|line| !base.lines().any(|old| old == *line)) {
            prop_assert!(merged.lines().any(|kept| kept == line), "{:?} in {:?}", line, merged);
        }
    }
}
