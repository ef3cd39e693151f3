//! A table's current snapshot, as DataFusion scans it.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};

use super::FileFilter;
use super::scan::{Columns, Piece, Scan, ScanFile};
use crate::error::Result;
use crate::format::manifest::Detail;
use crate::format::metadata::{MAIN, Snapshot};
use crate::table::FileTask;

impl Scan {
    /// The files of a snapshot that may match `filter`, with their deletes resolved.
    pub async fn files(&self, snapshot: Option<&Snapshot>, filter: Option<&FileFilter>) -> Result<Vec<ScanFile>> {
        let (table, mut tasks) = (&self.table, Vec::new());
        let Some(snapshot) = snapshot else { return Ok(Vec::new()) };
        let (deletes, data) = table.split_deletes(table.manifests(snapshot).await?).await?;
        let mut read = table.entries(data, if filter.is_some() { Detail::Metrics } else { Detail::Files });
        while let Some((_, mut entries)) = read.try_next().await? {
            filter.map(|filter| filter.retain(&table.metadata, &mut entries)).transpose()?;
            tasks.extend(entries.into_iter().map(|entry| FileTask::new(entry, &deletes)));
        }
        Ok(self.resolve(&tasks).await?.files)
    }
}

#[derive(Debug)]
pub struct Provider {
    scan: Scan,
    columns: Columns,
}

impl Provider {
    pub fn new(scan: Scan) -> Result<Self> {
        Ok(Self { columns: Columns::new(scan.table.metadata.current_schema().columns()?)?, scan })
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.columns.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let (metadata, all) = (&self.scan.table.metadata, &self.columns.fields);
        let fields =
            projection.map_or_else(|| all.to_vec(), |wanted| wanted.iter().map(|index| all[*index].clone()).collect());
        fields.iter().try_for_each(|field| metadata.current_schema().check_readable(field))?;
        let columns = Columns::new(&fields)?;
        let filter = conjunction(filters.to_vec()).map(|all| FileFilter::new(state, &self.columns, all)).transpose()?;
        let files = self.scan.files(metadata.head(MAIN), filter.as_ref()).await?;

        let count = state.config().target_partitions().min(files.len()).max(1);
        let share = |index| -> Arc<dyn PartitionStream> {
            let files = files.iter().skip(index).step_by(count).cloned().collect();
            Arc::new(Share { scan: self.scan.clone(), columns: columns.clone(), files })
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            columns.schema.clone(),
            (0..count).map(share).collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// The files that one core reads.
#[derive(Debug)]
struct Share {
    scan: Scan,
    columns: Columns,
    files: Vec<ScanFile>,
}

impl PartitionStream for Share {
    fn schema(&self) -> &SchemaRef {
        &self.columns.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let columns = self.columns.clone();
        let read = move |piece: Piece| {
            let columns = columns.clone();
            async move { Ok(stream::iter(piece.read(piece.fetch(&columns).await?, &columns)?)) }
        };
        let batches = self.scan.pieces(self.files.clone()).and_then(read).try_flatten().err_into().boxed();
        Box::pin(RecordBatchStreamAdapter::new(self.columns.schema.clone(), batches))
    }
}
