//! Arrow batches as PostgreSQL rows. What PostgreSQL has no type for (structs, maps, nested lists) is `json`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::util::display::array_value_to_string;
use arrow_pg::datatypes::{encode_recordbatch, into_pg_type};
use pgwire::api::Type;
use pgwire::api::results::{FieldFormat, FieldInfo};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::data::{DataRow, RowDescription};
use serde_json::Value as Json;

use super::wire::protocol_error;
use crate::engine::scan::UUID_EXTENSION;
use crate::error::Result;
use crate::format::value::strict_cast;

/// No code means text, and one code stands for every column.
pub fn is_binary(codes: &[i16], index: usize) -> bool {
    codes.get(if codes.len() == 1 { 0 } else { index }) == Some(&1)
}

#[derive(Clone)]
pub struct Rows {
    fields: Arc<Vec<FieldInfo>>,
    /// What each column is turned into before it is encoded.
    schema: SchemaRef,
}

impl Rows {
    pub fn new(schema: &Schema, formats: &[i16], time_zone: &str) -> Result<Self> {
        let (mut fields, mut sent_as) = (Vec::new(), Vec::new());
        for (index, field) in schema.fields().iter().enumerate() {
            let (of, binary) = (field.data_type(), is_binary(formats, index));
            let ready_made = if binary { DataType::Binary } else { DataType::Utf8 };
            let (pg_type, arrow_type) = match (of, into_pg_type(of)) {
                (DataType::Timestamp(_, zone), Ok(pg_type)) => {
                    (pg_type, DataType::Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| time_zone.into())))
                }
                // The encoder knows no UUID, and its decimal holds only 28 digits. These go to it ready made.
                _ if of.is_decimal() => (Type::NUMERIC, ready_made),
                _ if field.extension_type_name() == Some(UUID_EXTENSION) => (Type::UUID, ready_made),
                (DataType::FixedSizeBinary(_), _) => (Type::BYTEA, DataType::Binary),
                (DataType::List(item), Ok(pg_type)) if is_plain(item.data_type()) => (pg_type, of.clone()),
                _ if of.is_nested() => (Type::JSON, DataType::Utf8),
                (DataType::Null, _) | (_, Err(_)) => (Type::TEXT, DataType::Utf8),
                (_, Ok(pg_type)) => (pg_type, of.clone()),
            };
            let format = if binary { FieldFormat::Binary } else { FieldFormat::Text };
            fields.push(FieldInfo::new(field.name().replace('\0', ""), None, None, pg_type, format));
            sent_as.push(Field::new(field.name(), arrow_type, true));
        }
        Ok(Self { fields: Arc::new(fields), schema: Arc::new(Schema::new(sent_as)) })
    }

    pub fn description(&self) -> Backend {
        Backend::RowDescription(RowDescription::new(self.fields.iter().map(Into::into).collect()))
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Vec<DataRow>> {
        let columns = batch.columns().iter().zip(self.fields.iter()).zip(self.schema.fields());
        let columns =
            columns.map(|((column, info), field)| convert(column, info, field.data_type())).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
        encode_recordbatch(self.fields.clone(), batch).map(|row| row.map_err(protocol_error)).collect()
    }
}

fn convert(column: &ArrayRef, info: &FieldInfo, to: &DataType) -> Result<ArrayRef> {
    let rows = || (0..column.len()).map(|row| column.is_valid(row).then_some(row));
    Ok(match (info.datatype(), info.format()) {
        (&Type::JSON, _) => {
            let text = |row| json(column, row).map(|value| value.to_string());
            Arc::new(rows().map(|row| row.map(text).transpose()).collect::<Result<StringArray>>()?)
        }
        (&Type::UUID, FieldFormat::Text) => {
            let text =
                |row| Some(uuid::Uuid::from_slice(column.as_fixed_size_binary_opt()?.value(row)).ok()?.to_string());
            Arc::new(rows().map(|row| row.and_then(text)).collect::<StringArray>())
        }
        (&Type::NUMERIC, FieldFormat::Binary) if column.data_type().is_decimal() => {
            let texts = strict_cast(column, &DataType::Utf8)?;
            Arc::new(texts.as_string::<i32>().iter().map(|text| text.map(numeric)).collect::<BinaryArray>())
        }
        _ => strict_cast(column, to)?,
    })
}

/// PostgreSQL's binary `numeric`: the count of digits in base 10,000, the first one's weight, the sign,
/// the scale, and the digits.
fn numeric(text: &str) -> Vec<u8> {
    let (whole, fraction) = text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let digits =
        padded.as_bytes().chunks(4).map(|digit| digit.iter().fold(0, |sum, byte| sum * 10 + i16::from(byte - b'0')));
    let sign = if text.starts_with('-') { 0x4000 } else { 0 };
    let head = [digits.len() as i16, (before / 4) as i16 - 1, sign, fraction.len() as i16];
    head.into_iter().chain(digits).flat_map(i16::to_be_bytes).collect()
}

/// Whether a list of it goes as a PostgreSQL array.
fn is_plain(item: &DataType) -> bool {
    item.is_integer() || item.is_floating() || item.is_string() || *item == DataType::Boolean
}

fn json(array: &dyn Array, row: usize) -> Result<Json> {
    if array.is_null(row) || array.data_type().is_null() {
        return Ok(Json::Null);
    }
    let items = |items: &dyn Array| (0..items.len()).map(|item| json(items, item)).collect::<Result<Vec<_>>>();
    Ok(match array.data_type() {
        DataType::List(_) => items(&array.as_list::<i32>().value(row))?.into(),
        DataType::Struct(fields) => {
            let values = array.as_struct().columns().iter().map(|column| json(column, row));
            Json::Object(
                fields
                    .iter()
                    .zip(values)
                    .map(|(field, value)| Ok((field.name().clone(), value?)))
                    .collect::<Result<_>>()?,
            )
        }
        DataType::Map(..) => {
            let pairs = array.as_map().value(row);
            let pair = |index| Ok((array_value_to_string(pairs.column(0), index)?, json(pairs.column(1), index)?));
            Json::Object((0..pairs.len()).map(pair).collect::<Result<_>>()?)
        }
        of => {
            // NaN, and a decimal that a JSON reader would round, stay text.
            let text = array_value_to_string(array, row)?;
            let literal = (is_plain(of) && !of.is_string()).then(|| text.parse().ok()).flatten();
            literal.unwrap_or(Json::String(text))
        }
    })
}
