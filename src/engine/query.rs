//! Planning a query. Its tables are loaded when it is planned, so it sees what other engines have
//! just committed, and a broken table breaks only the queries that name it.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::{
    CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider, TableProvider,
};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::{FunctionRegistry, SessionStateBuilder};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::{
    Ident, ObjectName, Query, Statement, TableAlias, TableFactor, VisitMut, VisitorMut,
};

use super::Engine;
use super::metadata_tables::MetadataTable;
use super::provider::Provider;
use super::scan::Scan;
use crate::catalog::{Source, Sources, TableName};
use crate::error::{Error, Kind, Result, err};
use crate::table::Table;

/// How a session reads a table's name.
#[derive(Debug, Clone)]
pub struct Names {
    pub sources: Sources,
    pub current: Arc<Source>,
    pub search_path: Vec<String>,
}

impl Names {
    /// Finds `[[catalog.]schema.]table`. A nested namespace may be spelled as several parts.
    pub async fn table(&self, parts: &[String]) -> Result<Table> {
        let catalog = parts.first().and_then(|first| self.sources.by_catalog(first).ok());
        match (parts, catalog) {
            ([_, schema @ .., name], Some(source)) if !schema.is_empty() => {
                Table::find(source, &TableName::new(&schema.join("."), name)).await
            }
            ([schema @ .., name], _) if !schema.is_empty() => {
                Table::find(&self.current, &TableName::new(&schema.join("."), name)).await
            }
            _ => {
                let name = parts.concat();
                for schema in &self.search_path {
                    match Table::find(&self.current, &TableName::new(schema, &name)).await {
                        Err(error) if error.kind == Kind::NoTable => {}
                        found => return found,
                    }
                }
                Err(err!(NoTable, "the table {name} does not exist in the search_path")
                    .hint("Name it as schema.table."))
            }
        }
    }

    /// A table, or else a metadata table as `table.files` or `"table$files"`.
    async fn provider(&self, engine: &Engine, parts: &[String]) -> Result<Arc<dyn TableProvider>> {
        let missing = match self.table(parts).await {
            Err(error) if error.kind == Kind::NoTable => error,
            table => return Ok(Arc::new(Provider::new(Scan::new(engine, &table?)?)?)),
        };
        let Some((last, rest)) = parts.split_last() else { return Err(missing) };
        let (owner, suffix) = match last.rsplit_once('$') {
            Some((name, suffix)) => ([rest, &[name.to_owned()]].concat(), suffix),
            None => (rest.to_vec(), last.as_str()),
        };
        match MetadataTable::named(suffix).filter(|_| !owner.is_empty()) {
            Some(kind) => kind.provider(&self.table(&owner).await?).await,
            None => Err(missing),
        }
    }
}

/// Collects the tables that a statement names, and renames each to the three parts that DataFusion takes.
#[derive(Default)]
struct Relations {
    catalog: String,
    common_tables: Vec<HashSet<String>>,
    found: BTreeMap<[String; 3], Vec<String>>,
}

fn normal(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_lowercase() }
}

impl VisitorMut for Relations {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let names = query.with.iter().flat_map(|with| &with.cte_tables).map(|table| normal(&table.alias.name));
        self.common_tables.push(names.collect());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.common_tables.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        let TableFactor::Table { name, args: None, version, alias, .. } = factor else {
            return ControlFlow::Continue(());
        };
        // DataFusion would ignore the clause, and read the current snapshot.
        if version.is_some() {
            return ControlFlow::Break(err!(Unsupported, "time travel is not supported"));
        }
        let parts: Vec<String> = name.0.iter().filter_map(|part| part.as_ident()).map(normal).collect();
        let Some((last, path)) = parts.split_last() else { return ControlFlow::Continue(()) };
        if path.is_empty() && self.common_tables.iter().any(|names| names.contains(last)) {
            return ControlFlow::Continue(());
        }
        let key = match path {
            [schema] => [self.catalog.clone(), schema.clone(), last.clone()],
            [catalog, schema] => [catalog.clone(), schema.clone(), last.clone()],
            _ => {
                let name = Ident::with_quote('"', last);
                alias.get_or_insert(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
                [String::new(), format!("{path:?}"), last.clone()]
            }
        };
        *name = ObjectName::from(key.clone().map(|part| Ident::with_quote('"', part)).to_vec());
        self.found.insert(key, parts);
        ControlFlow::Continue(())
    }
}

impl Engine {
    /// Plans a query. `given` is a table that the caller supplies, under a bare name.
    pub async fn plan(
        &self,
        names: &Names,
        time_zone: &str,
        mut statement: Statement,
        given: Option<(&str, Arc<dyn TableProvider>)>,
    ) -> Result<DataFrame> {
        let mut relations = Relations { catalog: names.current.config.catalog.clone(), ..Default::default() };
        if let ControlFlow::Break(error) = statement.visit(&mut relations) {
            return Err(error);
        }
        let catalogs = Arc::new(MemoryCatalogProviderList::new());
        for ([catalog, schema, table], parts) in relations.found {
            let provider = match &given {
                Some((name, provider)) if parts == [*name] => provider.clone(),
                _ => names.provider(self, &parts).await?,
            };
            let schemas = catalogs.catalog(&catalog).unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()));
            let tables = schemas.schema(&schema).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
            tables.register_table(table, provider)?;
            schemas.register_schema(&schema, tables)?;
            catalogs.register_catalog(catalog, schemas);
        }
        let mut state =
            SessionStateBuilder::new_from_existing((*self.state).clone()).with_catalog_list(catalogs).build();
        state.config_mut().options_mut().execution.time_zone = Some(time_zone.to_owned());
        // `now()` and its kin keep the time zone that they were registered under.
        let functions = state.scalar_functions().values();
        let zoned: Vec<_> =
            functions.filter_map(|function| function.inner().with_updated_config(state.config_options())).collect();
        zoned.into_iter().try_for_each(|function| state.register_udf(Arc::new(function)).map(drop))?;
        state.mark_start_execution();

        let plan = state.statement_to_plan(datafusion::sql::parser::Statement::Statement(Box::new(statement))).await?;
        // No statement may create anything, or read or write a file of the server's.
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)?;
        Ok(DataFrame::new(state, plan))
    }
}
