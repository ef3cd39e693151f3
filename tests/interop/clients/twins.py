"""The same tables in a lake and in PostgreSQL. What a client sees of PostgreSQL's is the right answer."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.types import DecimalType, LongType, NestedField, StringType, TimestamptzType

from clients.samples import FAR_DATES, NANOSECONDS, SAMPLES, Sample
from harness.lake import Lake, local_path
from harness.server import PASSWORD
from harness.services import Postgres

ORDER_COUNT = 10
# A name that needs quotes, with a column that does too.
AWKWARD_TABLE, AWKWARD_COLUMN = "Order Lines", "Unit Price"
TABLES = {("sales", "orders"), ("sales", AWKWARD_TABLE), *(("samples", name) for name in SAMPLES)}


@dataclass(frozen=True)
class Twin:
    """A PostgreSQL with the database `lake` and the user `admin`."""

    port: int
    password: str = PASSWORD


def fill_lake(lake: Lake) -> None:
    schema = Schema(
        NestedField(1, "id", LongType(), required=True, doc="The order's number"),
        NestedField(2, "placed_at", TimestamptzType()),
        NestedField(3, "customer", StringType()),
        NestedField(4, "amount", DecimalType(9, 2)),
    )
    orders = lake.create("sales.orders", schema, properties={"comment": "One row an order"})
    orders.append(pa.Table.from_pylist(_orders(), orders.schema().as_arrow()))
    lake.create(f"sales.{AWKWARD_TABLE}", pa.schema({AWKWARD_COLUMN: pa.int32()}))
    lake.catalog.create_namespace("vacant")

    for name, samples in SAMPLES.items():
        columns = _padded({column: sample.stored for column, sample in samples.items()})
        rows = pa.table(
            {"n": pa.array(columns["n"], pa.int32())}
            | {column: _array(columns[column], sample.stored_as) for column, sample in samples.items()}
        )
        if samples in (NANOSECONDS, FAR_DATES):
            _create_as_v3(lake, f"samples.{name}", rows)
        else:
            lake.create(f"samples.{name}", rows.schema).append(rows)


def create_twin(postgres: Postgres) -> Twin:
    with psycopg.connect(postgres.uri, autocommit=True) as connection:
        connection.execute(f"CREATE USER admin PASSWORD '{PASSWORD}'".encode())
        connection.execute("CREATE DATABASE lake OWNER admin")
        connection.execute("ALTER DATABASE lake SET TimeZone = 'UTC'")
    with psycopg.connect(postgres.uri, user="admin", password=PASSWORD, dbname="lake") as connection:
        connection.execute(
            f"""
            CREATE SCHEMA sales; CREATE SCHEMA samples; CREATE SCHEMA vacant;
            CREATE TABLE sales."{AWKWARD_TABLE}" ("{AWKWARD_COLUMN}" integer);
            CREATE TABLE sales.orders (
                id bigint NOT NULL, placed_at timestamptz, customer text, amount numeric(9, 2));
            COMMENT ON TABLE sales.orders IS 'One row an order';
            COMMENT ON COLUMN sales.orders.id IS 'The order''s number'
            """.encode()
        )
        _copy(connection, "sales.orders", [list(order.values()) for order in _orders()])
        for name, samples in SAMPLES.items():
            _create_samples(connection, f"samples.{name}", samples)
    return Twin(postgres.port)


def _orders() -> list[dict[str, object]]:
    """Order `n` is placed at noon on 1 + `n` March 2025, for `n` + 0.50. Order 0 has no customer."""
    return [
        {
            "id": id,
            "placed_at": datetime(2025, 3, 1 + id, 12, tzinfo=UTC),
            "customer": f"customer {id % 2}" if id else None,
            "amount": id + Decimal("0.50"),
        }
        for id in range(ORDER_COUNT)
    ]


def _padded(columns: Mapping[str, Sequence[object]]) -> dict[str, list[object]]:
    """Numbers the rows in `n`, and fills each column up with at least one NULL."""
    count = max(map(len, columns.values())) + 1
    padded = {name: [*values, *[None] * (count - len(values))] for name, values in columns.items()}
    return {"n": [*range(count)], **padded}


def _array(values: list[object], of: pa.DataType) -> pa.Array:
    """PyArrow makes no list of UUIDs from Python's values."""
    plain = pa.list_(pa.binary(16)) if of == pa.list_(pa.uuid()) else of
    return pa.array(values, plain).cast(of)


def _create_as_v3(lake: Lake, name: str, rows: pa.Table) -> None:
    """PyIceberg writes neither format v3, nor nanoseconds, nor the bounds of a date that Python lacks."""
    types = {pa.timestamp("ns"): "timestamp_ns", pa.timestamp("ns", "UTC"): "timestamptz_ns"}
    table = lake.create(
        name, pa.schema({f.name: pa.int64() if f.type in types else f.type for f in rows.schema})
    )
    ids = table.schema().as_arrow()
    with_ids = pa.schema(field.with_metadata(ids.field(field.name).metadata) for field in rows.schema)
    path = local_path(table.location()) / "rows.parquet"
    pq.write_table(rows.cast(with_ids), path)
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
    )
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)

    path = local_path(table.metadata_location)
    metadata = json.loads(path.read_text()) | {"format-version": 3, "next-row-id": 0}
    for declared, field in zip(metadata["schemas"][0]["fields"], rows.schema, strict=True):
        declared["type"] = types.get(field.type, declared["type"])
    path.write_text(json.dumps(metadata))


def _create_samples(connection: psycopg.Connection[Any], name: str, samples: Mapping[str, Sample]) -> None:
    declared = ", ".join(f"{column} {sample.postgres_type}" for column, sample in samples.items())
    connection.execute(f"CREATE TABLE {name} (n integer, {declared})".encode())
    columns = _padded({column: sample.literals or sample.stored for column, sample in samples.items()})
    _copy(connection, name, [*zip(*columns.values(), strict=True)])


def _copy(connection: psycopg.Connection[Any], table: str, rows: Sequence[Sequence[object]]) -> None:
    with connection.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy:
        for row in rows:
            copy.write_row(row)
