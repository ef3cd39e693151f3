//! One version of a table, and what can be done to it safely: new snapshots, commits, deletion.

mod commit;
pub mod define;
pub mod delete;
mod delete_index;
mod names;
mod neighbours;
pub mod partitions;
pub mod paths;
pub mod reachable;
mod snapshot;
mod swap;

use std::fmt;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub use commit::Commit;
pub use delete_index::{DeleteIndex, FileTask, applies_everywhere};
pub use names::Names;
pub use neighbours::Neighbours;
pub use snapshot::{NewSnapshot, has_current_statistics};
pub use swap::{Replacement, Swap, Swapped};

use crate::catalog::{Source, Stored, TableName};
use crate::error::{Context, Result, err};
use crate::format::manifest::{self, Detail, Entry};
use crate::format::manifest_list::{self, ManifestFile, Seen};
use crate::format::metadata::{MAIN, Metadata, Snapshot};
use crate::storage::{Location, Storage};

const READS_AT_ONCE: usize = 8;

#[derive(Debug, Clone)]
pub struct Table {
    pub source: Arc<Source>,
    pub name: TableName,
    pub metadata: Arc<Metadata>,
    pub metadata_location: Option<String>,
    pub storage: Storage,
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.source.config.catalog, self.name)
    }
}

impl Table {
    pub fn new(source: &Arc<Source>, name: TableName, stored: Stored) -> Self {
        let Stored { metadata, metadata_location, storage } = stored;
        Self { source: source.clone(), name, metadata, metadata_location, storage }
    }

    pub async fn load(source: &Arc<Source>, name: &TableName) -> Result<Self> {
        Ok(Self::new(source, name.clone(), source.catalog.load(name).await?))
    }

    /// Loads a table by a name that a user typed.
    pub async fn find(source: &Arc<Source>, name: &TableName) -> Result<Self> {
        let (name, stored) = source.find(name).await?;
        Ok(Self::new(source, name, stored))
    }

    pub async fn reload(&self) -> Result<Self> {
        let fresh = Self::load(&self.source, &self.name).await?;
        if self.metadata.table_uuid.is_some() && fresh.metadata.table_uuid != self.metadata.table_uuid {
            return Err(err!(Conflict, "{self} was dropped and created again"));
        }
        Ok(fresh)
    }

    pub fn location(&self) -> Result<Location> {
        Location::parse(&self.metadata.location)
    }

    /// The table's metadata files, from old to current.
    pub fn versions(&self) -> impl DoubleEndedIterator<Item = &String> {
        self.metadata.metadata_log.iter().map(|entry| &entry.metadata_file).chain(&self.metadata_location)
    }

    /// A snapshot that a user names.
    pub fn snapshot(&self, id: i64) -> Result<&Snapshot> {
        self.metadata.snapshot(id).ok_or_else(|| err!(BadValue, "{self} has no snapshot {id}"))
    }

    pub fn snapshot_or_current(&self, id: Option<i64>) -> Result<Option<&Snapshot>> {
        Ok(id.map(|id| self.snapshot(id)).transpose().context(|| "snapshot_id")?.or(self.metadata.head(MAIN)))
    }

    pub fn snapshot_of_ref(&self, name: &str) -> Result<&Snapshot> {
        let missing =
            || err!(BadValue, "{self} has no branch or tag \"{name}\"").suggest(name, self.metadata.refs.keys());
        self.metadata.head(name).ok_or_else(missing)
    }

    /// Why this table is maintained elsewhere, if it is.
    pub fn shortcut(&self) -> Result<Option<&'static str>> {
        if let Some(why) = self.source.shortcut(&self.name)? {
            return Ok(Some(why));
        }
        let marked = self.metadata.property("icewright.shortcut")?.unwrap_or(false);
        Ok(marked.then_some("it has the property icewright.shortcut=true"))
    }

    /// The table, or else why it is a shortcut. One that its name gives away is not even loaded.
    pub async fn load_unless_shortcut(source: &Arc<Source>, name: &TableName) -> Result<Result<Self, &'static str>> {
        if let Some(why) = source.shortcut(name)? {
            return Ok(Err(why));
        }
        let table = Self::load(source, name).await?;
        Ok(table.shortcut()?.map_or(Ok(table), Err))
    }

    /// What its lease is named by, so that two names for one table share it.
    pub fn identity(&self) -> &str {
        self.metadata.table_uuid.as_ref().unwrap_or(&self.metadata.location)
    }

    pub fn check_not_shortcut(&self) -> Result<()> {
        match self.shortcut()? {
            Some(why) => Err(err!(Refused, "{self} is a shortcut: {why}").hint("Maintain it where it lives.")),
            None => Ok(()),
        }
    }

    /// Every commit and every deletion passes here.
    pub fn check_writable(&self) -> Result<()> {
        self.source.check_writable()?;
        self.check_not_shortcut()?;
        if self.metadata.properties.contains_key("encryption.key-id") {
            return Err(err!(Unsupported, "the table is encrypted, so its files are left alone"));
        }
        Ok(())
    }

    pub fn gc_enabled(&self) -> Result<bool> {
        Ok(self.metadata.property("gc.enabled")?.unwrap_or(true))
    }

    pub async fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        Ok(self.manifest_list(snapshot, None).await?.0)
    }

    /// With the list's own size.
    async fn manifest_list(&self, snapshot: &Snapshot, seen: Option<Seen>) -> Result<(Vec<ManifestFile>, u64)> {
        let id = snapshot.snapshot_id;
        let path = snapshot.manifest_list.as_ref();
        let path = path.ok_or_else(|| err!(Unsupported, "snapshot {id} has no manifest list"))?;
        if snapshot.key_id.is_some() {
            return Err(err!(Unsupported, "{path} is encrypted"));
        }
        let (file, snapshot) = (self.storage.read(&Location::parse(path)?).await?, snapshot.clone());
        let manifests = tokio::task::spawn_blocking(move || {
            manifest_list::read(&file, &snapshot, seen.as_ref()).map(|list| (list, file.len() as u64))
        })
        .await?;
        manifests.context(|| format!("manifest list {path}"))
    }

    /// The manifests of a branch's newest snapshot; none if it has no snapshot.
    pub async fn head_manifests(&self, branch: &str) -> Result<Vec<ManifestFile>> {
        match self.metadata.head(branch) {
            Some(head) => self.manifests(head).await,
            None => Ok(Vec::new()),
        }
    }

    /// The live entries of each manifest, in order. Only a few manifests are in memory at a time.
    pub fn entries(
        &self,
        manifests: Vec<ManifestFile>,
        detail: Detail,
    ) -> BoxStream<'static, Result<(ManifestFile, Vec<Entry>)>> {
        let (storage, metadata) = (self.storage.clone(), self.metadata.clone());
        let read = move |manifest: ManifestFile| {
            let (storage, metadata) = (storage.clone(), metadata.clone());
            async move {
                if manifest.key_metadata.is_some() {
                    return Err(err!(Unsupported, "{} is encrypted", manifest.path));
                }
                let file = storage.read(&Location::parse(&manifest.path)?).await?;
                let decode = move || {
                    let entries = manifest::read(&file, &manifest, &metadata, detail);
                    let entries = entries.context(|| format!("manifest {}", manifest.path))?;
                    Ok((manifest, entries))
                };
                tokio::task::spawn_blocking(decode).await?
            }
        };
        stream::iter(manifests).map(read).buffered(READS_AT_ONCE).boxed()
    }

    /// The delete files among `manifests`, and the manifests that hold data files.
    pub async fn split_deletes(&self, manifests: Vec<ManifestFile>) -> Result<(DeleteIndex, Vec<ManifestFile>)> {
        let (deletes, data) = manifests.into_iter().partition(ManifestFile::holds_deletes);
        let (mut index, mut read) = (DeleteIndex::default(), self.entries(deletes, Detail::Metrics));
        while let Some((_, entries)) = read.try_next().await? {
            entries.into_iter().try_for_each(|entry| index.add(&self.metadata, entry))?;
        }
        Ok((index, data))
    }
}
