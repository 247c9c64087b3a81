//! Diffs of sequences, within an allowance of work.

use std::hash::Hash;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput, Interner};

use crate::Declined;

/// The comparisons that one merge may still make. They are counted, not timed, so all devices give up alike.
pub(super) struct Budget(usize);

impl Budget {
    pub(super) fn new() -> Self {
        Self(500_000_000)
    }

    pub(super) fn spend(&mut self, steps: usize) -> Result<(), Declined> {
        self.0 = self.0.checked_sub(steps).ok_or(Declined::TooLarge)?;
        Ok(())
    }
}

/// A stretch of the old sequence, and what stands for it in the new one.
pub(super) type Hunk = (Range<usize>, Range<usize>);

/// Where two sequences differ. Items that repeat can make this quadratic, so it is paid for as such.
pub(super) fn hunks<T: Hash + Eq>(old: &[T], new: &[T], budget: &mut Budget) -> Result<Vec<Hunk>, Declined> {
    let start = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let (old, new) = (&old[start..], &new[start..]);
    let end = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    let (old, new) = (&old[..old.len() - end], &new[..new.len() - end]);
    if !old.is_empty() && !new.is_empty() {
        budget.spend(old.len().max(new.len()).saturating_pow(2))?;
    }
    let shift = |range: Range<usize>| range.start + start..range.end + start;
    Ok(myers(old, new).into_iter().map(|(old, new)| (shift(old), shift(new))).collect())
}

/// As many of the distinct numbers as can stay where they are when the rest are sorted in around them.
pub(super) fn ascending(numbers: &[usize]) -> Vec<usize> {
    if numbers.is_sorted() {
        return numbers.to_vec();
    }
    // For each length, where the ascending run of that length with the lowest last number ends.
    let mut ends: Vec<usize> = Vec::new();
    let mut previous = Vec::with_capacity(numbers.len());
    for (position, number) in numbers.iter().enumerate() {
        let length = ends.partition_point(|&end| numbers[end] < *number);
        previous.push(length.checked_sub(1).map(|shorter| ends[shorter]));
        match ends.get_mut(length) {
            Some(end) => *end = position,
            None => ends.push(position),
        }
    }
    let backwards = std::iter::successors(ends.last().copied(), |&position| previous[position]);
    let mut longest: Vec<_> = backwards.map(|position| numbers[position]).collect();
    longest.reverse();
    longest
}

/// The old and the new position of each item outside the hunks.
pub(super) fn unchanged(hunks: &[Hunk], old_len: usize) -> impl Iterator<Item = (usize, usize)> {
    let starts = [(0, 0)].into_iter().chain(hunks.iter().map(|(old, new)| (old.end, new.end)));
    let ends = hunks.iter().map(|(old, _)| old.start).chain([old_len]);
    starts.zip(ends).flat_map(|((old, new), end)| (old..end).zip(new..))
}

/// What lies between matched positions, which must ascend in both sequences.
pub(super) fn between(matches: impl IntoIterator<Item = (usize, usize)>, ends: (usize, usize)) -> Vec<Hunk> {
    let mut from = (0, 0);
    let stretches = matches.into_iter().chain([ends]).map(|(old, new)| {
        let stretch = (from.0..old, from.1..new);
        from = (old + 1, new + 1);
        stretch
    });
    stretches.filter(|(old, new)| !old.is_empty() || !new.is_empty()).collect()
}

fn myers<T: Hash + Eq>(old: &[T], new: &[T]) -> Vec<Hunk> {
    let interner = Interner::new(old.len() + new.len());
    let mut input = InternedInput { before: Vec::new(), after: Vec::new(), interner };
    input.update_before(old.iter());
    input.update_after(new.iter());
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    // Without a heuristic, a hunk that could stand in several places gets the same one on both sides.
    diff.postprocess_no_heuristic(&input);
    let widen = |range: Range<u32>| range.start as usize..range.end as usize;
    diff.hunks().map(|hunk| (widen(hunk.before), widen(hunk.after))).collect()
}
