//! Merging a note: its front matter by property, and its body by line.
//!
//! The BOM, the kind of line ending and the final newline are merged apart from the lines, so that an editor's
//! habits cause no conflict and no two lines are ever glued together.

mod align;
mod breaks;
mod columns;
mod compare;
mod order;
mod outline;
mod repeats;
mod spacing;
mod structure;
mod twins;
mod versions;
mod weave;
mod words;

use outline::Outline;
use versions::Versions;

use crate::{Base, Declined, MAX_TEXT_BYTES, MAX_TEXT_LINES, changed_side, front_matter};

const BOM: &str = "\u{FEFF}";

pub(crate) fn merge(versions: [&str; 3], base: Base) -> Result<String, Declined> {
    if let Some(only_change) = changed_side(versions) {
        return Ok(only_change.to_owned());
    }
    if versions.iter().any(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(Declined::TooLarge);
    }
    let has_bom = merge_habit(versions.map(|text| Some(text.starts_with(BOM))));
    let versions = versions.map(|text| text.strip_prefix(BOM).unwrap_or(text));
    let ends_in_newline = merge_habit(versions.map(|text| (!text.is_empty()).then(|| text.ends_with('\n'))));

    // Where a version mixes line endings, each carriage return stays a part of its line.
    let endings = versions.map(|text| (text.matches("\r\n").count(), text.matches('\n').count()));
    if endings.iter().any(|&(_, all)| all > MAX_TEXT_LINES) {
        return Err(Declined::TooLarge);
    }
    let is_mixed = endings.iter().any(|&(crlf, all)| crlf != 0 && crlf != all);
    let is_crlf = !is_mixed && merge_habit(endings.map(|(crlf, all)| (all != 0).then_some(crlf != 0)));
    let newline = if is_crlf { "\r\n" } else { "\n" };
    let lines: [Vec<&str>; 3] = versions
        .map(|text| if is_mixed { text.split_terminator('\n').collect() } else { text.lines().collect() });

    let parts = lines.each_ref().map(|lines| front_matter::split(lines));
    let head = front_matter::merge(parts.map(|(head, _)| head))?;
    let body = merge_body(parts.map(|(_, body)| body), base)?;
    let merged: Vec<&str> = head.iter().chain(&body).map(AsRef::as_ref).collect();
    // Rules that meet at the top of a note would turn the text between them into front matter.
    if front_matter::split(&merged).0.len() != head.len() {
        return Err(Declined::FrontMatter);
    }

    let mut text = merged.join(newline);
    // An empty last line exists only through its ending.
    if merged.last().is_some_and(|last| ends_in_newline || last.is_empty() || last.ends_with('\r')) {
        text.push_str(newline);
    }
    if has_bom {
        text.insert_str(0, BOM);
    }
    Ok(text)
}

fn merge_body(bodies: [&[&str]; 3], base: Base) -> Result<Vec<String>, Declined> {
    let owned = |lines: &[&str]| lines.iter().map(|&line| line.to_owned()).collect();
    if let Some(only_change) = changed_side(bodies) {
        return Ok(owned(only_change));
    }
    let outlines = [Outline::parse(bodies[0])?, Outline::parse(bodies[1])?, Outline::parse(bodies[2])?];
    let versions = Versions::new(&outlines)?;
    let order = order::merge(&versions, base)?;
    let lines = spacing::lay_out(&versions, &order);
    structure::check(&versions, order, &lines)?;
    Ok(owned(&lines))
}

/// Merges one property of the whole file. A version that is too short to show it has no say.
fn merge_habit([base, ours, theirs]: [Option<bool>; 3]) -> bool {
    match (ours, theirs) {
        (Some(ours), Some(theirs)) if ours != theirs => base != Some(true),
        _ => ours.or(theirs).or(base).unwrap_or(false),
    }
}
