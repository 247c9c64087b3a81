//! Runs cases in both orders.

use merge::Declined;

/// Merges a note, and requires the same outcome whichever side is ours.
pub fn merge(base: &str, ours: &str, theirs: &str) -> Result<String, Declined> {
    let [base, ours, theirs] = [base, ours, theirs].map(str::as_bytes);
    let merged = merge::merge("a.md", base, ours, theirs);
    assert_eq!(merged, merge::merge("a.md", base, theirs, ours), "the order of the sides matters");
    merged.map(|bytes| String::from_utf8(bytes).expect("a merge of text is text"))
}

/// What it shows, the base, the two sides, and the outcome.
pub type Case<'a> = (&'a str, &'a str, &'a str, &'a str, Result<&'a str, Declined>);

#[track_caller]
pub fn check(cases: &[Case]) {
    let failures = cases.iter().filter_map(|&(what, base, ours, theirs, expected)| {
        let merged = merge(base, ours, theirs);
        (merged != expected.map(str::to_owned)).then(|| format!("{what}: {merged:?}, not {expected:?}\n"))
    });
    let failures: String = failures.collect();
    assert!(failures.is_empty(), "\n{failures}");
}
