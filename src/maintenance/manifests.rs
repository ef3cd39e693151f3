//! Manifest rewrite: small manifests of one spec and content are merged, sorted by partition.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use futures::TryStreamExt;

use super::words::count;
use super::{Forecast, NOTHING_TO_DO, Worker};
use crate::error::{Result, err};
use crate::format::manifest::{Detail, Family, Status};
use crate::format::manifest_list::ManifestFile;
use crate::format::metadata::MAIN;
use crate::table::delete::Drafts;
use crate::table::{Commit, NewSnapshot, Table};

/// A manifest with this many live entries is not small, whatever its size.
const FULL_ENTRIES: u64 = 25_000;
const MAX_ROUNDS: usize = 5;

#[derive(Debug, Default)]
pub struct Report {
    pub rewritten: usize,
    pub added: usize,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rewritten {
            0 => f.write_str(NOTHING_TO_DO),
            rewritten => write!(f, "{} into {}", count(rewritten, "manifest"), self.added),
        }
    }
}

/// The manifests to merge, family by family.
async fn plan(table: &Table, spec_id: Option<i32>) -> Result<Vec<Vec<ManifestFile>>> {
    let small_bytes = table.metadata.manifest_target_bytes()? / 2;
    let mut families: BTreeMap<Family, Vec<ManifestFile>> = BTreeMap::new();
    for manifest in table.head_manifests(MAIN).await?.into_iter().rev() {
        let small = manifest.length < small_bytes && manifest.live_files().is_none_or(|files| files < FULL_ENTRIES);
        if small && spec_id.is_none_or(|id| id == manifest.spec_id) {
            families.entry(Family::of_manifest(&manifest)).or_default().push(manifest);
        }
    }
    Ok(families.into_values().filter(|family| family.len() > 1).collect())
}

pub async fn forecast(table: &Table, spec_id: Option<i32>) -> Result<Forecast> {
    let manifests = plan(table, spec_id).await?.concat();
    let details = if manifests.is_empty() {
        NOTHING_TO_DO.to_owned()
    } else {
        format!("would merge {}", count(manifests.len(), "manifest"))
    };
    Ok(Forecast {
        files: manifests.len() as u64,
        bytes: manifests.iter().map(|manifest| manifest.length).sum(),
        details,
    })
}

pub async fn run(worker: &Worker, table: &Table, spec_id: Option<i32>) -> Result<Report> {
    worker.job.progress(table, "manifests: merging");
    let mut table = table.clone();
    for _ in 0..MAX_ROUNDS {
        let drafts = Drafts::default();
        let outcome = attempt(worker, &table, spec_id, &drafts).await;
        drafts.discard(&table.storage).await;
        match outcome? {
            Some(report) => return Ok(report),
            None => table = worker.job.or_cancel(table.reload()).await?,
        }
    }
    Err(err!(Conflict, "other writers replaced the manifests {MAX_ROUNDS} times"))
}

/// None if another writer has replaced one of the manifests meanwhile.
async fn attempt(worker: &Worker, table: &Table, spec_id: Option<i32>, drafts: &Drafts) -> Result<Option<Report>> {
    let (job, mut snapshot) = (&worker.job, NewSnapshot::new("replace", drafts));
    let (mut merged, mut added) = (HashMap::new(), 0);
    job.or_cancel(async {
        for family in plan(table, spec_id).await? {
            let mut read = table.entries(family, Detail::Lossless);
            while let Some((manifest, mut entries)) = read.try_next().await? {
                entries.iter_mut().for_each(|entry| entry.status = Status::Existing);
                snapshot.add(table, entries).await?;
                merged.insert(manifest.path.clone(), manifest);
            }
            added = snapshot.flush(table).await?;
        }
        Ok(())
    })
    .await?;
    if added >= merged.len() {
        return Ok(Some(Report::default()));
    }
    snapshot.count("manifests-created", added as u64);
    snapshot.count("manifests-replaced", merged.len() as u64);

    let mut commit = Commit::new(job, table);
    loop {
        let base = commit.base().await?;
        let mut kept = job.or_cancel(base.head_manifests(MAIN)).await?;
        // Equal in every field: a manifest from before v3 gets its row ids at the next commit.
        let found = kept.extract_if(.., |manifest| merged.get(&manifest.path) == Some(manifest)).count();
        if found != merged.len() || base.metadata.format_version != table.metadata.format_version {
            return Ok(None);
        }
        let change = snapshot.finish(&base, MAIN, kept, job.clock.now_ms()).await?;
        if commit.send(&base, &change).await? {
            return Ok(Some(Report { rewritten: merged.len(), added }));
        }
    }
}
