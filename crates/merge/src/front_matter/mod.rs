//! Merging YAML front matter by property.
//!
//! A property that at most one side changed is copied letter for letter. What is written anew is parsed again,
//! and must give the values that were meant.

mod list;
mod time;
mod yaml;

use indexmap::IndexMap;
use yaml::{Mapping, Property, Token};

use crate::keyed::{interleave, is_same_order};
use crate::{Declined, changed_side};

/// Larger front matter is not merged if both sides changed it.
const MAX_BYTES: usize = 64 << 10;

/// How many levels of nested mappings are merged key by key.
const MAX_LEVELS: usize = 8;

/// The front matter with its fences, which is empty if there is none, and the body.
pub(crate) fn split<'a>(lines: &'a [&'a str]) -> (&'a [&'a str], &'a [&'a str]) {
    let is_fence = |line: &&str| line.trim_end() == "---";
    let closing = lines
        .split_first()
        .filter(|(first, _)| is_fence(first))
        .and_then(|(_, rest)| rest.iter().position(is_fence));
    lines.split_at(closing.map_or(0, |position| position + 2))
}

/// Takes and returns lines, with the fences.
pub(crate) fn merge(heads: [&[&str]; 3]) -> Result<Vec<String>, Declined> {
    if let Some(only_change) = changed_side(heads) {
        return Ok(only_change.iter().map(|&line| line.to_owned()).collect());
    }
    let [_, [opening, .., closing], [_, .., _]] = heads else { return Err(Declined::Overlap) };
    let texts = heads.map(|lines| match lines {
        [_, inner @ .., _] => inner.iter().flat_map(|line| [line, "\n"]).collect(),
        _ => String::new(),
    });
    if texts.iter().any(|text| text.len() > MAX_BYTES) {
        return Err(Declined::TooLarge);
    }
    let merged = merge_mapping(texts.each_ref().map(String::as_str), MAX_LEVELS)?;
    let lines = [*opening].into_iter().chain(merged.split_terminator('\n')).chain([*closing]);
    Ok(lines.map(str::to_owned).collect())
}

/// The lines of a merged property, and the value that they must have.
struct Merged {
    text: String,
    value: Vec<Token>,
}

fn merge_mapping(texts: [&str; 3], levels: usize) -> Result<String, Declined> {
    let mappings = [Mapping::parse(texts[0])?, Mapping::parse(texts[1])?, Mapping::parse(texts[2])?];
    let by_key = mappings.each_ref().map(|mapping| {
        mapping.properties.iter().map(|(key, property)| (key.as_str(), property)).collect::<IndexMap<_, _>>()
    });
    let (mut text, mut values) = (String::new(), Vec::new());
    for key in merged_keys(by_key.each_ref()) {
        let properties = by_key.each_ref().map(|properties| properties.get(key).copied());
        let comments = properties.map(|property| property.map_or("", |property| property.comments));
        text += changed_side(comments).ok_or(Declined::Overlap)?;
        if let Some(merged) = merge_property(key, properties, levels)? {
            text += &merged.text;
            values.push((key, merged.value));
        }
    }
    text += changed_side(mappings.each_ref().map(|mapping| mapping.tail)).ok_or(Declined::Overlap)?;

    let written = Mapping::parse(&text)?;
    let written = written.properties.iter().map(|(key, property)| (key.as_str(), &property.value));
    if written.eq(values.iter().map(|(key, value)| (*key, value))) {
        Ok(text)
    } else {
        Err(Declined::FrontMatter)
    }
}

/// The keys of both sides, in the order of the one that changed it.
fn merged_keys<'a, V>([base, ours, theirs]: [&IndexMap<&'a str, V>; 3]) -> Vec<&'a str> {
    if is_same_order(base, theirs) { interleave(ours, theirs) } else { interleave(theirs, ours) }
}

/// `None` stands for a property that is absent, in the result too.
fn merge_property(
    key: &str,
    properties: [Option<&Property>; 3],
    levels: usize,
) -> Result<Option<Merged>, Declined> {
    let copy = |property: &Property| Merged { text: property.text.to_owned(), value: property.value.clone() };
    let texts = properties.map(|property| property.map(|property| property.text));
    if let Some(text) = changed_side(texts) {
        return Ok(properties[if text == texts[1] { 1 } else { 2 }].map(copy));
    }
    let [base, Some(ours), Some(theirs)] = properties else { return Err(Declined::Overlap) };
    let values = properties.map(|property| property.map(|property| &property.value));
    let merged = list::merge(key, base, ours, theirs)
        .or_else(|| changed_side(values).map(|value| copy(if value == values[1] { ours } else { theirs })))
        .or_else(|| time::later(key, ours, theirs).map(copy))
        .or_else(|| merge_nested(properties, levels.checked_sub(1)?))
        .ok_or(Declined::Overlap)?;

    // A comment is in no value, so nothing above has looked after it.
    let [old, ours, theirs] = texts.map(|text| comments(text.unwrap_or_default()));
    let kept = comments(&merged.text);
    let is_lost = |comment| {
        !kept.contains(comment)
            && (!old.contains(comment) || (ours.contains(comment) && theirs.contains(comment)))
    };
    if ours.iter().chain(&theirs).any(is_lost) { Err(Declined::Overlap) } else { Ok(Some(merged)) }
}

/// A property whose value is a mapping on the lines below its key.
fn merge_nested(properties: [Option<&Property>; 3], levels: usize) -> Option<Merged> {
    let [base, ours, theirs] = properties.map(|property| match property {
        Some(Property { text, value, .. }) if matches!(value[0], Token::Map | Token::Null) => {
            text.split_once('\n')
        }
        Some(_) => None,
        None => Some(("", "")),
    });
    let parts = [base?, ours?, theirs?];
    let key_line = changed_side(parts.map(|(key_line, _)| key_line))?;
    let text = format!("{key_line}\n{}", merge_mapping(parts.map(|(_, inner)| inner), levels).ok()?);
    let value = Mapping::parse(&text).ok()?.properties.pop()?.1.value;
    Some(Merged { text, value })
}

/// What follows a `#` after a space. Within quotes that is no comment, which only makes the check stricter.
fn comments(text: &str) -> std::collections::HashSet<&str> {
    text.lines().filter_map(|line| Some(line.split_once(" #")?.1.trim_end())).collect()
}
