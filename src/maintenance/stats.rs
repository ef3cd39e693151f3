//! Statistics: a Puffin file with a theta sketch and its `ndv` for each column.

use std::collections::HashMap;
use std::fmt;

use bytes::Bytes;
use iceberg::io::FileIO;
use iceberg::puffin::{APACHE_DATASKETCHES_THETA_V1, Blob, CREATED_BY_PROPERTY, CompressionCodec, PuffinWriter};
use iceberg::spec::NestedFieldRef;
use serde_json::{Value as Json, json};

use super::words::count;
use super::{Forecast, NOTHING_TO_DO, Worker};
use crate::engine::scan::{Columns, Scan};
use crate::engine::sketch::sketch;
use crate::error::{Result, err};
use crate::format::metadata::{MAIN, Snapshot, StatisticsFile};
use crate::format::update::{Change, Update};
use crate::table::delete::Drafts;
use crate::table::{Commit, Table, has_current_statistics};

const ZSTD_LEVEL: u8 = 3;
/// A footer is its payload between a magic number and a length, flags and the magic number again.
const FOOTER_TAIL_BYTES: usize = 12;
const MAGIC_BYTES: usize = 4;

#[derive(Debug, Default)]
pub struct Options {
    pub snapshot_id: Option<i64>,
    pub columns: Option<Vec<String>>,
    /// Compute them even if the snapshot has current ones.
    pub always: bool,
}

#[derive(Debug, Default)]
pub struct Report {
    pub path: Option<String>,
    columns: usize,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path {
            Some(_) => write!(f, "counted the distinct values of {}", count(self.columns, "column")),
            None => f.write_str(NOTHING_TO_DO),
        }
    }
}

fn plan<'a>(table: &'a Table, options: &Options) -> Result<Option<(&'a Snapshot, Vec<NestedFieldRef>)>> {
    let (metadata, schema) = (&table.metadata, table.metadata.current_schema());
    let countable = schema
        .columns()?
        .iter()
        .filter(|column| column.field_type.is_primitive() && schema.check_readable(column).is_ok());
    let mut columns: Vec<NestedFieldRef> = countable.cloned().collect();
    if let Some(names) = &options.columns {
        if let Some(name) =
            names.iter().find(|name| !columns.iter().any(|column| column.name.eq_ignore_ascii_case(name)))
        {
            let error = err!(BadValue, "columns: {table} has no top-level column \"{name}\" of a primitive type");
            return Err(error.suggest(name, columns.iter().map(|column| &column.name)));
        }
        columns.retain(|column| names.iter().any(|name| column.name.eq_ignore_ascii_case(name)));
    }
    let snapshot = match options.snapshot_id {
        Some(id) => {
            Some(metadata.snapshot(id).ok_or_else(|| err!(BadValue, "snapshot_id: {table} has no snapshot {id}"))?)
        }
        None => metadata.head(MAIN),
    };
    let due =
        |snapshot: &&Snapshot| !columns.is_empty() && (options.always || !has_current_statistics(metadata, snapshot));
    Ok(snapshot.filter(due).map(|snapshot| (snapshot, columns)))
}

pub fn forecast(table: &Table, options: &Options) -> Result<Forecast> {
    Ok(match plan(table, options)? {
        Some((snapshot, columns)) => Forecast {
            files: snapshot.total("total-data-files").unwrap_or(0),
            bytes: snapshot.total("total-files-size").unwrap_or(0),
            details: format!("would count the distinct values of {}", count(columns.len(), "column")),
        },
        None => Forecast { details: NOTHING_TO_DO.to_owned(), ..Default::default() },
    })
}

pub async fn run(worker: &Worker, table: &Table, options: &Options) -> Result<Report> {
    let Some((snapshot, columns)) = plan(table, options)? else { return Ok(Report::default()) };
    worker.job.progress(table, "stats: reading the table");
    let (bytes, rest) = worker.job.or_cancel(compute(worker, table, snapshot, &columns)).await?;
    let snapshot_id = snapshot.snapshot_id;
    let path = format!("{}/{snapshot_id}-{}.stats", table.metadata.metadata_folder(), uuid::Uuid::new_v4());
    let statistics = StatisticsFile { snapshot_id, statistics_path: path.clone(), rest: serde_json::from_value(rest)? };

    let drafts = Drafts::default();
    let register = async {
        let location = drafts.add(&path)?;
        table.storage.write(&location, bytes).await?;
        let mut commit = Commit::new(&worker.job, table);
        loop {
            let base = commit.base().await?;
            if base.metadata.snapshot(snapshot_id).is_none() {
                return Err(err!(Conflict, "snapshot {snapshot_id} was expired meanwhile"));
            }
            drafts.keep(std::slice::from_ref(&location));
            let update = Update::SetStatistics { snapshot_id, statistics: statistics.clone() };
            if commit.send(&base, &Change::new(&base.metadata, [], vec![update])).await? {
                return Ok(());
            }
        }
    };
    let outcome = register.await;
    drafts.discard(&table.storage).await;
    outcome.map(|()| Report { path: Some(path), columns: columns.len() })
}

/// The Puffin file, and what the table's metadata says about it.
async fn compute(
    worker: &Worker,
    table: &Table,
    snapshot: &Snapshot,
    columns: &[NestedFieldRef],
) -> Result<(Bytes, Json)> {
    let scan = Scan::new(&worker.engine, table)?;
    let sketches = sketch(&scan, scan.files(Some(snapshot), None).await?, &Columns::new(columns)?).await?;

    let (memory, name) = (FileIO::new_with_memory(), "memory:/stats");
    let creator = HashMap::from([(CREATED_BY_PROPERTY.to_owned(), format!("Icewright {}", env!("CARGO_PKG_VERSION")))]);
    let mut puffin = PuffinWriter::new(&memory.new_output(name)?, creator, false).await?;
    let mut described = Vec::new();
    for (column, sketch) in columns.iter().zip(sketches) {
        let properties = HashMap::from([("ndv".to_owned(), (sketch.estimate() as u64).to_string())]);
        described.push(json!({
            "type": APACHE_DATASKETCHES_THETA_V1,
            "snapshot-id": snapshot.snapshot_id,
            "sequence-number": snapshot.sequence(),
            "fields": [column.id],
            "properties": properties,
        }));
        let blob = Blob::builder()
            .r#type(APACHE_DATASKETCHES_THETA_V1.to_owned())
            .fields(vec![column.id])
            .properties(properties);
        let blob = blob.snapshot_id(snapshot.snapshot_id).sequence_number(snapshot.sequence()).data(sketch.serialize());
        puffin.add(blob.build(), CompressionCodec::Zstd(ZSTD_LEVEL)).await?;
    }
    puffin.close().await?;
    let bytes = memory.new_input(name)?.read().await?;
    let payload = bytes
        .last_chunk::<FOOTER_TAIL_BYTES>()
        .and_then(|tail| tail.first_chunk())
        .map_or(0, |length| u32::from_le_bytes(*length));
    let footer_bytes = MAGIC_BYTES + payload as usize + FOOTER_TAIL_BYTES;
    let rest = json!({"file-size-in-bytes": bytes.len(), "file-footer-size-in-bytes": footer_bytes, "blob-metadata": described});
    Ok((bytes, rest))
}
