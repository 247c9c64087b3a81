//! Recognises the new lines that both sides inserted, so that they come out once.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use super::align::Alignment;
use super::outline::{Kind, Outline};
use super::versions::Id;
use super::words::has_words;

/// Headings are told apart by this much of their start, since each line below one is looked up by it.
const MAX_HEADING_BYTES: usize = 256;

/// The ids of each side's lines, and how many ids there are.
pub(super) fn identify(
    base: &Outline,
    sides: [&Outline; 2],
    alignments: &[Alignment; 2],
) -> ([Vec<Id>; 2], usize) {
    let mut count = base.lines.len();
    let mut ids = [Vec::new(), Vec::new()];
    // The new lines of each side, by the last line above them that both sides kept.
    let mut places = BTreeMap::<Option<Id>, [Vec<usize>; 2]>::new();
    for side in 0..2 {
        let mut anchor = None;
        for (number, &origin) in alignments[side].origin.iter().enumerate() {
            ids[side].push(origin.unwrap_or(count));
            match origin {
                Some(old) if alignments[1 - side].fate[old].is_some() => anchor = origin,
                Some(_) => {}
                None => {
                    places.entry(anchor).or_default()[side].push(number);
                    count += 1;
                }
            }
        }
    }
    for (anchor, runs) in places.into_iter().filter(|(_, runs)| runs.iter().all(|run| !run.is_empty())) {
        let next = anchor.map_or(0, |old| old + 1);
        let joins_next = |side: usize| runs[side].last().is_some_and(|last| sides[side].is_tight(last + 1));
        let follows_old_gap =
            !base.gap(next).is_empty() && (next == base.lines.len() || (0..2).all(joins_next));
        let units = [0, 1].map(|side| units(sides[side], &runs[side]));
        Place { sides, units, follows_old_gap }.unite(&mut ids);
    }
    (ids, count)
}

/// A new line, or a whole new table, callout or verbatim block.
struct Unit<'a> {
    numbers: &'a [usize],
    texts: Vec<&'a str>,
}

fn units<'a>(outline: &'a Outline, mut run: &'a [usize]) -> Vec<Unit<'a>> {
    let mut units = Vec::new();
    while let Some((&first, rest)) = run.split_first() {
        let is_inside =
            |&&at: &&usize| outline.lines[first].is_block() && outline.lines[at].parent >= Some(first);
        let (numbers, rest) = run.split_at(1 + rest.iter().take_while(is_inside).count());
        units.push(Unit { numbers, texts: numbers.iter().map(|&at| outline.lines[at].text).collect() });
        run = rest;
    }
    units
}

/// What both sides inserted at one place.
struct Place<'a> {
    sides: [&'a Outline<'a>; 2],
    units: [Vec<Unit<'a>>; 2],
    /// Whether the blank line above the insertions was there before.
    follows_old_gap: bool,
}

impl Place<'_> {
    /// Gives their lines the ids of our equal ones.
    fn unite(&self, ids: &mut [Vec<Id>; 2]) {
        let [ours, theirs] = &self.units;
        let same_start = ours.iter().zip(theirs).take_while(|(one, other)| one.texts == other.texts).count();
        if same_start == ours.len().min(theirs.len()) {
            return (0..same_start).for_each(|unit| self.share(unit, unit, ids));
        }
        // Equal lines are the same line only under the same parent and heading, and in the same paragraph.
        let is_apart = [0, 1].map(|side| self.apart(side));
        let key = |side: usize, unit: usize, ids: &[Vec<Id>; 2]| {
            let Unit { numbers, texts } = &self.units[side][unit];
            let lines = &self.sides[side].lines;
            let line = &lines[numbers[0]];
            let heading = line.section.filter(|_| !line.is_heading()).map(|at| lines[at].text.as_bytes());
            let section = heading.map(|text| &text[..text.len().min(MAX_HEADING_BYTES)]);
            (texts, line.parent.map(|at| ids[side][at]), section, is_apart[side][unit].then_some(side))
        };
        let mut waiting = HashMap::<_, VecDeque<usize>>::new();
        for unit in (0..ours.len()).filter(|&unit| self.is_distinctive(&ours[unit])) {
            waiting.entry(key(0, unit, ids)).or_default().push_back(unit);
        }
        let mut previous = None;
        for unit in 0..theirs.len() {
            let Some(twin) = waiting.get_mut(&key(1, unit, ids)).and_then(VecDeque::pop_front) else {
                continue;
            };
            self.share(twin, unit, ids);
            // A rule or an empty task is shared only between lines that are.
            let (our_start, their_start) = previous.replace((twin + 1, unit + 1)).unwrap_or_default();
            let between = (our_start..twin).zip(their_start..unit);
            if twin + their_start == unit + our_start
                && between.clone().all(|(one, other)| {
                    ours[one].texts == theirs[other].texts && !self.is_distinctive(&ours[one])
                })
            {
                between.for_each(|(one, other)| self.share(one, other, ids));
            }
        }
    }

    fn is_distinctive(&self, unit: &Unit) -> bool {
        unit.texts.iter().any(|text| has_words(text))
    }

    fn share(&self, ours: usize, theirs: usize, ids: &mut [Vec<Id>; 2]) {
        for (&one, &other) in self.units[0][ours].numbers.iter().zip(self.units[1][theirs].numbers) {
            ids[1][other] = ids[0][one];
        }
    }

    /// For each unit, whether it belongs to a piece of this side's own: a paragraph that begins with a line which
    /// only this side inserted, or code. There are none if one side has all of the other's lines.
    fn apart(&self, side: usize) -> Vec<bool> {
        let [own, others] = [side, 1 - side]
            .map(|side| self.units[side].iter().map(|unit| unit.texts[0]).collect::<HashSet<_>>());
        let (one_has_all, mut is_own) = (others.is_subset(&own) || own.is_subset(&others), false);
        let units = self.units[side].iter().enumerate().map(|(position, unit)| {
            let line = &self.sides[side].lines[unit.numbers[0]];
            if !line.above.is_empty() && (position > 0 || !self.follows_old_gap) {
                is_own = !others.contains(line.text);
            }
            !one_has_all && (is_own || (line.kind == Kind::Verbatim && unit.numbers.len() == 1))
        });
        units.collect()
    }
}
