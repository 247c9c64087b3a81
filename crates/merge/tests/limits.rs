//! Large and strange input ends in a merge or a refusal, and never in a panic.

use fastrand::Rng;
use merge::Declined::{self, FrontMatter, TooDeep, TooLarge};
use merge::{MAX_DEPTH, MAX_TEXT_BYTES, MAX_TEXT_LINES};

fn merge(versions: [String; 3]) -> Result<String, Declined> {
    let [base, ours, theirs] = versions.each_ref().map(String::as_bytes);
    merge::merge("a.md", base, ours, theirs).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// One side adds a paragraph above the text and the other below. Each adds three bytes and two lines.
fn add_at_both_ends(text: &str) -> Result<(), Declined> {
    let merged = merge([text.into(), format!("A\n\n{text}"), format!("{text}\nZ\n")])?;
    assert!(merged == format!("A\n\n{text}\nZ\n"));
    Ok(())
}

#[test]
fn a_note_merges_up_to_each_limit_and_no_further() {
    let check = |what: &str, limit: usize, why: Declined, text: fn(usize) -> String| {
        assert_eq!(
            [limit, limit + 1].map(|size| add_at_both_ends(&text(size))),
            [Ok(()), Err(why)],
            "{what}"
        );
    };
    check("bytes", MAX_TEXT_BYTES, TooLarge, |bytes| format!("```\n{}\n```\n", "x".repeat(bytes - 12)));
    check("lines", MAX_TEXT_LINES, TooLarge, |lines| format!("x{}y\n", "\n".repeat(lines - 3)));
    check("signs", 2_000_000, TooLarge, |signs| ",".repeat(signs) + "\n");
    check("quotes", MAX_DEPTH, TooDeep, |depth| ">".repeat(depth) + "x\n");
    check("lists", MAX_DEPTH, TooDeep, |depth| "- ".repeat(depth) + "x\n");
}

#[test]
fn an_enormous_line_is_not_merged_by_word() {
    let edit_ends = |bytes: usize| {
        let line = |first: &str, last: &str| format!("{first} {} {last}", "x".repeat(bytes - 4));
        merge([line("a", "z"), line("A", "z"), line("a", "Z")]).map(|merged| merged == line("A", "Z"))
    };
    assert_eq!([64 << 10, (64 << 10) + 1].map(edit_ends), [Ok(true), Err(TooLarge)]);
}

#[test]
fn too_many_changes_among_repeated_lines_are_refused() {
    let mut rng = Rng::with_seed(1);
    let versions = [(); 3].map(|()| (0..25_000).map(|_| if rng.bool() { "a\n" } else { "b\n" }).collect());
    assert_eq!(merge(versions), Err(TooLarge));
}

#[test]
fn hostile_front_matter_is_refused() {
    let add_keys =
        |yaml: String| merge(["", "y: 1\n", "z: 1\n"].map(|key| format!("---\n{yaml}\n{key}---\n")));
    let laughs = (1..40).map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}]\n", level - 1));
    assert_eq!(add_keys(format!("k0: &k0 ha\n{}", laughs.collect::<String>())), Err(FrontMatter));
    assert_eq!(add_keys(format!("k: {}", "[".repeat(60_000))), Err(FrontMatter));
    assert_eq!(add_keys(format!("k: {}", "x".repeat(64 << 10))), Err(TooLarge));
}

#[test]
fn scraps_of_markdown_and_yaml_give_one_outcome_in_either_order() {
    #[rustfmt::skip]
    const SCRAPS: [&str; 40] = [
        "\n", "\n", "\n", "\n", "\n", "\n\n", "\r\n", "\r", " ", "  ", "\t", "- ", "- [ ] ", "1. ", "> ", "[!a]", "# ",
        "---", "```", "$$", "%%", "|", "|-|", "<p>", "[", "]", "{", "tags:", "k: ", ": ", "? ", ", ", "\"", "&a ",
        "a", "b c", "é", "日本。", "\u{FEFF}", "\0",
    ];
    let cases = std::env::var("MERGE_CASES").map_or(10_000, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let mut rng = Rng::with_seed(seed);
        let scraps = |rng: &mut Rng, most| {
            (0..rng.usize(..most)).filter_map(|_| rng.choice(SCRAPS)).collect::<Vec<_>>()
        };
        let base = scraps(&mut rng, 30);
        let [ours, theirs] = [(); 2].map(|()| {
            let mut side = base.clone();
            let start = rng.usize(..=side.len());
            let mut cut: Vec<_> = side.drain(start..rng.usize(start..=side.len().min(start + 6))).collect();
            if rng.bool() {
                cut = scraps(&mut rng, 6);
            }
            let at = rng.usize(..=side.len());
            side.splice(at..at, cut);
            side
        });
        let (head, tail) = [("", ""), ("---\n", "\n---\n"), ("---\ntags:", "\n---\n")][rng.usize(..3)];
        let [base, ours, theirs] = [base, ours, theirs].map(|scraps| [head, &scraps.concat(), tail].concat());
        for merge in [merge::merge, merge::merge_crossed] {
            let [base, ours, theirs] = [&base, &ours, &theirs].map(String::as_bytes);
            assert_eq!(merge("a.md", base, ours, theirs), merge("a.md", base, theirs, ours), "seed {seed}");
        }
    }
}
