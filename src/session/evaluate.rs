//! Planning queries with their parameters, and evaluating a procedure's arguments.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, FieldRef, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, SelectItem, Value, Visit, Visitor,
};

use super::pg_catalog::{self, Depth, Listing};
use super::rewrite::{rewrite, select_of, shown};
use super::settings::Settings;
use super::statement::Query;
use crate::engine::convert::{is_uuid, parse_uuid};
use crate::engine::{Engine, Environment};
use crate::error::{Context, Result, err};
use crate::procedure::Given;
use crate::services::Services;
use crate::table::Names;

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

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

/// Which parameter `expr` is, from 0.
pub fn parameter_index(expr: &Expr) -> Option<usize> {
    let Expr::Value(value) = expr else { return None };
    let Value::Placeholder(name) = &value.value else { return None };
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1).filter(|index| *index < MAX_PARAMETERS)
}

/// One visitor serves every caller, since each visitor compiles the whole grammar again.
pub fn each_expression(node: &impl Visit, each: &mut dyn FnMut(&Expr)) {
    struct Each<'a>(&'a mut dyn FnMut(&Expr));
    impl Visitor for Each<'_> {
        type Break = ();

        fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
            (self.0)(expr);
            ControlFlow::Continue(())
        }
    }
    let _ = node.visit(&mut Each(each));
}

pub fn parameter_count(node: &impl Visit) -> usize {
    let mut count = 0;
    each_expression(node, &mut |expr| count = count.max(parameter_index(expr).map_or(0, |index| index + 1)));
    count
}

/// The columns that a query will have, once its types are coerced.
pub fn schema_of(frame: &DataFrame) -> Result<SchemaRef> {
    Ok(shown(frame.clone().into_optimized_plan()?.schema().inner()))
}

/// A number as text, with all its digits. One that no decimal holds becomes a double.
pub fn decimal(text: &str) -> Result<ScalarValue> {
    let exact = || {
        let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let fraction = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let scale = u8::try_from((fraction as i64 - i64::from(exponent.parse::<i32>().ok()?)).max(0))
            .ok()
            .filter(|scale| *scale <= DECIMAL128_MAX_PRECISION)?;
        let unscaled = parse_decimal::<Decimal128Type>(text, DECIMAL128_MAX_PRECISION, scale as i8).ok()?;
        let precision = (unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(scale);
        Some(ScalarValue::Decimal128(Some(unscaled), precision, scale as i8))
    };
    exact().map_or_else(|| Ok(ScalarValue::from(text).cast_to(&DataType::Float64)?), Ok)
}

/// A parameter that came as text, in the type that its place in the statement implies.
fn typed(value: &ScalarValue, implied: Option<FieldRef>) -> Result<ScalarValue> {
    let Some(field) = implied.filter(|_| value.is_null() || value.try_as_str().is_some()) else {
        return Ok(value.clone());
    };
    let value = match (value.try_as_str().flatten(), field.data_type()) {
        (Some(text), _) if is_uuid(&field) => parse_uuid(text)?.to_string().into(),
        (Some(text), of) if of.is_decimal() => decimal(text)?,
        // JDBC adds its zone's offset to each of these, and PostgreSQL ignores it.
        (Some(text), DataType::Date32 | DataType::Time64(_) | DataType::Timestamp(_, None)) => {
            let offset = text.rfind(['+', '-']).filter(|at| text[..*at].contains([':', ' ']));
            text[..offset.unwrap_or(text.len())].trim_end().into()
        }
        _ => value.clone(),
    };
    Ok(value.cast_to(field.data_type())?)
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

    /// Spark's `map(…)` and `array(…)` are taken apart here. Any other constant expression goes to DataFusion.
    pub async fn evaluate(&self, expr: &Expr, parameters: &[ScalarValue]) -> Result<Given> {
        if let Expr::Function(function) = expr
            && let (name @ ("map" | "array"), FunctionArguments::List(list)) =
                (function.name.to_string().to_lowercase().as_str(), &function.args)
        {
            let mut items = Vec::new();
            for item in &list.args {
                let FunctionArg::Unnamed(FunctionArgExpr::Expr(item)) = item else {
                    return Err(err!(Syntax, "syntax error: {item} is not a value"));
                };
                items.push(self.scalar(item, parameters).await?);
            }
            return Ok(if name == "map" { Given::Map(items) } else { Given::Array(items) });
        }
        Ok(match self.scalar(expr, parameters).await? {
            ScalarValue::List(list) if list.is_valid(0) => Given::Array(scalars(&list.value(0))?),
            value => Given::Scalar(value),
        })
    }

    async fn scalar(&self, expr: &Expr, parameters: &[ScalarValue]) -> Result<ScalarValue> {
        let is_time = |of: &ast::DataType| matches!(of, ast::DataType::Timestamp(..) | ast::DataType::Date);
        let parameter = |expr: &Expr| parameters.get(parameter_index(expr)?).cloned();
        let text = |expr: &Expr| match expr {
            Expr::Value(literal) if matches!(literal.value, Value::SingleQuotedString(_)) => {
                literal.value.clone().into_string().map(ScalarValue::from)
            }
            // In Spark, double quotes make a string.
            Expr::Identifier(name) if name.quote_style == Some('"') => Some(name.value.as_str().into()),
            _ => parameter(expr).filter(|value| value.try_as_str().is_some()),
        };
        // A timestamp stays text, for the binder's own strict reading.
        let direct = match expr {
            Expr::TypedString(typed) if is_time(&typed.data_type) => {
                typed.value.clone().into_string().map(ScalarValue::from)
            }
            Expr::Cast { expr, data_type, .. } if is_time(data_type) => text(expr),
            _ => text(expr).or_else(|| parameter(expr)),
        };
        if let Some(value) = direct {
            return Ok(value);
        }
        let compute = async {
            let query = Box::new(ast::Statement::Query(select_of(vec![SelectItem::UnnamedExpr(expr.clone())], None)));
            let batches = self.plan(&query, None, parameters).await?.collect().await?;
            match &batches.iter().map(|batch| scalars(batch.column(0))).collect::<Result<Vec<_>>>()?.concat()[..] {
                [value] => Ok(value.clone()),
                _ => Err(err!(BadValue, "it is not one value")),
            }
        };
        compute.await.context(|| format!("the argument {expr}"))
    }
}

fn scalars(array: &ArrayRef) -> Result<Vec<ScalarValue>> {
    (0..array.len()).map(|row| Ok(ScalarValue::try_from_array(array, row)?)).collect()
}

fn implied_types(frame: &DataFrame, count: usize) -> Vec<Option<FieldRef>> {
    // DataFusion refuses a parameter that two places give different types, which is only no hint.
    let mut fields = frame.logical_plan().get_parameter_fields().unwrap_or_default();
    (1..=count)
        .map(|number| fields.remove(&format!("${number}")).flatten().filter(|field| !field.data_type().is_null()))
        .collect()
}
