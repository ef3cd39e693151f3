//! Which files can hold a row that matches a condition, by their bounds and identity partition values.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningStatistics};
use iceberg::spec::{NestedFieldRef, PrimitiveType};
use serde_bytes::ByteBuf;

use super::Engine;
use super::scan::Columns;
use crate::error::{Context, Result, err};
use crate::format::manifest::{ByColumn, DataFile, Entry};
use crate::format::metadata::Metadata;
use crate::format::value::{self, Value};

pub struct FileFilter {
    predicate: PruningPredicate,
    columns: Columns,
}

impl FileFilter {
    pub(super) fn new(state: &dyn Session, columns: &Columns, condition: Expr) -> Result<Self> {
        let condition = state.create_physical_expr(condition, &DFSchema::try_from(columns.schema.clone())?)?;
        Ok(Self { predicate: PruningPredicate::try_new(condition, columns.schema.clone())?, columns: columns.clone() })
    }

    /// From a condition in Spark's SQL, where double quotes make a string.
    pub fn parse(engine: &Engine, metadata: &Metadata, text: &str) -> Result<Self> {
        let parse = || {
            let columns = Columns::new(metadata.current_schema().columns()?)?;
            let schema = Arc::new(DFSchema::try_from(columns.schema.clone())?);
            let mut state = (*engine.state).clone();
            state.config_mut().options_mut().set("datafusion.sql_parser.dialect", "databricks")?;
            state.mark_start_execution();
            let condition = state.create_logical_expr(text, &schema)?;
            let context = SimplifyContext::builder().with_schema(schema.clone()).with_current_time().build();
            let simplifier = ExprSimplifier::new(context);
            let condition = simplifier.coerce(condition, &schema)?;
            if condition.get_type(&schema)? != DataType::Boolean {
                return Err(err!(BadValue, "\"{text}\" is not a condition"));
            }
            Self::new(&state, &columns, simplifier.simplify(condition)?)
        };
        parse().context(|| "where")
    }

    /// Keeps the entries that may match. They must have been read with their metrics.
    pub fn retain(&self, metadata: &Metadata, entries: &mut Vec<Entry>) -> Result<()> {
        let mut may_match =
            self.predicate.prune(&Statistics { metadata, columns: &self.columns, entries })?.into_iter();
        entries.retain(|_| may_match.next().unwrap_or(true));
        Ok(())
    }
}

struct Statistics<'a> {
    metadata: &'a Metadata,
    columns: &'a Columns,
    entries: &'a [Entry],
}

impl Statistics<'_> {
    fn field(&self, column: &Column) -> Option<&NestedFieldRef> {
        self.columns.fields.iter().find(|field| field.name == column.name && field.field_type.is_primitive())
    }

    fn identity<'a>(&self, entry: &'a Entry, id: i32) -> Option<&'a Option<Value>> {
        self.metadata.spec(entry.spec_id).ok()?.identity(&entry.file.partition, id)
    }

    fn bounds(&self, column: &Column, side: fn(&DataFile) -> &ByColumn<ByteBuf>) -> Option<ArrayRef> {
        let field = self.field(column)?;
        let of = field.field_type.as_primitive_type()?;
        // Bounds leave NaN out, and writers disagree on the order of UUIDs.
        let trusted = !matches!(of, PrimitiveType::Float | PrimitiveType::Double | PrimitiveType::Uuid);
        let bound = |entry: &Entry| match self.identity(entry, field.id) {
            Some(value) => value.clone(),
            None => Value::from_bytes(side(&entry.file).get(field.id).filter(|_| trusted)?, of),
        };
        value::to_array(&self.entries.iter().map(bound).collect::<Vec<_>>(), of).ok()
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |file| &file.lower_bounds)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |file| &file.upper_bounds)
    }

    fn num_containers(&self) -> usize {
        self.entries.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let id = self.field(column)?.id;
        let nulls = |entry: &Entry| match self.identity(entry, id) {
            Some(value) => Some(if value.is_none() { entry.file.records } else { 0 }),
            None => u64::try_from(*entry.file.null_counts.get(id)?).ok(),
        };
        Some(Arc::new(self.entries.iter().map(nulls).collect::<UInt64Array>()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.entries.iter().map(|entry| entry.file.records))))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
