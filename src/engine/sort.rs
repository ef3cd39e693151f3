//! Sorting a stream of rows by DataFusion's external sort, in bounded memory.

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::config::SpillCompression;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Engine, Rows, acquire};
use crate::error::{Context, Result};
use crate::job::lock;

/// Below this, the sort cannot merge what it has spilled.
const LEAST_MEMORY_BYTES: usize = 32 << 20;
/// A merge holds a few batches of each run, so a batch may take this share of the memory.
const BATCHES_IN_MEMORY: usize = 64;
const MOST_BATCH_ROWS: usize = 8192;

/// The bytes of these rows alone, without the rest of the buffers that they are a slice of.
pub fn size_of_rows(batch: &RecordBatch) -> usize {
    let size = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(column.get_array_memory_size());
    batch.columns().iter().map(size).sum()
}

/// Rows that can be read once.
struct Input(SchemaRef, Mutex<Option<Rows>>);

impl std::fmt::Debug for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("rows")
    }
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), stream::iter(lock(&self.1).take()).flatten().err_into()))
    }
}

impl Engine {
    /// The rows in the order of their keys, which follow each batch's own columns.
    pub(super) async fn sort(
        &self,
        rows: Rows,
        keys: impl Fn(&RecordBatch) -> Result<Vec<(ArrayRef, SortOptions)>> + Send + 'static,
    ) -> Result<Rows> {
        let mut rows = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed();
        let Some(first) = rows.try_next().await? else { return Ok(stream::empty().boxed()) };
        let (mut fields, mut order) = (first.schema().fields().to_vec(), Vec::new());
        for (key, options) in keys(&first)? {
            let name = format!("sort key {}", order.len());
            order.push(PhysicalSortExpr::new(Arc::new(Column::new(&name, fields.len())), options));
            fields.push(Arc::new(Field::new(name, key.data_type().clone(), true)));
        }
        let row_bytes = size_of_rows(&first) / first.num_rows();
        let rows = stream::iter([Ok(first)]).chain(rows).boxed();
        let Some(order) = LexOrdering::new(order) else { return Ok(rows) };

        let schema = Arc::new(Schema::new(fields));
        let keyed_schema = schema.clone();
        let keyed = rows.map(move |batch| {
            let batch = batch?;
            let columns = batch.columns().iter().cloned().chain(keys(&batch)?.into_iter().map(|(key, _)| key));
            Ok(RecordBatch::try_new(keyed_schema.clone(), columns.collect())?)
        });
        let input: Arc<dyn PartitionStream> = Arc::new(Input(schema.clone(), Mutex::new(Some(keyed.boxed()))));
        let input = StreamingTableExec::try_new(schema, vec![input], None, [], false, None)?;

        let memory = acquire(&self.memory_shares).await?;
        let sorted = SortExec::new(order, Arc::new(input)).execute(0, self.sort_context(row_bytes)?)?;
        Ok(sorted.err_into().map(move |batch| (batch, &memory).0).boxed())
    }

    fn sort_context(&self, row_bytes: usize) -> Result<Arc<TaskContext>> {
        let memory_bytes = self.share_bytes.max(LEAST_MEMORY_BYTES);
        std::fs::create_dir_all(&self.swap_dir).context(|| format!("cannot spill to {}", self.swap_dir.display()))?;
        let disk = DiskManagerBuilder::default()
            .with_mode(DiskManagerMode::Directories(vec![self.swap_dir.clone()]))
            .with_max_temp_directory_size(u64::MAX);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(memory_bytes)))
            .with_disk_manager_builder(disk);
        let config = SessionConfig::new()
            .with_batch_size((memory_bytes / BATCHES_IN_MEMORY / row_bytes.max(1)).clamp(1, MOST_BATCH_ROWS))
            .with_sort_spill_reservation_bytes(memory_bytes / 4)
            .with_spill_compression(SpillCompression::Lz4Frame);
        Ok(Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime.build_arc()?)))
    }
}
