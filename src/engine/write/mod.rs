//! Writing data files and delete files.

mod append;
#[cfg(test)]
mod both_ways;
mod encoder;
pub(super) mod exec;
mod group;
mod layout;
mod output;
mod position_deletes;
mod recode;
mod rewrite;
mod splice;
mod units;
mod writer;

pub use append::{append, write_file};
pub use group::{Destination, GroupRewrite};
pub use position_deletes::{is_by_file, write_deletes};
pub use rewrite::{Method, Rewrite};
