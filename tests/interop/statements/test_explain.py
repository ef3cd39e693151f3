"""`EXPLAIN` says what a statement of any dialect would do, and does none of it."""

import pytest

from harness.lake import data_files
from harness.results import error_of
from harness.server import run
from harness.tables import CONTROL, snapshot_ids
from statements.dialects import COMPACTIONS, DDL, DIALECTS, EXECUTE, expire, maintenance, remove_orphans

COLUMNS = ["catalog", "schema", "table", "operation", "files", "bytes", "details"]


@pytest.fixture
def table(neglected_lake):
    return neglected_lake[0].load(CONTROL)


def files_by_operation(server, statement):
    return {row["operation"]: row["files"] for row in server.sql(f"EXPLAIN {statement}")}


def test_every_statement_has_a_plan_with_the_same_columns(idle_server, table):
    for statement in maintenance(snapshot_ids(table)[0]):
        plan = idle_server.sql(f"EXPLAIN {statement}")
        assert plan, statement
        for row in plan:
            assert list(row) == COLUMNS, statement
            assert list(row.values())[:3] == ["lake", "sales", "vdb_cache_orders"] and row["details"], (
                statement
            )


@pytest.mark.parametrize("statement", [*COMPACTIONS.values(), f"OPTIMIZE {CONTROL} ZORDER BY (id, note)"])
def test_the_plan_of_a_compaction_counts_its_input(idle_server, table, statement):
    (row,) = idle_server.sql(f"EXPLAIN {statement}")
    size = sum(path.stat().st_size for path in data_files(table))
    assert (row["operation"], row["files"], row["bytes"]) == ("compact", 3, size)


def test_the_plan_obeys_where(idle_server):
    assert files_by_operation(idle_server, f"{EXECUTE} optimize WHERE id >= 10") == {"compact": 2}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_plan_of_a_clean_up_counts_the_files_that_would_go(idle_server, dialect):
    manifest_lists = 2
    assert files_by_operation(idle_server, expire(dialect))["snapshots"] == manifest_lists
    assert files_by_operation(idle_server, remove_orphans(dialect))["orphans"] == 1


@pytest.mark.parametrize("statement", [f"VACUUM {CONTROL}", f"INSERT INTO {CONTROL} VALUES (100, 'new')"])
def test_explain_analyze_of_a_change_is_refused(idle_server, statement):
    assert error_of(idle_server, f"EXPLAIN ANALYZE {statement}").sqlstate == "0A000"


def test_a_dry_run_of_a_script_changes_no_table_and_no_user(idle_server, neglected_lake, table):
    lake, _ = neglected_lake
    statements = [*maintenance(snapshot_ids(table)[0]), *DDL, "CREATE USER ann PASSWORD 'secret'"]

    done = run(lake.data_dir, "--dry-run", "-c", ";\n".join(statements))

    assert done.returncode == 0, done.stderr
    assert lake.catalog.list_namespaces() == [("sales",)]
    assert error_of(idle_server, "DROP USER ann").sqlstate == "42704"
