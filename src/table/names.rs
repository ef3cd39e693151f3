//! How a session reads a table's name.

use std::sync::Arc;

use super::Table;
use crate::catalog::{Source, Sources, TableName};
use crate::error::{Kind, Result, err};
use crate::iceberg::locations::table_locations;
use crate::storage::Location;

#[derive(Debug, Clone)]
pub struct Names {
    pub sources: Sources,
    pub current: Arc<Source>,
    pub search_path: Vec<String>,
}

impl Names {
    /// Reads `[catalog.]schema`. A nested namespace may be spelled as several parts.
    pub fn schema(&self, parts: &[String]) -> (&Arc<Source>, String) {
        match parts {
            [catalog, schema @ ..]
                if !schema.is_empty()
                    && let Ok(source) = self.sources.by_catalog(catalog) =>
            {
                (source, schema.join("."))
            }
            [] => (&self.current, self.search_path.first().cloned().unwrap_or_default()),
            schema => (&self.current, schema.join(".")),
        }
    }

    /// Where a new table of this name goes.
    pub fn place(&self, parts: &[String]) -> (&Arc<Source>, TableName) {
        let (name, schema) = parts.split_last().map_or(("", parts), |(name, schema)| (name, schema));
        let (source, schema) = self.schema(schema);
        (source, TableName::new(&schema, name))
    }

    /// Finds `[[catalog.]schema.]table`.
    pub async fn table(&self, parts: &[String]) -> Result<Table> {
        let [name] = parts else {
            let (source, name) = self.place(parts);
            return Table::find(source, &name).await;
        };
        for schema in &self.search_path {
            match Table::find(&self.current, &TableName::new(schema, name)).await {
                Err(error) if error.kind == Kind::NoTable => {}
                found => return found,
            }
        }
        Err(err!(NoTable, "the table {name} does not exist in the search_path").hint("Name it as schema.table."))
    }

    /// As [`Self::table`], with its data source's shortcuts known.
    pub async fn table_to_change(&self, parts: &[String]) -> Result<Table> {
        let table = self.table(parts).await?;
        table.source.list_shortcuts().await.map(|()| table)
    }

    /// The table of the current catalog at a location, which is absolute or relative to the warehouse.
    pub async fn table_at(&self, path: &str) -> Result<Table> {
        let warehouse = self.current.config.warehouse.as_deref().unwrap_or_default();
        let wanted = Location::parse(path).or_else(|_| Location::parse(&format!("{warehouse}/{path}")));
        let missing = || err!(NoTable, "no table of {} has the location {path}", self.current);
        let wanted = wanted.map_err(|_| missing())?.resolved();
        let mut found = Vec::new();
        for entry in table_locations(&self.current).await?.tables {
            if entry.is_iceberg && entry.catalog == self.current.name() && entry.folders.contains(&wanted) {
                found.push(Table::load(&self.current, &entry.name).await?);
            }
        }
        found.retain(|table| table.location().is_ok_and(|location| location.resolved() == wanted));
        match &found[..] {
            [first, second, ..] => Err(err!(Refused, "both {first} and {second} have the location {path}")),
            _ => found.pop().ok_or_else(missing),
        }
    }
}
