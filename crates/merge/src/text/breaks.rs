//! Checks that nothing comes between the parts of a text whose line breaks one side removed, added or shifted.

use std::collections::HashSet;

use super::versions::{Id, Version, Versions};
use super::words::words;

pub(super) fn parts_stay_together(versions: &Versions, merged: &Version) -> bool {
    let adjoin = |version: &Version, &(upper, lower): &(Id, Id)| {
        version.number(upper).is_some_and(|number| version.number(lower) == Some(number + 1))
    };
    let joins = versions.sides.each_ref().map(|side| joined(&versions.base, side));
    versions.sides.iter().enumerate().all(|(side, own)| {
        // A split is a join, seen from the side towards the base.
        joins[side].difference(&joins[1 - side]).all(|pair| adjoin(&versions.sides[1 - side], pair))
            && joined(own, &versions.base).iter().all(|pair| adjoin(merged, pair))
    })
}

/// The neighbouring lines of `from` whose words share a line in `to`.
fn joined(from: &Version, to: &Version) -> HashSet<(Id, Id)> {
    let text = |version: &Version, id: Id| {
        version.line(id).map_or_else(String::new, |line| line.text.to_lowercase())
    };
    let is_changed = |id: Id| from.line(id).map(|line| line.text) != to.line(id).map(|line| line.text);
    let changes: Vec<_> =
        to.ids.iter().filter(|&&id| is_changed(id)).map(|&id| (id, text(from, id), text(to, id))).collect();

    let (mut pairs, mut new_neighbours) = (HashSet::new(), HashSet::new());
    for (id, old, new) in &changes {
        let old_neighbours: HashSet<_> = neighbours(old).collect();
        new_neighbours.extend(neighbours(new).filter(|pair| !old_neighbours.contains(pair)));

        // A join may add or drop words at the break. It then shows in a line that gained the words of a lost one.
        let Some(number) = from.number(*id) else { continue };
        let old_words: HashSet<_> = words(old).collect();
        let gained: HashSet<_> = words(new).filter(|word| !old_words.contains(word)).collect();
        let is_absorbed = |&at: &usize| {
            to.number(from.ids[at]).is_none() && is_mostly(&text(from, from.ids[at]), &gained, &old_words)
        };
        let above = (0..number).rev().take_while(is_absorbed).count();
        let below = (number + 1..from.ids.len()).take_while(is_absorbed).count();
        pairs.extend(from.ids[number - above..=number + below].windows(2).map(|pair| (pair[0], pair[1])));
    }
    // Otherwise it shows in the last word of one line standing next to the first word of the following one.
    let meet = |pair: &&[Id]| {
        let (upper, lower) = (text(from, pair[0]), text(from, pair[1]));
        words(&upper).last().zip(words(&lower).next()).is_some_and(|pair| new_neighbours.contains(&pair))
    };
    let changed = from.ids.windows(2).filter(|pair| pair.iter().all(|&id| is_changed(id)));
    pairs.extend(changed.filter(meet).map(|pair| (pair[0], pair[1])));
    pairs
}

fn neighbours(line: &str) -> impl Iterator<Item = (&str, &str)> {
    words(line).zip(words(line).skip(1))
}

/// Whether the gained words make up most of a line. Words that the gaining line had before are no evidence.
fn is_mostly(line: &str, gained: &HashSet<&str>, had: &HashSet<&str>) -> bool {
    let (found, missing): (Vec<_>, Vec<_>) =
        words(line).filter(|word| !had.contains(word)).partition(|word| gained.contains(word));
    found.concat().len() > 2 * missing.concat().len()
}
