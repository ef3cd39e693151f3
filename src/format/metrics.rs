//! A data file's column metrics, from its Parquet footer.
//!
//! Readers skip files by these bounds, so a bound that is too narrow loses rows. One row group with
//! unknown bounds makes the file's bounds unknown.

use std::collections::HashMap;
use std::str::FromStr;

use iceberg::spec::{NestedFieldRef, PrimitiveType, Type};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;

use super::manifest::DataFile;
use super::metadata::Metadata;
use super::value::Value;
use crate::error::Result;

const DEFAULT_MODE: Mode = Mode::Truncate(16);
const DEFAULT_INFERRED_COLUMNS: usize = 100;

/// A value of `write.metadata.metrics.*`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    None,
    Counts,
    Truncate(usize),
}

impl FromStr for Mode {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let length = text.strip_prefix("truncate(").and_then(|rest| rest.strip_suffix(')')?.parse().ok());
        match (text, length) {
            ("none", _) => Ok(Self::None),
            ("counts", _) => Ok(Self::Counts),
            ("full", _) => Ok(Self::Truncate(usize::MAX)),
            (_, Some(length @ 1..)) => Ok(Self::Truncate(length)),
            _ => Err(()),
        }
    }
}

/// One Parquet column of a table.
#[derive(Debug, Clone)]
pub struct Leaf {
    pub id: i32,
    /// As table properties spell it: `point.x`, `tags.element`.
    pub name: String,
    pub of: PrimitiveType,
    pub mode: Mode,
}

/// The leaves of `columns`, in Parquet's order.
pub fn leaves(metadata: &Metadata, columns: &[NestedFieldRef]) -> Result<Vec<Leaf>> {
    fn walk(field: &NestedFieldRef, prefix: &str, repeated: bool, into: &mut Vec<(Leaf, bool)>) {
        let name = format!("{prefix}{}", field.name);
        let (children, repeats) = match &*field.field_type {
            Type::Primitive(of) => {
                return into.push((Leaf { id: field.id, name, of: of.clone(), mode: Mode::None }, repeated));
            }
            Type::Struct(fields) => (fields.fields().iter().collect(), false),
            Type::List(list) => (vec![&list.element_field], true),
            Type::Map(map) => (vec![&map.key_field, &map.value_field], true),
            Type::Variant(_) => return,
        };
        children.into_iter().for_each(|child| walk(child, &format!("{name}."), repeated || repeats, into));
    }
    let mut found = Vec::new();
    columns.iter().for_each(|column| walk(column, "", false, &mut found));

    let default = metadata.property("write.metadata.metrics.default")?;
    let inferred =
        metadata.property("write.metadata.metrics.max-inferred-column-defaults")?.unwrap_or(DEFAULT_INFERRED_COLUMNS);
    let with_mode = |(index, (leaf, repeated)): (usize, (Leaf, bool))| {
        let own = metadata.property(&format!("write.metadata.metrics.column.{}", leaf.name))?;
        let mode = own.or(default).unwrap_or(if index < inferred { DEFAULT_MODE } else { Mode::None });
        // Inside a list or a map, Parquet's counts are not counts of values.
        Ok(Leaf { mode: if repeated { Mode::None } else { mode }, ..leaf })
    };
    found.into_iter().enumerate().map(with_mode).collect()
}

/// Fills in a file's counts and metrics. `nan_counts` has only the counts that are exact.
pub fn describe(file: &mut DataFile, leaves: &[Leaf], row_groups: &[RowGroupMetaData], nan_counts: &HashMap<i32, i64>) {
    file.records = row_groups.iter().map(|group| group.num_rows().unsigned_abs()).sum();
    let starts = row_groups.iter().filter_map(|group| Some(group.columns().first()?.byte_range().0.cast_signed()));
    file.split_offsets = Some(starts.collect());
    for (index, leaf) in leaves.iter().enumerate().filter(|(_, leaf)| leaf.mode != Mode::None) {
        let chunks = || row_groups.iter().map(move |group| group.column(index));
        let nulls = chunks().map(|chunk| Some(chunk.statistics()?.null_count_opt()?.cast_signed())).sum();
        file.column_sizes.extend(leaf.id, Some(chunks().map(ColumnChunkMetaData::compressed_size).sum()));
        file.value_counts.extend(leaf.id, Some(chunks().map(ColumnChunkMetaData::num_values).sum()));
        file.null_counts.extend(leaf.id, nulls);
        file.nan_counts.extend(leaf.id, nan_counts.get(&leaf.id).copied());
        if let (Mode::Truncate(length), Some((lower, upper))) = (leaf.mode, bounds(chunks(), &leaf.of)) {
            let (lower, upper) = truncate(lower.to_bytes(&leaf.of), upper.to_bytes(&leaf.of), &leaf.of, length);
            file.lower_bounds.extend(leaf.id, lower.map(Into::into));
            file.upper_bounds.extend(leaf.id, upper.map(Into::into));
        }
    }
}

fn bounds<'a>(chunks: impl Iterator<Item = &'a ColumnChunkMetaData>, of: &PrimitiveType) -> Option<(Value, Value)> {
    let mut found: Option<(Value, Value)> = None;
    for chunk in chunks {
        let statistics = chunk.statistics()?;
        if statistics.null_count_opt() == Some(chunk.num_values().unsigned_abs()) {
            continue;
        }
        let lower = bound(statistics, statistics.min_bytes_opt()?, of, -0.0)?;
        let upper = bound(statistics, statistics.max_bytes_opt()?, of, 0.0)?;
        found = Some(match found {
            Some((low, high)) => (low.min(lower), high.max(upper)),
            None => (lower, upper),
        });
    }
    found
}

/// Parquet does not tell the two zeros apart and Iceberg does, so a zero bound becomes `zero`.
fn bound(statistics: &Statistics, bytes: &[u8], of: &PrimitiveType, zero: f64) -> Option<Value> {
    let value = match (of, statistics) {
        (PrimitiveType::Decimal { .. }, Statistics::Int32(_) | Statistics::Int64(_)) => {
            Value::decimal(&bytes.iter().rev().copied().collect::<Vec<_>>())?
        }
        (PrimitiveType::Uuid, _) if bytes.len() != 16 => return None,
        _ => Value::from_bytes(bytes, of)?,
    };
    match value {
        Value::Double(real) if real.get() == 0.0 => Some(Value::double(zero)),
        value => Some(value).filter(|value| !value.is_nan()),
    }
}

/// A cut lower bound is still one. A cut upper bound is raised by one, or left out if it cannot be.
pub fn truncate(
    mut lower: Vec<u8>,
    mut upper: Vec<u8>,
    of: &PrimitiveType,
    length: usize,
) -> (Option<Vec<u8>>, Option<Vec<u8>>) {
    match of {
        PrimitiveType::String => {
            let chars = |bytes: Vec<u8>| Some(String::from_utf8(bytes).ok()?.chars().collect::<Vec<_>>());
            let bytes = |chars: Vec<char>| chars.into_iter().take(length).collect::<String>().into_bytes();
            let next = |c: char| (c..=char::MAX).nth(1);
            (chars(lower).map(bytes), chars(upper).and_then(|upper| raise(upper, length, next)).map(bytes))
        }
        PrimitiveType::Binary => {
            lower.truncate(length);
            (Some(lower), raise(std::mem::take(&mut upper), length, |byte| byte.checked_add(1)))
        }
        _ => (Some(lower), Some(upper)),
    }
}

fn raise<T>(mut upper: Vec<T>, length: usize, next: impl Fn(T) -> Option<T>) -> Option<Vec<T>> {
    if upper.len() > length {
        upper.truncate(length);
        let raised = std::iter::from_fn(|| upper.pop()).find_map(next)?;
        upper.push(raised);
    }
    Some(upper)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upper(text: &str) -> Option<String> {
        let (_, upper) = truncate(Vec::new(), text.into(), &PrimitiveType::String, 2);
        upper.map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn a_cut_upper_bound_is_raised_or_left_out() {
        assert_eq!(upper("ab").as_deref(), Some("ab"));
        assert_eq!(upper("aéz").as_deref(), Some("aê"));
        assert_eq!(upper("a\u{d7ff}z").as_deref(), Some("a\u{e000}"));
        assert_eq!(upper("a\u{10ffff}z").as_deref(), Some("b"));
        assert_eq!(upper("\u{10ffff}\u{10ffff}z"), None);
        assert_eq!(
            truncate(vec![1, 2, 3], vec![1, 255, 3], &PrimitiveType::Binary, 2),
            (Some(vec![1, 2]), Some(vec![2]))
        );
    }
}
