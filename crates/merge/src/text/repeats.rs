//! Checks that one side's change to a line does not land on a line that only reads the same on the other side.

use std::collections::{HashMap, HashSet};

use super::outline::{Kind, Line};
use super::versions::{Id, Version, Versions};
use super::words::{checkbox, has_words, is_alike, keeps_words, spelling};

/// Whether this side surely still has the very lines that the other side worked on.
pub(super) fn are_told_apart(versions: &Versions, side: usize) -> bool {
    let (base, own, other) = (&versions.base, &versions.sides[side], &versions.sides[1 - side]);
    let is_new = |id: &Id| !versions.is_old(*id);
    let new_lines = other.ids.iter().copied().filter(|&id| versions.is_own(1 - side, id));
    let holders: HashSet<_> =
        new_lines.flat_map(|id| [other.parent(id), other.section(id)]).flatten().collect();
    let is_touched = |id: Id| {
        let old = &base.outline.lines[id];
        // Fences and rules come and go with the text around them, which is checked itself.
        let Some(number) = other.number(id) else { return has_words(old.text) };
        let has_new_place = other.ids[number.saturating_sub(1)..].iter().take(2 + number.min(1)).any(is_new)
            || (other.parent(id), other.section(id)) != (old.parent, old.section);
        other.outline.lines[number].text != old.text
            || holders.contains(&id)
            || (has_new_place && has_words(old.text))
    };
    let is_sure = sure_lines(base, own);
    base.ids.iter().all(|&id| own.number(id).is_none() || is_sure[id] || !is_touched(id))
        && ticks_keep_their_holders(versions, side)
}

/// A task is ticked for what it stands under. If this side has replaced that, it may be another day's task.
fn ticks_keep_their_holders(versions: &Versions, side: usize) -> bool {
    let (base, own, other) = (&versions.base, &versions.sides[side], &versions.sides[1 - side]);
    let ticked = base.ids.iter().copied().filter(|&id| {
        let [old, kept, new] = [base, own, other].map(|version| Some(checkbox(version.line(id)?.text)));
        new.is_some() && new != old && new != kept
    });
    let mut holders = HashSet::new();
    for mut id in ticked {
        // A tick follows a task that moved to another old holder.
        while let (Some(old), Some(now)) = (base.holder(id), own.holder(id))
            && (now == old || !versions.is_old(now))
            && holders.insert(old)
        {
            id = old;
        }
    }
    // Rewriting the paragraph above a list is an ordinary edit, which says nothing about the tasks.
    holders.into_iter().filter(|&id| base.outline.lines[id].kind != Kind::Text).all(|id| {
        let old = &base.outline.lines[id];
        // Headings such as dates differ in a single word.
        let is_same = if old.is_heading() { keeps_words } else { is_alike };
        own.line(id).is_some_and(|new| old.text == new.text || is_same(old.text, new.text))
    })
}

/// For each line of the base, whether its match in the side is beyond doubt.
///
/// A line that repeats is known by what it stands under. If it repeats there too, it is known by the line above,
/// or by the line below if it opens a block.
fn sure_lines(base: &Version, side: &Version) -> Vec<bool> {
    let mut numbers = HashMap::new();
    let wordings = [base, side].map(|version| {
        let number = |line: &Line| {
            let wording = if has_words(line.text) { spelling(line.text) } else { line.text.to_owned() };
            let next = numbers.len();
            *numbers.entry(wording).or_insert(next)
        };
        version.outline.lines.iter().map(number).collect::<Vec<_>>()
    });
    let (mut anywhere, mut under_holder) = (vec![[0; 2]; numbers.len()], HashMap::<_, [usize; 2]>::new());
    for (which, version) in [base, side].into_iter().enumerate() {
        for (number, &wording) in wordings[which].iter().enumerate() {
            anywhere[wording][which] += 1;
            under_holder.entry((version.holder(version.ids[number]), wording)).or_default()[which] += 1;
        }
    }
    let repeats = |counts: &[usize; 2]| counts.iter().any(|&count| count > 1);
    let mut is_sure: Vec<bool> = Vec::with_capacity(base.ids.len());
    for (id, &wording) in wordings[0].iter().enumerate() {
        is_sure.push(side.number(id).is_some_and(|number| {
            if !repeats(&anywhere[wording]) {
                return !may_be_copy(base, side, id);
            }
            let is_unchanged = |id: Id| side.number(id).is_some_and(|at| wordings[0][id] == wordings[1][at]);
            let is_landmark = |old: Option<Id>, new: Option<Id>| {
                old == new && old.is_none_or(|id| is_sure[id] && is_unchanged(id))
            };
            let opens_block = !base.outline.is_tight(id) || base.outline.lines[id].is_heading();
            if !under_holder.get(&(base.holder(id), wording)).is_some_and(repeats) {
                is_landmark(base.holder(id), side.holder(id))
            } else if opens_block && base.outline.is_tight(id + 1) && !repeats(&anywhere[wordings[0][id + 1]])
            {
                side.number(id + 1) == Some(number + 1) && is_unchanged(id + 1)
            } else {
                is_landmark(id.checked_sub(1), number.checked_sub(1).map(|above| side.ids[above]))
            }
        }));
    }
    is_sure
}

/// Whether the side may have rewritten this line of a paragraph, and written its old text afresh in another.
fn may_be_copy(base: &Version, side: &Version, id: Id) -> bool {
    let old = &base.outline.lines[id];
    if old.kind != Kind::Text || !base.outline.is_tight(id) {
        return false;
    }
    let (Some(above), Some(number)) = (side.number(id - 1), side.number(id)) else { return false };
    let is_new = |number: usize| side.ids.get(number).is_some_and(|&id| id >= base.ids.len());
    !(above + 1..=above + 2).contains(&number)
        && is_new(above + 1)
        && is_alike(old.text, side.outline.lines[above + 1].text)
}
