//! The tables of the schema `system`.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use futures::{StreamExt, stream};

use super::evaluate::Planner;
use crate::catalog::{Source, TableName};
use crate::engine::{Computed, Row, Wanted};
use crate::error::Result;
use crate::job::Job;
use crate::maintenance::{Worker, health};
use crate::procedure::Type::{BigInt, Boolean, Text, Timestamp};
use crate::procedure::{Columns, Services, call_for, callable, schema_of, timestamp};
use crate::state::Outcomes;
use crate::table::Table;

pub const SCHEMA: &str = "system";
const TABLES_AT_ONCE: usize = 4;

pub const TABLES: [(&str, Columns); 3] = [
    (
        "procedures",
        &[
            ("name", Text),
            ("dialect", Text),
            ("arguments", Text),
            ("result", Text),
            ("changes_tables", Boolean),
            ("description", Text),
        ],
    ),
    (
        "jobs",
        &[
            ("id", BigInt),
            ("user", Text),
            ("statement", Text),
            ("started_at", Timestamp),
            ("table", Text),
            ("progress", Text),
        ],
    ),
    (
        "table_health",
        &[
            ("catalog", Text),
            ("schema", Text),
            ("table", Text),
            ("files", BigInt),
            ("small_files", BigInt),
            ("delete_files", BigInt),
            ("manifests", BigInt),
            ("snapshots", BigInt),
            ("reclaimable_bytes", BigInt),
            ("last_success", Timestamp),
            ("failures_in_a_row", BigInt),
            ("next_call", Text),
            ("problem", Text),
        ],
    ),
];

/// `[catalog.]system.name`. They are the same in every catalog.
pub fn find(planner: &Planner, parts: &[String]) -> Option<Arc<dyn TableProvider>> {
    let (_, name) = planner.names.place(parts);
    let (name, columns) = TABLES.into_iter().find(|(known, _)| name == TableName::new(SCHEMA, known))?;
    let services = planner.services.clone();
    Some(Computed::table(schema_of(columns), move |wanted| {
        let services = services.clone();
        async move {
            match name {
                "procedures" => Ok(procedures()),
                "jobs" => Ok(jobs(&services)),
                _ => table_health(&services, &wanted).await,
            }
        }
    }))
}

fn procedures() -> Vec<Row> {
    let rows = callable().map(|(dialect, procedure)| {
        let (arguments, result) = (procedure.arguments_text(), procedure.result_text());
        vec![
            procedure.name.into(),
            dialect.into(),
            arguments.into(),
            result.into(),
            procedure.changes.into(),
            procedure.about.into(),
        ]
    });
    rows.collect()
}

/// A row for each table that a job is working on, or else one for the job.
fn jobs(services: &Services) -> Vec<Row> {
    let mut rows = Vec::new();
    for (id, origin, progress) in services.jobs.list() {
        let job: Row =
            vec![id.into(), origin.user.into(), origin.statement.into(), timestamp::scalar(Some(origin.started_ms))];
        rows.extend(progress.is_empty().then(|| job.clone()));
        rows.extend(
            progress.into_iter().map(|(table, doing)| [job.clone(), vec![table.into(), doing.into()]].concat()),
        );
    }
    rows
}

async fn table_health(services: &Services, wanted: &Wanted) -> Result<Vec<Row>> {
    let is_wanted = |column: &str, value: &str| wanted.get(column).is_none_or(|wanted| wanted == value);
    let (worker, outcomes, mut rows) =
        (services.worker(Job::detached(services.clock)), services.state.outcomes().await?, Vec::new());
    for source in services.sources.0.iter().filter(|source| is_wanted("catalog", &source.config.catalog)) {
        let mut names = match source.list().await {
            Ok(names) => names,
            Err(error) => {
                let blanks = std::iter::repeat_n(None::<&str>.into(), TABLES[2].1.len() - 2);
                rows.push(
                    [source.config.catalog.as_str().into()]
                        .into_iter()
                        .chain(blanks)
                        .chain([error.message.into()])
                        .collect(),
                );
                continue;
            }
        };
        names.retain(|name| is_wanted("schema", &name.schema()) && is_wanted("table", &name.name));
        let row = |name: TableName| {
            let outcomes = outcomes.get(&format!("{source:?}.{name}")).copied().unwrap_or_default();
            health_of(&worker, source, name, outcomes)
        };
        rows.extend(stream::iter(names).map(row).buffered(TABLES_AT_ONCE).boxed().collect::<Vec<_>>().await);
    }
    Ok(rows)
}

async fn health_of(worker: &Worker, source: &Arc<Source>, name: TableName, outcomes: Outcomes) -> Row {
    let check = async {
        let table = Table::load(source, &name).await?;
        Result::<_>::Ok((health::check(worker, &table).await?, table.metadata.snapshots.len() as u64))
    };
    let (counts, due, problem) = match check.await {
        Ok((health, snapshots)) => {
            let counts = [
                health.files,
                health.small_files,
                health.delete_files,
                health.manifests,
                snapshots,
                health.reclaimable_bytes,
            ];
            (counts.map(Some), health.due, None)
        }
        Err(error) => ([None; 6], false, Some(error.message)),
    };
    let mut row: Row = vec![source.config.catalog.as_str().into(), name.schema().into(), name.name.as_str().into()];
    row.extend(counts.map(Into::into));
    row.extend([timestamp::scalar(outcomes.last_success_ms), outcomes.failures_in_a_row.into()]);
    row.extend([due.then(|| call_for(source, &name)), problem].map(|text| text.as_deref().into()));
    row
}
