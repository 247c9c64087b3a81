//! One side joins, splits or rewraps lines, and the other works where the break was or is.

mod common;

use common::check;
use merge::Declined::Structure;

#[test]
fn nothing_comes_between_lines_that_were_joined() {
    let (base, joined) = ("Step one.\nStep three.\n", "Step one. Step three.\n");
    let between = "Step one.\nStep two.\nStep three.\n";
    #[rustfmt::skip]
    check(&[
        ("an insertion", base, joined, between, Err(Structure)),
        ("joined with a word", base, "Step one, and then step three.\n", between, Err(Structure)),
        ("three lines", "First of all\nb\nc\n", "First of all b c\n", "First of all\nb\nx\nc\n", Err(Structure)),
        ("items", "- milk\n- eggs\n", "- milk and eggs\n", "- milk\n- tea\n- eggs\n", Err(Structure)),
        ("rewrapped", "We left at\nsix and drove north.\n", "We left at six\nand drove north.\n",
            "We left at\nabout\nsix and drove north.\n", Err(Structure)),
        ("a deleted half", "Step number one.\nRest.\n", "Step number one. Rest.\n", "Step number one.\n", Err(Structure)),
        ("an insertion below", base, joined, &format!("{base}End.\n"), Ok(&format!("{joined}End.\n"))),
        ("an insertion above", base, joined, &format!("Top.\n{base}"), Ok(&format!("Top.\n{joined}"))),
        ("joined by both", base, joined, &format!("{joined}\nEnd.\n"), Ok(&format!("{joined}\nEnd.\n"))),
    ]);
}

#[test]
fn nothing_comes_between_the_halves_of_a_split_line() {
    let (base, split) = ("Step number one. Step two.\n", "Step number one.\nStep two.\n");
    #[rustfmt::skip]
    check(&[
        ("an insertion below", base, split, &format!("{base}Finish.\n"), Err(Structure)),
        ("an insertion above", "Go. Then turn left.\n", "Go.\nThen turn left.\n", "Start.\nGo. Then turn left.\n", Err(Structure)),
        ("items", "- fresh milk and tea\n", "- fresh milk\n- tea\n", "- fresh milk and tea\n- eggs\n", Err(Structure)),
        ("a paragraph below", base, split, &format!("{base}\nEnd.\n"), Ok(&format!("{split}\nEnd.\n"))),
    ]);
}
