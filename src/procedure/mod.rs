//! Procedures: each signature is declared once, as data, and each vendor's file adapts it to the operations.

mod bind;
mod call;
mod denodo;
mod options;
mod spark;
mod system;
mod timestamp;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use futures::future::BoxFuture;

pub use bind::{Arguments, Given};
pub use call::{Call, Services};

use crate::error::{Result, err};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Text,
    Boolean,
    Integer,
    BigInt,
    Timestamp,
    TextMap,
    TextArray,
    BigIntArray,
}

impl Type {
    pub fn arrow(self) -> DataType {
        match self {
            Self::Text | Self::TextMap => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::TextArray => DataType::new_list(DataType::Utf8, true),
            Self::BigIntArray => DataType::new_list(DataType::Int64, true),
        }
    }
}

/// Arguments or result columns, in order.
pub type Fields = &'static [(&'static str, Type)];

#[derive(Debug)]
pub struct Procedure {
    /// With `system.` in front, where it is called so.
    pub name: &'static str,
    pub parameters: Fields,
    /// How many of the first parameters have no default.
    required: usize,
    columns: Fields,
    pub run: fn(Call) -> BoxFuture<'static, Result<()>>,
}

const EXPLAIN_COLUMNS: Fields = &[
    ("catalog", Type::Text),
    ("schema", Type::Text),
    ("table", Type::Text),
    ("operation", Type::Text),
    ("files", Type::BigInt),
    ("bytes", Type::BigInt),
    ("details", Type::Text),
];

fn all() -> impl Iterator<Item = &'static Procedure> {
    denodo::PROCEDURES.iter().chain(spark::PROCEDURES).chain(system::PROCEDURES)
}

impl Procedure {
    /// Finds `[catalog.][system.]name` in any letter case, and returns the catalog with it.
    pub fn find(parts: &[String]) -> Result<(&'static Self, Option<&String>)> {
        let (catalog, name) = match parts {
            [catalog, name @ ..] if name.len() == 2 => (Some(catalog), name.join(".")),
            name => (None, name.join(".")),
        };
        let found = all().find(|procedure| procedure.name.eq_ignore_ascii_case(&name));
        let missing = || {
            err!(NoProcedure, "the procedure {} does not exist", parts.join("."))
                .suggest(&name, all().map(|known| known.name))
        };
        Ok((found.ok_or_else(missing)?, catalog))
    }

    pub fn parameter(&self, name: &str) -> Option<&'static (&'static str, Type)> {
        self.parameters.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
    }

    pub fn schema(&self, explain: bool) -> SchemaRef {
        let columns = if explain { EXPLAIN_COLUMNS } else { self.columns };
        Arc::new(Schema::new(columns.iter().map(|(name, of)| Field::new(*name, of.arrow(), true)).collect::<Vec<_>>()))
    }
}
