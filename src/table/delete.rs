//! The only code that deletes files.
//!
//! It deletes two kinds: files that freshly loaded metadata does not reach, and drafts that no commit
//! has ever named.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use super::Table;
use super::reachable::{Candidates, Sorted};
use crate::error::{Result, err};
use crate::job::Job;
use crate::storage::{Location, Storage};
use crate::sync::lock;

/// A cancel is noticed between requests of this many files.
const FILES_AT_ONCE: usize = 1000;

/// Deletes the candidates that the table, as it is now, does not reach and that are `ours`.
/// `deleted` hears of each lot that has gone.
pub async fn unreachable(
    job: &Job,
    table: &Table,
    mut candidates: Candidates,
    ours: impl Fn(&Location) -> bool,
    deleted: impl Fn(usize),
) -> Result<Sorted> {
    let (table, mut sorted) = job
        .or_cancel(async {
            // The second load is quick, and sees what was committed while the first was being walked.
            candidates.spare_reachable(&table.reload().await?, &HashSet::new()).await?;
            let fresh = table.reload().await?;
            candidates.spare_reachable(&fresh, &HashSet::new()).await?;
            let sorted = candidates.sort_out(&fresh).await?;
            Ok((fresh, sorted))
        })
        .await?;
    table.check_writable()?;
    check_gc_enabled(&table)?;
    sorted.leave_unless(ours);
    for files in sorted.garbage.chunks(FILES_AT_ONCE) {
        let locations: Vec<Location> = files.iter().map(|file| file.location.clone()).collect();
        job.or_cancel(table.storage.delete(&locations)).await?;
        deleted(locations.len());
        locations.iter().for_each(|file| tracing::debug!(%file, "deleted"));
    }
    Ok(sorted)
}

pub fn check_gc_enabled(table: &Table) -> Result<()> {
    match table.gc_enabled()? {
        true => Ok(()),
        false => Err(err!(Refused, "{table} has gc.enabled=false, so none of its files is deleted")),
    }
}

/// The files that an operation has started and that no commit names yet.
#[derive(Debug, Clone, Default)]
pub struct Drafts(Arc<Mutex<HashSet<Location>>>);

impl Drafts {
    pub fn add(&self, path: &str) -> Result<Location> {
        let location = Location::parse(path)?;
        lock(&self.0).insert(location.clone());
        Ok(location)
    }

    /// Called before a commit is sent. Whatever the reply, only orphan removal may then take these files.
    pub fn keep(&self, files: &[Location]) {
        let mut drafts = lock(&self.0);
        for file in files {
            drafts.remove(file);
        }
    }

    pub async fn discard(&self, storage: &Storage) {
        let files: Vec<Location> = lock(&self.0).drain().collect();
        if let Err(error) = storage.delete(&files).await {
            tracing::warn!(%error, "unfinished files are left for orphan removal");
        }
    }
}
