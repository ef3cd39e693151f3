//! A statement's parameters: where they stand, and which types they take.

use std::ops::ControlFlow;

use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::{Expr, Value, Visit, Visitor};

use crate::engine::convert::{is_uuid, parse_uuid};
use crate::error::Result;

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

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

pub fn list<T: Into<ScalarValue>>(items: impl IntoIterator<Item = T>, of: &DataType) -> ScalarValue {
    ScalarValue::List(ScalarValue::new_list_nullable(&items.into_iter().map(Into::into).collect::<Vec<_>>(), of))
}

/// A parameter that came as text, in the type that its place in the statement implies.
pub fn typed(value: &ScalarValue, implied: Option<FieldRef>) -> Result<ScalarValue> {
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

pub fn implied_types(frame: &DataFrame, count: usize) -> Vec<Option<FieldRef>> {
    // DataFusion refuses a parameter that two places give different types, which is only no hint.
    let mut fields = frame.logical_plan().get_parameter_fields().unwrap_or_default();
    (1..=count)
        .map(|number| fields.remove(&format!("${number}")).flatten().filter(|field| !field.data_type().is_null()))
        .collect()
}
