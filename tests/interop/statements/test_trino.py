"""Trino's `ALTER TABLE … EXECUTE` and `ANALYZE`."""

import pyarrow.parquet as pq
import pytest
from pyiceberg.transforms import IdentityTransform

from harness.calls import ago
from harness.delete_files import commit_deletes, position_deletes
from harness.lake import data_files, files_on_disk, live_files, manifests, reachable_files, rows
from harness.results import error_of
from harness.tables import (
    CONTROL,
    NOTES,
    fragmented,
    ndv,
    notes,
    orphan,
    snapshot_ids,
    week_of_orders,
    with_history,
)
from statements.dialects import EXECUTE, metrics


def optimized(rewritten, added, deletes=0):
    return {
        "rewritten_data_files_count": rewritten,
        "removed_delete_files_count": deletes,
        "added_data_files_count": added,
    }


def test_optimize_merges_small_files_and_returns_trinos_metrics(lake, server):
    table = fragmented(lake, files=3)
    before = rows(table)

    with server.connect() as connection:
        cursor = connection.execute(f"ALTER TABLE lake.{CONTROL} EXECUTE optimize")
        columns = [(column.name, column.type_display) for column in cursor.description]
        assert columns == [("metric_name", "text"), ("metric_value", "int8")]
        assert dict(cursor.fetchall()) == optimized(3, 1)

    assert (len(data_files(table)), rows(table)) == (1, before)


def test_optimize_leaves_a_file_over_the_threshold_unless_it_has_deletes(lake, server):
    table = fragmented(lake)
    table.append(notes(range(100, 20_000)))
    large = max(live_files(table), key=lambda file: file.file_size_in_bytes)
    statement = f"{EXECUTE} optimize(file_size_threshold => '10kB')"

    assert metrics(server, statement) == optimized(2, 1)
    assert large in live_files(table)

    commit_deletes(table, [position_deletes(table, large, [0])])
    before = rows(table)
    assert metrics(server, statement)["removed_delete_files_count"] == 1
    assert large not in live_files(table)
    assert rows(table) == before


def test_optimize_where_takes_only_the_matching_partitions(lake, server):
    table = week_of_orders(lake)
    before, files = rows(table), data_files(table)
    where = "placed_at >= TIMESTAMP '2025-03-04 00:00:00' AND placed_at < TIMESTAMP '2025-03-06 00:00:00'"

    assert metrics(server, f"{EXECUTE} optimize WHERE {where}") == optimized(4, 2)

    days = {path.parent.name for path in files - data_files(table)}
    assert days == {"placed_at_day=2025-03-04", "placed_at_day=2025-03-05"}
    assert rows(table) == before


def test_optimize_writes_in_the_tables_sort_order(lake, server):
    table = lake.create(CONTROL, NOTES)
    table.append(notes([1, 5, 3]))
    table.append(notes([4, 2, 6]))
    table.update_sort_order().desc("id", IdentityTransform()).commit()

    server.sql(f"{EXECUTE} optimize")

    (path,) = data_files(table)
    assert pq.ParquetFile(path).read()["id"].to_pylist() == [6, 5, 4, 3, 2, 1]
    assert [file.sort_order_id for file in live_files(table)] == [table.sort_order().order_id]


def test_optimize_manifests_merges_them_and_touches_no_data_file(lake, server):
    table = fragmented(lake, files=3)
    files = data_files(table)

    result = metrics(server, f"{EXECUTE} optimize_manifests")

    assert result == {
        "rewritten_manifests_count": 3,
        "added_manifests_count": 1,
        "kept_manifests_count": 0,
        "processed_manifest_entries_count": 3,
    }
    assert (len(manifests(table)), data_files(table)) == (1, files)


def test_expire_snapshots_keeps_7_days_unless_told_and_the_count_wins(lake, server):
    table = with_history(lake, days=[8, 6, 4, 3, 2, 1])
    history = snapshot_ids(table)

    for arguments, expired in [
        ("", 1),
        ("(retention_threshold => '4.5d')", 2),
        ("(retention_threshold => '30m', retain_last => 3)", 3),
        ("(retention_threshold => '0s')", 5),
    ]:
        count = len(snapshot_ids(table))
        result = metrics(server, f"{EXECUTE} expire_snapshots{arguments}")
        assert snapshot_ids(table) == history[expired:], arguments
        gone = count - len(history[expired:])
        assert result["expired_snapshots_count"] == result["deleted_manifest_lists_count"] == gone

    assert files_on_disk(table.location()) == reachable_files(table)


def test_remove_orphan_files_keeps_7_days_unless_told_and_counts_what_went(lake, server):
    table = fragmented(lake, files=1)
    old, young = orphan(table, "data/old", ago(days=8)), orphan(table, "data/young", ago(days=6))
    listed, size = len(files_on_disk(table.location())), old.stat().st_size

    result = metrics(server, f"{EXECUTE} remove_orphan_files")

    assert result == {"scanned_files_count": listed, "deleted_files_count": 1, "deleted_bytes": size}
    assert (old.exists(), young.exists()) == (False, True)
    server.sql(f"{EXECUTE} remove_orphan_files(retention_threshold => '5d')")
    assert files_on_disk(table.location()) == reachable_files(table)


def test_analyze_writes_statistics_and_drop_extended_stats_removes_them(lake, server):
    table = fragmented(lake)

    assert metrics(server, f"ANALYZE {CONTROL} WITH (columns = ARRAY['note'])") == {
        "analyzed_columns_count": 1
    }
    assert ndv(table) == {"note": 20}
    assert metrics(server, f"ANALYZE {CONTROL}") == {"analyzed_columns_count": 2}
    assert ndv(table) == {"id": 20, "note": 20}

    assert metrics(server, f"{EXECUTE} drop_extended_stats") == {"removed_statistics_count": 1}
    assert table.refresh().metadata.statistics == []


def test_rollback_to_snapshot_makes_an_ancestor_current(lake, server):
    table = fragmented(lake)
    first = snapshot_ids(table)[0]

    assert metrics(server, f"{EXECUTE} rollback_to_snapshot({first})") == {"current_snapshot_id": first}

    assert rows(table) == rows(table, snapshot_id=first)


def test_use_picks_the_schema_of_a_bare_name(lake, server):
    chosen, other = fragmented(lake, "web.clicks"), fragmented(lake, "sales.clicks")

    server.sql("USE lake.web", 'ALTER TABLE "clicks" EXECUTE optimize')

    assert (len(data_files(chosen)), len(data_files(other))) == (1, 2)


@pytest.mark.parametrize(
    ("statement", "sqlstate", "named"),
    [
        (f"{EXECUTE} optimise", "42883", "optimise"),
        (f"{EXECUTE} optimize(threshold => '1MB')", "42883", "threshold"),
        (f"{EXECUTE} optimize(file_size_threshold => 'large')", "22023", "file_size_threshold"),
        (f"{EXECUTE} optimize(file_size_threshold => '-1MB')", "22023", "file_size_threshold"),
        (f"{EXECUTE} optimize WHERE colour = 'red'", "42703", "colour"),
        (f"{EXECUTE} expire_snapshots(retention_threshold => '7')", "22023", "retention_threshold"),
        (f"{EXECUTE} expire_snapshots(retention_threshold => '-7d')", "22023", "retention_threshold"),
        (f"{EXECUTE} expire_snapshots(retain_last => 0)", "22023", "retain_last"),
        (f"{EXECUTE} expire_snapshots WHERE id < 5", "42883", "where"),
        (f"{EXECUTE} remove_orphan_files WHERE id < 5", "42883", "where"),
        (f"ANALYZE {CONTROL} WITH (columns = ARRAY['colour'])", "22023", "colour"),
        ("ALTER TABLE sales.missing EXECUTE optimize", "42P01", "missing"),
    ],
)
def test_a_wrong_statement_names_the_mistake_and_changes_nothing(idle_server, statement, sqlstate, named):
    error = error_of(idle_server, statement)
    assert (error.sqlstate, named in str(error)) == (sqlstate, True), error
