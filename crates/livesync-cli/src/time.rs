//! Times as people type them.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned};

/// Unix milliseconds for a moment such as `2027-01-02 15:04`, an RFC 3339 time, or `2 hours ago`.
pub fn parse(text: &str) -> Result<i64, &'static str> {
    let text = text.trim();
    let local = || text.parse::<DateTime>().ok()?.to_zoned(TimeZone::system()).ok();
    let ago = || Zoned::now().checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    let time = text.parse::<Timestamp>().ok().or_else(|| local().or_else(ago).map(|time| time.timestamp()));
    time.map(Timestamp::as_millisecond)
        .ok_or("expected a time such as '2027-01-02 15:04', 2027-01-02T15:04:00Z or '2 hours ago'")
}

/// A time that [`parse`] reads back exactly.
pub fn exact(milliseconds: i64) -> String {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default().to_string()
}
