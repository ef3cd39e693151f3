"""SELECT returns what PyIceberg reads, from tables and from their metadata tables."""

import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from psycopg.rows import dict_row

from harness.calls import sweep
from harness.delete_files import commit_deletes, equality_deletes, position_deletes
from harness.lake import Lake, data_files, live_files, rows
from harness.results import error_of, succeed
from harness.server import Server
from harness.tables import CONTROL, NOTES, fragmented, notes, week_of_orders

VALUES = {
    "flag": (pa.bool_(), True),
    "small": (pa.int32(), -(2**31)),
    "big": (pa.int64(), 2**63 - 1),
    "single": (pa.float32(), 1.5),
    "double": (pa.float64(), -0.1),
    "money": (pa.decimal128(9, 2), Decimal("-12.30")),
    "wide": (pa.decimal128(38, 10), Decimal("1234567890123456789012345678.0123456789")),
    "day": (pa.date32(), date(1969, 12, 31)),
    "clock": (pa.time64("us"), time(23, 59, 59, 999999)),
    "local": (pa.timestamp("us"), datetime(2025, 1, 10, 12, 13, 14, 15)),
    "instant": (pa.timestamp("us", "UTC"), datetime(2025, 1, 10, 12, 13, 14, 15, UTC)),
    "text": (pa.string(), "naïve 'quoted' 冰"),
    "bytes": (pa.binary(), b"\x00\xff"),
    "key": (pa.uuid(), uuid.UUID(int=7)),
    "list": (pa.list_(pa.int64()), [1, None, 3]),
}


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("orders"))
    with Server(lake.data_dir) as server:
        yield week_of_orders(lake, batches=3), server


@pytest.mark.parametrize(
    "where",
    [
        "true",
        "placed_at >= '2025-03-05T06:00:00+00:00' AND placed_at < '2025-03-07T00:00:00+00:00'",
        "id IN (0, 100, 4711)",
        "customer IS NULL OR amount > 70.00",
        "NOT (id < 100 AND amount < 20.00)",
        "customer LIKE 'customer 2%'",
    ],
)
def test_a_filtered_select_returns_pyicebergs_rows(orders, where):
    table, server = orders
    expected = sorted(rows(table, where), key=lambda row: row["id"])
    assert server.sql(f"SELECT * FROM lake.{CONTROL} WHERE {where} ORDER BY id") == expected != []


def test_a_query_may_join_aggregate_and_take_parameters(orders):
    table, server = orders
    query = f"SELECT count(*), sum(a.amount) FROM {CONTROL} a JOIN {CONTROL} b ON a.id = b.id WHERE b.id < %s"
    with server.connect() as connection:
        result = connection.execute(query, [50]).fetchall()
    assert result == [(50, sum(row["amount"] for row in rows(table, "id < 50")))]


@pytest.mark.parametrize("spelling", [CONTROL + ".{}", 'sales."vdb_cache_orders${}"', f"lake.{CONTROL}.{{}}"])
@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("snapshots", ["snapshot_id", "committed_at", "parent_id", "operation", "manifest_list"]),
        ("manifests", ["path", "content", "length", "added_snapshot_id", "added_data_files_count"]),
        ("files", ["file_path", "content", "file_format", "spec_id", "record_count", "file_size_in_bytes"]),
    ],
)
def test_a_metadata_table_agrees_with_pyicebergs(orders, spelling, name, columns):
    table, server = orders
    expected = getattr(table.inspect, name)().select(columns).sort_by(columns[0]).to_pylist()
    for row in expected:
        if "committed_at" in row:
            row["committed_at"] = row["committed_at"].replace(tzinfo=UTC)

    result = server.sql(f"SELECT * FROM {spelling.format(name)} ORDER BY {columns[0]}")

    assert [{column: row[column] for column in columns} for row in result] == expected


@pytest.mark.parametrize(
    ("query", "sqlstate", "named"),
    [
        ("SELECT * FROM sales.missing", "42P01", "missing"),
        (f"SELECT colour FROM {CONTROL}", "42703", "colour"),
        ("SELEKT 1", "42601", "SELEKT"),
    ],
)
def test_a_wrong_query_is_an_error_that_names_the_mistake(orders, query, sqlstate, named):
    error = error_of(orders[1], query)
    assert (error.sqlstate, named in str(error)) == (sqlstate, True), error


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_values_of_each_type_arrive_intact_before_and_after_compaction(lake, server, binary):
    schema = pa.schema({name: type for name, (type, _) in VALUES.items()})
    values, nulls = {name: value for name, (_, value) in VALUES.items()}, dict.fromkeys(VALUES)
    table = lake.create(CONTROL, schema)
    for row in (values | {"key": values["key"].bytes}, nulls):
        table.append(pa.Table.from_pylist([row], schema))

    with server.connect(row_factory=dict_row) as connection:
        query = f"SELECT * FROM {CONTROL} ORDER BY flag NULLS LAST"
        assert connection.execute(query, binary=binary).fetchall() == [values, nulls]
        assert "2 files into 1" in succeed(server, sweep("compact"))
        assert connection.execute(query, binary=binary).fetchall() == [values, nulls]


def test_a_session_sees_tables_rows_and_deletes_as_they_are_committed(lake, server):
    with server.connect() as connection:

        def ids():
            return [id for (id,) in connection.execute(f"SELECT id FROM {CONTROL} ORDER BY id")]

        table = lake.create(CONTROL, NOTES)
        assert ids() == []
        table.append(notes(range(5)))
        assert ids() == [0, 1, 2, 3, 4]
        commit_deletes(table, [position_deletes(table, live_files(table)[0], [1])])
        commit_deletes(table, [equality_deletes(table, pa.table({"id": [3]}))])
        assert ids() == [0, 2, 4]
        assert connection.execute(f"SELECT count(*) FROM {CONTROL}").fetchall() == [(3,)]


def test_a_query_does_not_open_files_that_its_filter_rules_out(lake, server):
    table = fragmented(lake, files=1)
    (ruled_out,) = data_files(table)
    table.append(notes([100]))
    ruled_out.unlink()

    assert server.sql(f"SELECT note FROM {CONTROL} WHERE id >= 100") == [{"note": "note 100"}]
    assert ruled_out.name in str(error_of(server, f"SELECT note FROM {CONTROL}"))
