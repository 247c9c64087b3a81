//! What both sides insert at one place stays whole, and comes out once only if it is clearly the same.

mod common;

use common::{check, merge};

#[test]
fn blocks_that_begin_or_end_alike_stay_whole() {
    let blocks = [
        ["09:00 backup db1\nFAILED\n", "09:05 backup db2\nFAILED\n"],
        ["Bob\nstatus:: paid\n", "Al\nstatus:: paid\n"],
        ["\nDear Bob,\n\nThanks!\n\nMe\n", "\nDear Al,\n\nThanks!\n\nMe\n"],
        ["FAILED\nbackup db1\n", "FAILED\nbackup db2\n"],
        ["\nHello,\n\nYes.\n", "\nHello,\n\nNo.\n"],
        ["France\ncapital\nParis\n", "Italy\ncapital\nRome\n"],
        ["## Meeting\nwith Bob\n", "## Meeting\nwith Al\n"],
        ["Bob\n- [ ] send invoice\n", "Al\n- [ ] send invoice\n"],
        ["- Payment\n  who:: Bob\n  sum:: 5\n", "- Payment\n  who:: Al\n  sum:: 5\n"],
        ["Bob\npaid\n", "Bob\nunpaid\nAl\npaid\n"],
    ];
    let mut failures = Vec::new();
    for [one, other] in blocks {
        for (above, below) in [("# Log\n", ""), ("# Log\n", "\n# End\n")] {
            let note = |blocks: &[&str]| format!("{above}{}{below}", blocks.concat());
            let merged = merge(&note(&[]), &note(&[one]), &note(&[other]));
            if merged != Ok(note(&[one, other])) && merged != Ok(note(&[other, one])) {
                failures.push(merged);
            }
        }
    }
    assert_eq!(failures, []);
}

#[test]
fn the_same_item_or_row_comes_out_once() {
    let table = |rows: &str| format!("| t |\n|---|\n{rows}");
    #[rustfmt::skip]
    check(&[
        ("an item", "- a\n", "- a\n- b\n- milk\n", "- a\n- c\n- milk\n", Ok("- a\n- b\n- c\n- milk\n")),
        ("an item with text", "- a\n", "- a\n- b\n- m\n  n\n", "- a\n- c\n- m\n  n\n", Ok("- a\n- b\n- c\n- m\n  n\n")),
        ("a parent", "- a\n", "- a\n- p\n  - b\n", "- a\n- p\n  - c\n", Ok("- a\n- p\n  - b\n  - c\n")),
        ("a row", &table(""), &table("| b |\n| s |\n"), &table("| c |\n| s |\n"), Ok(&table("| b |\n| c |\n| s |\n"))),
    ]);
}

#[test]
fn blocks_that_begin_like_the_next_old_one_stay_whole() {
    let note = |names: &[&str]| {
        names.iter().map(|name| format!("## Call\n{name}\n- [ ] reply\n\n")).collect::<String>()
    };
    let add = |note: String| note.replace("Cy", "late\nCy");
    #[rustfmt::skip]
    check(&[
        ("two blocks", &note(&["Cy"]), &note(&["Al", "Cy"]), &note(&["Bob", "Cy"]), Ok(&note(&["Al", "Bob", "Cy"]))),
        ("a block and a line", &note(&["Cy"]), &note(&["Al", "Cy"]), &add(note(&["Cy"])), Ok(&add(note(&["Al", "Cy"])))),
    ]);
}
