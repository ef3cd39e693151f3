"""`SELECT … FROM procedure()`, as JDBC and Denodo spell a call, and the ways tools probe a statement."""

import pytest
from psycopg.pq import ExecStatus

from harness.calls import CACHE_TABLES, sweep
from harness.lake import data_files
from harness.results import error_of, operations_in, statuses, succeed
from harness.tables import CONTROL, break_metadata, fragmented, snapshot_ids, with_history

SELECT = f"SELECT * FROM {CACHE_TABLES}()"
COLUMNS = ["catalog", "schema", "table", "status", "details"]


def test_jdbcs_spelling_runs_the_procedure(lake, server):
    table = fragmented(lake)
    with server.connect() as connection:
        query = f"select * from {CACHE_TABLES}(%s,%s)  as result"
        (row,) = connection.execute(query, ["admin_denodo_mpp", "embedded_mpp"])
    assert row[:4] == ("lake", "sales", "vdb_cache_orders", 0)
    assert len(data_files(table)) == 1


def test_where_supplies_arguments(lake, server):
    table = with_history(lake, days=[30, 20, 10])
    before = snapshot_ids(table)
    arguments = (
        "compact_data_files = false AND OPTIMIZE_MANIFESTS = false AND remove_snapshots_retain_last = 2"
    )

    details = succeed(server, f"{SELECT} WHERE {arguments}")

    assert operations_in(details) == ["snapshots", "orphans"]
    assert snapshot_ids(table) == before[1:]


def test_a_condition_on_status_filters_the_rows_and_not_the_work(lake, server):
    healthy = fragmented(lake)
    break_metadata(fragmented(lake, "sales.vdb_cache_broken"))

    result = server.sql(f"{SELECT} WHERE status <> 0 AND remove_orphan_files = false")

    assert statuses(result) == {"sales.vdb_cache_broken": 1}
    assert len(data_files(healthy)) == 1


def test_columns_can_be_chosen_and_renamed(lake, server):
    fragmented(lake)
    result = server.sql(f'SELECT status AS code, "table" FROM {CACHE_TABLES}()')
    assert result == [{"code": 0, "table": "vdb_cache_orders"}]


@pytest.mark.parametrize(
    "rest",
    [
        "WHERE \"table\" = 'vdb_cache_other'",
        "WHERE schema = 'web' AND compute_stats = true",
        "WHERE status = 0 OR \"table\" = 'vdb_cache_other'",
        "WHERE remove_snapshots = false OR remove_orphan_files = false",
        "WHERE remove_snapshots_retain_last > 5",
        "LIMIT 1",
        "FETCH FIRST 1 ROW ONLY",
        f"AS r JOIN {CONTROL} AS o ON r.status = o.id",
        f", {CONTROL}",
    ],
)
def test_what_looks_like_a_scope_and_is_not_one_is_refused(idle_server, rest):
    assert error_of(idle_server, f"{SELECT} {rest}").sqlstate == "0A000"


def test_a_scope_around_a_subquery_is_refused_too(idle_server):
    assert error_of(idle_server, f"SELECT * FROM ({SELECT}) AS r WHERE r.schema = 'web'").sqlstate == "0A000"


@pytest.mark.parametrize(
    "probe",
    [
        f"{SELECT} LIMIT 0",
        f"{SELECT} WHERE 1=0",
        f"{SELECT} WHERE false",
        f"{SELECT} WHERE compute_stats = true AND 0 = 1",
        f"SELECT * FROM ({SELECT}) AS probe LIMIT 0",
        f"SELECT * FROM ({SELECT}) AS probe WHERE 1=0",
    ],
)
def test_a_probe_gives_the_columns_and_runs_nothing(idle_server, probe):
    with idle_server.connect() as connection:
        cursor = connection.execute(probe)
        assert [column.name for column in cursor.description] == COLUMNS
        assert cursor.fetchall() == []


@pytest.mark.parametrize(
    ("statement", "parameter_types"),
    [
        (sweep(), []),
        (SELECT, []),
        (
            f"CALL {CACHE_TABLES}($1, $2, $3, remove_snapshots_retain_last => $4)",
            ["text", "text", "bool", "int4"],
        ),
        (f"{SELECT} WHERE compute_stats = $1", ["bool"]),
    ],
)
def test_preparing_and_describing_give_the_types_and_run_nothing(idle_server, statement, parameter_types):
    with idle_server.connect() as connection:
        assert connection.pgconn.prepare(b"probe", statement.encode()).status == ExecStatus.COMMAND_OK
        described = connection.pgconn.describe_prepared(b"probe")
        types = [connection.adapters.types[described.param_type(i)].name for i in range(described.nparams)]
    assert [described.fname(i).decode() for i in range(described.nfields)] == COLUMNS
    assert types == parameter_types
