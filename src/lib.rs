//! Icewright speaks the PostgreSQL protocol and keeps Apache Iceberg tables healthy.
//!
//! Its interface is SQL and the command line, so the Rust API is one function.
//! `docs/architecture.md` maps the modules.

mod catalog;
mod cli;
mod clock;
mod config;
mod engine;
mod error;
mod format;
mod job;
#[cfg(test)]
mod library_gaps;
mod maintenance;
mod policy;
mod procedure;
mod server;
mod services;
mod session;
mod state;
mod storage;
mod sync;
mod table;

pub use cli::main;
