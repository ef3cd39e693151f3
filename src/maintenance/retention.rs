//! Which snapshots and refs expire. Every rule here can only keep a snapshot.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU32;

use crate::clock::{DAY_MS, HOUR_MS};
use crate::error::Result;
use crate::format::metadata::{MAIN, Metadata, Ref, RefKind, Snapshot};

const DEFAULT_AGE_MS: i64 = 5 * DAY_MS;
/// Running queries finish in this time, and a rewrite can be rolled back.
const GRACE_MS: i64 = 24 * HOUR_MS;
pub const FLINK_JOB: &str = "flink.job-id";

#[derive(Debug, Clone, Default)]
pub struct Retention {
    pub older_than_ms: Option<i64>,
    pub retain_last: Option<NonZeroU32>,
    /// These are exempt from the age rule.
    pub snapshot_ids: Vec<i64>,
    /// Without `older_than_ms`: the age that a snapshot must have, however little the table asks for.
    pub least_age_ms: Option<i64>,
    /// Without `older_than_ms`: a snapshot stays for a day after it was replaced.
    pub grace: bool,
}

#[derive(Debug, Default)]
pub struct Expiring {
    pub snapshots: HashSet<i64>,
    pub refs: Vec<String>,
    pub threshold_ms: i64,
    /// Snapshots from before the threshold, whether they expire or not.
    pub old: usize,
    /// Snapshots that only the day's grace keeps.
    pub in_grace: usize,
    /// Snapshots that only a streaming job's checkpoint keeps.
    pub for_streams: usize,
}

pub fn keeps_checkpoints(metadata: &Metadata) -> Result<bool> {
    Ok(metadata.property("icewright.keep-stream-checkpoints")?.unwrap_or(true))
}

impl Retention {
    pub fn routine() -> Self {
        Self { least_age_ms: Some(DEFAULT_AGE_MS), grace: true, ..Self::default() }
    }

    pub fn apply(&self, metadata: &Metadata, now_ms: i64) -> Result<Expiring> {
        let table_age_ms: Option<i64> = metadata.property("history.expire.max-snapshot-age-ms")?;
        let age_ms = table_age_ms.max(self.least_age_ms).unwrap_or(DEFAULT_AGE_MS);
        let threshold_ms = self.older_than_ms.unwrap_or(now_ms.saturating_sub(age_ms));
        let retain_last =
            self.retain_last.or(metadata.property("history.expire.min-snapshots-to-keep")?).map_or(1, NonZeroU32::get);
        let ref_age_ms: Option<i64> = metadata.property("history.expire.max-ref-age-ms")?;

        let is_old = |name: &str, target: &Ref| {
            let born_ms = metadata.snapshot(target.snapshot_id).map_or(now_ms, |snapshot| snapshot.timestamp_ms);
            name != MAIN
                && target.max_ref_age_ms.or(ref_age_ms).is_some_and(|age_ms| now_ms.saturating_sub(born_ms) > age_ms)
        };
        let (old, refs): (Vec<_>, Vec<_>) = metadata.refs.iter().partition(|(name, target)| is_old(name, target));
        let mut expiring =
            Expiring { refs: old.into_iter().map(|(name, _)| name.clone()).collect(), ..Default::default() };

        let is_due = |snapshot: &&Snapshot| {
            snapshot.timestamp_ms < threshold_ms || self.snapshot_ids.contains(&snapshot.snapshot_id)
        };
        let mut due: HashSet<i64> =
            metadata.snapshots.iter().filter(is_due).map(|snapshot| snapshot.snapshot_id).collect();
        (expiring.threshold_ms, expiring.old) = (threshold_ms, due.len());
        let mut keep = |ids: &mut dyn Iterator<Item = i64>| ids.filter(|id| due.remove(id)).count();
        keep(&mut refs.iter().map(|(_, target)| target.snapshot_id));
        let branches = refs.iter().map(|(_, target)| target).filter(|target| target.kind == RefKind::Branch);
        for branch in branches.clone() {
            let last = retain_last.max(branch.min_snapshots_to_keep.unwrap_or(1)) as usize;
            let since_ms = branch.max_snapshot_age_ms.map_or(i64::MAX, |age_ms| now_ms.saturating_sub(age_ms));
            let retained = metadata
                .ancestors(branch.snapshot_id)
                .enumerate()
                .filter(|(depth, snapshot)| *depth < last || snapshot.timestamp_ms >= since_ms);
            keep(&mut retained.map(|(_, snapshot)| snapshot.snapshot_id));
        }
        if self.grace && self.older_than_ms.is_none() {
            expiring.in_grace = keep(
                &mut replaced_at(metadata)
                    .into_iter()
                    .filter(|(id, at_ms)| *at_ms > now_ms - GRACE_MS && !self.snapshot_ids.contains(id))
                    .map(|(id, _)| id),
            );
        }
        if keeps_checkpoints(metadata)? {
            expiring.for_streams =
                branches.map(|branch| keep(&mut back_to_checkpoints(metadata, branch.snapshot_id))).sum();
        }
        Ok(Expiring { snapshots: due, ..expiring })
    }
}

/// When each snapshot last stopped being the head of a branch, by a commit or by a rollback.
fn replaced_at(metadata: &Metadata) -> HashMap<i64, i64> {
    let by_log = metadata
        .snapshot_log
        .iter()
        .zip(metadata.snapshot_log.iter().skip(1))
        .map(|(old, new)| (old.snapshot_id, new.timestamp_ms));
    let by_child = metadata.snapshots.iter().filter_map(|child| Some((child.parent_snapshot_id?, child.timestamp_ms)));
    let mut latest = HashMap::new();
    for (id, at_ms) in by_log.chain(by_child) {
        latest.entry(id).and_modify(|latest: &mut i64| *latest = at_ms.max(*latest)).or_insert(at_ms);
    }
    latest
}

/// A restored Flink job or Kafka connector walks back from the head to its own last commit, to learn
/// what it has already written. These are the snapshots on that walk.
fn back_to_checkpoints(metadata: &Metadata, head: i64) -> impl Iterator<Item = i64> {
    let (mut writers, mut depth) = (HashSet::new(), 0);
    for (index, snapshot) in metadata.ancestors(head).enumerate() {
        let flink = snapshot.summary.get(FLINK_JOB).map(|job| (job, snapshot.summary.get("flink.operator-id")));
        let kafka =
            snapshot.summary.keys().filter(|key| key.starts_with("kafka.connect.offsets")).map(|key| (key, None));
        if flink.into_iter().chain(kafka).filter(|writer| writers.insert(*writer)).count() > 0 {
            depth = index + 1;
        }
    }
    metadata.ancestors(head).take(depth).map(|snapshot| snapshot.snapshot_id)
}
