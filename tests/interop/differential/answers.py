"""A statement's columns and rows from either engine, in one form: PostgreSQL's types, Python's values."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from psycopg.postgres import types as postgres_types
from psycopg.rows import dict_row
from pyspark.sql import SparkSession
from pyspark.sql import types as spark_types

from harness.server import Server

PRIMITIVES = {
    "boolean": "bool",
    "integer": "int4",
    "long": "int8",
    "float": "float4",
    "double": "float8",
    "decimal": "numeric",
    "string": "text",
    "binary": "bytea",
    "date": "date",
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
}


@dataclass(frozen=True)
class Answer:
    columns: list[tuple[str, str]]
    rows: list[dict[str, Any]]
    spark_schema: spark_types.StructType | None = None


def from_spark(spark: SparkSession, statement: str) -> Answer:
    result = spark.sql(statement)
    return Answer(
        [(field.name, _postgres_type(field.dataType)) for field in result.schema],
        [typed(row.asDict(recursive=True), result.schema) for row in result.collect()],
        result.schema,
    )


def from_icewright(server: Server, statement: str) -> Answer:
    with server.connect(row_factory=dict_row) as connection:
        cursor = connection.execute(statement.encode())
        columns = [(column.name, _type_name(column.type_code)) for column in cursor.description or []]
        return Answer(columns, cursor.fetchall())


def typed(value: Any, type: Any) -> Any:
    """A value of this Spark type, whether PySpark gave it or it lay inside one of Icewright's `json`."""
    if value is None:
        return None
    match type:
        case spark_types.StructType():
            assert list(value) == type.names
            return {field.name: typed(value[field.name], field.dataType) for field in type}
        case spark_types.ArrayType():
            return [typed(element, type.elementType) for element in value]
        case spark_types.MapType():
            return {str(key): typed(value[key], type.valueType) for key in sorted(value, key=str)}
        case spark_types.BinaryType():
            return bytes.fromhex(value.removeprefix("\\x")) if isinstance(value, str) else bytes(value)
        case spark_types.DateType():
            return date.fromisoformat(str(value))
        case spark_types.TimestampType():
            return datetime.fromisoformat(str(value)).astimezone(UTC)
        case spark_types.TimestampNTZType():
            return datetime.fromisoformat(str(value))
        case spark_types.DoubleType():
            # As text, so that a NaN equals a NaN.
            return repr(float(value))
        case spark_types.DecimalType():
            return Decimal(str(value))
    return value


def _postgres_type(type: Any) -> str:
    if isinstance(type, spark_types.ArrayType) and type.elementType.typeName() in PRIMITIVES:
        return f"{_postgres_type(type.elementType)}[]"
    return PRIMITIVES.get(type.typeName(), "json")


def _type_name(oid: int) -> str:
    type = postgres_types[oid]
    return type.name if type.oid == oid else f"{type.name}[]"
