"""Who and what may be changed: login, read-only data sources, and shortcuts."""

import psycopg
import pytest

from harness.calls import ICEBERG_VIEWS, sweep, system
from harness.lake import data_files
from harness.results import error_of
from harness.server import Server
from harness.tables import CONTROL, fragmented, neglected, state_of

SPARK_PROCEDURES = [
    "rewrite_data_files",
    "rewrite_manifests",
    "compute_table_stats",
    "expire_snapshots",
    "remove_orphan_files",
]


def test_login_is_scram(idle_server):
    with idle_server.connect(require_auth="scram-sha-256") as connection:
        assert connection.execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"password": "wrong"}, "password authentication failed"),
        ({"user": "nobody"}, "password authentication failed"),
        ({"dbname": "no_such_catalog"}, "no_such_catalog"),
    ],
)
def test_a_wrong_login_is_refused_with_the_reason(idle_server, wrong, message):
    with pytest.raises(psycopg.OperationalError, match=message):
        idle_server.connect(**wrong)
    assert idle_server.password not in idle_server.log


def test_a_read_only_data_source_allows_queries_and_explain_and_nothing_else(lake, configure):
    neglected(lake)
    before = state_of(lake)
    calls = [sweep(), sweep(procedure=ICEBERG_VIEWS), *(system(name, CONTROL) for name in SPARK_PROCEDURES)]

    with Server(lake.data_dir, configure(read_only=True)) as server:
        for call in calls:
            error = error_of(server, call)
            assert error.sqlstate == "25006" and "read_only" in str(error), call
        assert server.sql(f"SELECT count(*) AS n FROM {CONTROL}") == [{"n": 30}]
        assert [row["files"] for row in server.sql(f"EXPLAIN {sweep('compact')}")] == [3]

    assert state_of(lake) == before


@pytest.mark.parametrize(
    ("keys", "properties"),
    [({"shortcuts": ["sales.*_linked"]}, {}), ({}, {"icewright.shortcut": "true"})],
    ids=["glob", "property"],
)
def test_a_sweep_skips_a_shortcut_and_a_call_that_names_it_is_an_error(lake, configure, keys, properties):
    name = "sales.vdb_cache_linked"
    shortcut, owned = neglected(lake, name, properties), fragmented(lake)
    before = state_of(lake, shortcut)

    with Server(lake.data_dir, configure(**keys)) as server:
        result = {row["table"]: row for row in server.sql(sweep(compute_stats=True))}
        for procedure in SPARK_PROCEDURES:
            assert "shortcut" in str(error_of(server, system(procedure, name)))
        assert server.sql(f"SELECT count(*) AS n FROM {name}") == [{"n": 30}]

    assert result["vdb_cache_linked"]["status"] == 0
    assert result["vdb_cache_linked"]["details"].startswith("skipped: shortcut")
    assert state_of(lake, shortcut) == before
    assert len(data_files(owned)) == 1
