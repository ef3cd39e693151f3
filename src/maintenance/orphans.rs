//! Orphan removal: old files in the table's location that its metadata does not reach.

use std::collections::HashSet;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::retention::{FLINK_JOB, keeps_checkpoints};
use super::words::{count, doubted, idle, size, with_notes};
use super::{Forecast, Report, Worker};
use crate::clock::display_ms;
use crate::error::{Kind, Result, err};
use crate::format::manifest::Detail;
use crate::format::manifest_list::ManifestFile;
use crate::format::metadata;
use crate::storage::{ListedFile, Location};
use crate::table::reachable::{BATCH_FILES, Candidates, FileKind, Sorted};
use crate::table::sieve::Sieve;
use crate::table::{Table, delete, hadoop};

const READS_AT_ONCE: usize = 8;
const IGNORE_FOREIGN: &str = "icewright.ignore-foreign-metadata";

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub older_than_ms: i64,
    /// A folder inside the table's location.
    pub within: Option<Location>,
    /// No other file may go.
    pub among: Option<Arc<HashSet<Location>>>,
    pub dry_run: bool,
}

#[derive(Debug, Default)]
pub struct Removed {
    pub files: usize,
    pub bytes: u64,
    pub listed: usize,
    older_than_ms: i64,
    pub doubted: usize,
    dry_run: bool,
}

impl Report for Removed {
    fn is_upkeep(&self) -> bool {
        !self.dry_run
    }

    fn is_idle(&self) -> bool {
        self.files == 0
    }
}

impl fmt::Display for Removed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let main = match self.files {
            0 => {
                idle(format!("no file that the table does not reach is from before {}", display_ms(self.older_than_ms)))
            }
            files => format!("{} {}", if self.dry_run { "would delete" } else { "deleted" }, count(files, "file")),
        };
        f.write_str(&with_notes(main, [(self.bytes > 0, size(self.bytes)), doubted(self.doubted)]))
    }
}

pub async fn forecast(worker: &Worker, table: &Table, options: &Options) -> Result<Forecast> {
    let report = run(worker, table, &Options { dry_run: true, ..options.clone() }, |_| Ok(())).await?;
    Ok(Forecast { files: report.files as u64, bytes: report.bytes, details: report.to_string() })
}

/// `found` is given each batch of orphans, once they are deleted.
pub async fn run(
    worker: &Worker,
    table: &Table,
    options: &Options,
    found: impl Fn(&Sorted) -> Result<()>,
) -> Result<Removed> {
    let job = &worker.job;
    delete::check_gc_enabled(table)?;
    job.progress(table, "orphans: reading manifests");
    job.or_cancel(worker.neighbours.check_alone(table)).await?;
    let sieve = job.or_cancel(async { Sieve::of(&table.reload().await?).await }).await?;

    job.progress(table, "orphans: listing files");
    let mut listing = job.or_cancel(list(table, options, |file| sieve.passes(file))).await?;
    job.or_cancel(check_metadata_files(table, std::mem::take(&mut listing.unknown_metadata))).await?;
    let is_sifted = sieve.vouch_for(&mut listing.candidates) && listing.candidates.len() < BATCH_FILES;
    // Otherwise every old file is a candidate, and the listing is taken again, a share of its files at a time.
    let fits = is_sifted || listing.old_files <= BATCH_FILES;
    let (hasher, shares) = (RandomState::new(), if fits { 1 } else { (2 * listing.old_files / BATCH_FILES) as u64 });
    let mut report = Removed {
        dry_run: options.dry_run,
        older_than_ms: options.older_than_ms,
        listed: listing.files,
        ..Default::default()
    };
    for share in (0..shares).filter(|_| listing.old_files > 0).collect::<Vec<_>>() {
        if !is_sifted {
            drop(listing);
            listing = job.or_cancel(list(table, options, |file| hasher.hash_one(file) % shares == share)).await?;
        }
        job.progress(table, "orphans: checking the files found");
        let mut candidates = std::mem::take(&mut listing.candidates);
        job.or_cancel(spare_pending(table, std::mem::take(&mut listing.flink_manifests), &mut candidates)).await?;
        let sorted = match options.dry_run {
            false => worker.delete(table, candidates, |_| true).await?,
            true => {
                job.or_cancel(candidates.spare_reachable(&table.reload().await?, &HashSet::new())).await?;
                candidates.sort_out(table).await?
            }
        };
        report.files += sorted.garbage.len();
        report.bytes += sorted.garbage.iter().map(|file| file.size_bytes).sum::<u64>();
        report.doubted += sorted.doubted;
        found(&sorted)?;
    }
    Ok(report)
}

#[derive(Default)]
struct Listing {
    candidates: Candidates,
    files: usize,
    old_files: usize,
    /// Metadata files, of any age, that the table's log does not have.
    unknown_metadata: Vec<Location>,
    /// What a stopped Flink job has checkpointed, and will commit when it is restored.
    flink_manifests: Vec<Location>,
}

async fn list(table: &Table, options: &Options, is_candidate: impl Fn(&Location) -> bool) -> Result<Listing> {
    let (metadata, home) = (&table.metadata, table.location()?);
    let logged: HashSet<Location> = table.versions().map(|path| Location::parse(path)).collect::<Result<_>>()?;
    let streams = keeps_checkpoints(metadata)?;
    let flink_jobs: HashSet<&String> =
        metadata.snapshots.iter().filter_map(|snapshot| snapshot.summary.get(FLINK_JOB)).filter(|_| streams).collect();

    let is_pending = |file: &Location| {
        let is_of = |job: &&String| file.name().strip_prefix(*job).is_some_and(|rest| rest.starts_with('-'));
        file.name().ends_with(".avro") && flink_jobs.iter().any(is_of)
    };

    let (mut listing, mut files) = (Listing::default(), table.storage.list(&home)?);
    while let Some(ListedFile { location, size_bytes, modified_ms }) = files.try_next().await? {
        let (name, Some(path)) = (location.name(), home.below(&location)) else { continue };
        listing.files += 1;
        // Hadoop's rule, except that a partition's folder may start with anything.
        let hidden = path.split('/').any(|part| part.starts_with(['.', '_']) && !part.contains('='));
        if [".metadata.json", ".metadata.json.gz"].iter().any(|suffix| name.ends_with(suffix))
            && !hidden
            && !logged.contains(&location)
        {
            listing.unknown_metadata.push(location.clone());
            // A REST catalog need not say which is the current one.
            if table.metadata_location.is_none() {
                continue;
            }
        }
        if is_pending(&location) {
            listing.flink_manifests.push(location);
            continue;
        }
        // A store that does not know a file's time says 0.
        let old = (1..options.older_than_ms).contains(&modified_ms);
        let wanted = options.within.as_ref().is_none_or(|folder| folder.contains(&location))
            && options.among.as_ref().is_none_or(|files| files.contains(&location));
        if old && wanted && !hidden && !path.is_empty() && name != "version-hint.text" {
            listing.old_files += 1;
            if listing.candidates.len() < BATCH_FILES && is_candidate(&location) {
                listing.candidates.add(location, FileKind::Orphan, size_bytes);
            }
        }
    }
    if !flink_jobs.is_empty()
        && let folder = Location::parse(&metadata.metadata_folder())?
        && !home.contains(&folder)
    {
        let mut files = table.storage.list(&folder)?;
        while let Some(file) = files.try_next().await? {
            listing.flink_manifests.extend(Some(file.location).filter(is_pending));
        }
    }
    Ok(listing)
}

/// Refuses a location in which another table lives, or a newer version of this one.
async fn check_metadata_files(table: &Table, files: Vec<Location>) -> Result<()> {
    let ignore_foreign = table.metadata.property(IGNORE_FOREIGN)?.unwrap_or(false);
    let known_version = hadoop::newest_version(table).map(|(_, version)| version);
    let check = |file: Location| async move {
        let json = match table.storage.read(&file).await.and_then(|bytes| metadata::decode(&bytes)) {
            // A writer that crashed left it, or another clean-up has just taken it.
            Err(error) if matches!(error.kind, Kind::Corrupt | Kind::NoFile) => serde_json::Value::Null,
            json => json?,
        };
        let uuid = json["table-uuid"].as_str().or(json["view-uuid"].as_str());
        if let Some(uuid) =
            uuid.filter(|uuid| table.metadata.table_uuid.as_ref().is_none_or(|own| !own.eq_ignore_ascii_case(uuid)))
        {
            let error = err!(
                Refused,
                "{file} is metadata of another table, with the UUID {uuid}. If that table is gone, set {IGNORE_FOREIGN}=true"
            );
            return if ignore_foreign { Ok(()) } else { Err(error) };
        }
        let later =
            json["last-updated-ms"].as_i64().is_some_and(|updated_ms| updated_ms > table.metadata.last_updated_ms);
        match hadoop::version_of(&file).is_some_and(|version| known_version.map_or(later, |known| version > known)) {
            true => Err(hadoop::too_new(&file)),
            false => Ok(()),
        }
    };
    stream::iter(files).map(check).buffer_unordered(READS_AT_ONCE).boxed().try_collect().await
}

/// Spares the files that Flink's pending manifests name.
async fn spare_pending(table: &Table, manifests: Vec<Location>, candidates: &mut Candidates) -> Result<()> {
    for manifest in manifests {
        let manifest = ManifestFile { path: manifest.to_string(), ..Default::default() };
        match table.entries(vec![manifest], Detail::Paths).try_next().await {
            // The job has just committed it, or it is no manifest.
            Err(error) if matches!(error.kind, Kind::NoFile | Kind::Corrupt) => {}
            read => read?
                .into_iter()
                .flat_map(|(_, entries)| entries)
                .try_for_each(|entry| candidates.spare(&entry.file.path))?,
        }
    }
    Ok(())
}
