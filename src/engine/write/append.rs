//! Adding rows to a table: one file for each partition that they fall in.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use iceberg::spec::NestedFieldRef;
use iceberg::transform::create_transform_function;

use super::layout::Layout;
use super::output::OutputFile;
use super::recode::{self, Encoder};
use crate::error::{Result, err};
use crate::format::manifest::{DataFile, Entry};
use crate::format::metadata::MAIN;
use crate::format::partition::Partition;
use crate::format::value::Value;
use crate::job::Job;
use crate::table::delete::Drafts;
use crate::table::{Commit, NewSnapshot, Table};

/// Commits batches whose columns are those of the table's current schema. Each batch gets its own files.
pub async fn append(job: &Job, table: &Table, batches: &[RecordBatch]) -> Result<()> {
    let (drafts, spec_id) = (Drafts::default(), table.metadata.default_spec_id);
    let (mut snapshot, columns) = (NewSnapshot::new("append", &drafts), table.metadata.current_schema().columns()?);
    for batch in batches {
        for (partition, rows) in by_partition(table, batch)? {
            let rows = arrow::compute::take_record_batch(batch, &UInt64Array::from(rows))?;
            let file = write_file(table, columns, spec_id, partition, &rows, &drafts).await?;
            snapshot.add(table, vec![Entry::added(spec_id, file, None)]).await?;
        }
    }
    let mut commit = Commit::new(job, table);
    loop {
        let base = commit.base().await?;
        let change = snapshot.finish(&base, MAIN, base.head_manifests(MAIN).await?, job.clock.now_ms()).await?;
        if commit.send(&base, &change).await? {
            return Ok(());
        }
    }
}

fn by_partition(table: &Table, batch: &RecordBatch) -> Result<BTreeMap<Partition, Vec<u64>>> {
    let (metadata, mut values) = (&table.metadata, Vec::new());
    for field in &metadata.spec(metadata.default_spec_id)?.fields {
        let source = metadata.current_schema().columns()?.iter().position(|column| Some(column.id) == field.source_id);
        let source =
            source.ok_or_else(|| err!(Unsupported, "the source of \"{}\" is not a top-level column", field.name))?;
        values.push((field.id, create_transform_function(&field.transform)?.transform(batch.column(source).clone())?));
    }
    let mut partitions: BTreeMap<Partition, Vec<u64>> = BTreeMap::new();
    for row in 0..batch.num_rows() {
        let tuple = values.iter().map(|(id, column)| Ok((*id, Value::from_array(column, row)?)));
        partitions.entry(Partition(tuple.collect::<Result<_>>()?)).or_default().push(row as u64);
    }
    Ok(partitions)
}

pub async fn write_file(
    table: &Table,
    columns: &[NestedFieldRef],
    spec_id: i32,
    partition: Partition,
    rows: &RecordBatch,
    drafts: &Drafts,
) -> Result<DataFile> {
    let layout = Arc::new(Layout::new(&table.metadata, columns)?);
    let rows = RecordBatch::try_new(layout.columns.schema.clone(), rows.columns().to_vec())?;
    let mut encoded = Vec::new();
    for ((field, array), writers) in rows.schema_ref().fields().iter().zip(rows.columns()).zip(layout.column_writers()?)
    {
        let mut encoder = Encoder::new(writers);
        encoder.write(field, array)?;
        encoded.push(encoder.finish()?);
    }
    let mut file = OutputFile::create(table, &layout, spec_id, &partition, drafts)?;
    file.append(recode::join(encoded)).await?;
    Ok(DataFile { partition, ..file.finish().await? })
}
