//! What is due on a table, from its policy, its metadata and the notes of earlier runs. No file is read for it.

use serde::{Deserialize, Serialize};

use super::{FREQUENCIES, Policy};
use crate::clock::{DAY_MS, HOUR_MS};
use crate::format::metadata::{MAIN, Metadata, Snapshot};
use crate::maintenance::compact::{self, Selection};
use crate::maintenance::routine::{Operation, Outcome};
use crate::maintenance::{Retention, orphans};
use crate::state::Document;

const FIRST_RETRY_MS: i64 = HOUR_MS / 12;

/// What the scheduler knows of a table. A time of 0 means never.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// That of the last run.
    policy: Option<Policy>,
    /// The snapshot that the last merge started from, unless that merge left work.
    merged_snapshot_id: Option<i64>,
    merged_ms: i64,
    expired_ms: i64,
    orphans_ms: i64,
    retry_ms: i64,
    pub failures_in_a_row: u32,
    pub last_error: Option<String>,
}

impl Document for Notes {
    const KIND: &str = "schedule";
}

fn is_our_rewrite(snapshot: &Snapshot) -> bool {
    let says = |key, value| snapshot.summary.get(key).is_some_and(|found| found == value);
    says("operation", "replace") && says("engine-name", "icewright")
}

impl Policy {
    fn retention(&self) -> Retention {
        Retention { least_age_ms: Some(self.snapshot_retention_days * DAY_MS), ..Retention::routine() }
    }

    fn operation(&self, name: &str, now_ms: i64) -> Option<Operation> {
        Some(match name {
            "compact" => Operation::Compact(Box::new(compact::Options {
                selection: Selection::Tiered,
                max_input_bytes: self.max_rewrite_mb_per_run.map_or(u64::MAX, |mb| mb.unsigned_abs() << 20),
                ..compact::Options::routine()
            })),
            "manifests" => Operation::Manifests,
            "stats" => Operation::Stats,
            "snapshots" => Operation::Snapshots(self.retention()),
            "orphans" => Operation::Orphans(orphans::Options {
                older_than_ms: now_ms - self.orphan_retention_days * DAY_MS,
                ..Default::default()
            }),
            _ => return None,
        })
    }
}

impl Notes {
    fn has_changed(&self, policy: &Policy, metadata: &Metadata) -> bool {
        let Some(head) = metadata.head(MAIN) else { return false };
        let mut since = metadata
            .ancestors(head.snapshot_id)
            .take_while(|snapshot| Some(snapshot.snapshot_id) != self.merged_snapshot_id);
        self.merged_snapshot_id.is_none() || self.policy.as_ref() != Some(policy) || !since.all(is_our_rewrite)
    }

    /// Each operation that has something to do, and from when it may. Without the metadata, any may have.
    fn times<'a>(&self, policy: &'a Policy, metadata: Option<&Metadata>, now_ms: i64) -> Vec<(&'a str, i64)> {
        let every_ms =
            FREQUENCIES.iter().find(|(name, _)| *name == policy.merge_frequency).map_or(HOUR_MS, |(_, ms)| *ms);
        let retry_ms = if self.policy.as_ref() == Some(policy) { self.retry_ms } else { 0 };
        // A table whose properties cannot be read is due, so that its run says why.
        let expires = |metadata| {
            !policy.retention().apply(metadata, now_ms).is_ok_and(|due| due.snapshots.is_empty() && due.refs.is_empty())
        };
        let time = |name: &str| match name {
            "snapshots" => metadata.is_none_or(expires).then_some(self.expired_ms + every_ms),
            "orphans" => Some(self.orphans_ms + DAY_MS),
            "compact" | "manifests" | "stats" => {
                metadata.is_none_or(|metadata| self.has_changed(policy, metadata)).then_some(self.merged_ms + every_ms)
            }
            // A newer server has stored it.
            _ => None,
        };
        policy
            .operations
            .iter()
            .filter(|_| policy.enabled)
            .filter_map(|name| Some((name.as_str(), time(name)?.max(retry_ms))))
            .collect()
    }

    pub fn next_run_ms(&self, policy: &Policy, metadata: Option<&Metadata>, now_ms: i64) -> Option<i64> {
        self.times(policy, metadata, now_ms).into_iter().map(|(_, ms)| ms.max(now_ms)).min()
    }

    pub(super) fn due(&self, policy: &Policy, metadata: Option<&Metadata>, now_ms: i64) -> Vec<Operation> {
        let due = self.times(policy, metadata, now_ms).into_iter().filter(|(_, ms)| *ms <= now_ms);
        due.filter_map(|(name, _)| policy.operation(name, now_ms)).collect()
    }

    /// After a run that began at `start_ms` on the snapshot `head`. A failure leaves its operations due, after a wait.
    pub(super) fn after(
        mut self,
        policy: Policy,
        ran: &[Operation],
        outcome: &Outcome,
        head: Option<i64>,
        [start_ms, end_ms]: [i64; 2],
    ) -> Self {
        if self.policy.as_ref() != Some(&policy) {
            (self.policy, self.merged_snapshot_id) = (Some(policy), None);
        }
        if outcome.failed {
            self.retry_ms = end_ms + (FIRST_RETRY_MS << self.failures_in_a_row.min(16)).min(DAY_MS);
            return Self {
                failures_in_a_row: self.failures_in_a_row + 1,
                last_error: Some(outcome.details.clone()),
                ..self
            };
        }
        for operation in ran {
            match operation {
                Operation::Snapshots(_) => self.expired_ms = start_ms,
                Operation::Orphans(_) => self.orphans_ms = start_ms,
                _ => (self.merged_ms, self.merged_snapshot_id) = (start_ms, head.filter(|_| !outcome.left_work)),
            }
        }
        Self { retry_ms: 0, failures_in_a_row: 0, last_error: None, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_that_only_a_newer_server_knows_is_never_due() {
        let policy = Policy { operations: vec!["stats".to_owned(), "reindex".to_owned()], ..Default::default() };
        assert!(matches!(Notes::default().due(&policy, None, 100 * DAY_MS)[..], [Operation::Stats]));
    }
}
