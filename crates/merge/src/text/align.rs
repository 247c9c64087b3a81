//! Finds the line of the base that each line of one side came from, also where it was edited or moved.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::ops::Range;

use super::compare::{self, Budget, Hunk};
use super::outline::{Line, Outline, is_margin};
use super::words::{Wording, has_words, spelling};
use crate::Declined;

/// In a larger hunk, edited lines are recognised by their position alone.
const MAX_LIKENESS_STEPS: usize = 4_000_000;

pub(super) struct Alignment<'a> {
    base: &'a [Line<'a>],
    side: &'a [Line<'a>],
    /// For each line of the side, its number in the base.
    pub origin: Vec<Option<usize>>,
    /// For each line of the base, its number in the side.
    pub fate: Vec<Option<usize>>,
}

impl<'a> Alignment<'a> {
    /// Matches the lines whose words are unchanged.
    pub(super) fn new(base: &'a Outline, side: &'a Outline, budget: &mut Budget) -> Result<Self, Declined> {
        let outlines = [base, side];
        let (base, side) = (&base.lines[..], &side.lines[..]);
        let mut this = Self { base, side, origin: vec![None; side.len()], fate: vec![None; base.len()] };
        this.link_unique(|line| Some(line.text));
        this.prefer_ticks_to_moves();
        this.extend_moves();
        for hunk in this.hunks() {
            let (old, new) = this.unmatched(&hunk);
            let texts =
                |lines: &'a [Line], numbers: &[usize]| numbers.iter().map(|&at| lines[at].text).collect();
            let (before, after): (Vec<_>, Vec<_>) = (texts(base, &old), texts(side, &new));
            for (from, to) in compare::unchanged(&compare::hunks(&before, &after, budget)?, old.len()) {
                this.link(old[from], new[to]);
            }
        }
        this.slide_to_block_starts(outlines);
        Ok(this)
    }

    /// Matches the lines that were edited. `other` is the other side's [`Self::differences`].
    pub(super) fn link_edits(&mut self, other: &Differences, budget: &mut Budget) -> Result<(), Declined> {
        self.link_unique(|line| has_words(line.text).then(|| spelling(line.text)));
        for hunk in self.hunks() {
            let (old, new) = self.unmatched(&hunk);
            if old.is_empty() || new.is_empty() {
                continue;
            }
            // A line that the other side has beside the old one is no edit of it.
            let (base, side) = (self.base, self.side);
            let may_be_edit = |old: usize, new: usize| {
                marker(&base[old]) == marker(&side[new])
                    && self.may_share_parent(old, new)
                    && (other.removed.contains(&old) || !other.added.contains(side[new].text))
            };
            let alike = self.most_alike(&old, &new, may_be_edit, budget)?;
            let rest = compare::between(alike.clone(), (old.len(), new.len()));
            let in_place = rest.into_iter().filter(|(old, new)| old.len() == new.len());
            let pairs = in_place.flat_map(|(old, new)| old.zip(new)).chain(alike);
            let mut edits: Vec<_> = pairs.map(|(from, to)| (old[from], new[to])).collect();
            edits.retain(|&(old, new)| may_be_edit(old, new));
            // Parents come first, since matching them can rule out a pair of their children.
            edits.sort_unstable();
            for (old, new) in edits {
                if self.may_share_parent(old, new) {
                    self.link(old, new);
                }
            }
        }
        Ok(())
    }

    pub(super) fn differences(&self) -> Differences<'a> {
        let (removed, added) = self.unmatched(&(0..self.base.len(), 0..self.side.len()));
        Differences {
            removed: removed.into_iter().collect(),
            added: added.into_iter().map(|at| self.side[at].text).collect(),
        }
    }

    /// The stretches between the lines that stayed in place.
    pub(super) fn hunks(&self) -> Vec<Hunk> {
        let order: Vec<_> = self.origin.iter().flatten().copied().collect();
        let stayed = in_place(&order, self.base).into_iter().filter_map(|old| Some((old, self.fate[old]?)));
        compare::between(stayed, (self.base.len(), self.side.len()))
    }

    pub(super) fn unmatched(&self, (old, new): &Hunk) -> (Vec<usize>, Vec<usize>) {
        let free = |links: &[Option<usize>], range: &Range<usize>| {
            range.clone().filter(|&at| links[at].is_none()).collect()
        };
        (free(&self.fate, old), free(&self.origin, new))
    }

    /// Whether the parents of the two lines are one line, or are both still unmatched.
    fn may_share_parent(&self, old: usize, new: usize) -> bool {
        match (self.base[old].parent, self.side[new].parent) {
            (Some(old), Some(new)) => self.fate[old].map_or(self.origin[new].is_none(), |fate| fate == new),
            (old, new) => old == new,
        }
    }

    fn link(&mut self, old: usize, new: usize) {
        (self.fate[old], self.origin[new]) = (Some(new), Some(old));
    }

    /// Matches the remaining lines whose key occurs once in each version.
    fn link_unique<K: Hash + Eq>(&mut self, key: impl Fn(&Line<'a>) -> Option<K>) {
        let (old, new) = self.unmatched(&(0..self.base.len(), 0..self.side.len()));
        if old.is_empty() || new.is_empty() {
            return;
        }
        let mut seen = HashMap::<K, [(usize, usize); 2]>::with_capacity(old.len());
        for (version, (lines, numbers)) in [(self.base, old), (self.side, new)].into_iter().enumerate() {
            for (key, number) in numbers.into_iter().filter_map(|at| Some((key(&lines[at])?, at))) {
                let entry = &mut seen.entry(key).or_default()[version];
                *entry = (entry.0 + 1, number);
            }
        }
        for entry in seen.into_values() {
            if let [(1, old), (1, new)] = entry {
                self.link(old, new);
            }
        }
    }

    /// A task that was ticked, and then written afresh under the next day, did not move there.
    fn prefer_ticks_to_moves(&mut self) {
        let links = self.fate.iter().enumerate().filter_map(|(old, &new)| Some((old, new?)));
        let moves: Vec<_> =
            links.filter(|&(old, new)| self.base[old].context != self.side[new].context).collect();
        moves.iter().for_each(|&(old, new)| (self.fate[old], self.origin[new]) = (None, None));
        self.link_unique(|line| has_words(line.text).then(|| (line.context, spelling(line.text))));
        for (old, new) in moves {
            if self.fate[old].is_none() && self.origin[new].is_none() {
                self.link(old, new);
            }
        }
    }

    /// A block that moved takes along its lines that occur elsewhere too, such as its fences.
    fn extend_moves(&mut self) {
        for step in [1, -1] {
            for mut new in self.hunks().into_iter().flat_map(|(_, new)| new) {
                while let Some(old) = self.origin[new].and_then(|old| old.checked_add_signed(step))
                    && let Some(next) = new.checked_add_signed(step)
                    && (self.fate.get(old), self.origin.get(next)) == (Some(&None), Some(&None))
                    && self.base[old].text == self.side[next].text
                {
                    self.link(old, next);
                    new = next;
                }
            }
        }
    }

    /// A block that begins like the next one can be read as starting further down, and the diff reads it so.
    /// This shifts such an insertion or deletion up to where it cuts the note most cleanly.
    fn slide_to_block_starts(&mut self, outlines: [&Outline; 2]) {
        let mut previous_end = 0;
        for hunk in self.hunks() {
            let (removed, added) = self.unmatched(&hunk);
            let (old, new) = hunk;
            let room = old.start - std::mem::replace(&mut previous_end, old.end);
            let (outline, run) = match (removed.len() == old.len(), added.len() == new.len()) {
                (true, true) if old.is_empty() => (outlines[1], &new),
                (true, true) if new.is_empty() => (outlines[0], &old),
                _ => continue,
            };
            let lines = &outline.lines;
            let fits = |&up: &usize| up == 0 || lines[run.start - up].text == lines[run.end - up].text;
            let harm = |at: usize| {
                let parts_block = outline.is_tight(at) && !lines[at - 1].is_heading();
                if at < lines.len() { 2 * outline.depth(at) + usize::from(parts_block) } else { 0 }
            };
            let shifts = (0..=room).take_while(fits);
            let up = shifts.min_by_key(|up| harm(run.start - up) + harm(run.end - up)).unwrap_or(0);
            self.fate[old.start - up..old.end].fill(None);
            self.origin[new.start - up..new.end].fill(None);
            (1..=up).for_each(|up| self.link(old.end - up, new.end - up));
        }
    }

    /// Pairs of positions in `old` and `new` that do not cross, with the most similar lines chosen first.
    fn most_alike(
        &self,
        old: &[usize],
        new: &[usize],
        may_be_edit: impl Fn(usize, usize) -> bool,
        budget: &mut Budget,
    ) -> Result<BTreeMap<usize, usize>, Declined> {
        let bytes =
            |lines: &[Line], numbers: &[usize]| numbers.iter().map(|&at| lines[at].text.len() + 8).sum();
        let steps = (old.len().saturating_mul(bytes(self.side, new)))
            .saturating_add(new.len().saturating_mul(bytes(self.base, old)));
        let mut pairs = BTreeMap::new();
        if steps > MAX_LIKENESS_STEPS {
            return Ok(pairs);
        }
        budget.spend(steps)?;
        let wordings: Vec<_> = new.iter().map(|&at| Wording::of(self.side[at].text)).collect();
        let mut candidates = Vec::new();
        for (from, &number) in old.iter().enumerate() {
            let wording = Wording::of(self.base[number].text);
            for to in (0..new.len()).filter(|&to| may_be_edit(number, new[to])) {
                candidates
                    .extend(wording.likeness(&wordings[to]).map(|likeness| (Reverse(likeness), from, to)));
            }
        }
        candidates.sort_unstable();
        for (_, from, to) in candidates {
            if pairs.range(..=from).next_back().is_none_or(|(&old, &new)| old < from && new < to)
                && pairs.range(from..).next().is_none_or(|(_, &new)| to < new)
            {
                pairs.insert(from, to);
            }
        }
        Ok(pairs)
    }
}

/// The lines of the base that one side lacks, and the lines that it has instead.
pub(super) struct Differences<'a> {
    removed: HashSet<usize>,
    added: HashSet<&'a str>,
}

/// Given lines of the base in a new order, those that did not move.
///
/// Headings are settled first: when a card and a heading change places, it is the card that moved.
pub(super) fn in_place(order: &[usize], base: &[Line]) -> Vec<usize> {
    let headings: Vec<_> = order.iter().copied().filter(|&old| base[old].is_heading()).collect();
    let headings = compare::ascending(&headings);
    let mut passed = 0;
    let in_their_section = order.iter().copied().filter(|old| {
        passed += usize::from(headings.get(passed) == Some(old));
        headings.partition_point(|heading| heading <= old) == passed
    });
    compare::ascending(&in_their_section.collect::<Vec<_>>())
}

/// The indentation, and the sign with which a list item, heading, row or fence begins.
fn marker(line: &Line) -> (usize, Option<char>) {
    let first = line.text.trim_start_matches(is_margin).chars().next();
    (line.indent, first.filter(|&sign| "-+#|`~".contains(sign)))
}
