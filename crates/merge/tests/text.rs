//! Merging Markdown and plain text.

mod common;

use common::{check, merge};
use merge::Declined::{NotUtf8, Overlap, UnsupportedType};
use merge::{diff, is_mergeable};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn edits_that_do_not_overlap_merge() {
    #[rustfmt::skip]
    check(&[
        ("different lines", "a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", Ok("A\nb\nC\n")),
        ("adjacent lines", "a\nb\n", "A\nb\n", "a\nB\n", Ok("A\nB\n")),
        ("alternating lines", "a\nb\nc\n", "A\nb\nC\n", "a\nB\nc\n", Ok("A\nB\nC\n")),
        ("the same change", "a\nb\nc\nd\ne\n", "A\nb\nC\nd\ne\n", "a\nb\nC\nd\nE\n", Ok("A\nb\nC\nd\nE\n")),
        ("a deletion beside an edit", "a\nb\nc\n", "A\nb\nc\n", "a\nc\n", Ok("A\nc\n")),
        ("a trailing deletion", "a\nb\nc\nd\n", "A\nb\nc\nd\n", "a\nb\n", Ok("A\nb\n")),
        ("a deletion within a deletion", "a\nb\nc\nd\ne\n", "a\nd\ne\n", "a\nb\nd\nE\n", Ok("a\nd\nE\n")),
        ("insertions at one place", "a\nz\n", "a\nL1\nL2\nz\n", "a\nR1\nR2\nz\n", Ok("a\nL1\nL2\nR1\nR2\nz\n")),
        ("insertions that share a line", "a\n", "a\n# L\n- x\n", "a\n# R\n- x\n", Ok("a\n# L\n- x\n# R\n- x\n")),
        ("one insertion within the other", "a\nm\nz\n", "A\nm\n1\nz\n", "a\nm\n0\n1\n2\nz\n", Ok("A\nm\n0\n1\n2\nz\n")),
        ("one line in two places", "a\nb\n", "x\na\nb\n", "a\nb\nx\n", Ok("x\na\nb\nx\n")),
        ("an insertion beside an edit", "a\nb\n", "A\nb\n", "a\nx\nb\n", Ok("A\nx\nb\n")),
        ("paragraphs", "a\n\nb\n", "a\nX\n\nb\n", "a\n\nY\n\nb\n", Ok("a\nX\n\nY\n\nb\n")),
        ("an emptied list", "p\n\n- a\n", "p\n\n", "p\n\n- a\n- b\n", Ok("p\n\n- b\n")),
        ("a list's ends meet", "p\n\n- m\n", "p\n\n- a\n- m\n", "p\n\n- z z\n", Ok("p\n\n- a\n- z z\n")),
        ("a tick below a new paragraph", "p\n\n- [ ] a\n", "Q\n\n- [ ] a\n", "p\n\n- [x] a\n", Ok("Q\n\n- [x] a\n")),
        ("a swap", "a\nb\nc\nd\n", "a\nb\nc\nD\n", "b\na\nc\nd\n", Ok("b\na\nc\nD\n")),
        ("an empty base", "", "L", "R", Ok("L\nR")),
        ("no final newline", "a", "a\nL", "a\nR", Ok("a\nL\nR")),
        ("an edit of an unended line", "a", "A", "a\nb", Ok("A\nb")),
        ("a final newline added", "a\nb", "A\nb", "a\nb\n", Ok("A\nb\n")),
        ("CRLF", "a", "a\r\nL", "a\r\nR", Ok("a\r\nL\r\nR")),
        ("a change to CRLF", "a\nb\n", "a\r\nb\r\n", "a\nB\nc\n", Ok("a\r\nB\r\nc\r\n")),
        ("mixed endings", "a\r\nb\nc\r\n", "A\r\nb\nc\r\n", "a\r\nb\nC\r\n", Ok("A\r\nb\nC\r\n")),
        ("a BOM", "\u{FEFF}a\n", "\u{FEFF}L\na\n", "\u{FEFF}R\na\n", Ok("\u{FEFF}L\nR\na\n")),
        ("two new keys", "---\n---\n", "---\na: 1\n---\n", "---\nb: 2\n---\n", Ok("---\na: 1\nb: 2\n---\n")),
        ("one insertion in two orders", "a\n", "a\nx\ny\n", "a\ny\nx\nz\n", Ok("a\ny\nx\nz\n")),
        ("an insertion within a deletion", "a\nb\nc\n", "a\nx\nb\nc\n", "c\n", Ok("x\nc\n")),
        ("one paragraph within the other", "a\n", "a\n\nx\ny\n", "a\n\ny\n", Ok("a\n\nx\ny\n")),
        ("a shared line above a paragraph", "a\n\nz\n", "a\n\nL\ns\nz\n", "a\n\nR\ns\nz\n", Ok("a\n\nL\ns\nR\ns\nz\n")),
        ("paragraphs that share a line", "a\n", "a\n\nL\ns\n", "a\n\nR\ns\n", Ok("a\n\nL\ns\n\nR\ns\n")),
        ("an empty new note", "", "", "text\n", Ok("text\n")),
    ]);
}

#[test]
fn edits_that_overlap_decline() {
    #[rustfmt::skip]
    check(&[
        ("one line", "a\nb\n", "L\nb\n", "R\nb\n", Err(Overlap)),
        ("an edit against a deletion", "a\nb\nc\n", "a\nB\nc\n", "a\nc\n", Err(Overlap)),
        ("two edits against a deletion", "a\nb\nc\n", "A\nB\nc\n", "a\nc\n", Err(Overlap)),
        ("an edit against a cleared line", "a\nb\nc\n", "a\nB\n\nc\n", "a\n\nc\n", Err(Overlap)),
        ("an edit against an emptied file", "a\nb\n", "a\nB\n", "", Err(Overlap)),
    ]);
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
        for line in ours.lines().chain(theirs.lines()).filter(|line| !line.is_empty() && !base.lines().any(|old| old == *line)) {
            prop_assert!(merged.lines().any(|kept| kept == line), "{:?} in {:?}", line, merged);
        }
    }
}
