//! Times as people type them.

use jiff::civil::{DateTime, Time};
use jiff::{Span, Timestamp, Zoned};

/// Unix milliseconds for a moment such as `2027-01-02 15:04`, an RFC 3339 time, `2 hours ago` or `tuesday 18:00`.
pub fn parse(text: &str) -> Result<i64, &'static str> {
    parse_at(text.trim(), &Zoned::now()).map(Timestamp::as_millisecond).ok_or(
        "expected a time such as '2027-01-02 15:04', 2027-01-02T15:04:00Z, '2 hours ago', yesterday or 'tuesday 18:00'",
    )
}

fn parse_at(text: &str, now: &Zoned) -> Option<Timestamp> {
    let civil = || text.parse::<DateTime>().ok().or_else(|| named_day(&text.to_lowercase(), now));
    let local = || civil()?.to_zoned(now.time_zone().clone()).ok();
    let ago = || now.checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    text.parse().ok().or_else(|| local().or_else(ago).map(|time| time.timestamp()))
}

/// A weekday is the last one before today. Like a date, a day without a time means its start.
fn named_day(text: &str, now: &Zoned) -> Option<DateTime> {
    let words: Vec<_> = text.strip_prefix("last ").unwrap_or(text).split_whitespace().collect();
    let (day, time) = match words[..] {
        [day] => (day, Time::midnight()),
        [day, time] => {
            (day, Time::strptime("%H:%M", time).or_else(|_| Time::strptime("%H:%M:%S", time)).ok()?)
        }
        _ => return None,
    };
    let weekday =
        || ["%A", "%a"].iter().find_map(|form| jiff::fmt::strtime::parse(form, day).ok()?.weekday());
    let date = match day {
        "today" => now.date(),
        "yesterday" => now.date().yesterday().ok()?,
        _ => now.date().nth_weekday(-1, weekday()?).ok()?,
    };
    Some(date.to_datetime(time))
}

/// A time that [`parse`] reads back exactly.
pub fn exact(milliseconds: i64) -> String {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_is_named_in_local_time() {
        let saturday: Zoned = "2027-01-09T10:30+02:00[+02:00]".parse().unwrap();
        for (typed, expected) in [
            ("today", Some("2027-01-08T22:00:00Z")),
            ("Yesterday 9:05", Some("2027-01-08T07:05:00Z")),
            ("last Tuesday", Some("2027-01-04T22:00:00Z")),
            ("tue  18:00:30", Some("2027-01-05T16:00:30Z")),
            ("saturday", Some("2027-01-01T22:00:00Z")),
            ("2 hours ago", Some("2027-01-09T06:30:00Z")),
            ("2027-01-02", Some("2027-01-01T22:00:00Z")),
            ("tuesday noon", None),
            ("tuesdays", None),
        ] {
            assert_eq!(
                parse_at(typed, &saturday).map(|time| time.to_string()).as_deref(),
                expected,
                "{typed}"
            );
        }
    }
}
