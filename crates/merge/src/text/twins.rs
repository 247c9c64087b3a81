//! Recognises the new lines that both sides inserted, so that they come out once.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use super::align::Alignment;
use super::outline::{Kind, Line, Outline};
use super::versions::Id;
use super::words::has_words;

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
    for runs in places.into_values().filter(|runs| runs.iter().all(|run| !run.is_empty())) {
        let units = [0, 1].map(|side| units(sides[side], &runs[side]));
        Place { sides, runs: &runs, units }.unite(&mut ids);
    }
    (ids, count)
}

/// A new line, or a whole new table, callout or verbatim block.
struct Unit<'a> {
    numbers: &'a [usize],
    texts: Vec<&'a str>,
}

impl Unit<'_> {
    fn has_words(&self) -> bool {
        self.texts.iter().any(|text| has_words(text))
    }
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
    /// The numbers of the new lines.
    runs: &'a [Vec<usize>; 2],
    units: [Vec<Unit<'a>>; 2],
}

impl Place<'_> {
    /// Gives their lines the ids of our equal ones, where it is clear that both sides wrote the same thing.
    /// A line that two different blocks have in common belongs to each of them.
    fn unite(&self, ids: &mut [Vec<Id>; 2]) {
        let [ours, theirs] = &self.units;
        let same_start = ours.iter().zip(theirs).take_while(|(one, other)| one.texts == other.texts).count();
        if same_start == ours.len().min(theirs.len()) {
            (0..same_start).for_each(|unit| self.share(unit, unit, ids));
        } else if let Some(stretches) = self.one_within_the_other() {
            self.share_equal(stretches.map(|units| units.map(|unit| unit..unit + 1).collect()), ids);
        } else {
            self.share_equal([0, 1].map(|side| self.entries(side)), ids);
        }
    }

    /// All units of one side, and an unbroken stretch of the other's that has the same ones in any order.
    fn one_within_the_other(&self) -> Option<[Range<usize>; 2]> {
        let shorter = usize::from(self.units[1].len() < self.units[0].len());
        let (inner, outer) = (&self.units[shorter], &self.units[1 - shorter]);
        // A rule or an empty task says too little to be recognised.
        inner.iter().find(|unit| unit.has_words())?;
        // How many more of each unit the stretch has than the shorter side. Only differences are kept.
        let mut surplus = HashMap::<_, isize>::new();
        let mut count = |unit: &Unit, change: isize| {
            let total = surplus.remove(&unit.texts.join("\n")).unwrap_or(0) + change;
            surplus.extend((total != 0).then(|| (unit.texts.join("\n"), total)));
            surplus.is_empty()
        };
        inner.iter().for_each(|unit| _ = count(unit, -1));
        let last = (0..outer.len()).find(|&last| {
            last.checked_sub(inner.len()).into_iter().for_each(|left| _ = count(&outer[left], -1));
            count(&outer[last], 1)
        })?;
        let mut stretches = [0..inner.len(), last + 1 - inner.len()..last + 1];
        stretches.rotate_left(shorter);
        Some(stretches)
    }

    /// The units that mean the same whatever stands beside them: rows, and list items with the text that continues them.
    fn entries(&self, side: usize) -> Vec<Range<usize>> {
        let (units, mut entries, mut start) = (&self.units[side], Vec::new(), 0);
        while let Some(unit) = units.get(start) {
            let kind = self.line(side, start).kind;
            let continues_item = |&next: &usize| {
                let line = self.line(side, next);
                let is_held = line.parent >= Some(unit.numbers[0]);
                let is_wrapped = line.kind == Kind::Text && line.above.is_empty();
                kind == Kind::Item && line.kind != Kind::Item && (is_held || is_wrapped)
            };
            let end = start + 1 + (start + 1..units.len()).take_while(continues_item).count();
            let is_row = matches!(kind, Kind::Row(_)) && unit.numbers.len() == 1;
            entries.extend(((kind == Kind::Item || is_row) && unit.has_words()).then_some(start..end));
            start = end;
        }
        entries
    }

    /// Unites the groups of units that read the same and stand under the same line.
    fn share_equal(&self, [ours, theirs]: [Vec<Range<usize>>; 2], ids: &mut [Vec<Id>; 2]) {
        let key = |side: usize, group: &Range<usize>, ids: &[Vec<Id>; 2]| {
            let texts: Vec<_> = self.units[side][group.clone()].iter().map(|unit| &unit.texts).collect();
            // An old line above the place may be there on one side only, so it counts only as a parent.
            let line = self.line(side, group.start);
            let new_holder = line.holder.filter(|at| self.runs[side].binary_search(at).is_ok());
            (texts, line.parent.or(new_holder).map(|at| ids[side][at]))
        };
        let mut waiting = HashMap::<_, VecDeque<_>>::new();
        for group in ours {
            waiting.entry(key(0, &group, ids)).or_default().push_back(group);
        }
        for group in theirs {
            if let Some(twin) = waiting.get_mut(&key(1, &group, ids)).and_then(VecDeque::pop_front) {
                twin.zip(group).for_each(|(one, other)| self.share(one, other, ids));
            }
        }
    }

    fn line(&self, side: usize, unit: usize) -> &Line<'_> {
        &self.sides[side].lines[self.units[side][unit].numbers[0]]
    }

    fn share(&self, ours: usize, theirs: usize, ids: &mut [Vec<Id>; 2]) {
        for (&one, &other) in self.units[0][ours].numbers.iter().zip(self.units[1][theirs].numbers) {
            ids[1][other] = ids[0][one];
        }
    }
}
