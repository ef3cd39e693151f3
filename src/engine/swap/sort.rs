//! An external sort: as many rows as fit are sorted into a run, and the runs are merged.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

use super::order::{self, Place};
use super::run::Run;
use super::{Budget, size_of_rows};
use crate::engine::Rows;
use crate::error::Result;

const MOST_BATCH_ROWS: usize = 8192;
/// A merge holds about this many blocks of each run: one being read, its keys, and one being written out.
const BLOCKS_A_RUN: usize = 3;
const MOST_RUNS_A_MERGE: usize = 64;

struct Sorter {
    schema: SchemaRef,
    order: LexOrdering,
    converter: RowConverter,
    budget: Budget,
    /// Each batch with its rows' keys.
    held: Vec<(RecordBatch, arrow::row::Rows)>,
    /// All that has come in.
    bytes: usize,
    rows: usize,
}

pub fn sort(input: Rows, schema: SchemaRef, order: LexOrdering, budget: Budget) -> Rows {
    let sorted = async move {
        let converter = converter(&order, &schema)?;
        Sorter { schema, order, converter, budget, held: Vec::new(), bytes: 0, rows: 0 }.run(input).await
    };
    stream::once(sorted).try_flatten().boxed()
}

/// Batches that are few enough to lie in a core's cache, as one sorted batch.
pub fn sort_lot(batches: &[RecordBatch], schema: &SchemaRef, order: &LexOrdering) -> Result<RecordBatch> {
    let converter = converter(order, schema)?;
    let keys = batches.iter().map(|batch| keys_of(batch, order, &converter)).collect::<Result<Vec<_>>>()?;
    gather(batches, &order::sorted(&keys))
}

fn converter(order: &LexOrdering, schema: &SchemaRef) -> Result<RowConverter> {
    let fields = order.iter().map(|key| Ok(SortField::new_with_options(key.expr.data_type(schema)?, key.options)));
    Ok(RowConverter::new(fields.collect::<Result<_>>()?)?)
}

fn keys_of(batch: &RecordBatch, order: &LexOrdering, converter: &RowConverter) -> Result<arrow::row::Rows> {
    let keys = order.iter().map(|key| key.expr.evaluate(batch)?.into_array(batch.num_rows()));
    Ok(converter.convert_columns(&keys.collect::<Result<Vec<_>, _>>()?)?)
}

fn gather(batches: &[RecordBatch], places: &[Place]) -> Result<RecordBatch> {
    let places: Vec<_> = places.iter().map(|place| place.batch_and_row()).collect();
    Ok(interleave_record_batch(&batches.iter().collect::<Vec<_>>(), &places)?)
}

impl Sorter {
    async fn run(mut self, mut input: Rows) -> Result<Rows> {
        let mut runs = VecDeque::new();
        while let Some(batch) = input.try_next().await? {
            if !self.hold(batch)? {
                runs.push_back(self.write_held().await?);
            }
            tokio::task::yield_now().await;
        }
        if runs.is_empty() {
            let (rows, budget) = (self.take_sorted(), self.budget);
            return Ok(rows.map(move |batch| (batch, &budget).0).boxed());
        }
        runs.push_back(self.write_held().await?);
        let at_once = (self.budget.limit_bytes / BLOCKS_A_RUN / self.budget.block_bytes()).clamp(2, MOST_RUNS_A_MERGE);
        while runs.len() > at_once {
            let merged = self.merge(runs.drain(..at_once.min(runs.len() - at_once + 1)))?;
            runs.push_back(Run::of(&self.budget, &self.schema, merged).await?);
        }
        self.merge(runs.into_iter())
    }

    /// Returns whether more rows fit.
    fn hold(&mut self, batch: RecordBatch) -> Result<bool> {
        let (keys, bytes) = (keys_of(&batch, &self.order, &self.converter)?, size_of_rows(&batch));
        (self.bytes, self.rows) = (self.bytes + bytes, self.rows + batch.num_rows());
        // To sort the places takes room for half as many again.
        let fits = self.budget.hold(bytes + keys.size() + batch.num_rows() * size_of::<Place>() * 3 / 2);
        self.held.push((batch, keys));
        Ok(fits)
    }

    /// About a block's worth.
    fn batch_rows(&self) -> usize {
        (self.budget.block_bytes() * 2 / 3 / (self.bytes / self.rows.max(1)).max(1)).clamp(1, MOST_BATCH_ROWS)
    }

    fn take_sorted(&mut self) -> Rows {
        let (batches, keys): (Vec<_>, Vec<_>) = std::mem::take(&mut self.held).into_iter().unzip();
        let (places, step) = (order::sorted(&keys), self.batch_rows());
        let starts = (0..places.len()).step_by(step);
        stream::iter(starts.map(move |start| gather(&batches, &places[start..places.len().min(start + step)]))).boxed()
    }

    async fn write_held(&mut self) -> Result<Run> {
        let rows = self.take_sorted();
        let run = Run::of(&self.budget, &self.schema, rows).await?;
        self.budget.release();
        Ok(run)
    }

    /// The count of runs bounds its memory, so it needs no pool.
    fn merge(&self, runs: impl Iterator<Item = Run>) -> Result<Rows> {
        let stream = |run: Run| {
            Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), run.read().err_into()))
                as SendableRecordBatchStream
        };
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let merge = StreamingMergeBuilder::new()
            .with_streams(runs.map(stream).collect())
            .with_schema(self.schema.clone())
            .with_expressions(&self.order)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(self.batch_rows())
            .with_reservation(MemoryConsumer::new("merge").register(&pool));
        Ok(merge.build()?.err_into().boxed())
    }
}
