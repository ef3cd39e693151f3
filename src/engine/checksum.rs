//! A checksum of rows that does not depend on their order, or on the files that they are in.

use std::hash::{DefaultHasher, Hash, Hasher};

use arrow::array::Array;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use futures::TryStreamExt;

use super::scan::{Columns, Scan, ScanFile};
use crate::error::Result;

pub async fn checksum(scan: &Scan, files: Vec<ScanFile>, columns: &Columns) -> Result<u64> {
    let sums = scan.map(files, columns, |_, batches| {
        let (mut sum, seed) = (0_u64, RandomState::default());
        for batch in batches {
            let batch = batch?;
            let mut rows = vec![DefaultHasher::new(); batch.num_rows()];
            // DataFusion's hash of several columns skips a NULL, and so would not see one move.
            for column in batch.columns() {
                let mut cells = vec![0; column.len()];
                create_hashes([column], &seed, &mut cells)?;
                for (row, (hasher, cell)) in rows.iter_mut().zip(cells).enumerate() {
                    column.is_valid(row).then_some(cell).hash(hasher);
                }
            }
            sum = rows.iter().map(Hasher::finish).fold(sum, u64::wrapping_add);
        }
        Ok(sum)
    });
    sums.try_fold(0_u64, |total, sum| std::future::ready(Ok(total.wrapping_add(sum)))).await
}
