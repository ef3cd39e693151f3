"""`EXPLAIN CALL` says what would be done, and does none of it."""

import pytest

from harness.calls import SWITCHES, ago, expire, sweep, system
from harness.lake import data_files, files_on_disk
from harness.results import error_of, succeed
from harness.tables import CONTROL, break_metadata, fragmented, neglected, orphan, state_of

COLUMNS = ["catalog", "schema", "table", "operation", "files", "bytes", "details"]


def size_of(paths):
    return sum(path.stat().st_size for path in paths)


def test_the_plan_has_a_row_for_each_table_and_operation_with_files_and_bytes(lake, server):
    table = neglected(lake)
    fragmented(lake, "sales.vdb_cache_other")
    strays = [orphan(table), orphan(table, "data/second")]
    before = state_of(lake)

    result = server.sql(f"EXPLAIN {sweep(compute_stats=True)}")

    assert state_of(lake) == before
    assert list(result[0]) == COLUMNS
    assert len(result) == 2 * len(SWITCHES)
    plan = {row["operation"]: (row["files"], row["bytes"]) for row in result if row["table"] in CONTROL}
    assert list(plan) == list(SWITCHES)
    assert plan["compact"] == (3, size_of(data_files(table)))
    assert plan["orphans"] == (2, size_of(strays))


def test_the_plan_of_expiry_counts_the_files_that_the_call_then_deletes(lake, server):
    table = fragmented(lake, files=3)
    succeed(server, sweep("compact"))
    call, before = expire(ago(seconds=0)), files_on_disk(table.location())

    (plan,) = server.sql(f"EXPLAIN {call}")
    succeed(server, call)

    assert plan["files"] == len(before - files_on_disk(table.location())) > 3


@pytest.mark.parametrize(
    ("call", "operation"),
    [
        (system("rewrite_data_files", CONTROL, options={"min-input-files": 2}), "compact"),
        (system("rewrite_manifests", CONTROL), "manifests"),
        (system("compute_table_stats", CONTROL), "stats"),
        (system("expire_snapshots", CONTROL), "snapshots"),
        (system("remove_orphan_files", CONTROL), "orphans"),
    ],
)
def test_sparks_procedures_are_explained_too(idle_server, call, operation):
    (row,) = idle_server.sql(f"EXPLAIN {call}")
    assert list(row) == COLUMNS
    assert list(row.values())[:4] == ["lake", "sales", "vdb_cache_orders", operation]
    assert row["files"] > 0


def test_explain_checks_the_arguments(idle_server):
    assert error_of(idle_server, f"EXPLAIN {expire(retain_last=0)}").sqlstate == "22023"


def test_explain_reports_a_broken_table_and_still_plans_the_others(lake, server):
    fragmented(lake)
    break_metadata(fragmented(lake, "sales.vdb_cache_broken"))

    plan = {row["table"]: row for row in server.sql(f"EXPLAIN {sweep('compact')}")}

    assert "failed" in plan["vdb_cache_broken"]["details"]
    assert plan["vdb_cache_orders"]["files"] == 2
