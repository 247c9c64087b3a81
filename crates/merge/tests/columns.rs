//! An edit of a cell stays in its column, or the merge declines.

mod common;

use common::check;
use merge::Declined::Structure;

/// A table with the given titles and one row, each written as cells between commas.
fn table(titles: &str, row: &str) -> String {
    let line = |cells: &str| format!("| {} |\n", cells.replace(',', " | "));
    format!("{}|{}\n{}", line(titles), "---|".repeat(titles.split(',').count()), line(row))
}

#[test]
fn an_edit_declines_if_its_column_is_no_longer_in_place() {
    let [zeros, seven, empty, ticked] =
        ["Al,0,0", "Al,7,0", "Al,,", "Al,x,"].map(|row| table("who,a,b", row));
    #[rustfmt::skip]
    check(&[
        ("inserted", &zeros, &seven, &table("who,new,a,b", "Al,0,0,0"), Err(Structure)),
        ("inserted among empty cells", &empty, &ticked, &table("who,new,a,b", "Al,,,"), Err(Structure)),
        ("deleted", &zeros, &seven, &table("who,b", "Al,0"), Err(Structure)),
        ("deleted among empty cells", &empty, &ticked, &table("who,b", "Al,"), Err(Structure)),
        ("swapped", &zeros, &seven, &table("who,b,a", "Al,0,0"), Err(Structure)),
        ("replaced", &empty, &ticked, &table("who,c,b", "Al,,"), Err(Structure)),
        ("among equal titles", &table("who,a,a", "Al,0,0"), &table("who,a,a", "Al,7,0"),
            &table("who,a,a,a", "Al,0,0,0"), Err(Structure)),
    ]);
}

#[test]
fn an_edit_merges_if_its_column_stays() {
    let [zeros, seven] = ["Al,0,0", "Al,7,0"].map(|row| table("who,a,b", row));
    #[rustfmt::skip]
    check(&[
        ("a new last column", &zeros, &seven, &table("who,a,b,c", "Al,0,0,0"), Ok(&table("who,a,b,c", "Al,7,0,0"))),
        ("another title", &zeros, &seven, &table("who,a,c", "Al,0,0"), Ok(&table("who,a,c", "Al,7,0"))),
        ("another cell", &zeros, &seven, &table("who,a,b", "Al,0,8"), Ok(&table("who,a,b", "Al,7,8"))),
    ]);
}

#[test]
fn equal_cells_are_not_mistaken_for_each_other() {
    let rows: Vec<[&str; 4]> = (0..16).map(|bits| [0, 1, 2, 3].map(|at| ["", "x"][bits >> at & 1])).collect();
    let note = |cells: [&str; 4]| table("who,a,b,c,d", &format!("Alice,{}", cells.join(",")));
    for &base in &rows {
        for (&ours, &theirs) in rows.iter().flat_map(|ours| rows.iter().map(move |theirs| (ours, theirs))) {
            let meant = [0, 1, 2, 3].map(|at| if ours[at] == base[at] { theirs[at] } else { ours[at] });
            if let Ok(merged) = common::merge(&note(base), &note(ours), &note(theirs)) {
                assert_eq!(
                    merged.replace(' ', ""),
                    note(meant).replace(' ', ""),
                    "{base:?} {ours:?} {theirs:?}"
                );
            }
        }
    }
}

#[test]
fn an_edit_does_not_land_in_a_row_with_another_name() {
    let [monday, ticked, tuesday] =
        ["Mon,gym,", "Mon,gym,x", "Tue,gym,"].map(|row| table("day,what,done", row));
    check(&[("another day", &monday, &ticked, &tuesday, Err(Structure))]);
}
