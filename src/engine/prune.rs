//! Which manifests and files can hold a row that matches a condition, by their partitions and column bounds.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningStatistics};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use iceberg::spec::{NestedFieldRef, PrimitiveType, Transform};

use super::convert::convert;
use super::provider::query_schema;
use super::{Engine, transform};
use crate::error::{Context, Result, err};
use crate::format::manifest::Entry;
use crate::format::manifest_list::ManifestFile;
use crate::format::metadata::Metadata;
use crate::format::partition::PartitionField;
use crate::format::value::{self, Value};

/// The `where` of a maintenance statement.
#[derive(Debug, Clone)]
pub struct Condition {
    pub tokens: Vec<Token>,
    pub time_zone: String,
}

pub struct FileFilter {
    predicate: PruningPredicate,
    fields: Vec<NestedFieldRef>,
}

impl FileFilter {
    /// `schema` is `fields` as queries see them.
    pub(super) fn new(
        state: &dyn Session,
        fields: &[NestedFieldRef],
        schema: &SchemaRef,
        condition: Expr,
    ) -> Result<Self> {
        let condition = state.create_physical_expr(condition, &DFSchema::try_from(schema.clone())?)?;
        Ok(Self { predicate: PruningPredicate::try_new(condition, schema.clone())?, fields: fields.to_vec() })
    }

    pub fn parse(engine: &Engine, metadata: &Metadata, condition: &Condition) -> Result<Self> {
        let parse = || {
            let fields = metadata.current_schema().columns()?;
            // Spark and Trino match a column's name in any letter case.
            let exact = |token: &Token| match token {
                Token::Word(word) => match metadata.current_schema().find(&word.value) {
                    Ok(column) if word.quote_style.is_some() || column.name != word.value.to_lowercase() => {
                        Token::make_word(&column.name, Some('"'))
                    }
                    _ => token.clone(),
                },
                _ => token.clone(),
            };
            let mut parser = Parser::new(&GenericDialect).with_tokens(condition.tokens.iter().map(exact).collect());
            let parsed = parser.parse_expr()?;
            parser.expect_token(&Token::EOF)?;

            let (arrow, state) = (query_schema(fields, &condition.time_zone)?, engine.state_in(&condition.time_zone)?);
            let schema = Arc::new(DFSchema::try_from(arrow.clone())?);
            let planned = datafusion::sql::sqlparser::ast::ExprWithAlias { expr: parsed.clone(), alias: None };
            let planned = state.create_logical_expr_from_sql_expr(planned, &schema)?;
            let simplifier =
                ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).with_current_time().build());
            let planned = simplifier.coerce(planned, &schema)?;
            if planned.get_type(&schema)? != DataType::Boolean {
                return Err(err!(BadValue, "\"{parsed}\" is not a condition"));
            }
            Self::new(&state, fields, &arrow, simplifier.simplify(planned)?)
        };
        parse().context(|| "where")
    }

    /// Keeps the entries that may match. Without their metrics, only their partitions count.
    pub fn retain(&self, metadata: &Metadata, entries: &mut Vec<Entry>) -> Result<()> {
        self.keep_matches(metadata, entries)
    }

    pub(super) fn retain_manifests(&self, metadata: &Metadata, manifests: &mut Vec<ManifestFile>) -> Result<()> {
        self.keep_matches(metadata, manifests)
    }

    fn keep_matches(&self, metadata: &Metadata, items: &mut Vec<impl Container>) -> Result<()> {
        let mut may_match = self.predicate.prune(&Statistics { filter: self, metadata, items })?.into_iter();
        items.retain(|_| may_match.next().unwrap_or(true));
        Ok(())
    }
}

/// A lower and an upper bound, each where it is known.
type Bounds = [Option<Value>; 2];

/// A file or a manifest.
trait Container {
    fn spec_id(&self) -> i32;

    /// Of the partition field at this place in the spec.
    fn partition_bounds(&self, index: usize, field: &PartitionField) -> Option<Bounds>;

    fn entry(&self) -> Option<&Entry>;
}

impl Container for Entry {
    fn spec_id(&self) -> i32 {
        self.spec_id
    }

    fn partition_bounds(&self, _: usize, field: &PartitionField) -> Option<Bounds> {
        self.file.partition.get(field.id).map(|value| [Some(value.clone()), Some(value.clone())])
    }

    fn entry(&self) -> Option<&Entry> {
        Some(self)
    }
}

impl Container for ManifestFile {
    fn spec_id(&self) -> i32 {
        self.spec_id
    }

    fn partition_bounds(&self, index: usize, field: &PartitionField) -> Option<Bounds> {
        let (summary, of) = (self.partitions.as_ref()?.get(index)?, field.result.as_ref().filter(|of| is_ordered(of))?);
        Some([&summary.lower_bound, &summary.upper_bound].map(|bound| Value::from_bytes(bound.as_ref()?, of)))
    }

    fn entry(&self) -> Option<&Entry> {
        None
    }
}

/// Bounds leave NaN out, and writers disagree on the order of UUIDs.
fn is_ordered(of: &PrimitiveType) -> bool {
    !matches!(of, PrimitiveType::Float | PrimitiveType::Double | PrimitiveType::Uuid)
}

fn column_bound(entry: &Entry, id: i32, of: &PrimitiveType, upper: bool) -> Option<Value> {
    let file = &entry.file;
    match Value::from_bytes(if upper { &file.upper_bounds } else { &file.lower_bounds }.get(id)?, of)? {
        // Writers disagree on the sign of a zero.
        Value::Double(real) if file.nan_counts.get(id) == Some(&0) && !real.get().is_nan() => {
            Some(Value::double(if real.get() != 0.0 {
                real.get()
            } else if upper {
                0.0
            } else {
                -0.0
            }))
        }
        value => is_ordered(of).then_some(value),
    }
}

struct Statistics<'a, T> {
    filter: &'a FileFilter,
    metadata: &'a Metadata,
    items: &'a [T],
}

impl<T: Container> Statistics<'_, T> {
    fn field(&self, column: &Column) -> Option<(i32, &PrimitiveType)> {
        let field = self.filter.fields.iter().find(|field| field.name == column.name)?;
        Some((field.id, field.field_type.as_primitive_type()?))
    }

    /// The item's partition fields that come from the column `id`, with their places.
    fn partitioned_by(&self, item: &T, id: i32) -> impl Iterator<Item = (usize, &PartitionField)> {
        let fields = self.metadata.spec(item.spec_id()).into_iter().flat_map(|spec| spec.fields.iter().enumerate());
        fields.filter(move |(_, field)| field.source_id == Some(id))
    }

    fn bounds(&self, column: &Column, upper: bool) -> Option<ArrayRef> {
        let (id, of) = self.field(column)?;
        let bound = |item: &T| {
            let by_partition = self.partitioned_by(item, id).filter_map(|(index, field)| {
                field.source_bound(item.partition_bounds(index, field)?[usize::from(upper)].as_ref()?, of, upper)
            });
            let known = by_partition.chain(item.entry().and_then(|entry| column_bound(entry, id, of, upper)));
            if upper { known.min() } else { known.max() }
        };
        let bounds = value::to_array(&self.items.iter().map(bound).collect::<Vec<_>>(), of).ok()?;
        convert(&bounds, self.filter.predicate.schema().field_with_name(&column.name).ok()?.data_type()).ok()
    }
}

impl<T: Container> PruningStatistics for Statistics<'_, T> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, false)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, true)
    }

    fn num_containers(&self) -> usize {
        self.items.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let (id, _) = self.field(column)?;
        let nulls = |item: &T| {
            let file = &item.entry()?.file;
            // Every transform but `void` gives NULL for NULL alone.
            match self
                .partitioned_by(item, id)
                .find(|(_, field)| field.result.is_some() && field.transform != Transform::Void)
            {
                Some((_, field)) => Some(if file.partition.get(field.id).is_none() { file.records } else { 0 }),
                None => u64::try_from(*file.null_counts.get(id)?).ok(),
            }
        };
        Some(Arc::new(self.items.iter().map(nulls).collect::<UInt64Array>()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.items.iter().map(|item| Some(item.entry()?.file.records)).collect::<UInt64Array>()))
    }

    /// False where none of the values falls in the item's bucket or prefix.
    fn contained(&self, column: &Column, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let (id, of) = self.field(column)?;
        let values = ScalarValue::iter_to_array(values.iter().cloned()).ok()?;
        let values = convert(&values, &iceberg::arrow::type_to_arrow_type(&of.clone().into()).ok()?).ok()?;
        let fields =
            self.metadata.specs.iter().flat_map(|spec| &spec.fields).filter(|field| field.source_id == Some(id));
        let places = |field: &PartitionField| {
            matches!(field.transform, Transform::Bucket(_) | Transform::Truncate(_)).then_some(())?;
            let places = transform::apply(field.transform, values.clone()).ok()?;
            let places = (0..places.len()).map(|row| Value::from_array(&places, row).ok().flatten());
            Some((field.transform, places.collect::<Option<Vec<_>>>()?))
        };
        let places: Vec<_> = fields.filter_map(places).collect();
        let misses = |item: &T| {
            self.partitioned_by(item, id).any(|(index, field)| {
                let places = places.iter().find(|(transform, _)| *transform == field.transform);
                matches!((places, item.partition_bounds(index, field)), (Some((_, places)), Some([Some(lower), Some(upper)]))
                    if !places.iter().any(|place| (&lower..=&upper).contains(&place)))
            })
        };
        Some(self.items.iter().map(|item| misses(item).then_some(false)).collect())
    }
}
