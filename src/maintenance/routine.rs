//! The operations in their fixed order, on one table.

use super::{Forecast, Report, Retention, Worker, compact, expire, manifests, orphans, stats};
use crate::error::{Error, Kind, Result};
use crate::table::Table;

#[derive(Debug, Clone)]
pub enum Operation {
    Compact(Box<compact::Options>),
    Manifests,
    Stats,
    Snapshots(Retention),
    Orphans(orphans::Options),
}

impl Operation {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Compact(_) => "compact",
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
            Self::Compact(options) => compact::forecast(worker, table, options).await,
            Self::Manifests => manifests::forecast(table, &manifests::Options::Small).await,
            Self::Stats => stats::forecast(table, &stats::Options::default()),
            Self::Snapshots(retention) => expire::forecast(worker, table, retention).await,
            Self::Orphans(options) => orphans::forecast(worker, table, options).await,
        }
    }

    async fn run(&self, worker: Worker, table: Table) -> Result<Step> {
        let (worker, table) = (&worker, &table);
        table.check_writable()?;
        if let Some(details) = self.declined(table)? {
            return Ok(Step { details, is_idle: true, is_complete: true, left_work: false });
        }
        Ok(match self {
            Self::Compact(options) => {
                let report = compact::run(worker, table, options).await?;
                Step { left_work: report.over_budget, ..Step::of(&report) }
            }
            Self::Manifests => Step::of(&manifests::run(worker, table, &manifests::Options::Small).await?),
            Self::Stats => Step::of(&stats::run(worker, table, &stats::Options::default()).await?),
            Self::Snapshots(retention) => Step::of(&expire::run(worker, table, retention).await?),
            Self::Orphans(options) => Step::of(&orphans::run(worker, table, options, |_| Ok(())).await?),
        })
    }
}

/// Any operation's report.
struct Step {
    details: String,
    is_idle: bool,
    is_complete: bool,
    left_work: bool,
}

impl Step {
    fn of(report: &impl Report) -> Self {
        Self {
            details: report.in_full(),
            is_idle: report.is_idle(),
            is_complete: report.is_complete(),
            left_work: false,
        }
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.details)
    }
}

impl Report for Step {
    fn is_idle(&self) -> bool {
        self.is_idle
    }

    fn is_complete(&self) -> bool {
        self.is_complete
    }
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub failed: bool,
    pub details: String,
    /// A limit on the bytes to rewrite has left some for the next run.
    pub left_work: bool,
}

impl Outcome {
    pub fn failure(step: &str, error: &Error) -> Self {
        Self { failed: true, details: format!("{step} failed: {error}"), left_work: false }
    }

    pub fn shortcut(why: &str) -> Self {
        Self { details: format!("skipped: shortcut ({why})"), ..Self::default() }
    }
}

/// Only a cancel is an error. After a failure that leaves the table's health in doubt, the rest is
/// skipped: its old snapshots may be what repairs it.
pub async fn run(worker: &Worker, table: &Table, operations: &[Operation]) -> Result<Outcome> {
    let (mut failed, mut in_doubt, mut left_work, mut details) = (false, false, false, Vec::new());
    for operation in operations {
        let name = operation.name();
        if in_doubt {
            details.push(format!("{name}: skipped"));
            continue;
        }
        details.push(match worker.recorded(table, name, |worker, table| operation.run(worker, table)).await {
            Ok(step) => {
                (failed, left_work) = (failed || !step.is_complete, left_work || step.left_work);
                format!("{name}{}: {step}", if step.is_complete { "" } else { " failed" })
            }
            Err(error) if error.kind == Kind::Cancelled => return Err(error),
            Err(error) => {
                failed = true;
                in_doubt = !matches!(error.kind, Kind::Unsupported | Kind::Refused | Kind::Conflict);
                format!("{name} failed: {error}")
            }
        });
    }
    let details = if details.is_empty() { "no operation was asked for".to_owned() } else { details.join("; ") };
    Ok(Outcome { failed, details, left_work })
}
