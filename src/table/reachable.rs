//! Finding the files that a table no longer needs, by sparing every one that it can reach.
//!
//! Candidates come in bounded batches and manifests are streamed past them, so memory does not grow
//! with the table. Any manifest that cannot be read is an error, never an empty set.

use std::collections::HashSet;

use futures::TryStreamExt;

use super::Table;
use crate::error::Result;
use crate::format::manifest::{Content, Detail};
use crate::format::manifest_list::{ManifestFile, Seen};
use crate::format::metadata::Snapshot;
use crate::storage::Location;

/// The most files that one batch holds: about 200 MB.
pub const BATCH_FILES: usize = 500_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileKind {
    Content(Content),
    Manifest,
    ManifestList,
    Statistics,
    Orphan,
}

#[derive(Debug, Clone)]
pub struct Garbage {
    pub location: Location,
    pub kind: FileKind,
    pub size_bytes: u64,
}

/// The candidates that nothing spared.
#[derive(Debug, Default)]
pub struct Sorted {
    pub garbage: Vec<Garbage>,
    /// Kept, since a live file may be the same one in another spelling: an unknown scheme, a bucket's alias, a link.
    pub doubted: usize,
    /// Kept, since they are not the table's to delete.
    pub left: usize,
}

impl Sorted {
    pub fn leave_unless(&mut self, ours: impl Fn(&Location) -> bool) {
        self.left += self.garbage.extract_if(.., |file| !ours(&file.location)).count();
    }
}

/// The manifests of `snapshots` that are not yet in `seen`, each once.
pub async fn manifests_of(table: &Table, snapshots: Vec<Snapshot>, seen: &Seen) -> Result<Vec<ManifestFile>> {
    manifests_and_lists_of(table, snapshots, seen, |_, _| Ok(())).await
}

/// `listed` is given each manifest list's path and size.
pub async fn manifests_and_lists_of(
    table: &Table,
    snapshots: Vec<Snapshot>,
    seen: &Seen,
    mut listed: impl FnMut(&str, u64) -> Result<()>,
) -> Result<Vec<ManifestFile>> {
    let (mut lists, mut manifests) = (table.manifest_lists(snapshots, Some(seen.clone())), Vec::new());
    while let Some(list) = lists.try_next().await? {
        listed(&list.path, list.size_bytes)?;
        manifests.extend(list.manifests);
    }
    Ok(manifests)
}

/// The snapshots and manifests that have been read. They never change, so none is read again.
#[derive(Debug, Default)]
pub(super) struct Walk {
    snapshots: HashSet<i64>,
    manifests: Seen,
}

impl Walk {
    /// `reached` is given the path of all that `table` reaches, except through the snapshots in `expiring`.
    pub(super) async fn visit(
        &mut self,
        table: &Table,
        expiring: &HashSet<i64>,
        mut reached: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let metadata = &table.metadata;
        let statistics = metadata.statistics_files().filter(|file| !expiring.contains(&file.snapshot_id));
        for path in statistics.map(|file| &file.statistics_path).chain(table.versions()) {
            reached(path)?;
        }
        let mut snapshots = Vec::new();
        for snapshot in &metadata.snapshots {
            if !expiring.contains(&snapshot.snapshot_id) && self.snapshots.insert(snapshot.snapshot_id) {
                snapshot.manifest_list.iter().try_for_each(|path| reached(path))?;
                snapshots.push(snapshot.clone());
            }
        }
        let manifests = manifests_of(table, snapshots, &self.manifests).await?;
        let mut read = table.entries(manifests, Detail::Paths);
        while let Some((manifest, entries)) = read.try_next().await? {
            reached(&manifest.path)?;
            entries.iter().try_for_each(|entry| reached(&entry.file.path))?;
        }
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct Candidates {
    /// None once the file has proved reachable.
    files: hashbrown::HashMap<Location, Option<(FileKind, u64)>>,
    names: hashbrown::HashSet<String>,
    /// Reachable files that are no candidate, but have the name of one.
    namesakes: HashSet<Location>,
    pub(super) walk: Walk,
}

impl Candidates {
    /// Every candidate is added before any is spared.
    pub fn add(&mut self, location: Location, kind: FileKind, size_bytes: u64) {
        debug_assert!(self.walk.snapshots.is_empty());
        self.names.insert(location.name().to_owned());
        self.files.insert(location, Some((kind, size_bytes)));
    }

    pub fn len(&self) -> usize {
        self.files.len()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    pub fn spare(&mut self, path: &str) -> Result<()> {
        let location = Location::parse(path)?;
        match self.files.get_mut(&location) {
            Some(candidate) => *candidate = None,
            None if self.names.contains(location.name()) => drop(self.namesakes.insert(location)),
            None => {}
        }
        Ok(())
    }

    /// Spares all that `table` reaches, except through the snapshots in `expiring`.
    pub async fn spare_reachable(&mut self, table: &Table, expiring: &HashSet<i64>) -> Result<()> {
        let mut walk = std::mem::take(&mut self.walk);
        walk.visit(table, expiring, |path| self.spare(path)).await?;
        self.walk = walk;
        Ok(())
    }

    pub async fn sort_out(&self, table: &Table) -> Result<Sorted> {
        let unspared = self.files.iter().filter_map(|(location, candidate)| {
            candidate.map(|(kind, size_bytes)| Garbage { location: location.clone(), kind, size_bytes })
        });
        let mut garbage: Vec<Garbage> = unspared.collect();
        let (home, unspared) = (table.location()?, garbage.len());
        let names: HashSet<&str> = garbage.iter().map(|file| file.location.name()).collect();
        let (mut doubted, mut linked) = (HashSet::new(), HashSet::new());
        for live in self.namesakes.iter().filter(|live| names.contains(live.name())) {
            if !home.contains(live) || !table.storage.exists(live).await? {
                doubted.insert(live.name());
            }
            linked.insert(live.resolved());
        }
        garbage.retain(|file| {
            !doubted.contains(file.location.name())
                && (linked.is_empty() || !linked.contains(&file.location.resolved()))
        });
        garbage.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(Sorted { doubted: unspared - garbage.len(), left: 0, garbage })
    }
}
