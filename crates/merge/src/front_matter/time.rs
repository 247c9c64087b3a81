//! The properties in which plug-ins record when a note was last saved.

use std::cmp::Ordering;

use jiff::Timestamp;
use jiff::civil::DateTime;

use super::yaml::{Property, Token};

/// In lower case, without spaces or punctuation.
const KEYS: [&str; 7] =
    ["modified", "updated", "datemodified", "dateupdated", "lastmodified", "lastupdated", "lastmod"];

/// The later of two times of saving. None for any other property, and for times that cannot be compared.
pub(super) fn later<'a>(
    key: &str,
    ours: &'a Property<'a>,
    theirs: &'a Property<'a>,
) -> Option<&'a Property<'a>> {
    let key = key.replace([' ', '-', '_'], "").to_ascii_lowercase();
    let order = match (&ours.value[..], &theirs.value[..]) {
        _ if !KEYS.contains(&key.as_str()) => return None,
        ([Token::Text(ours)], [Token::Text(theirs)]) => compare(ours, theirs)?,
        ([Token::Literal(ours)], [Token::Literal(theirs)]) if ours.len() == theirs.len() => {
            ours.parse::<u64>().ok()?.cmp(&theirs.parse().ok()?)
        }
        _ => return None,
    };
    Some(if order.is_lt() { theirs } else { ours })
}

fn compare(one: &str, other: &str) -> Option<Ordering> {
    match (one.parse::<Timestamp>(), other.parse::<Timestamp>()) {
        (Ok(one), Ok(other)) => Some(one.cmp(&other)),
        (Err(_), Err(_)) => Some(local(one)?.cmp(&local(other)?)),
        _ => None,
    }
}

/// A time without a zone, in ISO 8601 or as in `Friday, May 1st 2026, 4:05:00 pm`.
fn local(text: &str) -> Option<DateTime> {
    let in_words = |suffix| DateTime::strptime(format!("%A, %B %d{suffix} %Y, %I:%M:%S %p"), text).ok();
    text.parse().ok().or_else(|| ["st", "nd", "rd", "th"].into_iter().find_map(in_words))
}
