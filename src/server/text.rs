//! Floats and times in PostgreSQL's text format, which the encoder's own differs from.

use std::fmt::{self, Display, LowerExp, Write};

use arrow::array::timezone::Tz;
use arrow::array::{Array, AsArray, StringArray, StringBuilder};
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

/// A column of a type that [`is_ours`]. Times are in microseconds.
pub fn column(array: &dyn Array, zone: Tz) -> Result<StringArray> {
    let (mut texts, mut text) = (StringBuilder::new(), String::new());
    for row in 0..array.len() {
        text.clear();
        let written = array.is_valid(row).then(|| cell(&mut text, array, row, zone)).transpose();
        texts.append_option(written.map_err(|_| err!(BadValue, "a date or a time is out of range"))?.map(|()| &text));
    }
    Ok(texts.finish())
}

fn cell(out: &mut String, array: &dyn Array, row: usize, zone: Tz) -> fmt::Result {
    let instant = |micros| DateTime::from_timestamp_micros(micros).map(|at| at.naive_utc()).ok_or(fmt::Error);
    match array.data_type() {
        DataType::Float32 => float(out, array.as_primitive::<Float32Type>().value(row), 1e6),
        DataType::Float64 => float(out, array.as_primitive::<Float64Type>().value(row), 1e15),
        DataType::Date32 => dated(
            out,
            NaiveDate::from_epoch_days(array.as_primitive::<Date32Type>().value(row)).ok_or(fmt::Error)?,
            |_| Ok(()),
        ),
        DataType::Time64(_) => time(out, instant(array.as_primitive::<Time64MicrosecondType>().value(row))?.time()),
        DataType::Timestamp(_, zoned) => {
            let at = instant(array.as_primitive::<TimestampMicrosecondType>().value(row))?;
            let offset = zoned.as_ref().map(|_| zone.offset_from_utc_datetime(&at).fix());
            let local = offset.map_or(Some(at), |offset| at.checked_add_offset(offset)).ok_or(fmt::Error)?;
            dated(out, local.date(), |out| {
                out.push(' ');
                time(out, local.time())?;
                let Some(offset) = offset else { return Ok(()) };
                write!(out, "{offset}")?;
                out.truncate(out.strip_suffix(":00").map_or(out.len(), str::len));
                Ok(())
            })
        }
        _ => {
            let items = array.as_list::<i32>().value(row);
            out.push('{');
            for index in 0..items.len() {
                out.push_str(if index > 0 { "," } else { "" });
                if items.is_null(index) { out.push_str("NULL") } else { cell(out, &items, index, zone)? }
            }
            out.write_char('}')
        }
    }
}

/// The shortest digits that read back the same. A tiny number, or one from `large` on, has an exponent.
fn float<T: Display + LowerExp + Into<f64> + Copy>(out: &mut String, value: T, large: f64) -> fmt::Result {
    if value.into() == 0.0 || (0.99999e-4..large).contains(&value.into().abs()) {
        return write!(out, "{value}");
    }
    let scientific = format!("{value:e}");
    match scientific.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?))) {
        Some((mantissa, exponent)) => write!(out, "{mantissa}e{exponent:+03}"),
        None => out.write_str(&scientific.replace("inf", "Infinity")),
    }
}

fn time(out: &mut String, time: NaiveTime) -> fmt::Result {
    write!(out, "{:02}:{:02}:{:02}", time.hour(), time.minute(), time.second())?;
    if time.nanosecond() > 0 {
        write!(out, ".{:09}", time.nanosecond())?;
        out.truncate(out.trim_end_matches('0').len());
    }
    Ok(())
}

fn dated(out: &mut String, date: NaiveDate, rest: impl FnOnce(&mut String) -> fmt::Result) -> fmt::Result {
    let (common_era, year) = date.year_ce();
    write!(out, "{year:04}-{:02}-{:02}", date.month(), date.day())?;
    rest(out)?;
    out.write_str(if common_era { "" } else { " BC" })
}
