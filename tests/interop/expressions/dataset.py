"""The rows that expressions are tried on, in PostgreSQL and in Iceberg tables of many layouts."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from math import inf, nan
from typing import Any
from uuid import UUID

import psycopg
import pyarrow as pa
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.transforms import parse_transform

from harness.lake import Lake


@dataclass(frozen=True)
class Column:
    """`extreme` values overflow most arithmetic, so only the table `edgy` has them."""

    declared: str
    arrow: pa.DataType
    ordinary: Sequence[Any]
    extreme: Sequence[Any] = ()

    @property
    def type(self) -> str:
        return self.declared.partition("(")[0]


def _decimal(precision: int, scale: int, ordinary: str) -> Column:
    largest = "9" * (precision - scale) + "." + "9" * scale
    extreme = [Decimal(largest), Decimal(-9 * 10 ** (precision - scale - 1)), Decimal(f"1e-{scale}")]
    values = [*map(Decimal, ordinary.split())]
    return Column(f"numeric({precision},{scale})", pa.decimal128(precision, scale), values, extreme)


def _parsed(of: type[date] | type[time], texts: str, suffix: str = "") -> list[Any]:
    return [of.fromisoformat(text + suffix) for text in texts.split()]


# Around the clock changes of Los Angeles (9 March, 2 November), Madrid (30 March, 26 October) and
# Lord Howe (6 April, 5 October): as local times that do not exist or come twice, and as instants.
LOCAL_TIMES = """2025-03-01T00:00 2025-03-01T13:45:30.5 2025-02-28T23:59:59.999999 2025-03-09T02:30
    2025-03-30T02:30 2025-10-26T02:30 2025-11-02T01:30 2025-10-05T02:15 2024-02-29T08:15:42.123456
    1969-12-31T23:59:59.5"""
INSTANTS = """2025-03-01T00:00 2025-03-01T07:59:59.999999 2025-02-28T23:30 2025-02-28T18:30 2025-03-09T10:00
    2025-03-30T00:59:59 2025-03-30T22:30 2025-10-26T00:30 2025-10-26T01:30 2025-11-02T09:30
    2025-04-05T14:45 2024-12-31T20:15:42.123456 1969-12-31T23:59:59.5"""
DATES = "2025-03-01 2025-02-28 2025-03-09 2025-03-30 2025-01-31 2024-02-29 2024-12-30 1969-12-31"
UUIDS = """a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11 046f6a1c-3b1e-4c58-9d2a-7e5f0c8b1a22
    f46f6a1c-3b1e-4c58-9d2a-7e5f0c8b1a22 7fffffff-0000-4000-8000-00000000000a
    80000000-0000-4000-8000-00000000000b"""

# No letter outside ASCII is a capital, and `region` is all ASCII: the collation "C" changes no other's case.
COLUMNS = {
    "b": Column("boolean", pa.bool_(), [True, False]),
    "n": Column("int", pa.int32(), [1, 2, 3, 4, 5, 7, 12, 30]),
    "i": Column("int", pa.int32(), [0, 1, -1, 7, -15, 42, 100, 2025], [2**31 - 1, -(2**31), 2**24 + 1]),
    "l": Column(
        "bigint",
        pa.int64(),
        [0, 1, -7, 42, 1000, -99999, 1700000000, 3000000000, 86400],
        [2**63 - 1, -(2**63), 2**53 + 1, 2**63 - 2],
    ),
    "f": Column(
        "real",
        pa.float32(),
        [0.0, -0.0, 0.1, 1.5, 2.5, -3.75, 19.99, 42.0, 1234.567],
        [nan, inf, -inf, 3.4028234e38, 1e-38, 16777216.0],
    ),
    "g": Column(
        "double precision",
        pa.float64(),
        [0.0, -0.0, 0.1, 0.5, -2.5, 3.5, 42.0, 129.99, 1234567.15, 1 / 3, 0.00001],
        [nan, inf, -inf, 1.7976931348623157e308, 5e-324, 2.0**53, 1e15],
    ),
    "p": _decimal(12, 2, "0.00 0.10 0.50 2.50 -2.50 19.99 42.00 129.99 1234567.15"),
    "rate": _decimal(5, 4, "0.0000 0.0750 0.2100 1.0000 -0.0125 0.3333 1.5000"),
    "whole": _decimal(20, 0, "0 1 -7 42 1000 3000000000 123456789012"),
    "wide": _decimal(38, 10, "0 0.1 1.5 -2.5 129.99 3.1415926536 -98765.4321 12345678901.0000000001"),
    "d": Column("date", pa.date32(), _parsed(date, DATES), _parsed(date, "9999-12-31 0001-01-01 1900-01-01")),
    "t": Column(
        "time",
        pa.time64("us"),
        _parsed(time, "00:00 02:30 08:15:42.123456 12:00 13:45:30.5 23:00"),
        [time.max],
    ),
    "ts": Column(
        "timestamp",
        pa.timestamp("us"),
        _parsed(datetime, LOCAL_TIMES),
        _parsed(datetime, "9999-12-31T23:59:59 1900-01-01T00:00 2300-07-01T12:00"),
    ),
    "tz": Column(
        "timestamptz",
        pa.timestamp("us", "UTC"),
        _parsed(datetime, INSTANTS, "Z"),
        _parsed(datetime, "9999-12-31T00:00 1900-01-01T00:00 2300-07-01T12:00", "Z"),
    ),
    "s": Column(
        "text",
        pa.string(),
        ["", "apple", "Apple pie", "apricot", " two  words ", "50%_off", "O'Brien", "señor café", "冰山"],
        ["a\\b", "line\nbreak", "🙂 smile", "apple, with a name past its bound"],
    ),
    "region": Column("text", pa.string(), ["north", "North", "SOUTH", "east-1", "west coast", "a,b,c"]),
    "digits": Column("text", pa.string(), ["0", "1", "42", "-7", "007", " 12 ", "2025"], ["1.5", "n/a", ""]),
    "u": Column("uuid", pa.uuid(), [*map(UUID, UUIDS.split())], [UUID(int=0), UUID(int=2**128 - 1)]),
    "bin": Column("bytea", pa.binary(), [b"", b"abc", b"abd", b"\x00\x01", b"\xde\xad\xbe\xef"], [b"\xff"]),
}

ORDINARY_ROWS, EXTREME_ROWS = 28, 12
ORDINARY, EDGY = "ordinary", "edgy"
"""The two tables. `edgy` has the rows of `ordinary` and the extreme ones."""

PLAIN = "plain"
PARTITIONINGS = {
    "b": ["identity"],
    "n": ["truncate[5]"],
    "i": ["identity", "bucket[4]"],
    "l": ["bucket[4]"],
    "p": ["identity", "bucket[4]", "truncate[1000]"],
    "d": ["identity", "month", "bucket[4]"],
    "ts": ["day", "month"],
    "tz": ["day", "month", "bucket[4]"],
    "s": ["truncate[2]", "bucket[4]"],
    "region": ["identity"],
    "u": ["bucket[4]"],
    "bin": ["truncate[2]"],
}
LAYOUTS = {
    f"{transform.partition('[')[0]}_{column}": (column, transform)
    for column, transforms in PARTITIONINGS.items()
    for transform in transforms
}
"""The name of each partitioned layout, which is also that of its schema, with its column and transform."""


def _values(name: str, column: Column) -> list[Any]:
    def spread(values: Sequence[Any], count: int) -> list[Any]:
        cycle = [*values, None]
        return random.Random(name).sample([cycle[at % len(cycle)] for at in range(count)], count)

    extreme = [*column.extreme, *column.ordinary[:3]]
    return spread(column.ordinary, ORDINARY_ROWS) + spread(extreme, EXTREME_ROWS)


VALUES = {name: _values(name, column) for name, column in COLUMNS.items()}
"""For each column, its value in the row of each `id`."""
SIZES = {ORDINARY: ORDINARY_ROWS, EDGY: ORDINARY_ROWS + EXTREME_ROWS}


def fill_postgres(connection: psycopg.Connection[Any]) -> None:
    declared = ", ".join(f"{name} {column.declared}" for name, column in COLUMNS.items())
    for table, size in SIZES.items():
        connection.execute(f"CREATE TABLE {table} (id int, {declared})".encode())
        with connection.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy:
            for row in zip(range(size), *VALUES.values(), strict=False):
                copy.write_row(row)


def create_iceberg_table(lake: Lake, layout: str, name: str) -> None:
    """A plain table has a file for each ten rows, and a partitioned one a file for each partition."""
    size = SIZES[name]
    arrays = {"id": pa.array(range(size), pa.int32())}
    for column, values in VALUES.items():
        stored = [value.bytes if isinstance(value, UUID) else value for value in values[:size]]
        arrays[column] = pa.array(stored, COLUMNS[column].arrow)
    rows = pa.table(arrays)

    table = lake.create(f"{layout}.{name}", rows.schema)
    if layout != PLAIN:
        column, transform = LAYOUTS[layout]
        field = column if transform == "identity" else layout
        table.update_spec().add_field(column, parse_transform(transform), field).commit()
    parts = [rows.slice(start, 10) for start in range(0, size, 10)] if layout == PLAIN else [rows]
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        for part in parts:
            for file in _dataframe_to_data_files(table.metadata, part, table.io):
                append.append_data_file(file)
