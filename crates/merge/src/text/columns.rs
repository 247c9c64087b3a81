//! Checks that each edit of a table's cell ends up in the row and column in which it was made.

use std::collections::HashMap;

use super::outline::{Kind, Line};
use super::versions::{Id, Version, Versions};
use super::words::keeps_words;
use crate::changed_side;

/// Rows are merged by their words, which cannot tell one empty or equal cell from the next.
pub(super) fn edits_stay_in_place(versions: &Versions, merged: &Version) -> bool {
    let mut titles = HashMap::new();
    let tables = versions.all().map(|version| columns(version, &mut titles));
    versions.base.ids.iter().all(|&id| {
        let [base, ours, theirs] = versions.all().map(|version| row(version, id));
        let (Some(base), Some(ours), Some(theirs), Some(merged)) = (base, ours, theirs, merged.line(id))
        else {
            return true;
        };
        let rows = [base, ours, theirs];
        let cells = rows.map(|(line, _)| line.cells().collect::<Vec<_>>());
        // The first cell names a row. Under another name it may be another day's row.
        let names = cells.each_ref().map(|cells| cells.first().copied().unwrap_or_default());
        let is_replaced = |own: usize, other: usize| {
            cells[other] != cells[0] && names[own] != names[other] && !keeps_words(names[0], names[own])
        };
        if base.1 != id && (is_replaced(1, 2) || is_replaced(2, 1)) {
            return false;
        }
        let merged: Vec<_> = merged.cells().collect();
        (0..cells.iter().map(Vec::len).fold(merged.len(), usize::max)).all(|at| {
            let cell = cells.each_ref().map(|cells| cells.get(at));
            let column = [0, 1, 2].map(|version| tables[version].get(&rows[version].1)?.get(at));
            let is_misplaced = |own: usize, other: usize| cell[own] != cell[0] && column[other] != column[0];
            let sides_agree = cell[1] == cell[2] && column[1] == column[2];
            (sides_agree || !(is_misplaced(1, 2) || is_misplaced(2, 1)))
                && changed_side(cell).is_none_or(|cell| cell == merged.get(at))
        })
    })
}

/// A number for a column's title. A title that repeats identifies its column only while the table keeps its width,
/// so it comes with that width.
type Column = (usize, Option<usize>);

/// The columns of each table, by its header.
fn columns<'a>(version: &Version<'a>, titles: &mut HashMap<&'a str, usize>) -> HashMap<Id, Vec<Column>> {
    let headers = version.ids.iter().filter_map(|&id| row(version, id).filter(|&(_, header)| header == id));
    let tables = headers.map(|(line, header)| {
        let mut counts = HashMap::<_, usize>::new();
        line.cells().for_each(|title| *counts.entry(title).or_default() += 1);
        let width = line.cells().count();
        let columns = line.cells().map(|title| {
            let next = titles.len();
            (*titles.entry(title).or_insert(next), (counts[title] > 1).then_some(width))
        });
        (header, columns.collect())
    });
    tables.collect()
}

/// The line and the header of its table, if it is in one.
fn row<'a>(version: &Version<'a>, id: Id) -> Option<(&'a Line<'a>, Id)> {
    let row = |id: Id| version.line(id).filter(|line| matches!(line.kind, Kind::Row(_)));
    Some((row(id)?, version.parent(id).filter(|&parent| row(parent).is_some()).unwrap_or(id)))
}
