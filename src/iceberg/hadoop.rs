//! The numbered metadata files of a Hadoop catalog.

use super::Table;
use crate::catalog::hadoop;
use crate::error::{Error, err};
use crate::storage::Location;

pub fn too_new(file: &Location) -> Error {
    err!(Refused, "{file} is newer than the version that the catalog knows")
}

pub fn newest_version(table: &Table) -> Option<u64> {
    table.versions().rev().find_map(|path| version_of(&Location::parse(path).ok()?))
}

/// The N of `vN.metadata.json`.
pub fn version_of(file: &Location) -> Option<u64> {
    hadoop::version_of(file.name())
}
