//! Floats and times in PostgreSQL's text format, which the encoder's own differs from.

use std::fmt::{Display, LowerExp, Write};

use arrow::array::timezone::Tz;
use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Float32Type, Float64Type, Time64MicrosecondType, TimestampMicrosecondType,
};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Offset, TimeZone, Timelike};

use crate::error::{Result, err};

pub fn is_ours(of: &DataType) -> bool {
    match of {
        DataType::List(item) => is_ours(item.data_type()),
        _ => matches!(
            of,
            DataType::Float32 | DataType::Float64 | DataType::Date32 | DataType::Time64(_) | DataType::Timestamp(..)
        ),
    }
}

/// A cell that is not NULL, of a type that [`is_ours`]. Times are in microseconds.
pub fn cell(array: &dyn Array, row: usize, zone: Tz) -> Result<String> {
    let out_of_range = || err!(BadValue, "a date or a time is out of range");
    Ok(match array.data_type() {
        DataType::Float32 => float(array.as_primitive::<Float32Type>().value(row), f32::DIGITS),
        DataType::Float64 => float(array.as_primitive::<Float64Type>().value(row), f64::DIGITS),
        DataType::Date32 => dated(
            NaiveDate::from_epoch_days(array.as_primitive::<Date32Type>().value(row)).ok_or_else(out_of_range)?,
            "",
        ),
        DataType::Time64(_) => time(
            DateTime::from_timestamp_micros(array.as_primitive::<Time64MicrosecondType>().value(row))
                .ok_or_else(out_of_range)?
                .time(),
        ),
        DataType::Timestamp(_, zoned) => {
            let at = DateTime::from_timestamp_micros(array.as_primitive::<TimestampMicrosecondType>().value(row))
                .ok_or_else(out_of_range)?
                .naive_utc();
            let offset = zoned.as_ref().map(|_| zone.offset_from_utc_datetime(&at).fix());
            let local = offset.map_or(Some(at), |offset| at.checked_add_offset(offset)).ok_or_else(out_of_range)?;
            let offset = offset.map(|offset| offset.to_string()).unwrap_or_default();
            dated(local.date(), &format!(" {}{}", time(local.time()), offset.strip_suffix(":00").unwrap_or(&offset)))
        }
        _ => {
            let items = array.as_list::<i32>().value(row);
            let item = |index| if items.is_null(index) { Ok("NULL".to_owned()) } else { cell(&items, index, zone) };
            format!("{{{}}}", (0..items.len()).map(item).collect::<Result<Vec<_>>>()?.join(","))
        }
    })
}

/// The shortest digits that read back the same, with an exponent as C's `%g` would choose it.
fn float<T: Display + LowerExp>(value: T, digits: u32) -> String {
    let scientific = format!("{value:e}");
    match scientific.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?))) {
        None => scientific.replace("inf", "Infinity"),
        Some((_, exponent)) if (-4..digits as i32).contains(&exponent) => value.to_string(),
        Some((mantissa, exponent)) => format!("{mantissa}e{exponent:+03}"),
    }
}

fn time(time: NaiveTime) -> String {
    let mut text = format!("{:02}:{:02}:{:02}", time.hour(), time.minute(), time.second());
    if time.nanosecond() > 0 {
        let _ = write!(text, ".{:09}", time.nanosecond());
        text.truncate(text.trim_end_matches('0').len());
    }
    text
}

fn dated(date: NaiveDate, time: &str) -> String {
    let (common_era, year) = date.year_ce();
    format!("{year:04}-{:02}-{:02}{time}{}", date.month(), date.day(), if common_era { "" } else { " BC" })
}
