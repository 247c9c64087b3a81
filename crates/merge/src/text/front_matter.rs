use std::collections::HashSet;

use crate::Declined;

/// Declines a merge that would spoil a note's YAML front matter, although no lines overlap.
pub(super) fn check(versions: &[Vec<&str>; 3], merged: &[&str]) -> Result<(), Declined> {
    let [base, ours, theirs] = versions.each_ref().map(|lines| front_matter(lines));
    let merged = front_matter(merged);

    // Front matter counts only at the very top, so two insertions there can push it into the body.
    let accounted_for: HashSet<_> = base.iter().chain(merged).collect();
    let is_displaced = ours.iter().chain(theirs).any(|line| !accounted_for.contains(line));
    let repeats_a_key = repeated_keys(merged) > repeated_keys(ours).max(repeated_keys(theirs));
    if is_displaced || repeats_a_key { Err(Declined::FrontMatter) } else { Ok(()) }
}

/// The lines between the fences.
fn front_matter<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    let is_fence = |line: &&str| line.trim_end() == "---";
    match lines.split_first() {
        Some((first, rest)) if is_fence(first) => &rest[..rest.iter().position(is_fence).unwrap_or(0)],
        _ => &[],
    }
}

fn repeated_keys(front_matter: &[&str]) -> usize {
    let top_level = front_matter.iter().filter(|line| !line.starts_with([' ', '\t', '-', '#']));
    let keys = top_level.filter_map(|line| {
        let (key, _) = line.split_once(": ").or_else(|| Some((line.trim_end().strip_suffix(':')?, "")))?;
        Some(key.trim_matches([' ', '"', '\'']))
    });
    let mut seen = HashSet::new();
    keys.filter(|key| !seen.insert(*key)).count()
}
