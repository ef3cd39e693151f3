"""However a client asks for read-only, every change gets 25006, and reading goes on."""

from contextlib import closing

import psycopg
import pytest

from harness.calls import CACHE_TABLES, ICEBERG_VIEWS
from harness.outcomes import outcome_of
from harness.tables import CONTROL, neglected, snapshot_ids, state_of
from statements.dialects import DDL, maintenance

INSERT = f"INSERT INTO {CONTROL} VALUES (100, 'new')"
SOME_CHANGES = [f"VACUUM {CONTROL}", f"SELECT * FROM {CACHE_TABLES}()", INSERT, f"DROP TABLE {CONTROL}"]
OF_THE_SERVER = [
    f"CALL {CACHE_TABLES}()",
    f"CALL {ICEBERG_VIEWS}()",
    "CALL system.set_optimization(true)",
    "CALL system.set_policy(enabled => false)",
    "CALL system.reset_policy()",
    "CALL system.run_policies()",
    "CALL system.create_resource_group('bulk', 1, 64)",
    "ALTER SYSTEM SET swap.max_disk_mb = 7",
    "CREATE USER eve PASSWORD 'secret'",
    "ALTER USER eve ADMIN",
    "DROP USER eve",
]
READS = [
    f"SELECT * FROM {CONTROL}",
    f"CALL system.ancestors_of('{CONTROL}')",
    f"EXPLAIN VACUUM {CONTROL}",
    f"EXPLAIN CALL {CACHE_TABLES}()",
    "SET statement_timeout = '1min'",
]
# A way is the statements to send, or a connection's start-up option.
WAYS = [
    "BEGIN READ ONLY",
    "START TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY",
    "BEGIN; SET TRANSACTION READ ONLY",
    "BEGIN; SET transaction_read_only = on",
    "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
    "SET default_transaction_read_only = on",
    "SET default_transaction_read_only TO true; BEGIN; COMMIT; BEGIN",
    "-c default_transaction_read_only=on",
    "-c transaction_read_only=on",
]


@pytest.fixture
def table(lake):
    return neglected(lake)


def outcomes(server, way, statements, prepare=False):
    """Each statement has a connection of its own, since an error may end a transaction."""
    options, opening = (way, []) if way.startswith("-c") else ("", way.split("; "))

    def outcome(statement):
        try:
            with closing(server.connect(options=options)) as connection:
                return outcome_of(connection, *opening) or outcome_of(connection, statement, prepare=prepare)
        except psycopg.OperationalError as error:
            return str(error)

    return {statement: outcome(statement) for statement in statements}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_ask_refuses_changes_and_allows_reading(lake, server, table, way):
    before = state_of(lake)

    assert outcomes(server, way, SOME_CHANGES) == dict.fromkeys(SOME_CHANGES, "25006")
    assert outcomes(server, way, READS) == dict.fromkeys(READS)
    assert state_of(lake) == before


@pytest.mark.parametrize("prepare", [False, True], ids=["simple", "prepared"])
def test_every_kind_of_change_is_refused(lake, server, table, prepare):
    before, changes = state_of(lake), [*maintenance(snapshot_ids(table)[0]), *OF_THE_SERVER, *DDL]

    assert outcomes(server, "BEGIN READ ONLY", changes, prepare) == dict.fromkeys(changes, "25006")
    assert state_of(lake) == before


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("BEGIN READ ONLY", "ROLLBACK"),
        ("BEGIN; SET TRANSACTION READ ONLY", "COMMIT"),
        ("SET default_transaction_read_only = on", "RESET default_transaction_read_only"),
        ("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY", "BEGIN READ WRITE"),
    ],
)
def test_read_only_is_shown_and_lasts_as_long_as_in_postgresql(server, table, start, end):
    with server.connect() as connection:
        assert outcome_of(connection, start) is None
        assert connection.execute("SHOW transaction_read_only").fetchall() == [("on",)]

        connection.execute(end)

        assert connection.execute("SHOW transaction_read_only").fetchall() == [("off",)]
        assert outcome_of(connection, INSERT) is None


def test_a_change_that_was_prepared_earlier_is_refused_too(server, table):
    with closing(server.connect()) as connection:
        connection.execute(INSERT, prepare=True)
        before = snapshot_ids(table)
        connection.execute("BEGIN READ ONLY")

        assert outcome_of(connection, INSERT, prepare=True) == "25006"
        assert snapshot_ids(table) == before
