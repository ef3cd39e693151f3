//! The keys of equality deletes: a hash table while it fits in memory, and a grace hash join after that.
//!
//! Once it has spilled, both the deleted keys and the rows' keys go to buckets on disk by their hash,
//! and each bucket is joined by itself. The files have no name, so not even a crash leaves one behind.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use datafusion::common::HashMap;
use roaring::RoaringTreemap;

use crate::error::{Context, Result};
use crate::job::lock;

/// What a key costs beyond its own bytes: its slot, the table's spare room, and the allocator's rounding.
const KEY_OVERHEAD_BYTES: usize = 56;
const MAX_BUCKETS: u64 = 256;
/// In the place of a file's index, it marks a deleted key.
const DELETED_KEY: usize = usize::MAX;

/// A row of a data file, with that file's sequence number.
#[derive(Debug, Clone, Copy)]
pub struct RowAt {
    pub file: usize,
    pub position: u64,
    pub sequence: i64,
}

#[derive(Default)]
pub struct DeletedKeys {
    /// The newest sequence number at which each key was deleted.
    newest: HashMap<Box<[u8]>, i64>,
    buckets: Vec<Mutex<BufWriter<File>>>,
    hasher: RandomState,
    used_bytes: usize,
    limit_bytes: usize,
    expected_keys: u64,
    swap_dir: PathBuf,
}

impl DeletedKeys {
    pub fn new(expected_keys: u64, limit_bytes: usize, swap_dir: &Path) -> Self {
        Self { expected_keys, limit_bytes, swap_dir: swap_dir.to_owned(), ..Default::default() }
    }

    pub fn spilled(&self) -> bool {
        !self.buckets.is_empty()
    }

    pub fn insert(&mut self, key: &[u8], sequence: i64) -> Result<()> {
        if self.spilled() {
            return self.spill(key, RowAt { file: DELETED_KEY, position: 0, sequence });
        }
        let newest = self.newest.entry(key.into()).or_insert_with(|| {
            self.used_bytes += key.len() + KEY_OVERHEAD_BYTES;
            sequence
        });
        *newest = sequence.max(*newest);
        if self.used_bytes > self.limit_bytes {
            let buckets = (2 * self.expected_keys / self.newest.len() as u64).clamp(2, MAX_BUCKETS);
            let open = |_| Ok(Mutex::new(BufWriter::new(tempfile::tempfile_in(&self.swap_dir)?)));
            let buckets = std::fs::create_dir_all(&self.swap_dir).and_then(|()| (0..buckets).map(open).collect());
            self.buckets = buckets.context(|| self.swap_failure())?;
            std::mem::take(&mut self.newest).into_iter().try_for_each(|(key, sequence)| self.insert(&key, sequence))?;
        }
        Ok(())
    }

    /// Whether a row is deleted. After a spill the answer is false here, and comes from [`Self::join_spilled`].
    pub fn deletes(&self, key: &[u8], row: RowAt) -> Result<bool> {
        if self.spilled() {
            return self.spill(key, row).map(|()| false);
        }
        Ok(self.newest.get(key).is_some_and(|deleted_at| row.sequence < *deleted_at))
    }

    fn swap_failure(&self) -> String {
        format!("cannot spill to {}", self.swap_dir.display())
    }

    fn spill(&self, key: &[u8], row: RowAt) -> Result<()> {
        let mut bucket = lock(&self.buckets[self.hasher.hash_one(key) as usize % self.buckets.len()]);
        let head =
            [key.len() as u64, row.file as u64, row.position, row.sequence.cast_unsigned()].map(u64::to_le_bytes);
        bucket.write_all(head.as_flattened()).and_then(|()| bucket.write_all(key)).context(|| self.swap_failure())
    }

    /// The deleted positions of each file. In a bucket, every deleted key comes before the first row.
    pub fn join_spilled(&self) -> Result<BTreeMap<usize, RoaringTreemap>> {
        let mut deleted: BTreeMap<usize, RoaringTreemap> = BTreeMap::new();
        for bucket in &self.buckets {
            let mut bucket = lock(bucket);
            bucket.rewind().context(|| self.swap_failure())?;
            let (mut reader, mut key) = (BufReader::new(bucket.get_ref()), Vec::new());
            let mut keys = Self::new(0, usize::MAX, &self.swap_dir);
            while !reader.fill_buf()?.is_empty() {
                let mut head = [[0; 8]; 4];
                reader.read_exact(head.as_flattened_mut())?;
                let [length, file, position, sequence] = head.map(u64::from_le_bytes);
                let row = RowAt { file: file as usize, position, sequence: sequence.cast_signed() };
                key.resize(length as usize, 0);
                reader.read_exact(&mut key)?;
                if row.file == DELETED_KEY {
                    keys.insert(&key, row.sequence)?;
                } else if keys.deletes(&key, row)? {
                    deleted.entry(row.file).or_default().insert(position);
                }
            }
        }
        Ok(deleted)
    }
}
