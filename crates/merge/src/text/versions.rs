//! The three versions of a body, with one identity for each line across them.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::align::Alignment;
use super::compare::Budget;
use super::outline::{Kind, Line, Outline};
use super::{repeats, twins, words};
use crate::{Declined, changed_side};

/// A line of the base is known by its number there. The ids of new lines follow.
pub(super) type Id = usize;

pub(super) struct Version<'a> {
    pub outline: &'a Outline<'a>,
    /// The id of each line.
    pub ids: Vec<Id>,
    /// The line number of each id.
    numbers: Vec<Option<usize>>,
}

impl<'a> Version<'a> {
    pub(super) fn new(outline: &'a Outline<'a>, ids: Vec<Id>, id_count: usize) -> Self {
        let mut numbers = vec![None; id_count];
        ids.iter().enumerate().for_each(|(number, &id)| numbers[id] = Some(number));
        Self { outline, ids, numbers }
    }

    pub(super) fn number(&self, id: Id) -> Option<usize> {
        self.numbers[id]
    }

    pub(super) fn line(&self, id: Id) -> Option<&'a Line<'a>> {
        Some(&self.outline.lines[self.number(id)?])
    }

    pub(super) fn parent(&self, id: Id) -> Option<Id> {
        Some(self.ids[self.line(id)?.parent?])
    }

    pub(super) fn holder(&self, id: Id) -> Option<Id> {
        Some(self.ids[self.line(id)?.holder?])
    }

    pub(super) fn depth(&self, id: Id) -> usize {
        self.number(id).map_or(0, |number| self.outline.depth(number))
    }

    pub(super) fn section(&self, id: Id) -> Option<Id> {
        Some(self.ids[self.line(id)?.section?])
    }
}

pub(super) struct Versions<'a> {
    pub base: Version<'a>,
    pub sides: [Version<'a>; 2],
    /// The merged text of each line, or None if it was deleted.
    pub texts: Vec<Option<Cow<'a, str>>>,
}

impl<'a> Versions<'a> {
    /// Decides which lines remain and what they say, but not yet their order.
    pub(super) fn new([base, ours, theirs]: &'a [Outline<'a>; 3]) -> Result<Self, Declined> {
        let budget = &mut Budget::new();
        let mut alignments = [Alignment::new(base, ours, budget)?, Alignment::new(base, theirs, budget)?];
        let differences = alignments.each_ref().map(Alignment::differences);
        alignments[0].link_edits(&differences[1], budget)?;
        alignments[1].link_edits(&differences[0], budget)?;

        let ([our_ids, their_ids], count) = twins::identify(base, [ours, theirs], &alignments);
        let mut this = Self {
            base: Version::new(base, (0..base.lines.len()).collect(), count),
            sides: [Version::new(ours, our_ids, count), Version::new(theirs, their_ids, count)],
            texts: Vec::new(),
        };
        this.texts = (0..count).map(|id| this.merge_line(id, budget)).collect::<Result<_, _>>()?;
        for (side, alignment) in alignments.iter().enumerate() {
            this.check_removals(side, alignment, budget)?;
            this.check_copies(side, budget)?;
        }
        if (0..2).all(|side| repeats::are_told_apart(&this, side)) {
            Ok(this)
        } else {
            Err(Declined::Overlap)
        }
    }

    pub(super) fn all(&self) -> [&Version<'a>; 3] {
        [&self.base, &self.sides[0], &self.sides[1]]
    }

    pub(super) fn is_old(&self, id: Id) -> bool {
        id < self.base.ids.len()
    }

    /// Whether this side alone inserted the line.
    pub(super) fn is_own(&self, side: usize, id: Id) -> bool {
        !self.is_old(id) && self.sides[1 - side].number(id).is_none()
    }

    pub(super) fn remains(&self, id: Id) -> bool {
        self.texts[id].is_some()
    }

    fn merge_line(&self, id: Id, budget: &mut Budget) -> Result<Option<Cow<'a, str>>, Declined> {
        let lines = self.all().map(|version| version.line(id));
        if let Some(text) = changed_side(lines.map(|line| line.map(|line| line.text))) {
            return Ok(text.map(Cow::Borrowed));
        }
        match lines {
            [Some(base), Some(ours), Some(theirs)] if base.kind != Kind::Verbatim => {
                Ok(Some(words::merge([base.text, ours.text, theirs.text], budget)?.into()))
            }
            _ => Err(Declined::Overlap),
        }
    }

    /// Declines where one side has two lines that could each be the one that the other side worked on.
    fn check_copies(&self, side: usize, budget: &mut Budget) -> Result<(), Declined> {
        let (own, other) = (&self.sides[side], &self.sides[1 - side]);
        let mut added = HashMap::<_, Vec<_>>::new();
        for (line, _) in own.outline.lines.iter().zip(&own.ids).filter(|(_, id)| self.is_own(side, **id)) {
            added.entry(line.context).or_default().push(words::spelling(line.text));
        }
        let new_lines = other.ids.iter().filter(|&&id| self.is_own(1 - side, id));
        let parents: HashSet<_> = new_lines.filter_map(|&id| other.parent(id)).collect();
        for (id, old) in self.base.outline.lines.iter().enumerate() {
            let (Some(kept), Some(added)) = (own.line(id), added.get(&old.context)) else { continue };
            let is_touched = other.line(id).is_none_or(|line| line.text != old.text) || parents.contains(&id);
            if is_touched && words::has_words(old.text) {
                let words = words::spelling(old.text);
                budget.spend(added.iter().map(String::len).sum())?;
                let has_moved = kept.context != old.context;
                if added.iter().any(|new| *new == words || (has_moved && new.contains(&words))) {
                    return Err(Declined::Overlap);
                }
            }
        }
        Ok(())
    }

    /// Declines where one side deleted or replaced a line that the other may have rewritten, or moved to another section
    /// or parent.
    fn check_removals(
        &self,
        side: usize,
        alignment: &Alignment,
        budget: &mut Budget,
    ) -> Result<(), Declined> {
        let (own, other) = (&self.sides[side], &self.sides[1 - side]);
        let is_own = |&id: &Id| self.is_own(side, id);
        let is_gone = |id: Id| {
            other.line(id).is_none_or(|line| !words::is_alike(self.base.outline.lines[id].text, line.text))
        };
        let is_adopted = |id: Id| {
            own.parent(id).is_some_and(|parent| self.is_old(parent) && self.base.parent(id) != Some(parent))
        };
        if self.base.ids.iter().any(|&id| is_adopted(id) && is_gone(id)) {
            return Err(Declined::Moved);
        }
        let mut gone_from_both = Vec::new();
        for hunk in alignment.hunks() {
            let mut moved = own.ids[hunk.1.clone()].iter().filter(|&&id| self.is_old(id));
            if moved.any(|&id| own.section(id) != self.base.section(id) && is_gone(id)) {
                return Err(Declined::Moved);
            }
            let (mut removed, added) = alignment.unmatched(&hunk);
            removed.retain(|&id| other.number(id).is_none());
            if !removed.is_empty() && !added.is_empty() && added.iter().all(|&at| is_own(&own.ids[at])) {
                return Err(Declined::Overlap);
            }
            gone_from_both.extend(removed);
        }
        if gone_from_both.is_empty() {
            return Ok(());
        }
        // A line that was both moved and added to looks like a deletion and an insertion.
        let spell = |version: &Version, id| version.line(id).map(|line| words::spelling(line.text));
        let added: String = own.ids.iter().filter(|id| is_own(id)).filter_map(|&id| spell(own, id)).collect();
        budget.spend(gone_from_both.len().saturating_mul(added.len()))?;
        let mut removed = gone_from_both.into_iter().filter_map(|id| spell(&self.base, id));
        if removed.any(|words| words != " " && added.contains(&words)) {
            Err(Declined::Moved)
        } else {
            Ok(())
        }
    }
}
