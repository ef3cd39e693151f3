//! Writing a stream of rows as files, one file at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use futures::future::try_join_all;
use iceberg::spec::Transform;

use super::layout::Layout;
use super::output::{OutputFile, RowGroup};
use super::recode::{self, Encoder};
use crate::engine::swap::{Space, size_of_rows};
use crate::engine::{Engine, Rows, transform};
use crate::error::Result;
use crate::format::manifest::DataFile;
use crate::format::partition::{Partition, PartitionField};
use crate::format::sort_order::Order;
use crate::format::value::Value;
use crate::table::delete::Drafts;
use crate::table::{Table, paths};

/// Decoded rows are held up to this size before they become a row group.
const HELD_BYTES: u64 = 64 << 20;
/// Decoded rows are about this many times their size in a file.
const EXPANSION: u64 = 2;

/// A file ends once it reaches either.
#[derive(Debug, Clone, Copy)]
pub struct FileLimit {
    pub bytes: u64,
    pub rows: u64,
}

pub struct Writer<'a> {
    pub engine: &'a Engine,
    pub table: &'a Table,
    pub layout: &'a Arc<Layout>,
    pub drafts: &'a Drafts,
    pub spec_id: i32,
    pub limit: FileLimit,
}

/// What a [`Writer`] has made so far.
#[derive(Default)]
pub struct Output {
    partition: Partition,
    held: Vec<RecordBatch>,
    held_rows: u64,
    held_bytes: u64,
    open: Option<OutputFile>,
    pub files: Vec<DataFile>,
}

/// Encodes batches as one row group, each column on a core of its own.
pub async fn encode(engine: &Engine, layout: &Layout, batches: &[RecordBatch]) -> Result<RowGroup> {
    let columns = layout.columns.schema.fields().iter().cloned().zip(layout.column_writers()?).enumerate();
    let columns = columns.map(|(index, (field, writers))| {
        let arrays: Vec<ArrayRef> = batches.iter().map(|batch| batch.column(index).clone()).collect();
        engine.compute(move || {
            let mut encoder = Encoder::new(writers);
            arrays.iter().try_for_each(|array| encoder.write(&field, array))?;
            encoder.finish()
        })
    });
    Ok(recode::join(try_join_all(columns.collect::<Vec<_>>()).await?))
}

impl Writer<'_> {
    /// Writes rows that come in any order: they are sorted by partition, and within one by `order`.
    pub async fn write_all(
        &self,
        rows: Rows,
        order: Option<&Order>,
        space: &Arc<Space>,
        written: impl Fn(usize),
    ) -> Result<Vec<DataFile>> {
        let spec = self.table.metadata.spec(self.spec_id)?;
        spec.typed_fields()?;
        let (layout, fields, by) = (self.layout.clone(), spec.fields.clone(), order.cloned());
        let mut rows =
            self.engine.sort(rows, space, move |batch| sort_keys(&layout, batch, &fields, by.as_ref())).await?;

        let (mut output, width) = (Output::default(), self.layout.columns.fields.len());
        while let Some(batch) = rows.try_next().await? {
            let keys = &batch.columns()[width..width + spec.fields.len()];
            let whole = || Vec::from_iter(std::iter::once(0..batch.num_rows()));
            for run in if keys.is_empty() { whole() } else { arrow::compute::partition(keys)?.ranges() } {
                let values =
                    spec.fields.iter().zip(keys).map(|(field, key)| Ok((field.id, Value::from_array(key, run.start)?)));
                let partition = Partition(values.collect::<Result<_>>()?);
                self.write(&mut output, &partition, batch.slice(run.start, run.len())).await?;
            }
            written(batch.num_rows());
        }
        self.end_file(&mut output).await?;
        if let Some(order) = order {
            let id = order.id(&self.table.metadata);
            output.files.iter_mut().for_each(|file| file.sort_order_id = Some(id));
        }
        Ok(output.files)
    }

    /// A change of partition ends the file.
    pub async fn write(&self, output: &mut Output, partition: &Partition, mut rows: RecordBatch) -> Result<()> {
        if output.partition != *partition {
            self.end_file(output).await?;
            output.partition = partition.clone();
        }
        let most_bytes =
            self.layout.row_group_bytes.min(self.limit.bytes / 4).saturating_mul(EXPANSION).min(HELD_BYTES);
        while rows.num_rows() > 0 {
            let most_rows =
                self.layout.row_group_rows.min(self.limit.rows - output.open.as_ref().map_or(0, |file| file.rows));
            let taken = rows.slice(0, (most_rows - output.held_rows).min(rows.num_rows() as u64) as usize);
            rows = rows.slice(taken.num_rows(), rows.num_rows() - taken.num_rows());
            output.held_rows += taken.num_rows() as u64;
            output.held_bytes += size_of_rows(&taken) as u64;
            output.held.push(taken);
            if output.held_rows == most_rows || output.held_bytes >= most_bytes {
                self.end_row_group(output).await?;
            }
            if output
                .open
                .as_ref()
                .is_some_and(|file| file.rows == self.limit.rows || file.size_bytes() >= self.limit.bytes)
            {
                self.end_file(output).await?;
            }
        }
        Ok(())
    }

    async fn end_row_group(&self, output: &mut Output) -> Result<()> {
        if output.held.is_empty() {
            return Ok(());
        }
        let row_group = encode(self.engine, self.layout, &std::mem::take(&mut output.held)).await?;
        (output.held_rows, output.held_bytes) = (0, 0);
        let file = match &mut output.open {
            Some(file) => file,
            None => {
                let path = paths::new_data_file(&self.table.metadata, self.spec_id, &output.partition)?;
                output.open.insert(OutputFile::create(self.table, self.layout, path, self.drafts)?)
            }
        };
        file.append(row_group).await
    }

    pub async fn end_file(&self, output: &mut Output) -> Result<()> {
        self.end_row_group(output).await?;
        if let Some(file) = output.open.take() {
            output.files.push(DataFile { partition: output.partition.clone(), ..file.finish().await? });
        }
        Ok(())
    }
}

/// The partition's values, and then the order's.
fn sort_keys(
    layout: &Layout,
    batch: &RecordBatch,
    partition: &[PartitionField],
    order: Option<&Order>,
) -> Result<Vec<(ArrayRef, SortOptions)>> {
    let source = |id| transform::source(&layout.columns.fields, batch.columns(), id);
    let mut keys = Vec::new();
    for field in partition {
        let key = match (field.transform, field.source_id) {
            (Transform::Void, _) | (_, None) => new_null_array(&DataType::Int32, batch.num_rows()),
            (transform, Some(id)) => transform::apply(transform, source(id)?)?,
        };
        keys.push((key, SortOptions::default()));
    }
    match order {
        Some(Order::Linear(fields)) => {
            for field in fields {
                let key = transform::apply(field.transform, source(field.source_id)?)?;
                keys.push((key, SortOptions::new(field.descending, field.nulls_first)));
            }
        }
        Some(Order::Z(ids)) => {
            let columns = ids.iter().copied().map(source).collect::<Result<Vec<_>>>()?;
            keys.push((transform::z_values(&columns)?, SortOptions::default()));
        }
        None => {}
    }
    Ok(keys)
}
