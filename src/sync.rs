//! Locks that outlive a panic, so that one failed job does not take the others with it, and tasks that end with their owner.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::Result;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts `work` now, so that it goes on while its caller waits for something else. Dropping the result ends it.
pub fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(work));
    async move { task.await? }
}
