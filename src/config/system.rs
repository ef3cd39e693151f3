//! The settings that `ALTER SYSTEM` can change, by their names.

use super::trash::parse_days;
use super::{SwapConfig, TrashConfig};
use crate::error::Result;

#[derive(Debug, Clone, Default)]
pub struct SystemSettings {
    pub swap: SwapConfig,
    pub trash: TrashConfig,
}

impl SystemSettings {
    /// A session may set these too.
    pub const OF_SESSION: [&str; 4] =
        [SwapConfig::OF_SESSION[0], SwapConfig::OF_SESSION[1], TrashConfig::ORPHAN_DAYS, TrashConfig::EXPIRED_DAYS];

    pub fn get(&self, name: &str) -> Result<String> {
        match { self.trash }.days(name) {
            Some(days) => Ok(days.to_string()),
            None => self.swap.get(name),
        }
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match self.trash.days(name) {
            Some(days) => parse_days(name, value).map(|parsed| *days = parsed),
            None => self.swap.set(name, value),
        }
    }
}
