//! Writing data files.

mod append;
mod exec;
mod layout;
mod output;
mod recode;
mod rewrite;
mod splice;
mod units;

pub use append::append;
#[cfg(test)]
pub use append::write_file;
pub use exec::RewriteExec;
pub use rewrite::Rewrite;
