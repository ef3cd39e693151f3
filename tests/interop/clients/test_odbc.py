"""psqlODBC, through which Excel, Power BI and Tableau may connect."""

from datetime import datetime
from decimal import Decimal

import pytest

from clients.drivers import odbc_connection
from clients.twins import ORDER_COUNT, TABLES
from harness.calls import CACHE_TABLES
from harness.lake import data_files
from harness.tables import fragmented


@pytest.fixture
def cursor(icewright):
    with odbc_connection(icewright.port) as connection:
        yield connection.cursor()


def test_sqltables_lists_tables_schemas_and_the_catalog(cursor):
    tables = [(row.table_schem, row.table_name) for row in cursor.tables(tableType="TABLE")]
    assert [table for table in tables if table[0] != "system"] == sorted(TABLES)
    assert "vacant" in [row.table_schem for row in cursor.tables(catalog="", schema="%", table="")]
    assert [row.table_cat for row in cursor.tables(catalog="%", schema="", table="")] == ["lake"]


@pytest.mark.parametrize("schema", ["sales", "samples"])
def test_sqlcolumns_describes_columns_as_in_postgresql(icewright, twin, schema):
    def describe(server):
        with odbc_connection(server.port) as connection:
            # After ODBC's own 18 columns come the driver's, which hold oids.
            return [row[:18] for row in connection.cursor().columns(schema=schema)]

    assert describe(icewright) == describe(twin) != []


def test_a_table_has_no_keys_and_no_indexes(cursor):
    assert cursor.primaryKeys("orders", schema="sales").fetchall() == []
    assert cursor.foreignKeys(foreignTable="orders", foreignSchema="sales").fetchall() == []
    assert cursor.statistics("orders", schema="sales").fetchall() == []


def test_sqlprocedures_lists_the_procedures_and_their_arguments(cursor):
    assert "rewrite_data_files" in [row.procedure_name for row in cursor.procedures(schema="system")]
    columns = cursor.procedureColumns("rollback_to_snapshot", schema="system").fetchall()
    assert [(row.column_name, row.type_name) for row in columns[:2]] == [
        ("table", "text"),
        ("snapshot_id", "int8"),
    ]


@pytest.mark.parametrize(
    "attributes",
    [{}, {"UseServerSidePrepare": 0}, {"UseDeclareFetch": 1, "Fetch": 3}],
    ids=["prepared", "inlined", "cursor"],
)
@pytest.mark.parametrize("autocommit", [False, True], ids=["transaction", "autocommit"])
def test_a_query_with_parameters_returns_all_of_its_rows(icewright, attributes, autocommit):
    query = (
        "SELECT id FROM sales.orders"
        " WHERE id < ? AND customer <> ? AND placed_at > ? AND amount > ? ORDER BY id"
    )
    with odbc_connection(icewright.port, **attributes) as connection:
        connection.autocommit = autocommit
        for least in (0, 3):
            found = connection.execute(query, 99, "it's \\", datetime(2025, 3, 1), Decimal(f"{least}.50"))
            assert [row.id for row in found] == [*range(least + 1, ORDER_COUNT)]
        connection.commit()


def test_an_error_in_a_transaction_has_its_sqlstate_and_the_connection_goes_on(cursor):
    cursor.execute("SELECT 1")
    with pytest.raises(Exception, match=r"\[42P01\]"):
        cursor.execute("SELECT * FROM sales.missing")
    assert cursor.execute("SELECT count(*) FROM sales.orders").fetchval() == ORDER_COUNT


@pytest.mark.parametrize("attributes", [{}, {"UseDeclareFetch": 1}], ids=["plain", "cursor"])
def test_odbcs_call_escape_runs_a_procedure(lake, server, attributes):
    table = fragmented(lake)
    with odbc_connection(server.port, **attributes) as connection:
        result = connection.execute(
            f"{{call {CACHE_TABLES}(?, ?, ?)}}", None, "embedded_mpp", False
        ).fetchall()
    assert [(row.table, row.status) for row in result] == [("vdb_cache_orders", 0)]
    assert len(data_files(table)) == 1
