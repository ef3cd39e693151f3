//! The operations. Each makes a plan that has no side effect, runs it, and returns a report.

pub mod compact;
pub mod expire;
pub mod health;
pub mod manifests;
#[cfg(test)]
mod model;
pub mod orphans;
pub mod partition_stats;
mod retention;
pub mod rollback;
pub mod routine;
pub mod stats;
pub mod unused;
mod words;

use std::sync::Arc;

pub use retention::Retention;
pub use words::count;

use crate::engine::Engine;
use crate::job::Job;
use crate::table::Neighbours;

/// What an operation did. If that was nothing, its text says why.
pub trait Report: std::fmt::Display {
    fn is_idle(&self) -> bool;

    /// Whether the caller may have expected more than its counts show.
    fn needs_a_word(&self) -> bool {
        self.is_idle()
    }

    /// False if it left something alone that it should have done.
    fn is_complete(&self) -> bool {
        true
    }

    /// False for what does not make a table healthier: a dry run, a rollback.
    fn is_upkeep(&self) -> bool {
        true
    }
}

/// What an operation works with.
#[derive(Clone)]
pub struct Worker {
    pub job: Job,
    pub engine: Engine,
    pub neighbours: Arc<Neighbours>,
}

/// What an operation would do.
#[derive(Debug, Default)]
pub struct Forecast {
    pub files: u64,
    pub bytes: u64,
    pub details: String,
}
