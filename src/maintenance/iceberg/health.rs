//! How far a table is from the state that routine maintenance leaves.

use futures::TryStreamExt;

use super::retention::SnapshotRetention;
use super::{compact, expire, manifests};
use crate::error::Result;
use crate::iceberg::spec::manifest::{Content, Detail};
use crate::iceberg::spec::metadata::MAIN;
use crate::maintenance::JobContext;
use crate::maintenance::iceberg::compact::Options;
use crate::table::Table;

#[derive(Debug, Default)]
pub struct Health {
    pub files: u64,
    /// Under three quarters of the target size.
    pub small_files: u64,
    pub delete_files: u64,
    pub manifests: u64,
    pub snapshots: u64,
    /// What expiry would delete, by its defaults.
    pub reclaimable_bytes: u64,
    /// Whether routine maintenance has work to do. Orphans do not count: finding them takes a listing.
    pub due: bool,
    /// What keeps storage from being freed.
    pub problem: Option<String>,
}

pub async fn check(cx: &JobContext, table: &Table) -> Result<Health> {
    let listed = table.head_manifests(MAIN).await?;
    let small_bytes = table.metadata.target_file_bytes()? / 4 * 3;
    let mut health = Health {
        manifests: listed.len() as u64,
        snapshots: table.metadata.snapshots.len() as u64,
        ..Default::default()
    };
    let mut read = table.entries(listed, Detail::Paths);
    while let Some((_, entries)) = read.try_next().await? {
        for file in entries.iter().map(|entry| &entry.file) {
            let is_data = file.content() == Content::Data;
            health.files += u64::from(is_data);
            health.small_files += u64::from(is_data && file.size_bytes < small_bytes);
            health.delete_files += u64::from(!is_data);
        }
    }
    if table.shortcut()?.is_some() {
        return Ok(health);
    }
    if table.why_files_stay().is_none() {
        let expiry = expire::estimate(cx, table, &SnapshotRetention::routine()).await?;
        health.reclaimable_bytes = expiry.bytes;
        health.due = expiry.files() > 0;
        health.problem = expiry.held_by_streams().map(|held| format!("expiry keeps {held}"));
    }
    health.due = health.due
        || health.delete_files > 0
        || manifests::forecast(table, &manifests::Options::Small).await?.files > 0
        || (health.small_files > 1 && compact::forecast(table, &Options::routine()).await?.files > 0);
    Ok(health)
}
