//! Sorting the rows that are about to be written.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Schema};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::swap::{Budget, Space, sort};
use super::{Engine, Rows, acquire, spawn};
use crate::error::Result;

/// Each is about a swap block.
const BATCHES_AHEAD: usize = 24;

impl Engine {
    /// The rows in the order of their keys, which follow each batch's own columns.
    pub(super) async fn sort(
        &self,
        rows: Rows,
        space: &Arc<Space>,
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
        let rows = stream::iter([Ok(first)]).chain(rows).boxed();
        let Some(order) = LexOrdering::new(order) else { return Ok(self.computed(rows)) };

        let schema = Arc::new(Schema::new(fields));
        let keyed_schema = schema.clone();
        let keyed = rows.map(move |batch| {
            let batch = batch?;
            let columns = batch.columns().iter().cloned().chain(keys(&batch)?.into_iter().map(|(key, _)| key));
            Ok(RecordBatch::try_new(keyed_schema.clone(), columns.collect())?)
        });
        let turn = acquire(&self.memory_shares).await?;
        let budget = Budget::new(space, self.swap.settings.memory_bytes().min(self.most_sort_bytes));
        Ok(ahead(self.computed(sort(keyed.boxed(), schema, order, budget))).map(move |batch| (batch, &turn).0).boxed())
    }
}

/// The same rows, made while the last ones are being written.
fn ahead(mut rows: Rows) -> Rows {
    let (sender, mut receiver) = mpsc::channel(BATCHES_AHEAD);
    let made = spawn(async move {
        while let Some(batch) = rows.try_next().await?
            && sender.send(Ok(batch)).await.is_ok()
        {}
        Ok(None)
    });
    // The task's own outcome comes last, so that its failure is never taken for the end of the rows.
    stream::poll_fn(move |context| receiver.poll_recv(context))
        .chain(stream::once(made).filter_map(|end| std::future::ready(end.transpose())))
        .boxed()
}
