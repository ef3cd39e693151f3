//! Hashes of every file that a table reaches, so that a listing need keep only the others.
//!
//! A file whose hash is absent is certainly not reached. A collision only keeps an orphan until the next run.

use std::collections::HashSet;
use std::hash::BuildHasher;

use super::Table;
use super::reachable::{Candidates, Walk};
use crate::error::Result;
use crate::storage::Location;

/// Two for each file: about 150 MB.
const MAX_HASHES: usize = 14_000_000;

#[derive(Debug, Default)]
pub struct Sieve {
    hasher: hashbrown::DefaultHashBuilder,
    /// Of locations, and of names.
    hashes: hashbrown::HashSet<u64>,
    walk: Walk,
}

impl Sieve {
    pub async fn of(table: &Table) -> Result<Self> {
        let mut sieve = Self::default();
        let Self { hasher, hashes, walk } = &mut sieve;
        let add = |path: &str| {
            let file = Location::parse(path)?;
            if hashes.len() < MAX_HASHES {
                hashes.extend([hasher.hash_one(&file), hasher.hash_one(file.name())]);
            }
            Ok(())
        };
        walk.visit(table, &HashSet::new(), add).await?;
        Ok(sieve)
    }

    pub fn passes(&self, file: &Location) -> bool {
        !self.hashes.contains(&self.hasher.hash_one(file))
    }

    /// Saves `candidates` from reading the same manifests again. It declines if it may have missed a file,
    /// or if a candidate has a reached file's name, and so may be that file in another spelling.
    pub fn vouch_for(self, candidates: &mut Candidates) -> bool {
        let is_sure = self.hashes.len() < MAX_HASHES
            && candidates.names().all(|name| !self.hashes.contains(&self.hasher.hash_one(name)));
        if is_sure {
            candidates.walk = self.walk;
        }
        is_sure
    }
}
