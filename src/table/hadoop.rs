//! The numbered metadata files of a Hadoop catalog.

use super::Table;
use crate::error::{Error, Result, err};
use crate::storage::Location;

pub fn too_new(file: &Location) -> Error {
    err!(Refused, "{file} is newer than the version that the catalog knows")
}

/// Refuses a table whose catalog entry lags behind a Hadoop catalog that still writes to it:
/// the newer versions need files that this one does not reach.
pub async fn check_newest(table: &Table) -> Result<()> {
    let Some((file, version)) = newest_version(table) else { return Ok(()) };
    for suffix in ["metadata.json", "gz.metadata.json", "metadata.json.gz"] {
        let next = file.parent().join(&format!("v{}.{suffix}", version.saturating_add(1)));
        if table.storage.exists(&next).await? {
            return Err(too_new(&next));
        }
    }
    Ok(())
}

pub fn newest_version(table: &Table) -> Option<(Location, u64)> {
    table
        .versions()
        .rev()
        .filter_map(|path| Location::parse(path).ok())
        .find_map(|file| version_of(&file).map(|version| (file, version)))
}

/// The N of `vN.metadata.json`.
pub fn version_of(file: &Location) -> Option<u64> {
    let (number, rest) = file.name().strip_prefix('v')?.split_once('.')?;
    number.parse().ok().filter(|_| rest.contains("metadata.json"))
}
