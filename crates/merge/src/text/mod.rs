//! Merging by lines.
//!
//! The BOM, the kind of line ending and the final newline are merged apart from the lines, so that an editor's
//! habits cause no conflict and no two lines are ever glued together.

mod front_matter;
mod hunks;

use crate::{Declined, changed_side};

const BOM: &str = "\u{FEFF}";

pub(crate) fn merge(versions: [&str; 3]) -> Result<String, Declined> {
    if let Some(only_change) = changed_side(versions) {
        return Ok(only_change.to_owned());
    }
    let has_bom = merge_habit(versions.map(|text| Some(text.starts_with(BOM))));
    let versions = versions.map(|text| text.strip_prefix(BOM).unwrap_or(text));
    let ends_in_newline = merge_habit(versions.map(|text| (!text.is_empty()).then(|| text.ends_with('\n'))));

    // Where a version mixes line endings, each carriage return stays a part of its line.
    let endings = versions.map(|text| (text.matches("\r\n").count(), text.matches('\n').count()));
    let is_mixed = endings.iter().any(|&(crlf, all)| crlf != 0 && crlf != all);
    let is_crlf = !is_mixed && merge_habit(endings.map(|(crlf, all)| (all != 0).then_some(crlf != 0)));
    let newline = if is_crlf { "\r\n" } else { "\n" };
    let lines: [Vec<&str>; 3] = versions
        .map(|text| if is_mixed { text.split_terminator('\n').collect() } else { text.lines().collect() });

    let merged = hunks::merge(&lines)?;
    front_matter::check(&lines, &merged)?;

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

/// Merges one property of the whole file. A version that is too short to show it has no say.
fn merge_habit([base, ours, theirs]: [Option<bool>; 3]) -> bool {
    match (ours, theirs) {
        (Some(ours), Some(theirs)) if ours != theirs => base != Some(true),
        _ => ours.or(theirs).or(base).unwrap_or(false),
    }
}
