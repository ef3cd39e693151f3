//! Timestamps as text: day-first or ISO 8601, and nothing else, because a misread date deletes files.

use arrow::array::timezone::Tz;
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeZone};
use datafusion::common::ScalarValue;

use crate::error::{Result, err};

/// Milliseconds since the epoch. Text without an offset is in `zone`.
pub fn parse(text: &str, zone: Tz) -> Result<i64> {
    read(text.trim(), zone).ok_or_else(|| {
        err!(BadTimestamp, "\"{text}\" is not a valid timestamp")
            .hint("Write it day-first, as '20-01-2025 12:13:14', or in ISO 8601, as '2025-01-20T12:13:14Z'.")
    })
}

pub fn scalar(ms: Option<i64>) -> ScalarValue {
    ScalarValue::TimestampMillisecond(ms, Some("+00:00".into()))
}

fn read(text: &str, zone: Tz) -> Option<i64> {
    let (date, rest) = text.split_once([' ', 'T', 't']).unwrap_or((text, ""));
    let format = match date.split('-').map(str::len).collect::<Vec<_>>()[..] {
        [4, 1..=2, 1..=2] => "%Y-%m-%d",
        [1..=2, 1..=2, 4] => "%d-%m-%Y",
        _ => return None,
    };
    let (time, offset) = rest.split_at(rest.find(['+', '-', 'Z', 'z', 'U', 'u']).unwrap_or(rest.len()));
    let time = match time.trim() {
        "" => NaiveTime::MIN,
        time => {
            NaiveTime::parse_from_str(time, "%H:%M:%S%.f").or_else(|_| NaiveTime::parse_from_str(time, "%H:%M")).ok()?
        }
    };
    let local = NaiveDate::parse_from_str(date, format).ok()?.and_time(time);
    let offset: FixedOffset = match offset.to_uppercase().as_str() {
        "" => return in_zone(local, zone),
        "Z" | "UTC" => FixedOffset::east_opt(0)?,
        offset => *DateTime::parse_from_str(&format!("2000-01-01 00:00 {offset}"), "%F %R %#z").ok()?.offset(),
    };
    Some(offset.from_local_datetime(&local).single()?.timestamp_millis())
}

/// Of a time that a clock change repeats, the earlier reading deletes less.
fn in_zone(local: NaiveDateTime, zone: Tz) -> Option<i64> {
    Some(zone.from_local_datetime(&local).earliest()?.timestamp_millis())
}

/// The instant at which the clocks of `zone` show what UTC's show at `ms`.
pub fn from_wall_clock(ms: i64, zone: Tz) -> Option<i64> {
    in_zone(DateTime::from_timestamp_millis(ms)?.naive_utc(), zone)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utc(text: &str, zone: &str) -> Option<String> {
        let ms = parse(text, zone.parse().unwrap()).ok()?;
        Some(DateTime::from_timestamp_millis(ms).unwrap().format("%F %T%.f").to_string())
    }

    #[test]
    fn a_date_is_day_first_or_iso() {
        for (text, instant) in [
            ("10-01-2025 12:13:14", "2025-01-10 12:13:14"),
            (" 10-01-2025 ", "2025-01-10 00:00:00"),
            ("1-2-2025 3:04", "2025-02-01 03:04:00"),
            ("2025-01-10T12:13:14.5Z", "2025-01-10 12:13:14.500"),
            ("2025-01-10 12:13:14+02", "2025-01-10 10:13:14"),
            ("10-01-2025 12:13:14 -05:30", "2025-01-10 17:43:14"),
        ] {
            assert_eq!(utc(text, "UTC").as_deref(), Some(instant), "{text}");
        }
    }

    #[test]
    fn without_an_offset_it_is_in_the_sessions_zone() {
        assert_eq!(utc("10-07-2025 12:00:00", "Europe/Madrid").unwrap(), "2025-07-10 10:00:00");
        assert_eq!(utc("10-07-2025 12:00:00Z", "Europe/Madrid").unwrap(), "2025-07-10 12:00:00");
    }

    #[test]
    fn anything_that_could_be_misread_is_refused() {
        for text in [
            "01-20-2025",
            "10-01-25",
            "25-01-10",
            "10/01/2025",
            "2025-20-01",
            "31-02-2025",
            "10-01-2025 1:00 PM",
            "yesterday",
            "",
        ] {
            assert_eq!(utc(text, "UTC"), None, "{text}");
        }
    }
}
