"""psycopg's cursors, pipelines and transactions, and `information_schema` through it."""

import psycopg
import pytest
from psycopg.types import TypeInfo

from clients.drivers import psycopg_connection
from clients.twins import ORDER_COUNT

IDS_FROM = "SELECT id FROM sales.orders WHERE id >= %s ORDER BY id"


@pytest.fixture
def connection(icewright):
    with psycopg_connection(icewright.port) as connection:
        yield connection


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_a_named_cursor_is_fetched_in_parts(connection, binary):
    with connection.cursor("orders", binary=binary) as cursor:
        cursor.execute(IDS_FROM, [4])
        assert [column.name for column in cursor.description] == ["id"]
        assert cursor.fetchmany(2) == [(4,), (5,)]
        assert cursor.fetchall() == [(id,) for id in range(6, ORDER_COUNT)]
        assert cursor.fetchone() is None


def test_a_prepared_statement_runs_again_with_other_values_and_after_a_rollback(connection):
    query = "SELECT count(*) FROM sales.orders WHERE id = ANY(%s)"
    for ids in ([1], [1, 2, 99]):
        for _ in range(2):
            assert connection.execute(query, [ids], prepare=True).fetchone() == (len(set(ids) - {99}),)
        connection.rollback()


def test_discard_all_leaves_a_pools_next_client_nothing(connection):
    connection.autocommit = True
    connection.execute("SET statement_timeout = '1h'; DECLARE held CURSOR WITH HOLD FOR SELECT 1")
    connection.pgconn.prepare(b"prepared", b"SELECT 1")

    connection.execute("DISCARD ALL")

    assert connection.execute("SHOW statement_timeout").fetchone() == ("0",)
    assert b"does not exist" in connection.pgconn.exec_prepared(b"prepared", []).error_message
    with pytest.raises(psycopg.errors.InvalidCursorName):
        connection.execute("FETCH held")


def test_a_pipeline_keeps_its_order_and_ends_at_an_error(connection):
    with connection.pipeline():
        cursors = [connection.execute(IDS_FROM, [least]) for least in (9, 8)]
    assert [cursor.fetchall() for cursor in cursors] == [[(9,)], [(8,), (9,)]]

    with pytest.raises(psycopg.errors.UndefinedTable), connection.pipeline():
        connection.execute("SELECT * FROM sales.missing")
        connection.execute(IDS_FROM, [0])
    connection.rollback()
    assert connection.execute(IDS_FROM, [9]).fetchall() == [(9,)]


def test_an_error_in_a_nested_transaction_leaves_the_outer_one_usable(connection):
    with connection.transaction():
        with pytest.raises(psycopg.errors.UndefinedTable), connection.transaction():
            connection.execute("SELECT * FROM sales.missing")
        assert connection.execute(IDS_FROM, [9]).fetchall() == [(9,)]


def test_a_type_is_looked_up_by_its_name(connection):
    uuid = TypeInfo.fetch(connection, "uuid")
    assert (uuid.oid, uuid.array_oid, uuid.regtype) == (2950, 2951, "uuid")
    assert TypeInfo.fetch(connection, "hstore") is None


@pytest.mark.parametrize(
    ("view", "columns", "schema"),
    [
        ("schemata", "catalog_name, schema_name", "schema_name"),
        ("tables", "table_catalog, table_schema, table_name, table_type", "table_schema"),
        (
            "columns",
            "table_catalog, table_schema, table_name, ordinal_position, column_name, column_default,"
            " is_nullable, data_type, udt_name, character_maximum_length, numeric_precision, numeric_scale",
            "table_schema",
        ),
    ],
    ids=["schemata", "tables", "columns"],
)
def test_information_schema_agrees_with_postgresqls(icewright, twin, view, columns, schema):
    def read(server):
        ours = f"{schema} IN ('sales', 'samples', 'vacant')"
        with psycopg_connection(server.port) as connection:
            return sorted(connection.execute(f"SELECT {columns} FROM information_schema.{view} WHERE {ours}"))

    assert read(icewright) == read(twin) != []


def test_information_schema_has_the_procedures_and_no_keys(connection):
    routines = connection.execute("SELECT routine_schema, routine_name FROM information_schema.routines")
    assert ("system", "expire_snapshots") in routines.fetchall()
    for view in ("table_constraints", "key_column_usage", "views"):
        query = f"SELECT table_name FROM information_schema.{view} WHERE table_schema = 'samples'"
        assert connection.execute(query).fetchall() == []
