//! The operations. Each makes a plan that has no side effect, runs it, and returns a report.

pub mod compact;
pub mod expire;
pub mod health;
mod history;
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

use std::sync::{Arc, Mutex};

pub use history::Recorder;
pub use retention::Retention;
pub use words::count;

use crate::engine::Engine;
use crate::job::Job;
use crate::state::Tally;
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

    /// With what it left alone.
    fn in_full(&self) -> String {
        self.to_string()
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
    pub recorder: Option<Recorder>,
    /// That of the operation that is running.
    pub tally: Arc<Mutex<Tally>>,
}

impl Worker {
    pub fn new(job: Job, engine: Engine, neighbours: Neighbours) -> Self {
        Self { job, engine, neighbours: Arc::new(neighbours), recorder: None, tally: Arc::default() }
    }
}

/// What an operation would do.
#[derive(Debug, Default)]
pub struct Forecast {
    pub files: u64,
    pub bytes: u64,
    pub details: String,
}
