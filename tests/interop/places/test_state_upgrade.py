"""A state database that the last release wrote opens with all that it holds."""

import base64
import re
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from harness.lake import Lake
from harness.outcomes import outcome_of
from harness.server import PASSWORD, Server
from harness.tables import NOTES, break_metadata
from harness.tools import REPOSITORY
from places.stored_logins import StateDatabase
from policies.clock import Clock
from policies.steering import RUN, history

DUMP = (REPOSITORY / "tests/data/state-release-58c49c4.sql").read_text()
WRITTEN = datetime(2025, 6, 1, 12, tzinfo=UTC)
PASSWORDS = {"admin": PASSWORD, "ann": "ann's password", "bob": "contraseña"}
ORDERS, BROKEN, CLICKS = ("sales", "orders"), ("sales", "broken"), ("web", "clicks")
DOTTED, NESTED = ("a", "b.c"), ("x.y", "z")
# Each table's source of its policy, `enabled`, `snapshot_retention_days` and `resource_group`.
POLICIES = {
    ORDERS: ("instance", True, 6, "default"),
    BROKEN: ("instance", True, 6, "default"),
    ("web", "views"): ("schema", True, 5, "bulk"),
    CLICKS: ("table", True, 4, "bulk"),
    DOTTED: ("table", False, 3, "default"),
    NESTED: ("table", True, 2, "default"),
}


def create(lake, schema, table):
    lake.catalog.create_namespace_if_not_exists(schema)
    return lake.catalog.create_table((*schema.split("."), table), NOTES)


def by_table(server, view):
    return {(row["schema"], row["table"]): row for row in server.sql(f"SELECT * FROM system.{view}")}


def in_force(server):
    columns = ["source", "enabled", "snapshot_retention_days", "resource_group"]
    return {name: tuple(map(row.get, columns)) for name, row in by_table(server, "policies").items()}


@pytest.fixture
def lake(tmp_path):
    lake = Lake(tmp_path / "data")
    tables = {name: create(lake, *name) for name in POLICIES}
    break_metadata(tables[BROKEN])
    return lake


@pytest.fixture(params=["sqlite", "postgresql"])
def state(request, lake):
    uri = request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None
    state = StateDatabase(lake.data_dir, uri)
    state.execute(f"{DUMP} DELETE FROM icewright_users WHERE name = 'gone';")
    return state


@pytest.fixture
def start(state, tmp_path):
    """Starts a server two minutes after the dump was written."""
    clock = Clock(tmp_path / "clock")
    clock.advance(minutes=2, seconds=(WRITTEN - clock.now()).total_seconds())
    env = clock.environment | {"ICEWRIGHT_ADMIN_PASSWORD": "comes-too-late"}
    with ExitStack() as servers:
        yield lambda: servers.enter_context(
            Server(state.data_dir, f"policy_seconds = 0\n{state.config}", env)
        )


def test_its_users_log_in_with_their_passwords_and_rights_at_each_start(start):
    for _ in range(2):
        server, outcomes = start(), {}
        for user, password in PASSWORDS.items():
            with server.connect(user=user, password=password) as connection:
                outcomes[user] = outcome_of(connection, "CREATE SCHEMA IF NOT EXISTS sales")
        assert outcomes == {"admin": None, "ann": None, "bob": "42501"}
        with pytest.raises(psycopg.OperationalError, match="password"):
            server.connect(user="bob", password=PASSWORDS["ann"])
        server.stop()


def test_nothing_that_logs_in_is_left_in_it_even_of_a_dropped_user(state, start):
    stored = dict(re.findall(r"icewright_users VALUES\('(\w+)','[^']+','([^']+)'", DUMP))

    def exposed():
        return {user for user, salted in stored.items() if state.holds_a_login(base64.b64decode(salted))}

    assert exposed() >= set(PASSWORDS)
    server = start()
    assert exposed() == set()
    server.stop()
    assert exposed() == set()


def test_its_policies_settings_history_and_schedule_are_kept(start):
    server = start()

    assert in_force(server) == POLICIES
    policies, health = by_table(server, "policies"), by_table(server, "table_health")
    assert {name for name, row in policies.items() if not row["active"]} == {DOTTED}
    rest = ["operations", "merge_frequency", "max_rewrite_mb_per_run", "orphan_retention_days"]
    assert [policies[CLICKS][column] for column in rest] == ["compact,stats", "high", 900, 14]

    assert server.sql("SHOW swap.max_disk_mb") == [{"swap.max_disk_mb": "777"}]
    assert server.sql("SHOW swap.max_open_files") == [{"swap.max_open_files": "33"}]
    (group,) = server.sql("SELECT * FROM system.resource_groups WHERE name = 'bulk'")
    assert (group["threads"], group["memory_mb"]) == (1, 64)

    assert len(history(server)) == DUMP.count("INSERT INTO icewright_history")
    (compaction,) = history(server, "added_data_files > 0")
    assert (compaction["table"], compaction["trigger"], compaction["read_data_files"]) == (
        "orders",
        "policy",
        2,
    )

    for name in (ORDERS, NESTED):
        assert WRITTEN <= health[name]["last_success"] < WRITTEN + timedelta(minutes=1)
        assert policies[name]["next_run"] >= WRITTEN + timedelta(days=1)
    assert (health[BROKEN]["failures_in_a_row"], policies[BROKEN]["failures_in_a_row"]) == (1, 1)
    assert "load failed" in policies[BROKEN]["last_error"]
    assert server.sql(RUN) == [], "nothing is repeated, and the table that failed still waits"


def test_two_tables_that_shared_a_policy_each_keep_it_and_can_then_differ(lake, start):
    twin = ("a.b", "c")
    create(lake, *twin)
    server = start()
    assert in_force(server) == POLICIES | {twin: POLICIES[DOTTED]}

    server.sql("""CALL system.reset_policy('"a.b".c')""")
    server.stop()

    assert in_force(start()) == POLICIES | {twin: POLICIES[ORDERS]}
