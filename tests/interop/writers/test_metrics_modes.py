"""A rewritten file has bounds for the columns that Java's `MetricsConfig` would give them to."""

import pyarrow as pa
import pytest
from pyiceberg.transforms import BucketTransform, IdentityTransform, TruncateTransform

from harness.lake import live_files
from harness.tables import CONTROL
from writers.foreign import rewrite_all

DEFAULT = "write.metadata.metrics.default"
LIMIT = "write.metadata.metrics.max-inferred-column-defaults"
COLUMN = "write.metadata.metrics.column."
LONG_TEXT = "abcdefghijklmnopqrstuvwxyz"
FLAT = {"id": 1, "name": LONG_TEXT, "n": 2}


def lower_bounds(lake, server, row, properties, sorted_by=None):
    """By the column's name, after a rewrite of a table that holds this row twice."""
    rows = pa.Table.from_pylist([row] * 2)
    table = lake.create(CONTROL, rows.schema)
    table.append(rows)
    table.transaction().set_properties(properties).commit_transaction()
    if sorted_by:
        table.update_sort_order().asc(*sorted_by).commit()

    server.sql(rewrite_all())

    (file,) = live_files(table)
    lower, upper = dict(file.lower_bounds or {}), dict(file.upper_bounds or {})
    assert lower.keys() == upper.keys()
    return {table.schema().find_column_name(id): bound for id, bound in lower.items()}


@pytest.mark.parametrize(
    ("properties", "transform", "length"),
    [
        ({DEFAULT: "counts"}, IdentityTransform(), 16),
        ({DEFAULT: "none"}, TruncateTransform(2), 16),
        ({LIMIT: "1"}, IdentityTransform(), 16),
        ({DEFAULT: "truncate(4)"}, IdentityTransform(), 4),
        ({DEFAULT: "counts"}, BucketTransform(4), None),
        ({DEFAULT: "counts", f"{COLUMN}name": "none"}, IdentityTransform(), None),
    ],
    ids=["counts", "none_and_truncated", "past_the_limit", "shorter_default", "bucketed", "turned_off"],
)
def test_a_sort_column_has_bounds_if_its_order_is_kept(lake, server, properties, transform, length):
    bounds = lower_bounds(lake, server, FLAT, properties, sorted_by=("name", transform))

    assert bounds.get("name") == (length and LONG_TEXT[:length].encode())
    assert ("n" in bounds) == (length == 4)


def test_a_wide_struct_takes_no_bounds_from_the_columns_after_it(lake, server):
    row = {"wide": {f"f{index}": index for index in range(110)}, "id": 1}

    assert set(lower_bounds(lake, server, row, {})) == {"id", *(f"wide.f{index}" for index in range(99))}


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (1, {"id"}),
        (2, {"id", "a.x"}),
        (4, {"id", "a.x", "a.inner.y"}),
        (5, {"id", "a.x", "a.inner.y", "b.z"}),
    ],
)
def test_each_struct_gives_its_own_fields_before_those_below_it(lake, server, limit, expected):
    """The list's element takes the fourth place, though it gets no bounds."""
    row = {"a": {"inner": {"y": 1}, "x": 2}, "tags": [3], "b": {"z": 4}, "id": 5}

    assert set(lower_bounds(lake, server, row, {LIMIT: str(limit)})) == expected


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({DEFAULT: "everything", LIMIT: "1"}, set(FLAT)),
        ({DEFAULT: "truncate(0)"}, set(FLAT)),
        ({LIMIT: "-1"}, set(FLAT)),
        ({f"{COLUMN}name": "truncate"}, set(FLAT)),
        ({DEFAULT: "counts", f"{COLUMN}name": "", f"{COLUMN}id": "FULL"}, {"id"}),
    ],
    ids=["default", "zero_length", "negative_limit", "column", "column_under_counts"],
)
def test_an_invalid_mode_falls_back_to_the_default(lake, server, properties, expected):
    assert set(lower_bounds(lake, server, FLAT, properties)) == expected
