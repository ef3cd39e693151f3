//! Planning a query, with the tables and the functions that it names.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::prelude::DataFrame;

use super::parameters::{implied_types, parameter_count, typed};
use super::pg_catalog::{self, Depth, Listing};
use super::rewrite::{rewrite, shown};
use super::settings::Settings;
use super::statement::Query;
use crate::engine::{Engine, Environment};
use crate::error::Result;
use crate::services::Services;
use crate::table::Names;

pub struct Planner {
    pub services: Arc<Services>,
    /// Under the session's swap settings, and for a job, in its resource group.
    pub engine: Engine,
    pub names: Names,
    pub settings: Settings,
    pub user: String,
    /// The plan is wanted for its types alone, and never runs.
    pub describing: bool,
}

/// A table that the caller supplies, under a bare name.
pub type Supplied = (&'static str, Arc<dyn TableProvider>);

/// The columns that a query will have, once its types are coerced.
pub fn schema_of(frame: &DataFrame) -> Result<SchemaRef> {
    Ok(shown(frame.clone().into_optimized_plan()?.schema().inner()))
}

impl Planner {
    pub fn time_zone(&self) -> String {
        self.settings.time_zone()
    }

    pub async fn parameter_types(&self, query: &Query, supplied: Option<Supplied>) -> Result<Vec<Option<FieldRef>>> {
        match parameter_count(query) {
            0 => Ok(Vec::new()),
            count => Ok(implied_types(&self.plan_unbound(query, supplied, &[]).await?, count)),
        }
    }

    async fn plan_unbound(
        &self,
        query: &Query,
        supplied: Option<Supplied>,
        parameters: &[ScalarValue],
    ) -> Result<DataFrame> {
        let mut statement = (**query).clone();
        let named = rewrite(&mut statement, &self.names.current.config.catalog)?;
        let listing = Arc::new(
            Listing::read(self, if self.describing { Depth::Session } else { pg_catalog::depth(&named) }).await?,
        );
        let mut tables = Vec::new();
        for (key, relation) in named.relations {
            let provider = match (&supplied, pg_catalog::find(&relation.parts)) {
                (Some((name, provider)), _) if relation.parts == [*name] => provider.clone(),
                (_, Some(table)) => table.provider(&listing),
                _ => self.provider(&relation, parameters).await?,
            };
            tables.push((key, provider));
        }
        let functions = pg_catalog::functions(&named.functions, &listing);
        self.engine.plan(statement, Environment { time_zone: self.time_zone(), tables, functions }).await
    }

    pub async fn plan(
        &self,
        query: &Query,
        supplied: Option<Supplied>,
        parameters: &[ScalarValue],
    ) -> Result<DataFrame> {
        let frame = self.plan_unbound(query, supplied, parameters).await?;
        let values = parameters
            .iter()
            .zip(implied_types(&frame, parameters.len()))
            .map(|(value, implied)| typed(value, implied));
        Ok(frame.with_param_values(values.collect::<Result<Vec<_>>>()?)?)
    }
}
