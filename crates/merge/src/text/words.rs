//! Comparing and merging the words of one line.

use std::cmp::Ordering;
use std::ops::Range;

use super::compare::{self, Budget};
use crate::Declined;

/// A longer line is not merged word by word.
const MAX_LINE_BYTES: usize = 64 << 10;

/// What opens and closes a link, code span, formula or comment. Of two that begin alike, the longer is first.
#[rustfmt::skip]
const SPANS: [(&str, &str); 8] = [
    ("[[", "]]"), ("[", "]"), ("``", "``"), ("`", "`"), ("$$", "$$"), ("$", "$"), ("%%", "%%"), ("<", ">"),
];

/// Applies both sides' changes to a line, if an untouched word lies between them.
pub(super) fn merge(versions: [&str; 3], budget: &mut Budget) -> Result<String, Declined> {
    if versions.iter().any(|line| line.len() > MAX_LINE_BYTES) {
        return Err(Declined::TooLarge);
    }
    let borders = versions.map(|line| line.matches('|').count());
    let both_changed_columns = borders[0] != borders[1] && borders[0] != borders[2];
    if both_changed_columns || !is_alike(versions[0], versions[1]) || !is_alike(versions[0], versions[2]) {
        return Err(Declined::Overlap);
    }
    // A tick is meant for the task as it was worded. The other side may add to that, but not take from it.
    let ticks_another_task = |ticked: &str, reworded: &str| {
        checkbox(ticked) != checkbox(versions[0])
            && checkbox(ticked) != checkbox(reworded)
            && !keeps_words(versions[0], reworded)
    };
    if ticks_another_task(versions[1], versions[2]) || ticks_another_task(versions[2], versions[1]) {
        return Err(Declined::Overlap);
    }
    let [base, ours, theirs] = versions.map(tokens);
    let (ours, theirs) = (edits(&base, &ours, budget)?, edits(&base, &theirs, budget)?);
    if let (Some(ours), Some(theirs)) = (restyled(&base, &ours), restyled(&base, &theirs))
        && ours.start < theirs.end
        && theirs.start < ours.end
    {
        return Err(Declined::Overlap);
    }
    let mut all = [ours, theirs].concat();
    all.sort_by_key(|edit| (edit.range.start, edit.range.end));
    // Words that both sides took out may be words that each moved to a place of its own.
    all.dedup_by(|one, other| one == other && one.added.len() >= one.range.len());

    let (mut merged, mut position) = (Vec::new(), 0);
    for (number, edit) in all.iter().enumerate() {
        let kept = base.get(position..edit.range.start).ok_or(Declined::Overlap)?;
        let follows_checkbox = !kept.is_empty() && position > 0 && is_checkbox(base[position - 1]);
        if number > 0 && !follows_checkbox && is_space(kept) {
            return Err(Declined::Overlap);
        }
        merged.extend_from_slice(kept);
        merged.extend_from_slice(edit.added);
        position = edit.range.end;
    }
    merged.extend_from_slice(&base[position..]);
    let line = merged.concat();
    // The two changes together must not open a span that neither side wrote.
    if tokens(&line) == merged { Ok(line) } else { Err(Declined::Overlap) }
}

#[derive(Clone, PartialEq)]
struct Edit<'a> {
    range: Range<usize>,
    added: &'a [&'a str],
}

/// One side's changes. Those with only a space between them are one.
fn edits<'a>(base: &[&'a str], side: &'a [&'a str], budget: &mut Budget) -> Result<Vec<Edit<'a>>, Declined> {
    let hunks = compare::hunks(base, side, budget)?;
    let groups = hunks.chunk_by(|(earlier, _), (later, _)| is_space(&base[earlier.end..later.start]));
    let edit = |group: &[compare::Hunk]| {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        Edit { range: first.0.start..last.0.end, added: &side[first.1.start..last.1.end] }
    };
    Ok(groups.map(edit).collect())
}

/// The stretch within which one side added or removed emphasis. Two such stretches must not cross.
fn restyled(base: &[&str], edits: &[Edit]) -> Option<Range<usize>> {
    let marks = |tokens: &[&str]| tokens.concat().matches(['*', '_', '~', '=']).count();
    let mut ranges = edits.iter().filter(|edit| marks(edit.added) != marks(&base[edit.range.clone()]));
    let first = ranges.next()?;
    Some(first.range.start..ranges.next_back().unwrap_or(first).range.end)
}

/// Splits a line into words and the spaces between them. A span is never split.
fn tokens(line: &str) -> Vec<&str> {
    let mut is_unclosed = [false; SPANS.len() + 1];
    let (mut tokens, mut start, mut position) = (Vec::new(), 0, 0);
    while let Some(letter) = line[position..].chars().next() {
        let rest = &line[position..];
        let target = line[..position].ends_with(']').then_some((SPANS.len(), ("(", ")")));
        let mut spans = SPANS.into_iter().enumerate().chain(target);
        let span = spans.find_map(|(kind, (open, close))| {
            let inner = rest.strip_prefix(open).filter(|_| !is_unclosed[kind])?;
            // Remembering a failed search keeps the whole scan linear.
            let length = inner.find(close);
            is_unclosed[kind] = length.is_none();
            Some(open.len() + length? + close.len())
        });
        position += span.unwrap_or(letter.len_utf8());
        // Chinese and Japanese have no spaces, so their punctuation ends a word too.
        let is_break = |letter: char| letter.is_whitespace() || "。、，！？；：".contains(letter);
        if line[position..].chars().next().is_none_or(|next| is_break(next) != is_break(letter)) {
            tokens.push(&line[start..position]);
            start = position;
        }
    }
    tokens
}

fn is_space(tokens: &[&str]) -> bool {
    tokens.iter().all(|token| token.trim().is_empty())
}

fn is_checkbox(token: &str) -> bool {
    matches!(token.as_bytes(), [b'[', _, b']'])
}

/// The mark of a task, in a list of either kind.
pub(super) fn checkbox(line: &str) -> Option<&str> {
    let text = line.trim_start_matches(|sign: char| sign.is_ascii_digit() || " \t>-*+.)".contains(sign));
    text.get(..3).filter(|start| is_checkbox(start))
}

/// The letters and digits of a line, word by word, without the mark of a task.
pub(super) fn words(line: &str) -> impl Iterator<Item = &str> {
    let text = checkbox(line).and_then(|mark| line.split_once(mark)).map_or(line, |(_, rest)| rest);
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// The words of a line, with a space on either side of each. Ticking or indenting does not change it.
pub(super) fn spelling(line: &str) -> String {
    words(line).fold(" ".to_owned(), |spelling, word| spelling + word + " ")
}

pub(super) fn has_words(line: &str) -> bool {
    words(line).next().is_some()
}

/// Whether the new line has all words of the old one, in their order.
pub(super) fn keeps_words(old: &str, new: &str) -> bool {
    let mut kept = words(new);
    words(old).all(|word| kept.any(|other| other == word))
}

/// Whether one line is an edit of the other, and not something else in its place.
pub(super) fn is_alike(one: &str, other: &str) -> bool {
    one == other || Wording::of(one).likeness(&Wording::of(other)).is_some()
}

/// The words of a line, in no order.
pub(super) struct Wording<'a> {
    sorted: Vec<&'a str>,
    bytes: usize,
}

impl<'a> Wording<'a> {
    pub(super) fn of(line: &'a str) -> Self {
        let mut sorted: Vec<_> = words(line).collect();
        sorted.sort_unstable();
        Self { bytes: sorted.iter().map(|word| word.len()).sum(), sorted }
    }

    /// Greater for a likelier edit: whether one line has all words of the other, then the share of words in common,
    /// in thousandths. None if they share less than a third of the shorter line.
    pub(super) fn likeness(&self, other: &Self) -> Option<(bool, u64)> {
        let (mut left, mut right, mut shared) = (0, 0, 0);
        while let (Some(one), Some(other)) = (self.sorted.get(left), other.sorted.get(right)) {
            match one.cmp(other) {
                Ordering::Less => left += 1,
                Ordering::Greater => right += 1,
                Ordering::Equal => (left, right, shared) = (left + 1, right + 1, shared + one.len()),
            }
        }
        let shorter = self.bytes.min(other.bytes);
        (shared > 0 && 3 * shared >= shorter)
            .then(|| (shared == shorter, 2000 * shared as u64 / (self.bytes + other.bytes) as u64))
    }
}
