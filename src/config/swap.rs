//! The settings of swapping, which the config file, `ALTER SYSTEM`, a session and a table can each give.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;

use super::TrashConfig;
use crate::error::{Error, Result, err};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SwapConfig {
    pub max_node_memory_mb: NonZeroU32,
    pub block_size_kb: NonZeroU32,
    pub max_disk_mb: NonZeroU32,
    pub max_open_files: NonZeroU32,
    pub dir: PathBuf,
}

impl Default for SwapConfig {
    fn default() -> Self {
        Self {
            max_node_memory_mb: const { NonZeroU32::new(256).unwrap() },
            block_size_kb: const { NonZeroU32::new(1024).unwrap() },
            max_disk_mb: const { NonZeroU32::new(100 << 10).unwrap() },
            max_open_files: const { NonZeroU32::new(256).unwrap() },
            dir: PathBuf::new(),
        }
    }
}

impl SwapConfig {
    /// A session or a table may set these too.
    pub const OF_SESSION: [&str; 2] = ["swap.max_node_memory_mb", "swap.block_size_kb"];
    pub const DIR: &str = "swap.dir";
    pub const NAMES: [&str; 5] =
        [Self::OF_SESSION[0], Self::OF_SESSION[1], "swap.max_disk_mb", "swap.max_open_files", Self::DIR];

    pub fn memory_bytes(&self) -> usize {
        (self.max_node_memory_mb.get() as usize) << 20
    }

    pub fn block_bytes(&self) -> usize {
        (self.block_size_kb.get() as usize) << 10
    }

    fn unknown(name: &str) -> Error {
        err!(NoObject, "there is no system setting \"{name}\"")
            .suggest(name, Self::NAMES.into_iter().chain(TrashConfig::NAMES))
    }

    fn number(&mut self, name: &str) -> Result<&mut NonZeroU32> {
        let numbers =
            [&mut self.max_node_memory_mb, &mut self.block_size_kb, &mut self.max_disk_mb, &mut self.max_open_files];
        Self::NAMES
            .into_iter()
            .zip(numbers)
            .find(|(known, _)| *known == name)
            .map(|(_, number)| number)
            .ok_or_else(|| Self::unknown(name))
    }

    pub fn get(&self, name: &str) -> Result<String> {
        Ok(if name == Self::DIR { self.dir.display().to_string() } else { self.clone().number(name)?.to_string() })
    }

    /// Takes the settings among a table's properties, and returns whether there were any.
    pub fn set_from_table(&mut self, properties: &BTreeMap<String, String>) -> Result<bool> {
        let mut found = false;
        for name in Self::OF_SESSION {
            if let Some(value) = properties.get(&format!("icewright.{name}")) {
                self.set(name, value).map_err(|error| err!(BadValue, "the table property icewright.{error}"))?;
                found = true;
            }
        }
        Ok(found)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        if name != Self::DIR {
            let number = self.number(name)?;
            *number = value
                .trim()
                .parse()
                .map_err(|_| err!(BadValue, "{name} must be a whole number above 0, and not \"{value}\""))?;
        } else if value.starts_with('/') {
            self.dir = value.into();
        } else {
            return Err(err!(BadValue, "{name} must be an absolute path, and not \"{value}\""));
        }
        Ok(())
    }
}
