//! Planning queries with their parameters, and evaluating a procedure's arguments.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, SelectItem, SetExpr, Value, Visit, Visitor,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::Query;
use crate::engine::{Engine, Names};
use crate::error::{Context, Result, err};
use crate::procedure::Given;

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

pub struct Planner {
    pub engine: Engine,
    pub names: Names,
    pub time_zone: String,
}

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
    Ok(frame.clone().into_optimized_plan()?.schema().inner().clone())
}

impl Planner {
    pub async fn parameter_types(&self, query: &Query) -> Result<Vec<Option<DataType>>> {
        let count = parameter_count(query);
        if count == 0 {
            return Ok(Vec::new());
        }
        implied_types(&self.engine.plan(&self.names, &self.time_zone, (**query).clone(), None).await?, count)
    }

    pub async fn plan(
        &self,
        query: &Query,
        given: Option<(&str, Arc<dyn TableProvider>)>,
        parameters: &[ScalarValue],
    ) -> Result<DataFrame> {
        let frame = self.engine.plan(&self.names, &self.time_zone, (**query).clone(), given).await?;
        let typed = |(value, of): (&ScalarValue, Option<DataType>)| match of {
            Some(of) if value.is_null() || value.try_as_str().is_some() => value.cast_to(&of),
            _ => Ok(value.clone()),
        };
        let values = parameters
            .iter()
            .zip(implied_types(&frame, parameters.len())?)
            .map(typed)
            .collect::<Result<Vec<_>, _>>()?;
        Ok(frame.with_param_values(values)?)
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
            let mut query =
                Parser::new(&GenericDialect).try_with_sql("SELECT 1").and_then(|mut parser| parser.parse_query());
            if let Ok(SetExpr::Select(select)) = query.as_mut().map(|query| &mut *query.body) {
                select.projection = vec![SelectItem::UnnamedExpr(expr.clone())];
            }
            let query = Box::new(ast::Statement::Query(query.map_err(|error| err!(Internal, "{error}"))?));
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

fn implied_types(frame: &DataFrame, count: usize) -> Result<Vec<Option<DataType>>> {
    let mut types = frame.logical_plan().get_parameter_types()?;
    Ok((1..=count).map(|number| types.remove(&format!("${number}")).flatten().filter(|of| !of.is_null())).collect())
}
