//! Compaction: small files, and files with deletes, become few large ones.

mod plan;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

pub use plan::Options;

use self::plan::{Group, PartitionKey, Plan, Scope, plan, size_of};
use super::words::{count, size, with_notes};
use super::{Forecast, NOTHING_TO_DO, Worker};
use crate::engine::scan::Scan;
use crate::engine::write::{Rewrite, RewriteExec};
use crate::error::{Error, Kind, Result, err};
use crate::format::manifest::Entry;
use crate::table::delete::Drafts;
use crate::table::{Replacement, Swap, Table};

/// How often a partition is planned, when other writers keep changing its files.
const MAX_ROUNDS: usize = 3;
/// Where a run may commit as it goes, it does so after this much input.
const WAVE_BYTES: u64 = 4 << 30;
const NAMED_FILES: usize = 10;

#[derive(Debug, Default)]
pub struct Report {
    pub rewritten_files: usize,
    pub rewritten_bytes: u64,
    pub added_files: usize,
    pub added_bytes: u64,
    pub removed_delete_files: usize,
    /// By path, each with the cause.
    pub left_alone: BTreeMap<String, Error>,
    spliced_row_groups: usize,
    spilled: bool,
}

impl Report {
    /// Names the files that could not be rewritten, if there are any.
    pub fn shortfall(&self) -> Option<String> {
        let describe = |(path, cause): (&String, &Error)| {
            let name = path.rsplit('/').next().unwrap_or_default();
            if cause.message.contains(name) { cause.message.clone() } else { format!("{path}: {cause}") }
        };
        let mut named: Vec<String> = self.left_alone.iter().take(NAMED_FILES).map(describe).collect();
        named.extend((self.left_alone.len() > NAMED_FILES).then(|| "and more".to_owned()));
        (!named.is_empty())
            .then(|| format!("left alone {}: {}", count(self.left_alone.len(), "file"), named.join(", ")))
    }

    pub fn is_idle(&self) -> bool {
        self.rewritten_files == 0 && self.removed_delete_files == 0
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_idle() {
            return f.write_str(NOTHING_TO_DO);
        }
        let notes = [
            (self.rewritten_files > 0, format!("{} to {}", size(self.rewritten_bytes), size(self.added_bytes))),
            (self.spliced_row_groups > 0, format!("spliced {}", count(self.spliced_row_groups, "row group"))),
            (self.removed_delete_files > 0, format!("dropped {}", count(self.removed_delete_files, "delete file"))),
            (self.spilled, "equality deletes spilled to disk".to_owned()),
        ];
        f.write_str(&with_notes(format!("{} into {}", count(self.rewritten_files, "file"), self.added_files), notes))
    }
}

pub async fn forecast(worker: &Worker, table: &Table, options: &Options) -> Result<Forecast> {
    let plan = plan(&worker.engine, table, options, &Scope::default()).await?;
    let files: usize = plan.groups.iter().map(|group| group.tasks.len()).sum();
    let main = match files + plan.dangling {
        0 => NOTHING_TO_DO.to_owned(),
        _ => format!("would rewrite {} in {}", count(files, "file"), count(plan.groups.len(), "group")),
    };
    let shortfall = Report { left_alone: plan.left_alone.into_iter().collect(), ..Default::default() }.shortfall();
    let notes = [
        (plan.dangling > 0, format!("would drop {}", count(plan.dangling, "delete file"))),
        (shortfall.is_some(), shortfall.unwrap_or_default()),
    ];
    Ok(Forecast {
        files: files as u64,
        bytes: plan.groups.iter().map(|group| size_of(&group.tasks)).sum(),
        details: with_notes(main, notes),
    })
}

pub async fn run(worker: &Worker, table: &Table, options: &Options) -> Result<Report> {
    let mut run =
        Run { worker, options, drafts: Drafts::default(), scope: Scope::default(), report: Report::default() };
    let outcome = run.rounds(table.clone()).await;
    run.drafts.discard(&table.storage).await;
    match outcome {
        Ok(()) => Ok(run.report),
        Err(error) if run.report.is_idle() => Err(error),
        Err(error) => Err(error.within(format!("after {}", run.report))),
    }
}

struct Run<'a> {
    worker: &'a Worker,
    options: &'a Options,
    drafts: Drafts,
    scope: Scope,
    report: Report,
}

/// What became of a group before its commit.
enum Rewritten {
    Ready(PartitionKey, Replacement),
    /// Its other files get another plan.
    Unreadable(PartitionKey, Vec<(String, Error)>),
}

impl Run<'_> {
    async fn rounds(&mut self, mut table: Table) -> Result<()> {
        let (job, mut rounds) = (&self.worker.job, 0);
        loop {
            job.progress(&table, "compact: planning");
            let plan = job.or_cancel(plan(&self.worker.engine, &table, self.options, &self.scope)).await?;
            let capped = plan.capped && !plan.groups.is_empty();
            let again = self.execute(&table, plan).await?;
            rounds += usize::from(!again.is_empty());
            if rounds == MAX_ROUNDS {
                return Err(err!(
                    Conflict,
                    "other writers changed the files of {} {MAX_ROUNDS} times",
                    count(again.len(), "partition")
                ));
            }
            match (capped, again.is_empty()) {
                (false, true) => return Ok(()),
                (false, false) => self.scope.only_partitions = Some(again),
                (true, _) => {}
            }
            table = job.or_cancel(table.reload()).await?;
        }
    }

    /// Returns the partitions that need another plan.
    async fn execute(&mut self, table: &Table, mut plan: Plan) -> Result<HashSet<PartitionKey>> {
        self.report.left_alone.extend(plan.left_alone);
        let drafts = self.drafts.clone();
        let mut swap = Swap {
            table,
            branch: &self.options.branch,
            sequence: plan.sequence,
            drafts: &drafts,
            written: HashSet::new(),
        };
        let mut again = HashSet::new();
        let rewrite = Scan::new(&self.worker.engine, table)
            .and_then(|scan| Rewrite::new(scan, plan.target_bytes, self.options.may_splice, &drafts));
        let rewrite = match rewrite {
            Ok(rewrite) if !plan.groups.is_empty() => rewrite,
            Err(error) if error.kind != Kind::Unsupported && !plan.groups.is_empty() => return Err(error),
            unused => {
                let tasks = plan.groups.iter().flat_map(|group| &group.tasks);
                self.report.left_alone.extend(
                    tasks.filter_map(|task| Some((task.entry.file.path.clone(), unused.as_ref().err()?.clone()))),
                );
                if plan.dangling > 0 {
                    self.commit(&mut swap, Vec::new(), &mut again).await?;
                }
                return Ok(again);
            }
        };

        let rows: u64 = plan.groups.iter().flat_map(|group| &group.tasks).map(|task| task.entry.file.records).sum();
        let least_groups = plan.groups.len().div_ceil(self.options.max_commits);
        while !plan.groups.is_empty() {
            let mut bytes = 0;
            let within_bytes =
                plan.groups.iter().take_while(|group| (bytes < WAVE_BYTES, bytes += size_of(&group.tasks)).0).count();
            let wave = if self.options.thrifty { within_bytes } else { least_groups.min(plan.groups.len()) };
            let rewrites = self.rewrite_wave(&rewrite, plan.sequence, plan.groups.drain(..wave).collect());
            let rewritten = tokio::select! {
                rewritten = self.worker.job.or_cancel(rewrites) => rewritten?,
                never = self.show_progress(table, &rewrite, rows) => match never {},
            };
            self.commit(&mut swap, rewritten, &mut again).await?;
        }
        self.report.spliced_row_groups += rewrite.spliced_row_groups.value();
        self.report.spilled |= rewrite.spills.value() > 0;
        if plan.capped {
            self.scope.except_files.extend(swap.written);
        }
        Ok(again)
    }

    async fn rewrite_wave(&self, rewrite: &Rewrite, sequence: i64, groups: Vec<Group>) -> Result<Vec<Rewritten>> {
        let rewrite =
            &rewrite.with_global_deletes(groups.iter().flat_map(|group| group.tasks.clone()).collect()).await?;
        let rewrites = stream::iter(groups).map(|group| rewrite_group(rewrite, sequence, group));
        rewrites.buffer_unordered(2 * self.worker.engine.cores).boxed().try_collect().await
    }

    async fn show_progress(&self, table: &Table, rewrite: &Rewrite, rows: u64) -> std::convert::Infallible {
        loop {
            self.worker.job.progress(table, format!("compact: {} of {rows} rows", rewrite.rows_written.value()));
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    async fn commit(
        &mut self,
        swap: &mut Swap<'_>,
        rewritten: Vec<Rewritten>,
        again: &mut HashSet<PartitionKey>,
    ) -> Result<()> {
        let (mut keys, mut replacements) = (Vec::new(), Vec::new());
        for group in rewritten {
            match group {
                Rewritten::Ready(key, replacement) => {
                    keys.push(key);
                    replacements.push(replacement);
                }
                Rewritten::Unreadable(key, files) => {
                    again.insert(key);
                    self.scope.except_files.extend(files.iter().map(|(path, _)| path.clone()));
                    self.report.left_alone.extend(files);
                }
            }
        }
        self.worker.job.progress(swap.table, "compact: committing");
        let swapped = swap.commit(&self.worker.job, &replacements).await?;
        self.report.removed_delete_files += swapped.removed_delete_files;
        for ((key, group), landed) in keys.into_iter().zip(replacements).zip(swapped.landed) {
            if landed {
                self.report.rewritten_files += group.inputs.len();
                self.report.rewritten_bytes += size_of(&group.inputs);
                self.report.added_files += group.outputs.len();
                self.report.added_bytes += group.outputs.iter().map(|entry| entry.file.size_bytes).sum::<u64>();
            } else {
                again.insert(key);
            }
        }
        Ok(())
    }
}

/// The output keeps the planning snapshot's sequence number, so equality deletes made since still apply to it.
async fn rewrite_group(rewrite: &Rewrite, sequence: i64, Group { key, tasks }: Group) -> Result<Rewritten> {
    match RewriteExec::new(rewrite, key.0, key.1.clone(), &tasks).collect().await {
        Ok(files) => {
            let outputs = files.into_iter().map(|file| Entry::added(key.0, file, Some(sequence))).collect();
            Ok(Rewritten::Ready(key, Replacement { inputs: tasks, outputs }))
        }
        Err(error) if error.kind == Kind::Unsupported => {
            let mut files = rewrite.unreadable(&tasks).await?;
            if files.is_empty() {
                files.extend(tasks.iter().map(|task| (task.entry.file.path.clone(), error.clone())));
            }
            Ok(Rewritten::Unreadable(key, files))
        }
        Err(error) => Err(error),
    }
}
