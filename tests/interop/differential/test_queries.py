"""Metadata tables and the past have Spark's columns, types and rows."""

import psycopg
import pytest
from pyspark.errors import PySparkException

from differential.answers import typed
from differential.rows import days_ago

METADATA_TABLES = [
    "snapshots",
    "history",
    "refs",
    "manifests",
    "partitions",
    "files",
    "data_files",
    "delete_files",
]


def same_rows(twins, query):
    theirs, ours = twins.in_spark(query), twins.in_icewright(query)
    assert ours.columns == theirs.columns
    rows = [typed(row, theirs.spark_schema) for row in ours.rows]
    assert sorted(rows, key=repr) == sorted(theirs.rows, key=repr)
    return rows


@pytest.fixture(scope="module")
def typed_partitions(catalog, twins_of):
    """Every transform and most types, with nulls, a NaN and nested columns."""
    table = catalog.create(
        """id int, v string, n bigint, m decimal(9, 2), x double, flag boolean, b binary, d date,
        ts timestamp, ntz timestamp_ntz,
        point struct<y: int, label: string>, tags array<string>, counts map<string, int>""",
        name="typed_partitions",
        partitioned_by="bucket(4, id), truncate(2, v), m, x, flag, b, d, ts, ntz, "
        "year(d), month(ntz), hour(ts)",
    )
    table.insert(
        """(1, 'éèa', -7, -0.05, 1.5, true, X'FF00', DATE '1969-12-31',
            TIMESTAMP '1969-12-31 23:59:59.999999', TIMESTAMP_NTZ '2024-02-29 12:00:00',
            struct(1, 'one'), array('a'), map('k', 1)),
        (2, 'iceberg', 34, 10.60, double('NaN'), false, X'01', DATE '2024-02-29',
            TIMESTAMP '2024-02-29 12:00:00', TIMESTAMP_NTZ '1969-12-31 23:59:59.5',
            struct(2, 'two'), array(), map())""",
        f"(3{', NULL' * 12})",
    )
    return twins_of(table)


@pytest.mark.parametrize(
    ("table", "metadata"),
    [("aged", name) for name in METADATA_TABLES]
    + [
        (table, name)
        for table in ("evolved", "vectors", "upserted", "typed_partitions", "empty")
        for name in ("manifests", "partitions", "files")
    ]
    + [("upserted", "data_files"), ("upserted", "delete_files")],
)
def test_a_metadata_table_is_sparks(request, table, metadata):
    twins = request.getfixturevalue(table)
    twins.restore()

    same_rows(twins, f"SELECT * FROM $t.{metadata}")


def test_history_shows_a_rollback_and_refs_show_their_retention(aged):
    aged.restore()
    aged.table.spark_call("rollback_to_snapshot", f"snapshot_id => {aged.snapshot_ids[2]}")
    aged.table.alter("CREATE BRANCH kept RETAIN 7 DAYS WITH SNAPSHOT RETENTION 2 SNAPSHOTS 3 DAYS")

    assert len(same_rows(aged, "SELECT * FROM $t.history WHERE NOT is_current_ancestor")) == 4
    assert len(same_rows(aged, "SELECT * FROM $t.refs")) == 4
    assert len(same_rows(aged, f"SELECT * FROM $t TIMESTAMP AS OF {days_ago(2)}")) == 5


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM $t VERSION AS OF {0}",
        "SELECT * FROM $t FOR SYSTEM_VERSION AS OF {3}",
        "SELECT * FROM $t VERSION AS OF 'audit'",
        "SELECT * FROM $t FOR VERSION AS OF 'side'",
        f"SELECT * FROM $t TIMESTAMP AS OF {days_ago(19)}",
        f"SELECT * FROM $t FOR SYSTEM_TIME AS OF {days_ago(11)}",
        "SELECT * FROM $t TIMESTAMP AS OF now() - INTERVAL '2' DAY WHERE p = 'b'",
        "SELECT id FROM $t VERSION AS OF {2} EXCEPT SELECT id FROM $t VERSION AS OF {3}",
        "SELECT * FROM $t.delete_files VERSION AS OF {3}",
        "SELECT * FROM $t.manifests VERSION AS OF 'side'",
        f"SELECT * FROM $t.partitions TIMESTAMP AS OF {days_ago(13)}",
        """SELECT s.operation, h.is_current_ancestor, s.summary['added-records'] AS added
            FROM $t.history h JOIN $t.snapshots s ON h.snapshot_id = s.snapshot_id""",
        "SELECT partition.p AS p, readable_metrics.id.upper_bound AS top FROM $t.files",
    ],
    ids=[
        "old_schema",
        "deletes",
        "tag",
        "branch",
        "time",
        "time_on_main",
        "expression",
        "two_versions",
        "delete_files",
        "manifests",
        "partitions",
        "join",
        "nested_fields",
    ],
)
def test_a_query_of_the_past_or_of_metadata_gives_sparks_rows(aged, query):
    aged.restore()

    assert same_rows(aged, query.format(*aged.snapshot_ids))


@pytest.mark.parametrize(
    "version", ["VERSION AS OF 42", "VERSION AS OF 'missing'", "TIMESTAMP AS OF '2001-01-01'"]
)
def test_a_version_that_is_not_there_is_an_error(aged, version):
    aged.restore()

    with pytest.raises(PySparkException):
        aged.in_spark(f"SELECT * FROM $t {version}")
    with pytest.raises(psycopg.Error, match="42|missing|2001"):
        aged.in_icewright(f"SELECT * FROM $t {version}")
