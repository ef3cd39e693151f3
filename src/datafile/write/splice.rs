//! The splice path: copy a row group's encoded chunks, with their page indexes and bloom filters.
//!
//! A copy cannot merge row groups, apply deletes or change a schema. So it is only for a row group
//! that is large, and already just what a recode would write.

use std::mem::discriminant;
use std::ops::Range;

use parquet::basic::{Compression, Encoding};
use parquet::bloom_filter::Sbbf;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::schema::types::{ColumnDescPtr, Type};

use super::output::{Chunk, RowGroup};
use super::spec::OutputSpec;
use crate::datafile::read::{RowGroupSlice, is_large};
use crate::error::{Context, Result};

pub fn has_page_index(slice: &RowGroupSlice) -> bool {
    slice.metadata().columns().iter().all(|chunk| chunk.offset_index_offset().is_some())
}

/// Whether a whole row group may be copied.
pub fn fits(output_spec: &OutputSpec, slice: &RowGroupSlice) -> bool {
    let chunk_fits = |(chunk, column): (&ColumnChunkMetaData, &ColumnDescPtr)| {
        let bloom = output_spec.properties.bloom_filter_properties(column.path()).is_some();
        discriminant(&chunk.compression()) == discriminant(&output_spec.properties.compression(column.path()))
            && has_sound_statistics(chunk)
            && (output_spec.properties.dictionary_enabled(column.path()) || !has_dictionary(chunk))
            && (!bloom || chunk.bloom_filter_length().is_some())
    };
    output_spec.takes_any_page_version
        && is_large(slice.row_count(), slice.size_bytes())
        && slice.live_rows() == slice.row_count()
        && same_fields(slice.file.footer.file_schema.descriptor.root_schema(), output_spec.descriptor.root_schema())
        && slice.metadata().columns().iter().zip(output_spec.descriptor.columns()).all(chunk_fits)
}

fn has_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    chunk.encodings().any(|encoding| matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY))
}

/// The deprecated bounds were made in signed order, which is wrong for bytes.
fn has_sound_statistics(chunk: &ColumnChunkMetaData) -> bool {
    chunk.statistics().is_some_and(|statistics| {
        statistics.null_count_opt().is_some()
            && (statistics.min_bytes_opt().is_none() || !statistics.is_min_max_deprecated())
    })
}

/// Names do not count: they are only in the footer, which is written anew.
fn same_fields(a: &Type, b: &Type) -> bool {
    let same = |a: &Type, b: &Type| {
        let info = |of: &Type| {
            let info = of.get_basic_info();
            (info.has_id().then(|| info.id()), info.repetition(), info.logical_type_ref().cloned())
        };
        let storage = |of: &Type| match of {
            Type::PrimitiveType { physical_type, type_length, .. } => Some((
                *physical_type,
                (*physical_type == parquet::basic::Type::FIXED_LEN_BYTE_ARRAY).then_some(*type_length),
            )),
            Type::GroupType { .. } => None,
        };
        let converted =
            |of: &Type| of.get_basic_info().logical_type_ref().is_none().then(|| of.get_basic_info().converted_type());
        info(a) == info(b)
            && converted(a) == converted(b)
            && storage(a) == storage(b)
            && (a.is_primitive() || same_fields(a, b))
    };
    a.get_fields().len() == b.get_fields().len() && a.get_fields().iter().zip(b.get_fields()).all(|(a, b)| same(a, b))
}

fn range(offset: Option<i64>, length: Option<i32>) -> Option<Range<u64>> {
    let start = offset?.unsigned_abs();
    Some(start..start + u64::from(length?.unsigned_abs()))
}

pub async fn copy(output_spec: &OutputSpec, slice: RowGroupSlice) -> Result<RowGroup> {
    let file = &slice.file;
    let group = slice.metadata();
    let indexes = group.columns().iter().flat_map(|chunk| {
        [
            range(chunk.column_index_offset(), chunk.column_index_length()),
            range(chunk.offset_index_offset(), chunk.offset_index_length()),
        ]
    });
    let indexes = indexes.flatten().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    let filters =
        group.columns().iter().filter_map(|chunk| range(chunk.bloom_filter_offset(), chunk.bloom_filter_length()));
    let chunks =
        group.columns().iter().map(ColumnChunkMetaData::byte_range).map(|(start, length)| start..start + length);
    let bytes = file.fetch(chunks.chain(filters).chain(indexes).collect()).await?;

    let alone = ParquetMetaData::new(file.footer.metadata.file_metadata().clone(), vec![group.clone()]);
    let mut reader = ParquetMetaDataReader::new_with_metadata(alone).with_page_index_policy(PageIndexPolicy::Optional);
    reader.read_page_indexes(&bytes).context(|| file.path())?;
    let indexed = reader.finish()?;

    let mut chunks = Vec::new();
    for (leaf, (chunk, column)) in group.columns().iter().zip(output_spec.descriptor.columns()).enumerate() {
        let check =
            || bytes.pages(chunk, Compression::UNCOMPRESSED)?.try_for_each(|page| Result::<_>::Ok(page.map(drop)?));
        check().context(|| file.path())?;
        let column_index = indexed.column_index().and_then(|groups| groups.first()?.get(leaf));
        let bloom_filter = chunk.bloom_filter_length().map(|_| Sbbf::read_from_column_chunk(chunk, &bytes));
        let closed = ColumnCloseResult {
            bytes_written: chunk.compressed_size().unsigned_abs(),
            rows_written: slice.row_count(),
            metadata: described_as(chunk, column)?,
            bloom_filter: bloom_filter.transpose().context(|| file.path())?.flatten(),
            column_index: column_index.filter(|index| !matches!(index, ColumnIndexMetaData::NONE)).cloned(),
            offset_index: indexed.offset_index().and_then(|groups| groups.first()?.get(leaf)).cloned(),
        };
        chunks.push(Chunk::Copied(bytes.clone(), closed));
    }
    // Only a file without NaNs tells how many one of its row groups has.
    Ok(RowGroup { chunks, nan_counts: file.input.nan_free.iter().map(|id| (*id, 0)).collect() })
}

/// The same chunk, under the output's name for its column.
fn described_as(chunk: &ColumnChunkMetaData, column: &ColumnDescPtr) -> Result<ColumnChunkMetaData> {
    let mut builder = ColumnChunkMetaData::builder(column.clone())
        .set_compression(chunk.compression())
        .set_encodings_mask(*chunk.encodings_mask())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_num_values(chunk.num_values())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .set_unencoded_byte_array_data_bytes(chunk.unencoded_byte_array_data_bytes());
    if let Some(statistics) = chunk.statistics() {
        builder = builder.set_statistics(statistics.clone());
    }
    Ok(builder.build()?)
}
