//! Rewriting one group of files, as a DataFusion plan whose rows describe the files that it wrote.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{TryStreamExt, stream};
use tokio::sync::mpsc;

use super::output::{OutputFile, RowGroup};
use super::units::{Cutter, Unit};
use super::{Rewrite, recode, splice};
use crate::engine::scan::{OpenFile, Piece, ScanFile};
use crate::engine::{acquire, spawn};
use crate::error::{Result, err};
use crate::format::manifest::DataFile;
use crate::format::partition::Partition;
use crate::table::FileTask;

#[derive(Clone)]
pub struct RewriteExec {
    rewrite: Rewrite,
    spec_id: i32,
    partition: Partition,
    tasks: Arc<[FileTask]>,
    properties: Arc<PlanProperties>,
}

impl RewriteExec {
    pub fn new(rewrite: &Rewrite, spec_id: i32, partition: Partition, tasks: &[FileTask]) -> Self {
        let schema = Arc::new(Schema::new(vec![Field::new("file", DataType::Utf8, false)]));
        let (one, ordering) = (Partitioning::UnknownPartitioning(1), EquivalenceProperties::new(schema));
        let properties = Arc::new(PlanProperties::new(ordering, one, EmissionType::Final, Boundedness::Bounded));
        Self { rewrite: rewrite.clone(), spec_id, partition, tasks: tasks.into(), properties }
    }

    /// Runs the plan on this machine.
    pub async fn collect(self) -> Result<Vec<DataFile>> {
        let (context, partition) = (self.rewrite.scan.engine.state.task_ctx(), self.partition.clone());
        let batches = datafusion::physical_plan::collect(Arc::new(self), context).await?;
        let files = batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten());
        files.map(|json| Ok(DataFile { partition: partition.clone(), ..serde_json::from_str(json)? })).collect()
    }

    async fn run(self) -> Result<RecordBatch> {
        let inputs = self.rewrite.resolve(&self.tasks).await?;
        let expected: u64 = inputs.iter().map(ScanFile::live_rows).sum();
        let indexed = self.keeps_page_indexes(&inputs).await?;

        let (sender, receiver) = mpsc::unbounded_channel();
        let ((), files) =
            tokio::try_join!(self.make(inputs, indexed, sender), self.write(receiver, indexed, expected))?;
        let written: u64 = files.iter().map(|file| file.records).sum();
        if written != expected {
            return Err(err!(Corrupt, "the rewrite made {written} rows of {expected}, so nothing was committed"));
        }
        let files = files.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
        Ok(RecordBatch::try_new(self.schema(), vec![Arc::new(StringArray::from(files))])?)
    }

    /// Page indexes are given up only where that lets the largest file be copied.
    async fn keeps_page_indexes(&self, files: &[ScanFile]) -> Result<bool> {
        let largest = files.iter().max_by_key(|file| file.entry.file.size_bytes);
        let worth_a_look = |file: &&ScanFile| splice::is_large(file.entry.file.records, file.entry.file.size_bytes);
        let Some(largest) = largest.filter(|_| self.rewrite.may_splice).filter(worth_a_look) else { return Ok(true) };
        let pieces = Piece::row_groups(&OpenFile::open(Arc::new(self.rewrite.scan.clone()), largest.clone()).await?);
        Ok(!pieces.iter().any(|piece| splice::fits(&self.rewrite.layout, piece) && !splice::has_page_index(piece)))
    }

    /// Starts each row group as soon as the engine has room for it.
    async fn make(&self, files: Vec<ScanFile>, indexed: bool, started: mpsc::UnboundedSender<Started>) -> Result<()> {
        let Rewrite { scan, layout, target_file_bytes, may_splice, .. } = &self.rewrite;
        let mut cutter = Cutter::new(layout, *target_file_bytes, *may_splice, indexed);
        let mut files = scan.open(files);
        loop {
            let file = files.try_next().await?;
            let units = match &file {
                Some(file) => cutter.push(file),
                None => Vec::from_iter(cutter.flush()),
            };
            for unit in units {
                let (room, engine, layout) =
                    (acquire(&scan.engine.row_groups).await?, scan.engine.clone(), layout.clone());
                self.rewrite.spliced_row_groups.add(matches!(unit, Unit::Copy(_)).into());
                let row_group = spawn(async move {
                    match unit {
                        Unit::Copy(piece) => splice::copy(&layout, piece).await,
                        Unit::Recode(pieces) => recode::recode(&engine, &layout, pieces).await,
                    }
                });
                // The receiver is gone only when it has failed, and its error ends the rewrite.
                let _ = started.send((Box::pin(row_group), room));
            }
            if file.is_none() {
                return Ok(());
            }
        }
    }

    async fn write(
        &self,
        mut started: mpsc::UnboundedReceiver<Started>,
        indexed: bool,
        mut rows_left: u64,
    ) -> Result<Vec<DataFile>> {
        let Rewrite { scan, layout, drafts, .. } = &self.rewrite;
        let (mut files, mut open) = (Vec::new(), None);
        while let Some((row_group, _room)) = started.recv().await {
            let mut row_group = row_group.await?;
            if !indexed {
                row_group.drop_page_indexes();
            }
            if let Some(full) = open.take_if(|file| self.is_full(file, &row_group, rows_left)) {
                files.push(full.finish().await?);
            }
            let file = match &mut open {
                Some(file) => file,
                None => open.insert(OutputFile::create(&scan.table, layout, self.spec_id, &self.partition, drafts)?),
            };
            let rows = row_group.rows();
            file.append(row_group).await?;
            rows_left = rows_left.saturating_sub(rows);
            self.rewrite.rows_written.add(rows as usize);
        }
        if let Some(last) = open {
            files.push(last.finish().await?);
        }
        Ok(files)
    }

    /// A file that is closed never counts as small, and a small remainder joins the last file. So the
    /// next plan finds nothing to do.
    fn is_full(&self, file: &OutputFile, next: &RowGroup, rows_left: u64) -> bool {
        let target = self.rewrite.target_file_bytes;
        file.size_bytes() + next.size_bytes() > target
            && file.size_bytes() >= target - target / 4
            && rows_left > file.rows / 10
    }
}

/// A row group being made, and its claim on memory.
type Started = (futures::future::BoxFuture<'static, Result<RowGroup>>, tokio::sync::OwnedSemaphorePermit);

impl fmt::Debug for RewriteExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "RewriteExec: table={}, files={}, may_splice={}",
            self.rewrite.scan.table,
            self.tasks.len(),
            self.rewrite.may_splice
        )
    }
}

impl DisplayAs for RewriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for RewriteExec {
    fn name(&self) -> &str {
        "RewriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _partition: usize, _: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(spawn(self.clone().run())).err_into())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.rewrite.metrics.clone_inner())
    }
}
