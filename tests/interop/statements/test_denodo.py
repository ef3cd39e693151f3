"""Denodo's procedures for one table."""

from datetime import UTC, datetime

import pytest

from harness.calls import ago
from harness.lake import data_files, files_on_disk, local_path, manifests, reachable_files, rows
from harness.results import error_of
from harness.server import run
from harness.tables import CONTROL, fragmented, ndv, neglected, orphan, snapshot_ids, with_history
from statements.dialects import VIEW

SUCCESS = [{"success": True, "error_description": None}]
REMOVE_SNAPSHOTS = "REMOVE_ICEBERG_VIEW_SNAPSHOTS"
REMOVE_ORPHANS = "REMOVE_ICEBERG_VIEW_ORPHAN_FILES"
COMPUTE_STATS = "COMPUTE_SOURCE_TABLE_STATS"
ROLLBACK = "ROLLBACK_ICEBERG_VIEW_TO_SNAPSHOT"


def test_snapshots_go_by_default_by_id_by_date_and_by_count(lake, server):
    table = with_history(lake, days=[6, 4, 3.5, 3, 2, 1.5])
    _, second, third, *rest = snapshot_ids(table)

    for arguments, kept in [
        ("", [second, third, *rest]),
        (f", snapshot_ids => array({third})", [second, *rest]),
        (f", '{ago(days=3.2):%d-%m-%Y %H:%M:%S}'", rest),
        (", now(), 2", rest[1:]),
    ]:
        assert server.sql(f"CALL {REMOVE_SNAPSHOTS}({VIEW}{arguments})") == SUCCESS
        assert snapshot_ids(table) == kept, arguments

    assert files_on_disk(table.location()) == reachable_files(table)


def test_by_default_a_snapshot_stays_24_hours_after_it_stopped_being_current(lake, server):
    table = with_history(lake, days=[20, 10, 0.9])
    before = snapshot_ids(table)

    assert server.sql(f"CALL {REMOVE_SNAPSHOTS}({VIEW})") == SUCCESS

    assert snapshot_ids(table) == before[1:]
    assert any("24 hours" in notice for notice in server.notices), server.notices


def test_orphans_go_after_3_days_and_where_supplies_the_arguments(lake, server):
    table = fragmented(lake, files=1)
    old, young = orphan(table, "data/old", ago(days=4)), orphan(table, "data/young", ago(days=2))
    where = "database_name = 'lake.sales' AND view_name = 'vdb_cache_orders'"

    assert server.sql(f"SELECT * FROM {REMOVE_ORPHANS}() WHERE {where}") == SUCCESS

    assert (old.exists(), young.exists()) == (False, True)


def test_statistics_are_computed_for_every_column(lake, server):
    table = fragmented(lake)
    assert server.sql(f"CALL {COMPUTE_STATS}({VIEW})") == SUCCESS
    assert ndv(table) == {"id": 20, "note": 20}


def test_a_rollback_goes_to_an_instant_or_to_a_snapshot_and_reports_where_it_went(lake, server):
    table = with_history(lake, days=[30, 20, 10])
    first, second, _ = snapshot_ids(table)

    for argument, target in [(f"rollback_to_instant => '{ago(days=15):%d-%m-%Y}'", second), (first, first)]:
        (row,) = server.sql(f"CALL {ROLLBACK}({VIEW}, {argument})")

        snapshot = table.refresh().current_snapshot()
        committed_at = datetime.fromtimestamp(snapshot.timestamp_ms / 1000, UTC)
        assert list(row) == ["snapshot_id", "committed_at", "error", "status"]
        assert (row["snapshot_id"], row["committed_at"], row["error"]) == (target, committed_at, False)
        assert snapshot.snapshot_id == target
    assert (len(rows(table)), len(snapshot_ids(table))) == (10, 3)


def test_a_failure_of_the_work_is_a_row_with_the_cause_and_run_exits_1(lake, server):
    table = neglected(lake)
    manifest = local_path(manifests(table)[0].manifest_path)
    files = data_files(table) | {orphan(table)}
    manifest.write_text("not Avro")

    for procedure in (REMOVE_ORPHANS, COMPUTE_STATS):
        (row,) = server.sql(f"CALL {procedure}({VIEW})")
        assert row["success"] is False and manifest.name in row["error_description"], row

    assert run(lake.data_dir, "-c", f"CALL {REMOVE_ORPHANS}({VIEW})").returncode == 1
    assert error_of(server, "SET icewright.fail_on_error = on", f"CALL {COMPUTE_STATS}({VIEW})")
    assert files <= files_on_disk(table.location())


@pytest.mark.parametrize(
    ("call", "sqlstate", "named"),
    [
        (f"{REMOVE_SNAPSHOTS}('sales', 'missing')", "42P01", "missing"),
        (f"{REMOVE_SNAPSHOTS}('sales')", "22023", "view_name"),
        (f"{REMOVE_SNAPSHOTS}({VIEW}, '01-20-2025')", "22007", "older_than"),
        (f"{REMOVE_SNAPSHOTS}({VIEW}, retain_last => 0)", "22023", "retain_last"),
        (f"{REMOVE_ORPHANS}({VIEW}, now() + interval '1 day')", "22023", "future"),
        (f"{COMPUTE_STATS}('{CONTROL}', '*')", "42P01", "sales"),
        (f"{ROLLBACK}({VIEW}, rollback_to_instant => '01-01-2001')", "22023", "2001"),
        (f"{ROLLBACK}({VIEW})", "22023", "snapshot_id"),
        (f"{ROLLBACK}({VIEW}, 1, now())", "22023", "rollback_to_instant"),
    ],
)
def test_a_wrong_argument_is_an_error_that_names_it(idle_server, call, sqlstate, named):
    error = error_of(idle_server, f"CALL {call}")
    assert (error.sqlstate, named in str(error)) == (sqlstate, True), error
