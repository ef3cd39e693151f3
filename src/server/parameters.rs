//! A prepared statement's parameters: their PostgreSQL types, and their values from text or binary.

use arrow::datatypes::{DataType, Field, TimeUnit};
use chrono::{NaiveDate, NaiveDateTime};
use datafusion::common::ScalarValue;
use pgwire::api::Type;
use pgwire::types::FromSqlText;
use pgwire::types::format::FormatOptions;
use tokio_postgres::types::FromSql;

use super::numeric;
use crate::error::{Result, err};
use crate::session::pg_type::PgType;
use crate::session::{decimal, list};

/// The type that the client declared, else the one that the statement implies, else text.
pub fn type_of(declared: Option<u32>, implied: Option<&Field>) -> Type {
    let declared = declared.and_then(Type::from_oid).filter(|of| *of != Type::UNKNOWN);
    declared.or_else(|| Some(PgType::of(implied?).of)).unwrap_or(Type::TEXT)
}

fn arrow_type(of: &Type) -> DataType {
    match *of {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
        Type::NUMERIC => DataType::Decimal128(38, 0),
        Type::VOID => DataType::Null,
        Type::TIME => DataType::Time64(TimeUnit::Microsecond),
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::DATE => DataType::Date32,
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        Type::BYTEA => DataType::Binary,
        Type::INT2_ARRAY | Type::INT4_ARRAY | Type::INT8_ARRAY => DataType::new_list(DataType::Int64, true),
        Type::TEXT_ARRAY | Type::VARCHAR_ARRAY => DataType::new_list(DataType::Utf8, true),
        _ => DataType::Utf8,
    }
}

type Decoded = Result<ScalarValue, Box<dyn std::error::Error + Sync + Send>>;

pub fn decode(bytes: Option<&[u8]>, of: &Type, binary: bool) -> Result<ScalarValue> {
    let decoded = match bytes {
        None => return Ok(ScalarValue::try_from(arrow_type(of))?),
        Some(bytes) if binary => from_binary(bytes, of),
        Some(bytes) => from_text(bytes, of),
    };
    decoded.map_err(|error| err!(BadValue, "it is not a valid {of}: {error}"))
}

/// A timestamp stays text until it is known who reads it: a procedure is day-first, and takes the session's zone.
fn from_text(bytes: &[u8], of: &Type) -> Decoded {
    let options = FormatOptions::default();
    Ok(match *of {
        Type::BYTEA => ScalarValue::Binary(Some(FromSqlText::from_sql_text(of, bytes, &options)?)),
        Type::INT2_ARRAY | Type::INT4_ARRAY | Type::INT8_ARRAY => {
            list(Vec::<Option<i64>>::from_sql_text(of, bytes, &options)?, &DataType::Int64)
        }
        Type::TEXT_ARRAY | Type::VARCHAR_ARRAY => {
            list(Vec::<Option<String>>::from_sql_text(of, bytes, &options)?, &DataType::Utf8)
        }
        Type::NUMERIC => decimal(str::from_utf8(bytes)?.trim())?,
        Type::UUID => uuid::Uuid::try_parse_ascii(bytes)?.to_string().into(),
        Type::VOID => ScalarValue::Null,
        _ if arrow_type(of).is_temporal() => str::from_utf8(bytes)?.into(),
        _ => ScalarValue::from(str::from_utf8(bytes)?).cast_to(&arrow_type(of))?,
    })
}

fn from_binary(bytes: &[u8], of: &Type) -> Decoded {
    let micros = || NaiveDateTime::from_sql(of, bytes).map(|time| Some(time.and_utc().timestamp_micros()));
    Ok(match *of {
        Type::BOOL => bool::from_sql(of, bytes)?.into(),
        Type::INT2 => i16::from_sql(of, bytes)?.into(),
        Type::INT4 => i32::from_sql(of, bytes)?.into(),
        Type::INT8 => i64::from_sql(of, bytes)?.into(),
        Type::OID => i64::from(u32::from_sql(of, bytes)?).into(),
        Type::NUMERIC => decimal(&numeric::to_text(bytes).ok_or("it is no finite number")?)?,
        Type::UUID => uuid::Uuid::from_slice(bytes)?.to_string().into(),
        Type::TIME => ScalarValue::Time64Microsecond(Some(i64::from_sql(of, bytes)?)),
        Type::FLOAT4 => f32::from_sql(of, bytes)?.into(),
        Type::FLOAT8 => f64::from_sql(of, bytes)?.into(),
        Type::DATE => ScalarValue::Date32(Some(NaiveDate::from_sql(of, bytes)?.to_epoch_days())),
        Type::TIMESTAMP => ScalarValue::TimestampMicrosecond(micros()?, None),
        Type::TIMESTAMPTZ => ScalarValue::TimestampMicrosecond(micros()?, Some("+00:00".into())),
        Type::BYTEA => ScalarValue::Binary(Some(bytes.to_vec())),
        Type::INT2_ARRAY => list(Vec::<Option<i16>>::from_sql(of, bytes)?, &DataType::Int16),
        Type::INT4_ARRAY => list(Vec::<Option<i32>>::from_sql(of, bytes)?, &DataType::Int32),
        Type::INT8_ARRAY => list(Vec::<Option<i64>>::from_sql(of, bytes)?, &DataType::Int64),
        Type::TEXT_ARRAY | Type::VARCHAR_ARRAY => list(Vec::<Option<String>>::from_sql(of, bytes)?, &DataType::Utf8),
        _ if String::accepts(of) => String::from_sql(of, bytes)?.into(),
        _ => return Err("send it in text format".into()),
    })
}
