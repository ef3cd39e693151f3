//! Amounts that are written with a unit.

use crate::clock::{DAY_MS, HOUR_MS};
use crate::error::{Result, err};

/// A number and one of `units`, in the unit whose scale is 1.
pub fn amount(text: &str, units: &[(&str, f64)]) -> Result<f64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim())).map(|(_, scale)| scale);
    let amount = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    let names = || units.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    amount
        .filter(|amount| *amount >= 0.0)
        .ok_or_else(|| err!(BadValue, "\"{text}\" is not a number with one of the units {}", names()))
}

/// A duration as Trino writes it: `7d`, `1.5h`.
pub fn duration_ms(text: &str) -> Result<i64> {
    let units =
        [("ns", 1e-6), ("us", 1e-3), ("ms", 1.0), ("s", 1e3), ("m", 6e4), ("h", HOUR_MS as f64), ("d", DAY_MS as f64)];
    Ok(amount(text, &units)?.ceil() as i64)
}

pub fn size_bytes(text: &str) -> Result<u64> {
    let units: Vec<_> = ["B", "kB", "MB", "GB", "TB", "PB"]
        .into_iter()
        .zip(0..)
        .map(|(name, power)| (name, 1024_f64.powi(power)))
        .collect();
    Ok(amount(text, &units)? as u64)
}
