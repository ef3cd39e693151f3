//! Planning a query over the tables and functions that its session supplies.

use std::sync::Arc;

use datafusion::catalog::{
    CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider, TableProvider,
};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{LogicalPlan, ScalarUDF};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::Statement;

use super::{Engine, Provider};
use crate::error::Result;

/// All that a statement can name.
pub struct Environment {
    pub time_zone: String,
    /// By catalog, schema and name.
    pub tables: Vec<([String; 3], Arc<dyn TableProvider>)>,
    pub functions: Vec<ScalarUDF>,
}

impl Engine {
    pub(super) fn state_in(&self, time_zone: &str) -> Result<SessionState> {
        let mut state = (*self.state).clone();
        state.config_mut().options_mut().execution.time_zone = Some(time_zone.to_owned());
        // `now()` and its kin keep the time zone that they were registered under.
        let functions = state.scalar_functions().values();
        let zoned: Vec<_> =
            functions.filter_map(|function| function.inner().with_updated_config(state.config_options())).collect();
        zoned.into_iter().try_for_each(|function| state.register_udf(Arc::new(function)).map(drop))?;
        state.mark_start_execution();
        Ok(state)
    }

    /// Of an INSERT, it plans the rows to insert.
    pub async fn plan(&self, statement: Statement, environment: Environment) -> Result<DataFrame> {
        let catalogs = Arc::new(MemoryCatalogProviderList::new());
        let of_tables =
            environment.tables.iter().filter_map(|(_, table)| table.downcast_ref::<Provider>()).map(Provider::swap);
        let swap = of_tables
            .filter(|swap| swap.overridden)
            .max_by_key(|swap| swap.settings.memory_bytes())
            .unwrap_or(&self.swap)
            .clone();
        for ([catalog, schema, table], provider) in environment.tables {
            let schemas = catalogs.catalog(&catalog).unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()));
            let tables = schemas.schema(&schema).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
            tables.register_table(table, provider)?;
            schemas.register_schema(&schema, tables)?;
            catalogs.register_catalog(catalog, schemas);
        }
        let mut state = self.state_in(&environment.time_zone)?;
        state.config_mut().set_extension(Arc::new(swap));
        state.register_catalog_list(catalogs);
        environment.functions.into_iter().try_for_each(|function| state.register_udf(Arc::new(function)).map(drop))?;

        let inserts = matches!(statement, Statement::Insert(_));
        let plan =
            match state.statement_to_plan(datafusion::sql::parser::Statement::Statement(Box::new(statement))).await? {
                LogicalPlan::Dml(insert) if inserts => Arc::unwrap_or_clone(insert.input),
                plan => plan,
            };
        // No plan may create anything, or read or write a file of the server's.
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)?;
        Ok(DataFrame::new(state, plan))
    }
}
