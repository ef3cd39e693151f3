//! The five operations. Each makes a plan that has no side effect, runs it, and returns a report.

pub mod compact;
pub mod expire;
pub mod manifests;
#[cfg(test)]
mod model;
pub mod orphans;
mod retention;
pub mod routine;
pub mod stats;
mod words;

use std::sync::Arc;

pub use retention::Retention;
pub use words::count;

use crate::engine::Engine;
use crate::job::Job;
use crate::table::Neighbours;

const NOTHING_TO_DO: &str = "nothing to do";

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
