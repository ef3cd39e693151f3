//! A table's `snapshots`, `manifests` and `files`, with Spark's column names.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BinaryBuilder, Int32Array, Int32Builder, Int64Array, Int64Builder, ListArray, MapBuilder,
    RecordBatch, StringArray, StringBuilder, StructArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{Int32Type, Int64Type};
use datafusion::catalog::{MemTable, TableProvider};
use futures::TryStreamExt;
use serde_bytes::ByteBuf;

use crate::error::Result;
use crate::format::manifest::{ByColumn, DataFile, Detail, Entry};
use crate::format::manifest_list::ManifestFile;
use crate::format::metadata::{MAIN, Metadata};
use crate::format::value;
use crate::table::Table;

#[derive(Debug, Clone, Copy)]
pub enum MetadataTable {
    Snapshots,
    Manifests,
    Files,
}

/// `column!(Array, items, |item| cell)` makes a column with a cell for each item.
macro_rules! column {
    ($array:ty, $items:expr, $cell:expr) => {
        Arc::new(<$array>::from($items.iter().map($cell).collect::<Vec<_>>())) as ArrayRef
    };
}

impl MetadataTable {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "snapshots" => Some(Self::Snapshots),
            "manifests" => Some(Self::Manifests),
            "files" => Some(Self::Files),
            _ => None,
        }
    }

    pub async fn provider(self, table: &Table) -> Result<Arc<dyn TableProvider>> {
        let columns = match self {
            Self::Snapshots => snapshots(&table.metadata)?,
            Self::Manifests => manifests(&table.head_manifests(MAIN).await?),
            Self::Files => {
                let read = table.entries(table.head_manifests(MAIN).await?, Detail::Metrics);
                files(&table.metadata, &read.map_ok(|(_, entries)| entries).try_concat().await?)?
            }
        };
        let batch =
            RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))?;
        Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
    }
}

type Named = Vec<(&'static str, ArrayRef)>;

fn snapshots(metadata: &Metadata) -> Result<Named> {
    let all = &metadata.snapshots;
    let mut summaries = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for snapshot in all {
        for (key, value) in snapshot.summary.iter().filter(|(key, _)| *key != "operation") {
            summaries.keys().append_value(key);
            summaries.values().append_value(value);
        }
        summaries.append(true)?;
    }
    let times = TimestampMicrosecondArray::from_iter_values(
        all.iter().map(|snapshot| snapshot.timestamp_ms.saturating_mul(1000)),
    );
    Ok(vec![
        ("committed_at", Arc::new(times.with_timezone_utc())),
        ("snapshot_id", column!(Int64Array, all, |snapshot| snapshot.snapshot_id)),
        ("parent_id", column!(Int64Array, all, |snapshot| snapshot.parent_snapshot_id)),
        ("operation", column!(StringArray, all, |snapshot| snapshot.summary.get("operation").cloned())),
        ("manifest_list", column!(StringArray, all, |snapshot| snapshot.manifest_list.clone())),
        ("summary", Arc::new(summaries.finish())),
    ])
}

fn manifests(all: &[ManifestFile]) -> Named {
    let count = |deletes: bool, count: fn(&ManifestFile) -> Option<u32>| {
        column!(Int32Array, all, |manifest| if manifest.holds_deletes() == deletes {
            count(manifest).map(u32::cast_signed)
        } else {
            Some(0)
        })
    };
    vec![
        ("content", column!(Int32Array, all, |manifest| i32::from(manifest.holds_deletes()))),
        ("path", column!(StringArray, all, |manifest| manifest.path.clone())),
        ("length", column!(Int64Array, all, |manifest| manifest.length.cast_signed())),
        ("partition_spec_id", column!(Int32Array, all, |manifest| manifest.spec_id)),
        ("added_snapshot_id", column!(Int64Array, all, |manifest| manifest.added_snapshot_id)),
        ("added_data_files_count", count(false, |manifest| manifest.added_files)),
        ("existing_data_files_count", count(false, |manifest| manifest.existing_files)),
        ("deleted_data_files_count", count(false, |manifest| manifest.deleted_files)),
        ("added_delete_files_count", count(true, |manifest| manifest.added_files)),
        ("existing_delete_files_count", count(true, |manifest| manifest.existing_files)),
        ("deleted_delete_files_count", count(true, |manifest| manifest.deleted_files)),
    ]
}

fn files(metadata: &Metadata, entries: &[Entry]) -> Result<Named> {
    let all: Vec<&DataFile> = entries.iter().map(|entry| &entry.file).collect();
    macro_rules! by_column {
        ($metric:ident, $values:expr, $value:expr) => {{
            let mut maps = MapBuilder::new(None, Int32Builder::new(), $values);
            for ByColumn(pairs) in all.iter().map(|file| &file.$metric) {
                for pair in pairs.iter().flatten() {
                    maps.keys().append_value(pair.key);
                    maps.values().append_value($value(&pair.value));
                }
                maps.append(pairs.is_some())?;
            }
            Arc::new(maps.finish()) as ArrayRef
        }};
    }
    let offsets = all.iter().map(|file| Some(file.split_offsets.as_ref()?.iter().copied().map(Some)));
    let equality_ids = all.iter().map(|file| Some(file.equality_ids.as_ref()?.iter().copied().map(Some)));
    let mut columns = vec![
        ("content", column!(Int32Array, all, |file| i32::from(file.content()))),
        ("file_path", column!(StringArray, all, |file| file.path.clone())),
        ("file_format", column!(StringArray, all, |file| file.format.to_uppercase())),
        ("spec_id", column!(Int32Array, entries, |entry| entry.spec_id)),
    ];
    columns.extend(partitions(metadata, entries)?.map(|partitions| ("partition", partitions)));
    columns.extend([
        ("record_count", column!(Int64Array, all, |file| file.records.cast_signed())),
        ("file_size_in_bytes", column!(Int64Array, all, |file| file.size_bytes.cast_signed())),
        ("column_sizes", by_column!(column_sizes, Int64Builder::new(), i64::clone)),
        ("value_counts", by_column!(value_counts, Int64Builder::new(), i64::clone)),
        ("null_value_counts", by_column!(null_counts, Int64Builder::new(), i64::clone)),
        ("nan_value_counts", by_column!(nan_counts, Int64Builder::new(), i64::clone)),
        ("lower_bounds", by_column!(lower_bounds, BinaryBuilder::new(), ByteBuf::clone)),
        ("upper_bounds", by_column!(upper_bounds, BinaryBuilder::new(), ByteBuf::clone)),
        ("key_metadata", column!(BinaryArray, all, |file| file.key_metadata.as_ref().map(|key| key.as_slice()))),
        ("split_offsets", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(offsets))),
        ("equality_ids", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(equality_ids))),
        ("sort_order_id", column!(Int32Array, all, |file| file.sort_order_id)),
        ("first_row_id", column!(Int64Array, all, |file| file.first_row_id)),
        ("referenced_data_file", column!(StringArray, all, |file| file.referenced_data_file.clone())),
        ("content_offset", column!(Int64Array, all, |file| file.content_offset.map(u64::cast_signed))),
        ("content_size_in_bytes", column!(Int64Array, all, |file| file.content_size.map(u64::cast_signed))),
    ]);
    Ok(columns)
}

/// A struct of the fields of every spec; none if the table has never been partitioned.
fn partitions(metadata: &Metadata, entries: &[Entry]) -> Result<Option<ArrayRef>> {
    let mut fields = std::collections::BTreeMap::new();
    for field in metadata.specs.iter().flat_map(|spec| &spec.fields) {
        // v1 keeps a dropped field as `void`, which does not have the type of its old values.
        let known = fields.entry(field.id).or_insert(field);
        *known = if field.transform == iceberg::spec::Transform::Void { known } else { field };
    }
    let mut columns = Vec::new();
    for (field, of) in fields.into_values().filter_map(|field| Some((field, field.result.as_ref()?))) {
        let value = |entry: &Entry| entry.file.partition.0.iter().find(|(id, _)| *id == field.id)?.1.clone();
        columns.push((field.name.as_str(), value::to_array(&entries.iter().map(value).collect::<Vec<_>>(), of)?));
    }
    Ok(if columns.is_empty() { None } else { Some(Arc::new(StructArray::try_from(columns)?)) })
}
