//! Reads a merged body afresh, and declines unless each line stands where its writer meant it to.

use super::outline::{Kind, Outline};
use super::versions::{Id, Version, Versions};
use super::words::is_alike;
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
    let is_sound =
        merged.ids.iter().all(keeps_its_place) && (0..2).all(|side| holders_remain(versions, side));
    if is_sound { Ok(()) } else { Err(Declined::Structure) }
}

/// Whether all that one side added a line to is still the same thing on the other side.
fn holders_remain(versions: &Versions, side: usize) -> bool {
    let (own, other) = (&versions.sides[side], &versions.sides[1 - side]);
    let mut parents = Vec::new();
    for (number, &id) in own.ids.iter().enumerate() {
        if versions.is_old(id) || other.number(id).is_some() {
            continue;
        }
        // The heading alone may go. With the text above the new line gone too, the section was deleted.
        if let Some(heading) = own.section(id).filter(|&heading| !versions.remains(heading))
            && own.ids[number - 1] != heading
            && !versions.remains(own.ids[number - 1])
            && !own.outline.lines[number].is_heading()
        {
            return false;
        }
        parents.extend(own.parent(id));
    }
    parents.sort_unstable();
    parents.dedup();
    parents.into_iter().all(|parent| match (versions.base.line(parent), other.line(parent)) {
        (Some(old), Some(new)) if old.kind == Kind::Item => is_alike(old.text, new.text),
        (Some(old), Some(new)) if matches!(old.kind, Kind::Row(_)) => {
            // A column may be renamed, but a new row would not follow it to another position.
            let titles: std::collections::HashSet<_> = old.cells().collect();
            old.cells().zip(new.cells()).all(|(old, new)| old == new || !titles.contains(new))
        }
        _ => true,
    })
}
