//! The names of packs: thirteen digits of time, an optional tag, and a suffix.

use xxhash_rust::xxh3::xxh3_64;

const SUFFIX: &str = "docs.jsonl.gz";
const TIME_DIGITS: usize = 13;
const TAG_DIGITS: usize = 16;
/// The times that have thirteen digits.
pub(crate) const TIMES: std::ops::Range<i64> = 1_000_000_000_000..10_000_000_000_000;

/// Official peers compare runs of digits as numbers. Digits of a fixed length make that the bucket's order too.
pub(crate) fn new(time: i64, tag: u64) -> String {
    format!("{time}-{tag:0TAG_DIGITS$}-{SUFFIX}")
}

/// The time in a pack's name, or `None` if the name is no pack's.
pub(crate) fn time(name: &str) -> Option<i64> {
    let (time, rest) = name.strip_suffix(SUFFIX)?.split_at_checked(TIME_DIGITS)?;
    (rest.starts_with('-') && rest.ends_with('-') && !rest.contains('/')).then_some(digits(time)? as i64)
}

/// What a pack and all its copies have in common, so that a listing shows whether a pack has been copied.
pub(crate) fn tag(name: &str) -> u64 {
    written_tag(name).unwrap_or_else(|| tag_for(name.as_bytes()))
}

pub(crate) fn written_tag(name: &str) -> Option<u64> {
    name.split('-').nth(1).filter(|tag| tag.len() == TAG_DIGITS).and_then(digits)
}

/// Two packs get the same name only if they have the same bytes, so neither can replace the other.
pub(crate) fn tag_for(bytes: &[u8]) -> u64 {
    xxh3_64(bytes) % 10_u64.pow(TAG_DIGITS as u32)
}

fn digits(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}
