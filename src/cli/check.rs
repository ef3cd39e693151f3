//! `icewright check`: what works, for each data source. It changes nothing.

use std::sync::Arc;

use futures::TryStreamExt;

use crate::catalog::{Source, Sources};
use crate::config::{Config, EMBEDDED_CATALOG};
use crate::error::{Context, Result};
use crate::format::manifest::Detail;
use crate::format::metadata::MAIN;
use crate::maintenance::count;
use crate::storage::Location;
use crate::table::Table;

pub async fn run(config: &Config) -> Result<bool> {
    let mut all_work = true;
    for source in Sources::open(config)?.0.iter() {
        let unborn =
            config.embedded && source.config.catalog == EMBEDDED_CATALOG && !config.embedded_catalog_file().exists();
        let outcome = if unborn { Ok("it is created at the first start".to_owned()) } else { check(source).await };
        all_work &= outcome.is_ok();
        let name = format!("{source:?} ({}.{})", source.config.database, source.config.name);
        match outcome {
            Ok(findings) => println!("ok      {name}: {findings}"),
            Err(error) => println!("FAILED  {name}: {}", error.message.replace('\n', " ")),
        }
    }
    Ok(all_work)
}

async fn check(source: &Arc<Source>) -> Result<String> {
    let names = source.list_for_changes().await?;
    let control = names.iter().filter(|name| source.is_control_table(name)).count();
    let listed = format!("listed {} ({})", count(names.len(), "table"), count(control, "control table"));
    let Some(name) = names.iter().find(|name| matches!(source.shortcut(name), Ok(None))) else { return Ok(listed) };
    let read = read_table(source, name).await.context(|| format!("{listed}, but cannot read {name}"))?;
    Ok(format!("{listed}, and read {read} of {name}"))
}

async fn read_table(source: &Arc<Source>, name: &crate::catalog::TableName) -> Result<&'static str> {
    let table = Table::load(source, name).await?;
    table.storage.list(&table.location()?)?.try_next().await?;
    let mut manifests = table.entries(table.head_manifests(MAIN).await?, Detail::Paths);
    while let Some((_, entries)) = manifests.try_next().await? {
        if let Some(entry) = entries.first() {
            table.storage.read_range(&Location::parse(&entry.file.path)?, 0..1).await?;
            return Ok("the metadata, the listing, a manifest and a data file");
        }
    }
    Ok("the metadata and the listing")
}
