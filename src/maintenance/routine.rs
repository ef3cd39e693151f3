//! The operations in their fixed order, on one table.

use super::{Forecast, Report, Retention, Worker, compact, expire, manifests, orphans, stats};
use crate::error::{Kind, Result, err};
use crate::table::Table;

#[derive(Debug, Clone)]
pub enum Operation {
    Compact,
    Manifests,
    Stats,
    Snapshots(Retention),
    Orphans(orphans::Options),
}

impl Operation {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Compact => "compact",
            Self::Manifests => "manifests",
            Self::Stats => "stats",
            Self::Snapshots(_) => "snapshots",
            Self::Orphans(_) => "orphans",
        }
    }

    /// The owner has said no to deletions, which is no failure.
    fn declined(&self, table: &Table) -> Result<Option<String>> {
        let deletes = matches!(self, Self::Snapshots(_) | Self::Orphans(_));
        Ok((deletes && !table.gc_enabled()?).then(|| "skipped, since the table has gc.enabled=false".to_owned()))
    }

    pub async fn forecast(&self, worker: &Worker, table: &Table) -> Result<Forecast> {
        if let Some(details) = self.declined(table)? {
            return Ok(Forecast { details, ..Default::default() });
        }
        match self {
            Self::Compact => compact::forecast(worker, table, &compact::Options::routine()).await,
            Self::Manifests => manifests::forecast(table, &manifests::Options::Small).await,
            Self::Stats => stats::forecast(table, &stats::Options::default()),
            Self::Snapshots(retention) => expire::forecast(worker, table, retention).await,
            Self::Orphans(options) => orphans::forecast(worker, table, options).await,
        }
    }

    async fn run(&self, worker: &Worker, table: &Table) -> Result<String> {
        let table = &worker.job.or_cancel(table.reload()).await?;
        table.check_writable()?;
        if let Some(details) = self.declined(table)? {
            return Ok(details);
        }
        Ok(match self {
            Self::Compact => {
                let report = compact::run(worker, table, &compact::Options::routine()).await?;
                match report.shortfall() {
                    Some(shortfall) if report.is_idle() => return Err(err!(Unsupported, "{shortfall}")),
                    Some(shortfall) => return Err(err!(Unsupported, "after {report}: {shortfall}")),
                    None => report.to_string(),
                }
            }
            Self::Manifests => manifests::run(worker, table, &manifests::Options::Small).await?.to_string(),
            Self::Stats => stats::run(worker, table, &stats::Options::default()).await?.to_string(),
            Self::Snapshots(retention) => expire::run(worker, table, retention).await?.to_string(),
            Self::Orphans(options) => orphans::run(worker, table, options, |_| Ok(())).await?.to_string(),
        })
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub failed: bool,
    pub details: String,
}

/// Only a cancel is an error. After a failure that leaves the table's health in doubt, the rest is
/// skipped: its old snapshots may be what repairs it.
pub async fn run(worker: &Worker, table: &Table, operations: &[Operation]) -> Result<Outcome> {
    let (mut failed, mut in_doubt, mut details) = (false, false, Vec::new());
    for operation in operations {
        let name = operation.name();
        if in_doubt {
            details.push(format!("{name}: skipped"));
            continue;
        }
        details.push(match operation.run(worker, table).await {
            Ok(report) => format!("{name}: {report}"),
            Err(error) if error.kind == Kind::Cancelled => return Err(error),
            Err(error) => {
                failed = true;
                in_doubt = !matches!(error.kind, Kind::Unsupported | Kind::Refused | Kind::Conflict);
                format!("{name} failed: {error}")
            }
        });
    }
    let details = if details.is_empty() { "no operation was asked for".to_owned() } else { details.join("; ") };
    Ok(Outcome { failed, details })
}
