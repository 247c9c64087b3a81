//! Reads a merged body afresh, and declines unless each line stands where its writer meant it to.

use std::collections::HashSet;

use super::outline::{Kind, Outline};
use super::versions::{Id, Version, Versions};
use super::words::is_alike;
use super::{breaks, columns};
use crate::{Declined, changed_side};

pub(super) fn check(versions: &Versions, order: Vec<Id>, lines: &[&str]) -> Result<(), Declined> {
    let outline = Outline::parse(lines)?;
    if outline.lines.len() != order.len() {
        return Err(Declined::Structure);
    }
    let merged = Version::new(&outline, order, versions.texts.len());
    let keeps_its_place = |&id: &Id| {
        let place = |version: &Version| version.line(id).map(|line| (line.kind, line.quotes));
        let parent = |version: &Version| version.number(id).map(|_| version.parent(id));
        changed_side(versions.all().map(place)) == Some(place(&merged))
            && changed_side(versions.all().map(parent)) == Some(parent(&merged))
    };
    let is_sound = merged.ids.iter().all(keeps_its_place)
        && (0..2).all(|side| holders_remain(versions, side))
        && columns::edits_stay_in_place(versions, &merged)
        && breaks::parts_stay_together(versions, &merged);
    if is_sound && labels_stay_distinct(versions) { Ok(()) } else { Err(Declined::Structure) }
}

/// Whether no footnote or link label was defined anew by both sides. One definition would hide the other.
fn labels_stay_distinct(versions: &Versions) -> bool {
    let [ours, theirs] = [0, 1].map(|side| {
        let version = &versions.sides[side];
        let new =
            version.ids.iter().filter(|&&id| versions.is_own(side, id)).filter_map(|&id| version.line(id));
        let labels = new.filter_map(|line| line.text.strip_prefix('[')?.split_once(']'));
        labels.filter(|(_, rest)| rest.starts_with(':')).map(|(label, _)| label).collect::<HashSet<_>>()
    });
    ours.is_disjoint(&theirs)
}

/// Whether all that one side added or moved a line to is still the same thing on the other side.
fn holders_remain(versions: &Versions, side: usize) -> bool {
    let (own, other) = (&versions.sides[side], &versions.sides[1 - side]);
    let base = &versions.base;
    let kept = base.ids.iter().filter(|&&id| versions.remains(id) && !base.outline.lines[id].is_heading());
    let inhabited: HashSet<Id> =
        kept.filter_map(|&id| base.section(id)).filter(|&heading| !versions.remains(heading)).collect();
    let mut parents = Vec::new();
    for (number, &id) in own.ids.iter().enumerate() {
        let is_new = versions.is_own(side, id);
        let is_kept = versions.is_old(id) && versions.remains(id);
        // The heading alone may go. With the text above the new line gone too, or all of it, the section was deleted.
        if let Some(heading) = own.section(id).filter(|&heading| !versions.remains(heading))
            && (is_new || (is_kept && base.section(id) != Some(heading)))
            && !own.outline.lines[number].is_heading()
        {
            let above = own.ids[number - 1];
            if !inhabited.contains(&heading) || (above != heading && !versions.remains(above)) {
                return false;
            }
        }
        parents
            .extend(own.parent(id).filter(|&parent| is_new || (is_kept && base.parent(id) != Some(parent))));
    }
    parents.sort_unstable();
    parents.dedup();
    parents.into_iter().all(|parent| match (versions.base.line(parent), other.line(parent)) {
        (Some(old), Some(new)) if old.kind == Kind::Item => is_alike(old.text, new.text),
        (Some(old), Some(new)) if matches!(old.kind, Kind::Row(_)) => {
            // A column may be renamed, but a new row would not follow it to another position.
            let titles: HashSet<_> = old.cells().collect();
            old.cells().zip(new.cells()).all(|(old, new)| old == new || !titles.contains(new))
        }
        _ => true,
    })
}
