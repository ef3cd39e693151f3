//! Spark's procedures: one operation on one table. A failure is an error.

use std::collections::BTreeMap;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::FutureExt;

use super::Type::{BigInt, BigIntArray, Boolean, Integer, Text, TextArray, TextMap, Timestamp};
use super::{Call, Procedure, options};
use crate::error::{Context, Result, err};
use crate::format::manifest::Content;
use crate::format::metadata::RefKind;
use crate::job::Event;
use crate::maintenance::{Forecast, Retention, Worker, compact, expire, manifests, orphans, stats};
use crate::storage::Location;
use crate::table::Table;
use crate::table::reachable::{FileKind, Sorted};

pub const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "system.rewrite_data_files",
        parameters: &[
            ("table", Text),
            ("strategy", Text),
            ("sort_order", Text),
            ("options", TextMap),
            ("where", Text),
            ("branch", Text),
        ],
        required: 1,
        columns: &[
            ("rewritten_data_files_count", Integer),
            ("added_data_files_count", Integer),
            ("rewritten_bytes_count", BigInt),
            ("failed_data_files_count", Integer),
            ("removed_delete_files_count", Integer),
        ],
        run: |call| rewrite_data_files(call).boxed(),
    },
    Procedure {
        name: "system.rewrite_manifests",
        parameters: &[("table", Text), ("use_caching", Boolean), ("spec_id", Integer), ("sort_by", TextArray)],
        required: 1,
        columns: &[("rewritten_manifests_count", Integer), ("added_manifests_count", Integer)],
        run: |call| rewrite_manifests(call).boxed(),
    },
    Procedure {
        name: "system.expire_snapshots",
        parameters: &[
            ("table", Text),
            ("older_than", Timestamp),
            ("retain_last", Integer),
            ("max_concurrent_deletes", Integer),
            ("stream_results", Boolean),
            ("snapshot_ids", BigIntArray),
            ("clean_expired_metadata", Boolean),
        ],
        required: 1,
        columns: &[
            ("deleted_data_files_count", BigInt),
            ("deleted_position_delete_files_count", BigInt),
            ("deleted_equality_delete_files_count", BigInt),
            ("deleted_manifest_files_count", BigInt),
            ("deleted_manifest_lists_count", BigInt),
            ("deleted_statistics_files_count", BigInt),
        ],
        run: |call| expire_snapshots(call).boxed(),
    },
    Procedure {
        name: "system.remove_orphan_files",
        parameters: &[
            ("table", Text),
            ("older_than", Timestamp),
            ("location", Text),
            ("dry_run", Boolean),
            ("max_concurrent_deletes", Integer),
            ("file_list_view", Text),
            ("equal_schemes", TextMap),
            ("equal_authorities", TextMap),
            ("prefix_mismatch_mode", Text),
            ("prefix_listing", Boolean),
            ("stream_results", Boolean),
        ],
        required: 1,
        columns: &[("orphan_file_location", Text)],
        run: |call| remove_orphan_files(call).boxed(),
    },
    Procedure {
        name: "system.compute_table_stats",
        parameters: &[("table", Text), ("snapshot_id", BigInt), ("columns", TextArray)],
        required: 1,
        columns: &[("statistics_file", Text)],
        run: |call| compute_table_stats(call).boxed(),
    },
];

/// The table that the call names, if it may be maintained.
async fn table(call: &Call) -> Result<Table> {
    let text = call.arguments.text("table").unwrap_or_default();
    let parse = || {
        let mut parser = Parser::new(&GenericDialect).try_with_sql(text).ok()?;
        let name = parser.parse_object_name(false).ok().filter(|_| parser.peek_token() == Token::EOF)?;
        name.0.iter().map(|part| Some(part.as_ident()?.value.clone())).collect::<Option<Vec<_>>>()
    };
    // A name such as `sales.2024-q1` is no SQL identifier, and still has only one reading.
    let parts: Vec<String> = parse().unwrap_or_else(|| text.split('.').map(str::to_owned).collect());
    let table = call.worker.job.or_cancel(call.names.table(&parts)).await?;
    if call.explain {
        table.check_not_shortcut()?
    } else {
        table.check_writable()?
    }
    Ok(table)
}

fn refuse(call: &Call, unsupported: &str) -> Result<()> {
    if call.arguments.has(unsupported) {
        Err(err!(Unsupported, "the argument {unsupported} is not supported"))
    } else {
        Ok(())
    }
}

async fn explain(
    call: &Call,
    table: &Table,
    operation: &str,
    forecast: impl Future<Output = Result<Forecast>>,
) -> Result<()> {
    call.send_forecast(&table.source, &table.name, operation, call.worker.job.or_cancel(forecast).await?)
}

/// Runs an operation under the table's lease, on the table as it is once the lease is ours.
async fn run<R: ToString, F>(call: &Call, table: &Table, operation: impl FnOnce(Worker, Table) -> F) -> Result<R>
where
    F: Future<Output = Result<R>>,
{
    let work = |worker: Worker| async move {
        let table = worker.job.or_cancel(table.reload()).await?;
        operation(worker, table).await
    };
    let report = call.leased(table, work).await?;
    tracing::info!(table = ?table.to_string(), procedure = call.procedure.name, details = ?report.to_string(), "maintained");
    Ok(report)
}

fn number(count: usize) -> ScalarValue {
    (count as u64).into()
}

async fn rewrite_data_files(call: Call) -> Result<()> {
    match call.arguments.text("strategy").map(str::to_lowercase).as_deref() {
        None | Some("binpack") => refuse(&call, "sort_order")?,
        Some("sort") => return Err(err!(Unsupported, "the strategy sort is not supported")),
        Some(other) => return Err(err!(BadValue, "strategy: \"{other}\" is neither binpack nor sort")),
    }
    let mut options =
        options::compaction(call.arguments.map("options").unwrap_or(&BTreeMap::new())).context(|| "options")?;
    options.condition = call.arguments.text("where").map(str::to_owned);
    let table = table(&call).await?;
    if let Some(branch) = call.arguments.text("branch") {
        if table.metadata.refs.get(branch).is_none_or(|target| target.kind != RefKind::Branch) {
            return Err(err!(BadValue, "branch: {table} has no branch \"{branch}\""));
        }
        branch.clone_into(&mut options.branch);
    }
    if call.explain {
        return explain(&call, &table, "compact", compact::forecast(&call.worker, &table, &options)).await;
    }
    let report =
        run(&call, &table, |worker, table| async move { compact::run(&worker, &table, &options).await }).await?;
    if let Some(shortfall) = report.shortfall() {
        call.send(Event::Warning(shortfall));
    }
    let (failed, deletes) = (number(report.left_alone.len()), number(report.removed_delete_files));
    call.send_rows(&[[
        number(report.rewritten_files),
        number(report.added_files),
        report.rewritten_bytes.into(),
        failed,
        deletes,
    ]])
}

async fn rewrite_manifests(call: Call) -> Result<()> {
    refuse(&call, "sort_by")?;
    let (table, spec_id) = (table(&call).await?, call.arguments.number("spec_id").map(|id| id as i32));
    if let Some(id) = spec_id.filter(|id| table.metadata.spec(*id).is_err()) {
        return Err(err!(BadValue, "spec_id: {table} has no partition spec {id}"));
    }
    if call.explain {
        return explain(&call, &table, "manifests", manifests::forecast(&table, spec_id)).await;
    }
    let report =
        run(&call, &table, |worker, table| async move { manifests::run(&worker, &table, spec_id).await }).await?;
    call.send_rows(&[[number(report.rewritten), number(report.added)]])
}

async fn expire_snapshots(call: Call) -> Result<()> {
    if call.arguments.boolean("clean_expired_metadata") == Some(true) {
        refuse(&call, "clean_expired_metadata")?;
    }
    let retention = Retention {
        older_than_ms: call.arguments.number("older_than"),
        retain_last: call.retain_last("retain_last")?,
        snapshot_ids: call.arguments.numbers("snapshot_ids").unwrap_or_default(),
        cautious: false,
    };
    let table = table(&call).await?;
    let expiring = retention.apply(&table.metadata, call.worker.job.clock.now_ms())?;
    for id in retention.snapshot_ids.iter().filter(|id| !expiring.snapshots.contains(id)) {
        table.metadata.snapshot(*id).ok_or_else(|| err!(BadValue, "snapshot_ids: {table} has no snapshot {id}"))?;
        call.send(Event::Warning(format!(
            "snapshot {id} stays: a branch, a tag, retain_last or a stream's checkpoint keeps it"
        )));
    }
    if call.explain {
        return explain(&call, &table, "snapshots", expire::forecast(&call.worker, &table, &retention)).await;
    }
    let report =
        run(&call, &table, |worker, table| async move { expire::run(&worker, &table, &retention).await }).await?;
    if report.held_back() {
        call.send(Event::Notice(report.to_string()));
    }
    let contents = [Content::Data, Content::PositionDeletes, Content::EqualityDeletes].map(FileKind::Content);
    let kinds =
        [contents[0], contents[1], contents[2], FileKind::Manifest, FileKind::ManifestList, FileKind::Statistics];
    call.send_rows(&[kinds.map(|kind| number(report.deleted.get(&kind).copied().unwrap_or(0)))])
}

async fn remove_orphan_files(call: Call) -> Result<()> {
    refuse(&call, "file_list_view")?;
    let mode = call.arguments.text("prefix_mismatch_mode").unwrap_or("ERROR");
    if !["ERROR", "IGNORE"].contains(&mode.to_uppercase().as_str()) {
        return Err(err!(BadValue, "prefix_mismatch_mode: \"{mode}\" is refused, since it could delete live files")
            .hint("Use ERROR or IGNORE."));
    }
    let within = call.arguments.text("location").map(Location::parse).transpose().context(|| "location")?;
    let dry_run = call.arguments.boolean("dry_run").unwrap_or(false);
    let options = orphans::Options { older_than_ms: call.orphan_threshold("older_than")?, within, dry_run };
    let table = table(&call).await?;
    let home = table.location()?;
    if let Some(outside) = options.within.as_ref().filter(|folder| !home.contains(folder)) {
        return Err(err!(BadValue, "location: {outside} is not inside the table's location {home}"));
    }
    if call.explain {
        return explain(&call, &table, "orphans", orphans::forecast(&call.worker, &table, &options)).await;
    }
    let send = |found: &Sorted| {
        call.send_rows(&found.garbage.iter().map(|file| [file.location.to_string().into()]).collect::<Vec<_>>())
    };
    let report =
        run(&call, &table, |worker, table| async move { orphans::run(&worker, &table, &options, send).await }).await?;
    if report.doubted > 0 {
        call.send(Event::Warning(report.to_string()));
    }
    Ok(())
}

async fn compute_table_stats(call: Call) -> Result<()> {
    let options = stats::Options {
        snapshot_id: call.arguments.number("snapshot_id"),
        columns: call.arguments.texts("columns"),
        always: true,
    };
    let table = table(&call).await?;
    let forecast = stats::forecast(&table, &options)?;
    if call.explain {
        return call.send_forecast(&table.source, &table.name, "stats", forecast);
    }
    let report = run(&call, &table, |worker, table| async move { stats::run(&worker, &table, &options).await }).await?;
    call.send_rows(&Vec::from_iter(report.path.map(|path| [path.into()])))
}
