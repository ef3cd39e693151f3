//! What stands between each two operators of a running query: it lets other work have the thread, stops when the query
//! is no longer wanted, and refuses rows that the next operator has no room for.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{AsArray, RecordBatch};
use datafusion::error::Result as PlanResult;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt};

use super::brake::{BATCH_BYTES, Brake, decoded_bytes};
use crate::compute::BatchStream;
use crate::compute::pacing::{paced, sliced};
use crate::compute::swap::SHARED_MEMORY_BYTES;
use crate::error::{Result, err};

/// What an operator may gather into one batch once the query can no longer start again.
const MAX_GATHERED_BYTES: usize = 1 << 30;
/// A window copies the rows that it holds.
const WINDOW_FACTOR: usize = 2;

type Plan = Arc<dyn ExecutionPlan>;

/// Of each partition of a window: the rows that it has given out.
type Emitted = Arc<[AtomicUsize]>;

#[derive(Debug, Clone)]
enum Role {
    Turns,
    /// The next operator fills whole batches with this many copies of the rows.
    Gathered(usize),
    Probe,
    Unnested,
    WindowInput(Emitted),
    WindowOutput(Emitted),
}

#[derive(Debug)]
struct Guard {
    operator: Plan,
    role: Role,
    brake: Arc<Brake>,
}

pub fn guarded(plan: Plan, brake: &Arc<Brake>) -> Result<Plan> {
    let wrap = |operator: Plan, role| Arc::new(Guard { operator, role, brake: brake.clone() }) as Plan;
    let name = plan.name();
    let partitions = plan.properties().partitioning.partition_count();
    let emitted: Option<Emitted> = name.contains("WindowAgg").then(|| (0..partitions).map(|_| 0.into()).collect());
    let child = |(index, child): (usize, &Plan)| {
        let copies = plan.schema().fields().len() / child.schema().fields().len().max(1);
        let passes_on = ["Coalesce", "Limit", "Union"].iter().any(|kind| name.contains(kind));
        let roles = [
            (!passes_on && (name != "ProjectionExec" || copies > 1)).then_some(Role::Gathered(copies.max(1))),
            (index == 1 && matches!(name, "HashJoinExec" | "NestedLoopJoinExec")).then_some(Role::Probe),
            (name == "UnnestExec").then_some(Role::Unnested),
            emitted.clone().map(Role::WindowInput),
        ];
        Ok(roles.into_iter().flatten().fold(guarded(child.clone(), brake)?, wrap))
    };
    let children = plan.children().into_iter().enumerate().map(child).collect::<Result<Vec<_>>>()?;
    let plan = if children.is_empty() { plan } else { plan.with_new_children(children)? };
    Ok(emitted.map(Role::WindowOutput).into_iter().chain([Role::Turns]).fold(plan, wrap))
}

fn bytes_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| decoded_bytes(column)).sum()
}

fn checked(rows: BatchStream, mut check: impl FnMut(&RecordBatch) -> Result<()> + Send + 'static) -> BatchStream {
    rows.map(move |batch| batch.and_then(|batch| check(&batch).map(|()| batch))).boxed()
}

fn gathered(rows: BatchStream, copies: usize, batch_rows: usize, brake: Arc<Brake>) -> BatchStream {
    let mut held_rows = 0;
    let mut held_bytes = 0;
    checked(rows, move |batch| {
        let rows = batch.num_rows().max(1);
        let bytes = bytes_of(batch) * copies;
        let is_too_wide = batch_rows > 1 && bytes / rows * batch_rows > 4 * BATCH_BYTES;
        if is_too_wide && brake.ask_for_fewer_rows(bytes as u128, rows) {
            return Err(err!(OutOfMemory, "a batch of {batch_rows} such rows would be too large"));
        }
        (held_rows, held_bytes) =
            if held_rows < batch_rows { (held_rows + rows, held_bytes + bytes) } else { (rows, bytes) };
        match held_bytes > MAX_GATHERED_BYTES {
            true => Err(err!(OutOfMemory, "a batch of rows may have {} MiB", MAX_GATHERED_BYTES >> 20)),
            false => Ok(()),
        }
    })
}

/// Each item of a list becomes a row, with a copy of the other columns.
fn unnested_bytes(batch: &RecordBatch) -> u128 {
    let lists = batch.columns().iter().filter_map(|column| column.as_list_opt::<i32>());
    let items = lists.clone().map(|list| list.offsets().lengths().sum::<usize>()).max().unwrap_or(0);
    let in_lists: usize = lists.map(|list| decoded_bytes(list)).sum();
    (in_lists as u128) + items as u128 * ((bytes_of(batch) - in_lists) / batch.num_rows().max(1)) as u128
}

impl Guard {
    fn around(&self, operator: Plan) -> Plan {
        Arc::new(Self { operator, role: self.role.clone(), brake: self.brake.clone() })
    }
}

impl DisplayAs for Guard {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.operator.fmt_as(format, f)
    }
}

impl ExecutionPlan for Guard {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&*self.operator)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.operator.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> PlanResult<Plan> {
        Ok(self.around(self.operator.clone().with_new_children(children)?))
    }

    fn reset_state(self: Arc<Self>) -> PlanResult<Plan> {
        Ok(self.around(self.operator.clone().reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn std::any::Any + Send + Sync>) -> Option<Plan> {
        self.operator.with_new_state(state).map(|operator| self.around(operator))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.operator.metrics()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let brake = self.brake.clone();
        let batch_rows = context.session_config().batch_size();
        let rows = self.operator.execute(partition, context.clone())?.err_into().boxed();
        let rows = match self.role.clone() {
            Role::Turns => checked(sliced(rows, move |_| batch_rows), move |_| brake.check()),
            Role::Gathered(copies) => gathered(rows, copies, batch_rows, brake),
            Role::Probe => paced(rows),
            Role::Unnested => {
                checked(rows, move |batch| brake.admit("unnest", unnested_bytes(batch), batch.num_rows()))
            }
            Role::WindowOutput(emitted) => {
                rows.inspect_ok(move |batch| _ = emitted[partition].fetch_add(batch.num_rows(), Relaxed)).boxed()
            }
            Role::WindowInput(emitted) => {
                let held = MemoryConsumer::new("window").register(context.memory_pool());
                let mut rows_in = 0;
                let mut bytes_in = 0;
                emitted[partition].store(0, Relaxed);
                checked(rows, move |batch| {
                    rows_in += batch.num_rows();
                    bytes_in += bytes_of(batch);
                    let bytes = bytes_in / rows_in.max(1) * rows_in.saturating_sub(emitted[partition].load(Relaxed));
                    held.try_resize(bytes * WINDOW_FACTOR).map_err(|_| {
                        let limit = SHARED_MEMORY_BYTES >> 20;
                        err!(
                            OutOfMemory,
                            "a window needs more than the {limit} MiB that operators which cannot swap share"
                        )
                    })
                })
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.err_into())))
    }
}
