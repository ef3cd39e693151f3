//! How long removed files stay in the trash. The config file, `ALTER SYSTEM`, a session and a table can each say.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::{Result, err};

/// 0 deletes at once.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct TrashConfig {
    pub orphan_days: u16,
    pub expired_days: u16,
}

impl Default for TrashConfig {
    fn default() -> Self {
        Self { orphan_days: 7, expired_days: 0 }
    }
}

impl TrashConfig {
    pub const ORPHAN_DAYS: &str = "trash.orphan_days";
    pub const EXPIRED_DAYS: &str = "trash.expired_days";
    pub const NAMES: [&str; 2] = [Self::ORPHAN_DAYS, Self::EXPIRED_DAYS];

    /// None if the name is another setting's.
    pub(super) fn days(&mut self, name: &str) -> Option<&mut u16> {
        match name {
            Self::ORPHAN_DAYS => Some(&mut self.orphan_days),
            Self::EXPIRED_DAYS => Some(&mut self.expired_days),
            _ => None,
        }
    }

    /// With the table's properties over it.
    pub fn for_table(mut self, properties: &BTreeMap<String, String>) -> Result<Self> {
        for (key, value) in properties {
            if let Some(days) = key.strip_prefix("icewright.").and_then(|name| self.days(name)) {
                *days = parse_days(&format!("the table property {key}"), value)?;
            }
        }
        Ok(self)
    }
}

pub(super) fn parse_days(name: &str, value: &str) -> Result<u16> {
    let invalid = |_| err!(BadValue, "{name} must be a whole number from 0 to {}, and not \"{value}\"", u16::MAX);
    value.trim().parse().map_err(invalid)
}
