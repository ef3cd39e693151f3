//! Everything that touches rows: scans, rewrites, sketches, and DataFusion's view of the tables.

mod checksum;
mod computed;
pub mod convert;
mod function;
pub mod metadata_tables;
mod provider;
mod prune;
mod query;
pub mod scan;
pub mod sketch;
mod sort;
mod transform;
pub mod write;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use futures::stream::BoxStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use computed::{Computed, Row, Wanted, batch_of};
pub use function::row_function;
pub use provider::Provider;
pub use prune::{Condition, FileFilter};
pub use query::Environment;

use crate::error::{Result, err};

/// What the sorts, joins and aggregations of all running queries may hold together.
const QUERY_MEMORY_BYTES: usize = 1 << 30;
/// Each join of equality deletes, and each sort of rows that are being written, gets one share of `memory_mb`.
const MEMORY_SHARES: usize = 2;

pub type Rows = BoxStream<'static, Result<RecordBatch>>;

/// The cores and the memory that all jobs share.
#[derive(Debug, Clone)]
pub struct Engine {
    pub cores: usize,
    threads: Arc<Semaphore>,
    /// Bounds the row groups that are being made, and so a rewrite's memory.
    row_groups: Arc<Semaphore>,
    memory_shares: Arc<Semaphore>,
    share_bytes: usize,
    swap_dir: PathBuf,
    state: Arc<SessionState>,
}

impl Engine {
    pub fn new(memory_bytes: usize, swap_dir: PathBuf) -> Result<Self> {
        let cores = std::thread::available_parallelism()?.get();
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(QUERY_MEMORY_BYTES)));
        let config = SessionConfig::new().with_create_default_catalog_and_schema(false);
        let state = SessionStateBuilder::new()
            .with_default_features()
            .with_config(config)
            .with_runtime_env(runtime.build_arc()?);
        Ok(Self {
            cores,
            threads: Arc::new(Semaphore::new(cores)),
            row_groups: Arc::new(Semaphore::new(cores + 1)),
            memory_shares: Arc::new(Semaphore::new(MEMORY_SHARES)),
            share_bytes: memory_bytes / MEMORY_SHARES,
            swap_dir,
            state: Arc::new(state.build()),
        })
    }

    /// Runs `work` on a core of its own, away from the threads that serve clients.
    async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let core = acquire(&self.threads).await?;
        tokio::task::spawn_blocking(move || (work(), core).0).await?
    }
}

async fn acquire(slots: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
    slots.clone().acquire_owned().await.map_err(|error| err!(Internal, "{error}"))
}

pub fn rows_of(batch: RecordBatch) -> Rows {
    Box::pin(futures::stream::iter([Ok(batch)]))
}

/// Starts `work` now, so that it goes on while its caller waits for something else. Dropping the result ends it.
fn spawn<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> impl Future<Output = Result<T>> {
    let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(work));
    async move { task.await? }
}

#[cfg(test)]
pub fn for_tests() -> &'static Engine {
    static ENGINE: std::sync::LazyLock<Engine> =
        std::sync::LazyLock::new(|| Engine::new(1 << 20, std::env::temp_dir()).unwrap());
    &ENGINE
}
