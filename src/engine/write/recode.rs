//! The recode path: decode many pieces and encode them as one row group, each column on a core of its own.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};

use super::layout::Layout;
use super::output::{Chunk, RowGroup};
use crate::engine::scan::{Columns, Fetched, Piece};
use crate::engine::{Engine, spawn};
use crate::error::Result;

const FETCHES_AT_ONCE: usize = 8;

/// Encodes one top-level column.
pub struct Encoder {
    writers: Vec<ArrowColumnWriter>,
    nan_counts: HashMap<i32, i64>,
}

impl Encoder {
    pub fn new(writers: Vec<ArrowColumnWriter>) -> Self {
        Self { writers, nan_counts: HashMap::new() }
    }

    pub fn write(&mut self, field: &Field, array: &ArrayRef) -> Result<()> {
        self.count_nans(field, array, None);
        for (writer, leaf) in self.writers.iter_mut().zip(compute_leaves(field, array)?) {
            writer.write(&leaf)?;
        }
        Ok(())
    }

    fn count_nans(&mut self, field: &Field, array: &ArrayRef, parent: Option<&NullBuffer>) {
        let valid = NullBuffer::union(parent, array.nulls());
        let count = |is_nan: &mut dyn Iterator<Item = bool>| {
            is_nan
                .enumerate()
                .filter(|(row, is_nan)| *is_nan && valid.as_ref().is_none_or(|valid| valid.is_valid(*row)))
                .count()
        };
        let nans = match field.data_type() {
            DataType::Float32 => {
                count(&mut array.as_primitive::<Float32Type>().values().iter().map(|value| value.is_nan()))
            }
            DataType::Float64 => {
                count(&mut array.as_primitive::<Float64Type>().values().iter().map(|value| value.is_nan()))
            }
            DataType::Struct(fields) => {
                let children = fields.iter().zip(array.as_struct().columns());
                return children.for_each(|(field, child)| self.count_nans(field, child, valid.as_ref()));
            }
            _ => return,
        };
        if let Some(id) = field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok()) {
            *self.nan_counts.entry(id).or_default() += nans as i64;
        }
    }

    /// This column's part of a row group.
    pub fn finish(self) -> Result<RowGroup> {
        let chunks = self.writers.into_iter().map(|writer| Ok(Chunk::Encoded(writer.close()?)));
        Ok(RowGroup { chunks: chunks.collect::<Result<_>>()?, nan_counts: self.nan_counts })
    }
}

/// Puts columns side by side.
pub fn join(columns: Vec<RowGroup>) -> RowGroup {
    let mut joined = RowGroup { chunks: Vec::new(), nan_counts: HashMap::new() };
    for column in columns {
        joined.chunks.extend(column.chunks);
        joined.nan_counts.extend(column.nan_counts);
    }
    joined
}

pub async fn recode(engine: &Engine, layout: &Layout, pieces: Vec<Piece>) -> Result<RowGroup> {
    let pieces: Arc<[Piece]> = pieces.into();
    let mut columns = Vec::new();
    for (field, writers) in layout.columns.fields.iter().zip(layout.column_writers()?) {
        columns.push(recode_column(
            engine.clone(),
            pieces.clone(),
            Columns::new(std::slice::from_ref(field))?,
            Encoder::new(writers),
        ));
    }
    let numbered = stream::iter(columns.into_iter().enumerate())
        .map(|(index, column)| spawn(async move { Ok((index, column.await?)) }));
    let mut columns: Vec<(usize, RowGroup)> = numbered.buffer_unordered(engine.cores + 1).boxed().try_collect().await?;
    columns.sort_by_key(|(index, _)| *index);
    Ok(join(columns.into_iter().map(|(_, column)| column).collect()))
}

async fn recode_column(
    engine: Engine,
    pieces: Arc<[Piece]>,
    column: Columns,
    mut encoder: Encoder,
) -> Result<RowGroup> {
    let fetches: Vec<_> = pieces.iter().map(|piece| piece.fetch(&column)).collect();
    let fetched: Vec<Fetched> = stream::iter(fetches).buffered(FETCHES_AT_ONCE).try_collect().await?;
    let encode = move || {
        for (piece, fetched) in pieces.iter().zip(fetched) {
            piece
                .read(fetched, &column)?
                .try_for_each(|batch| encoder.write(column.schema.field(0), batch?.column(0)))?;
        }
        encoder.finish()
    };
    engine.compute(encode).await
}
