"""Edge values of every Iceberg type, and the PostgreSQL column that each must look like to a client."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from math import inf, nan
from uuid import UUID

import pyarrow as pa


@dataclass(frozen=True)
class Sample:
    stored_as: pa.DataType
    postgres_type: str
    stored: Sequence[object]
    # What PostgreSQL is given, if not the stored values themselves.
    literals: Sequence[str] | None = None


KEY = UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")
AWKWARD_TEXT = ["", "NULL", "null", 'a "b"', "it's", "a,b", "{a}", "back\\slash", " padded ", "a\nb", "冰😀"]
MOMENTS = [
    datetime(2025, 7, 10, 12, 13, 14, 500_000),
    datetime(1969, 12, 31, 23, 59, 59, 999_999),
    datetime(2000, 1, 1),
    datetime(1, 1, 1),
    datetime(9999, 12, 31, 23, 59, 59, 999_999),
]

SCALARS = {
    "flag": Sample(pa.bool_(), "boolean", [True, False]),
    "small": Sample(pa.int32(), "integer", [-(2**31), 0, 2**31 - 1]),
    "big": Sample(pa.int64(), "bigint", [-(2**63), 0, 2**63 - 1]),
    "single": Sample(pa.float32(), "real", [0.1, 100.0, -0.0, 3.4028235e38, 1e-45, nan, inf, -inf]),
    "twice": Sample(pa.float64(), "double precision", [0.1, 100.0, -0.0, 1e15, 1e-5, 5e-324, nan, inf, -inf]),
    "price": Sample(pa.decimal128(9, 2), "numeric(9,2)", [*map(Decimal, ["-12.30", "0", "0.01", "10000"])]),
    "whole": Sample(pa.decimal128(38, 0), "numeric(38,0)", [*map(Decimal, [10**38 - 1, -(10**37), 0])]),
    "fraction": Sample(pa.decimal128(38, 38), "numeric(38,38)", [Decimal("-1e-38"), Decimal("." + "9" * 38)]),
    "on_day": Sample(pa.date32(), "date", [moment.date() for moment in MOMENTS]),
    "clock": Sample(pa.time64("us"), "time", [time(0), time(1, 2, 3, 400_000), time(23, 59, 59, 999_999)]),
    "wall": Sample(pa.timestamp("us"), "timestamp", MOMENTS),
    "instant": Sample(pa.timestamp("us", "UTC"), "timestamptz", [at.replace(tzinfo=UTC) for at in MOMENTS]),
    "words": Sample(pa.string(), "text", AWKWARD_TEXT),
    "uid": Sample(pa.uuid(), "uuid", [KEY.bytes, bytes(16)], [str(KEY), str(UUID(int=0))]),
    "raw": Sample(pa.binary(), "bytea", [b"\x00\xff\\'", b""]),
    "fixed": Sample(pa.binary(16), "bytea", [KEY.bytes]),
}

ARRAYS = {
    "flags": Sample(pa.list_(pa.bool_()), "boolean[]", [[True, None, False], []]),
    "smalls": Sample(pa.list_(pa.int32()), "integer[]", [[-(2**31), None], [None], []]),
    "bigs": Sample(pa.list_(pa.int64()), "bigint[]", [[2**63 - 1, None], []]),
    "singles": Sample(pa.list_(pa.float32()), "real[]", [[0.1, 100.0, None, nan, -inf]]),
    "twices": Sample(pa.list_(pa.float64()), "double precision[]", [[0.1, 1e100, None, nan, inf]]),
    "texts": Sample(pa.list_(pa.string()), "text[]", [[*AWKWARD_TEXT, None], [], [""]]),
}

DOCUMENTS = {
    "ragged": Sample(
        pa.list_(pa.list_(pa.int64())),
        "json",
        [[[2**63 - 1, None], [], None], []],
        ["[[9223372036854775807,null],[],null]", "[]"],
    ),
    "by_name": Sample(
        pa.map_(pa.string(), pa.string()),
        "json",
        [{'a "b"': "冰\n\\", "c": None}, {}],
        [r'{"a \"b\"":"冰\n\\","c":null}', "{}"],
    ),
    "by_number": Sample(
        pa.map_(pa.int32(), pa.list_(pa.float64())),
        "json",
        [{-1: [1.5, nan], 2: []}],
        ['{"-1":[1.5,"NaN"],"2":[]}'],
    ),
    "record": Sample(
        pa.struct({"a": pa.bool_(), "b": pa.struct({"c": pa.string()})}),
        "json",
        [{"a": True, "b": {"c": "1"}}, {"a": None, "b": None}],
        ['{"a":true,"b":{"c":"1"}}', '{"a":null,"b":null}'],
    ),
    "prices": Sample(
        pa.list_(pa.decimal128(38, 2)),
        "json",
        [[Decimal(f"{'9' * 36}.90"), None]],
        [f'["{"9" * 36}.90",null]'],
    ),
    "days": Sample(pa.list_(pa.date32()), "json", [[date(1969, 12, 31)]], ['["1969-12-31"]']),
    "uids": Sample(pa.list_(pa.uuid()), "json", [[KEY.bytes, None]], [f'["{KEY}",null]']),
}

# PostgreSQL's clock ends at microseconds. Rounding down keeps a moment before 1970 in its own second.
_NANOSECONDS = [1_700_000_000_123_456_789, -1, 2**63 - 1]
_FLOORED = ["2023-11-14 22:13:20.123456", "1969-12-31 23:59:59.999999", "2262-04-11 23:47:16.854775"]
NANOSECONDS = {
    "wall_ns": Sample(pa.timestamp("ns"), "timestamp", _NANOSECONDS, _FLOORED),
    "instant_ns": Sample(pa.timestamp("ns", "UTC"), "timestamptz", _NANOSECONDS, _FLOORED),
}

# Python's dates cannot hold these, so only psql and pgjdbc read them.
_FAR_DAYS = [-719_163, 2_932_897]
_FAR_MICROS = [days * 86_400_000_000 for days in _FAR_DAYS]
_FAR_DATES = ["0001-12-31 BC", "10000-01-01"]
FAR_DATES = {
    "on_day": Sample(pa.date32(), "date", _FAR_DAYS, _FAR_DATES),
    "wall": Sample(pa.timestamp("us"), "timestamp", _FAR_MICROS, _FAR_DATES),
    "instant": Sample(pa.timestamp("us", "UTC"), "timestamptz", _FAR_MICROS, _FAR_DATES),
}

# The tables of the schema `samples`.
SAMPLES = {
    "scalars": SCALARS,
    "arrays": ARRAYS,
    "documents": DOCUMENTS,
    "nanoseconds": NANOSECONDS,
    "far_dates": FAR_DATES,
}
