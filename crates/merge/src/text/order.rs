//! Orders the merged lines: first the old ones, which either side may have moved, then the new ones among them.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::ops::Range;

use super::align::in_place;
use super::outline::Kind;
use super::versions::{Id, Versions};
use super::weave::{Reach, weave};
use crate::{Base, Declined, changed_side};

pub(super) fn merge(versions: &Versions, base: Base) -> Result<Vec<Id>, Declined> {
    let frame = Frame::new(versions, base)?;
    let mut slots = vec![[Vec::new(), Vec::new()]; frame.order.len() + 1];
    for (side, placed) in [frame.place(0)?, frame.place(1)?].into_iter().enumerate() {
        for (id, slot) in placed {
            slots[slot][side].push(id);
        }
    }
    let mut old = frame.order.iter().copied();
    Ok(slots.into_iter().flat_map(|runs| weave(versions, runs).into_iter().chain(old.next())).collect())
}

/// The lines of the base that remain, in their merged order. New lines go into the slots between them.
struct Frame<'a> {
    versions: &'a Versions<'a>,
    order: Vec<Id>,
    /// For each line of the base, its position in `order`, which is also the slot above it.
    positions: Vec<usize>,
    /// For each line of the base, the first line of its paragraph or list.
    blocks: Vec<Id>,
    /// The lines that each side moved.
    moved: [HashSet<Id>; 2],
    /// The blocks of which each side left a line in place.
    anchored: [HashSet<Id>; 2],
    /// The lines whose order was chosen by earlier merges and not by a person.
    shuffled: HashSet<Id>,
}

impl<'a> Frame<'a> {
    fn new(versions: &'a Versions<'a>, base: Base) -> Result<Self, Declined> {
        let orders = versions.all().map(|version| {
            version
                .ids
                .iter()
                .copied()
                .filter(|&id| versions.is_old(id) && versions.remains(id))
                .collect::<Vec<_>>()
        });
        let mut frame = Self {
            versions,
            order: orders[0].clone(),
            positions: vec![0; versions.base.ids.len()],
            blocks: versions.base.outline.blocks(),
            moved: Default::default(),
            anchored: Default::default(),
            shuffled: HashSet::new(),
        };
        for window in reordered(&orders[0], &[&orders[1], &orders[2]]) {
            let merged = frame.reorder(orders.each_ref().map(|order| &order[window.clone()]), base)?;
            frame.order.splice(window, merged);
        }
        frame.order.iter().enumerate().for_each(|(position, &id)| frame.positions[id] = position);
        for (anchored, moved) in
            frame.anchored.iter_mut().zip(&frame.moved).filter(|(_, moved)| !moved.is_empty())
        {
            anchored.extend(frame.order.iter().filter(|id| !moved.contains(id)).map(|&id| frame.blocks[id]));
        }
        Ok(frame)
    }

    /// Merges three orders of the same lines.
    fn reorder(&mut self, orders: [&[Id]; 3], base: Base) -> Result<Vec<Id>, Declined> {
        let [old, ours, theirs] = orders;
        let (outline, only_change) = (self.versions.base.outline, changed_side(orders));
        if base == Base::Merged && self.is_one_block(old) {
            self.shuffled.extend(old);
            // A line that was written between two of them fits only into the order that its writer saw.
            let inserted = [0, 1].map(|side| self.inserted_among(side, orders[1 + side]));
            let order = match inserted[0].cmp(&inserted[1]) {
                Ordering::Equal => only_change.unwrap_or(ours),
                Ordering::Greater => ours,
                Ordering::Less => theirs,
            };
            return Ok(order.to_vec());
        }
        let sides = [ours, theirs];
        for ((moved, order), version) in self.moved.iter_mut().zip(sides).zip(&self.versions.sides) {
            let kept_parent =
                order.iter().copied().filter(|&id| version.parent(id) == outline.lines[id].parent);
            let stayed = in_place(&kept_parent.collect::<Vec<_>>(), &outline.lines);
            moved.extend(order.iter().filter(|id| stayed.binary_search(id).is_err()));
        }
        if let Some(order) = only_change {
            return Ok(order.to_vec());
        }
        // What both sides may have moved must have landed below the same line.
        let [our_landings, their_landings] = [0, 1].map(|side| self.landings(side, old, sides[side]));
        let theirs: HashSet<Id> = their_landings.iter().map(|&(id, _)| id).collect();
        if our_landings.iter().any(|landing| theirs.contains(&landing.0) && !their_landings.contains(landing))
        {
            return Err(Declined::Moved);
        }
        let lists = [0, 1].map(|side| {
            let is_kept = |id: &Id| self.moved[side].contains(id) || !self.moved[1 - side].contains(id);
            sides[side].iter().copied().filter(is_kept).collect()
        });
        Ok(weave(self.versions, lists))
    }

    /// Whether these are several lines that had no blank line or heading between them in the base.
    fn is_one_block(&self, lines: &[Id]) -> bool {
        lines.len() > 1 && lines.iter().all(|&id| self.blocks[id] == self.blocks[lines[0]])
    }

    /// How many lines one side alone has between the first and the last of these.
    fn inserted_among(&self, side: usize, order: &[Id]) -> usize {
        let own = &self.versions.sides[side];
        let [first, last] = [order[0], order[order.len() - 1]].map(|id| own.number(id).unwrap_or_default());
        own.ids[first..last].iter().filter(|&&id| self.versions.is_own(side, id)).count()
    }

    /// The lines that a side may have moved, each with the line now above it. Where two blocks of one size
    /// changed places, either may be the one that moved.
    fn landings(&self, side: usize, old: &[Id], new: &[Id]) -> HashSet<(Id, Option<Id>)> {
        let mut landings = HashSet::new();
        for window in reordered(old, &[new]) {
            let is_moved = |at: &usize| self.moved[side].contains(&new[*at]);
            let is_swap = 2 * window.clone().filter(is_moved).count() >= window.len();
            let suspects = window.filter(|at| is_swap || is_moved(at));
            landings.extend(suspects.map(|at| (new[at], at.checked_sub(1).map(|above| new[above]))));
        }
        landings
    }

    /// The slot for each new line of one side.
    fn place(&self, side: usize) -> Result<Vec<(Id, usize)>, Declined> {
        let version = &self.versions.sides[side];
        let (mut placed, mut run, mut above) = (Vec::new(), Vec::new(), None);
        let mut reach = Reach::new(version);
        // How many old lines have been passed, and the slot below the last of them in the merged order.
        let (mut passed, mut lowest) = (0, 0);
        for next in
            version.ids.iter().copied().filter(|&id| self.versions.remains(id)).map(Some).chain([None])
        {
            if let Some(new) = next.filter(|&id| !self.versions.is_old(id)) {
                run.push(new);
                continue;
            }
            // A line written below a list or a part of it stays there, however that part was sorted meanwhile.
            let follows_sorted_part =
                |id: Id| passed == lowest && self.is_one_block(&self.order[self.positions[id]..lowest]);
            if !run.is_empty()
                && above.is_some_and(|id| self.shuffled.contains(&id) || follows_sorted_part(id))
            {
                for id in run.drain(..) {
                    let slot = reach.slot_for(id);
                    reach.pass(id, slot);
                    placed.push((id, slot));
                }
            } else if !run.is_empty() {
                let upper = above.map_or(0, |id| self.positions[id] + 1);
                let lower = next.map_or(self.order.len(), |id| self.positions[id]);
                let is_parted = upper != lower && !next.is_some_and(|id| self.shuffled.contains(&id));
                let with_upper = if is_parted { self.split(side, above, &run, next)? } else { run.len() };
                let slots = std::iter::repeat_n(upper, with_upper).chain(std::iter::repeat(lower));
                placed.extend(run.drain(..).zip(slots));
            }
            if let Some(id) = next {
                (passed, lowest) = (passed + 1, lowest.max(self.positions[id] + 1));
                let is_in_place = passed == lowest && lowest == self.positions[id] + 1;
                if !is_in_place || self.shuffled.contains(&id) {
                    reach.pass(id, self.positions[id] + 1);
                }
            }
            above = next;
        }
        Ok(placed)
    }

    /// How many lines of a new run stay with the old line above it, where the other side has parted that from
    /// the old line below. The rest stay with the one below.
    fn split(
        &self,
        side: usize,
        above: Option<Id>,
        run: &[Id],
        below: Option<Id>,
    ) -> Result<usize, Declined> {
        let (version, moved) = (&self.versions.sides[side], &self.moved[1 - side]);
        let outline = version.outline;
        let [first, last] = [run[0], run[run.len() - 1]].map(|id| version.number(id).unwrap_or_default());
        let touches = (outline.is_tight(first), outline.is_tight(last + 1));
        let has_moved = |id: Option<Id>| id.filter(|id| moved.contains(id));

        // Lines go along with the item, block or section that holds them.
        let mut floor = 0;
        let is_held = |&&id: &&Id| {
            let Some(number) = version.number(id) else { return false };
            let holder = version.parent(id).or(version.section(id));
            if let Some(holder) = holder.filter(|&holder| self.versions.is_old(holder)) {
                let is_anchor = moved.contains(&holder) || version.parent(id).is_some();
                floor = version.number(holder).filter(|_| is_anchor).map_or(0, |at| outline.depth(at));
            }
            floor > 0 && outline.depth(number) > floor
        };
        let held = run.iter().take_while(is_held).count();
        Ok(match (has_moved(above), has_moved(below)) {
            (None, None) if touches.0 => {
                // What was moved in between must not end up under a new line.
                let next = self.order.get(above.map_or(0, |id| self.positions[id] + 1));
                let floor = next.map_or(0, |&id| self.versions.sides[1 - side].depth(id));
                run.iter().take_while(|&&id| version.depth(id) >= floor).count()
            }
            (None, None) => held,
            (Some(id), None) if touches == (true, false) && self.took_block_along(side, id) => run.len(),
            (Some(_), None) => held,
            (None, Some(id)) if touches == (false, true) && self.took_block_along(side, id) => 0,
            (None, Some(_)) => run.len(),
            (Some(_), Some(_)) if held == run.len() => held,
            (Some(_), Some(_)) => return Err(Declined::Moved),
        })
    }

    /// Whether the other side moved the whole paragraph or list that holds this line. Items that
    /// went to another section do not count: a new card stays in the column in which it was written.
    fn took_block_along(&self, side: usize, id: Id) -> bool {
        let (base, other) = (&self.versions.base, &self.versions.sides[1 - side]);
        let line = &base.outline.lines[id];
        ((line.kind != Kind::Item && line.parent.is_none()) || base.section(id) == other.section(id))
            && base.parent(id) == other.parent(id)
            && !self.anchored[1 - side].contains(&self.blocks[id])
    }
}

/// The shortest stretches outside of which the new orders agree with the old one, which ascends.
fn reordered(old: &[Id], orders: &[&[Id]]) -> Vec<Range<usize>> {
    let (mut windows, mut start, mut highest) = (Vec::new(), 0, 0);
    for (position, &id) in old.iter().enumerate() {
        highest = orders.iter().map(|order| order[position]).fold(highest, Id::max);
        if highest == id {
            windows.extend((start < position).then_some(start..position + 1));
            start = position + 1;
        }
    }
    windows
}
