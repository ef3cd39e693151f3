"""Writes a value as a literal or as a bound parameter."""

import math
import struct
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

from psycopg import postgres, pq

from expressions.trees import (
    BIGINT,
    BOOL,
    DOUBLE,
    INT,
    INTERVAL,
    NUMERIC,
    UNKNOWN,
    Binds,
    Node,
    Parameter,
)

HOUR = 3_600_000_000


class Interval(NamedTuple):
    text: str
    months: int = 0
    days: int = 0
    microseconds: int = 0


INTERVALS = [
    Interval("1 day", days=1),
    Interval("7 days", days=7),
    Interval("-1 day", days=-1),
    Interval("2 weeks", days=14),
    Interval("1 month", months=1),
    Interval("3 months", months=3),
    Interval("1 year", months=12),
    Interval("1 hour", microseconds=HOUR),
    Interval("24 hours", microseconds=24 * HOUR),
    Interval("90 minutes", microseconds=HOUR * 3 // 2),
    Interval("1.5 seconds", microseconds=1_500_000),
    Interval("02:30:00", microseconds=HOUR * 5 // 2),
    Interval("1 day 2 hours", days=1, microseconds=2 * HOUR),
    Interval("1 month -1 day", months=1, days=-1),
]


def text_of(value: Any) -> str:
    """What PostgreSQL reads as this value."""
    match value:
        case bool():
            return str(value).lower()
        case float() if not math.isfinite(value):
            return str(Decimal(value))
        case Decimal():
            return f"{value:f}"
        case datetime():
            return value.isoformat(" ")
        case date() | time():
            return value.isoformat()
        case bytes():
            return f"\\x{value.hex()}"
        case Interval():
            return value.text
        case _:
            return str(value)


def quoted(text: str) -> Node:
    return Node(UNKNOWN, "'" + text.replace("'", "''") + "'")


def bare(value: bool | int | float | Decimal) -> Node:
    """A literal without quotes, which has the type that its digits give it."""
    text = text_of(value)
    if isinstance(value, bool):
        return Node(BOOL, text)
    type = NUMERIC
    if text.lstrip("-").isdigit():
        type = INT if -(2**31) <= value < 2**31 else BIGINT if -(2**63) <= value < 2**63 else NUMERIC
    return Node(type, text, binds=Binds.SIGN if text.startswith("-") else Binds.ATOM)


def bound(type: str, value: Any, *, binary: bool = False, declared: bool = True) -> Node:
    parameter = bind(type, value, binary=binary, declared=declared)
    return Node(type if declared else UNKNOWN, "$", parameter=parameter)


def bind(type: str, value: Any, *, binary: bool = False, declared: bool = True) -> Parameter:
    """`value` may be given as its text, unless it is sent in binary."""
    oid = postgres.types[{INT: "int4", DOUBLE: "float8"}.get(type, type)].oid
    data = None if value is None else _binary(type, oid, value) if binary else text_of(value).encode()
    shown = "NULL" if value is None else repr(text_of(value))
    how = f"{type if declared else UNKNOWN}{', binary' if binary else ''}"
    return Parameter(oid if declared else 0, data, binary, f"{shown} ({how})")


def _binary(type: str, oid: int, value: Any) -> bytes:
    if type == INTERVAL:
        return struct.pack("!qii", value.microseconds, value.days, value.months)
    dumper = postgres.adapters.get_dumper_by_oid(oid, pq.Format.BINARY)
    return bytes(dumper(value.__class__).dump(value) or b"")
