//! Orders the lines that the two sides put at one place.

use std::collections::{HashMap, HashSet};

use super::outline::Kind;
use super::versions::{Id, Version, Versions};

/// Each line once. The lines that both lists hold keep the order of the longer list.
pub(super) fn weave(versions: &Versions, lists: [Vec<Id>; 2]) -> Vec<Id> {
    if lists.iter().any(Vec::is_empty) {
        return lists.concat();
    }
    let leader = usize::from(lists[1].len() > lists[0].len());
    let others: HashSet<_> = lists[1 - leader].iter().collect();
    let shared: Vec<Id> = lists[leader].iter().copied().filter(|id| others.contains(id)).collect();
    let slots_after: HashMap<Id, usize> = shared.iter().copied().zip(1..).collect();

    let mut slots = vec![[Vec::new(), Vec::new()]; shared.len() + 1];
    for (side, list) in lists.iter().enumerate() {
        let mut reach = Reach::new(&versions.sides[side]);
        for &id in list {
            let slot = slots_after.get(&id).copied().unwrap_or_else(|| {
                let slot = reach.slot_for(id);
                slots[slot][side].push(id);
                slot
            });
            reach.pass(id, slot);
        }
    }
    let mut shared = shared.into_iter();
    slots
        .iter()
        .flat_map(|[ours, theirs]| combine(versions, [ours, theirs]).into_iter().chain(shared.next()))
        .collect()
}

/// Walks through one side, to put each new line below all that its writer saw above it under the same parent.
pub(super) struct Reach<'a> {
    version: &'a Version<'a>,
    /// The last slot taken so far within each parent, and within the whole under `None`.
    last: HashMap<Option<Id>, usize>,
}

impl<'a> Reach<'a> {
    pub(super) fn new(version: &'a Version<'a>) -> Self {
        Self { version, last: HashMap::new() }
    }

    pub(super) fn slot_for(&self, id: Id) -> usize {
        self.last.get(&self.version.parent(id)).or(self.last.get(&None)).copied().unwrap_or(0)
    }

    pub(super) fn pass(&mut self, id: Id, slot: usize) {
        for holder in std::iter::successors(Some(id), |&id| self.version.parent(id)).map(Some).chain([None]) {
            let last = self.last.entry(holder).or_default();
            *last = slot.max(*last);
        }
    }
}

/// Puts two runs of different lines one after the other. They are split only where either order of the whole
/// runs would part a line from its parent.
fn combine(versions: &Versions, mut runs: [&[Id]; 2]) -> Vec<Id> {
    let depth = |side: usize, id: Id| versions.sides[side].depth(id);
    let mut combined = Vec::new();
    while runs.iter().all(|run| !run.is_empty()) {
        // How many lines of a run can stand above the first line of the other.
        let fits = [0, 1].map(|side| {
            let floor = depth(1 - side, runs[1 - side][0]);
            runs[side].iter().take_while(|&&id| depth(side, id) >= floor).count()
        });
        let rank = |side: usize| {
            (
                fits[side] < runs[side].len(),
                fits[side] == 0,
                precedence(versions, side, &runs[side][..fits[side]]),
            )
        };
        let first = usize::from(rank(1) < rank(0));
        combined.extend(&runs[first][..fits[first]]);
        runs[first] = &runs[first][fits[first]..];
    }
    combined.extend(runs.concat());
    combined
}

/// The run with the smaller value goes first.
fn precedence<'a>(versions: &Versions<'a>, side: usize, run: &[Id]) -> Option<impl Ord + use<'a>> {
    let version = &versions.sides[side];
    let (first, last) = (version.number(*run.first()?)?, version.number(*run.last()?)?);
    let outline = version.outline;
    // Two runs can meet because the old lines between them were deleted.
    let old = |number: Option<usize>| version.ids.get(number?).copied().filter(|&id| versions.is_old(id));
    let place = (old(first.checked_sub(1)), old(Some(last + 1)).unwrap_or(Id::MAX));
    // A run stays with the text that it touches.
    let has_break = (first + 1..=last).any(|number| !outline.is_tight(number));
    let spacing = (!outline.gap(first).is_empty(), outline.is_tight(last + 1), has_break);
    // Plain text directly below a list or a quote would become a part of it.
    let line = &outline.lines[first];
    Some((place, spacing, line.kind != Kind::Text, line.quotes, line.text))
}
