//! What the steps of one query share: whether it is still wanted, and how much memory one step may take.
//!
//! An operator works on thousands of rows at once, however wide they are. When a step would be too large, the query
//! fails, and starts again with fewer rows in a batch unless it has sent some.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use parking_lot::Mutex;

use crate::error::{Result, err};

const MAX_STEP_BYTES: u128 = 256 << 20;
/// What a batch should hold.
pub const BATCH_BYTES: usize = 16 << 20;
/// A larger constant is not computed while planning, since a plan is copied many times.
const MAX_PLANNED_BYTES: u128 = 64 << 10;

#[derive(Debug, Default)]
pub struct Brake {
    pub is_running: AtomicBool,
    pub is_stopped: AtomicBool,
    restart: Mutex<Restart>,
}

/// Until its first rows are sent, a query can start again with smaller batches. One lock settles which comes first.
#[derive(Debug, Default)]
struct Restart {
    has_sent: bool,
    /// The rows in a batch that a step has asked for.
    fewer_rows: Option<usize>,
}

impl Brake {
    pub fn check(&self) -> Result<()> {
        if self.is_stopped.load(Relaxed) { Err(err!(Cancelled, "the statement was cancelled")) } else { Ok(()) }
    }

    /// Whether a step may make or go through this many bytes for these rows.
    pub fn admit(&self, step: &str, bytes: u128, rows: usize) -> Result<()> {
        self.check()?;
        match self.is_running.load(Relaxed) || rows > 1 {
            true if bytes > MAX_STEP_BYTES => {
                self.ask_for_fewer_rows(bytes, rows);
                Err(err!(
                    OutOfMemory,
                    "{step} needs {} MiB at once, and the limit is {} MiB",
                    bytes >> 20,
                    MAX_STEP_BYTES >> 20
                ))
            }
            false if bytes > MAX_PLANNED_BYTES => {
                Err(err!(Limit, "a constant here may have {MAX_PLANNED_BYTES} bytes"))
            }
            _ => Ok(()),
        }
    }

    /// After `rows` have come to too many `bytes`. Returns whether the query will start again.
    pub fn ask_for_fewer_rows(&self, bytes: u128, rows: usize) -> bool {
        let mut restart = self.restart.lock();
        let fitting = ((rows as u128 * BATCH_BYTES as u128 / bytes) as usize).max(1);
        restart.fewer_rows = Some(restart.fewer_rows.map_or(fitting, |asked| asked.min(fitting)));
        !restart.has_sent
    }

    /// The size of batch to start again with, if one below `batch_rows` was asked for in time. Otherwise rows that are
    /// `ready` count as sent.
    pub fn take_restart(&self, batch_rows: usize, ready: bool) -> Option<usize> {
        let mut restart = self.restart.lock();
        let fewer = restart.fewer_rows.take().filter(|fewer| *fewer < batch_rows && !restart.has_sent);
        restart.has_sent |= ready && fewer.is_none();
        fewer
    }
}

/// Of the array's own rows, and not of the larger one that it may be a slice of.
pub fn decoded_bytes(array: &dyn Array) -> usize {
    let items = |items: &dyn Array, offsets: &[i32]| {
        let first = offsets[0] as usize;
        let end = offsets[offsets.len() - 1] as usize;
        size_of_val(offsets) + decoded_bytes(&items.slice(first, end - first))
    };
    let own = || array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size());
    match array.data_type() {
        DataType::List(_) => items(array.as_list::<i32>().values(), array.as_list::<i32>().offsets()),
        DataType::Map(..) => items(array.as_map().entries(), array.as_map().offsets()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|member| decoded_bytes(member)).sum(),
        DataType::Utf8View => array.as_string_view().lengths().map(|length| 16 + length as usize).sum(),
        DataType::BinaryView => array.as_binary_view().lengths().map(|length| 16 + length as usize).sum(),
        of => of.primitive_width().map_or_else(own, |width| width * array.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_row_restarts_the_query_even_if_other_rows_are_ready_but_not_once_they_are_sent() {
        let brake = Brake::default();
        assert!(brake.ask_for_fewer_rows(1 << 20, 1));
        assert_eq!(brake.take_restart(8192, true), Some(16));
        assert_eq!(brake.take_restart(16, true), None);
        assert!(!brake.ask_for_fewer_rows(1 << 24, 1));
        assert_eq!(brake.take_restart(16, false), None);
    }
}
