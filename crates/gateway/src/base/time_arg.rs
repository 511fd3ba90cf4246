//! Parses points in time as people type them, and prints them in local time.

use jiff::civil::{DateTime, Time};
use jiff::{Span, Timestamp, ZonedDateTime};

/// `10m`, `2h ago`, `yesterday`, `14:30`, `2026-05-01`, `2026-05-01 14:30`, or RFC 3339. Without an
/// offset, the time is local.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    let (text, now) = (text.trim(), ZonedDateTime::now());
    let local = || match text {
        "now" => Some(now.clone()),
        "today" => now.start_of_day().ok(),
        "yesterday" => now.yesterday().ok()?.start_of_day().ok(),
        _ => match (text.parse::<Span>(), text.parse::<DateTime>()) {
            (Ok(span), _) => now.checked_sub(span.abs()).ok(),
            (_, Ok(time)) => now.with().date(time.date()).time(time.time()).build().ok(),
            // Bare digits could be a year, or a count with its unit left out.
            _ => now
                .with()
                .time(text.parse::<Time>().ok().filter(|_| text.contains(':'))?)
                .build()
                .ok(),
        },
    };
    let time = text.parse().ok().or_else(|| local().map(|time| time.timestamp()));
    time.ok_or_else(|| "expected a time such as 10m, 2d, today, 14:30 or 2026-05-01T14:30Z".into())
}

/// Converts an RFC 3339 time to local time, for display.
pub fn local(time: &str) -> String {
    let zoned =
        time.parse::<Timestamp>().map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    zoned.map_or_else(|_| time.into(), |time| time.strftime("%F %T").to_string())
}
