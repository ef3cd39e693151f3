"""pgjdbc's `DatabaseMetaData`, from which a SQL editor or a BI tool draws its tree."""

import pytest

from clients.drivers import jdbc_rows
from clients.samples import SAMPLES
from clients.twins import TABLES
from harness.calls import CACHE_TABLES


@pytest.fixture(scope="module")
def metadata(icewright, jdbc):
    with jdbc.connection(icewright.port) as connection:
        yield connection.getMetaData()


@pytest.fixture(scope="module")
def of_postgresql(twin, jdbc):
    with jdbc.connection(twin.port) as connection:
        yield connection.getMetaData()


def test_catalogs_and_schemas_are_listed(metadata):
    assert jdbc_rows(metadata.getCatalogs()) == [("lake",)]
    assert {("sales",), ("vacant",), ("system",)} <= set(jdbc_rows(metadata.getSchemas(), "TABLE_SCHEM"))
    assert jdbc_rows(metadata.getSchemas("lake", "sa%")) == [("sales", "lake"), ("samples", "lake")]


def test_the_lakes_tables_are_those_of_the_type_table(metadata, jdbc):
    types = jdbc.gateway.new_array(jdbc.java.lang.String, 1)
    types[0] = "TABLE"
    tables = jdbc_rows(metadata.getTables(None, None, "%", types), "TABLE_SCHEM", "TABLE_NAME")
    assert [table for table in tables if table[0] != "system"] == sorted(TABLES)


@pytest.mark.parametrize(
    ("method", "arguments", "count"),
    [
        ("getTables", ("lake", "sales", "%", None), 2),
        ("getTables", (None, None, "ord_rs", None), 1),
        ("getColumns", ("lake", "sales", "%", "%"), 5),
        ("getColumns", (None, None, "orders", "%o%"), 2),
        ("getColumns", (None, "samples", None, None), sum(len(columns) + 1 for columns in SAMPLES.values())),
        ("getPrimaryKeys", (None, "sales", "orders"), 0),
        ("getImportedKeys", (None, "sales", "orders"), 0),
        ("getExportedKeys", (None, "sales", "orders"), 0),
        ("getIndexInfo", (None, "sales", "orders", False, True), 0),
        ("getBestRowIdentifier", (None, "sales", "orders", 0, True), 0),
    ],
)
def test_tables_columns_and_keys_are_described_as_in_postgresql(
    metadata, of_postgresql, method, arguments, count
):
    described = jdbc_rows(getattr(metadata, method)(*arguments))
    assert described == jdbc_rows(getattr(of_postgresql, method)(*arguments))
    assert len(described) == count


def test_each_type_of_a_column_is_among_the_types(metadata):
    used = set(jdbc_rows(metadata.getColumns(None, "samples", "%", "%"), "TYPE_NAME", "DATA_TYPE"))
    assert set() < used <= set(jdbc_rows(metadata.getTypeInfo(), "TYPE_NAME", "DATA_TYPE"))


def test_a_sql_editor_gets_keywords_and_limits(metadata):
    assert "explain" in metadata.getSQLKeywords().split(",")
    assert metadata.getMaxColumnNameLength() >= 63
    assert metadata.supportsTransactionIsolationLevel(metadata.getDefaultTransactionIsolation())


def test_procedures_are_listed_as_procedures_and_not_as_functions(metadata):
    listed = jdbc_rows(metadata.getProcedures(None, None, "%"), "PROCEDURE_SCHEM", "PROCEDURE_NAME")
    assert {("system", "rewrite_data_files"), ("public", CACHE_TABLES.lower())} <= set(listed)
    assert jdbc_rows(metadata.getFunctions(None, "system", "%")) == []


@pytest.mark.parametrize("method", ["getProcedureColumns", "getFunctionColumns"])
def test_a_procedures_arguments_and_results_are_described(metadata, method):
    columns = getattr(metadata, method)(None, "system", "rollback_to_snapshot", "%")
    described = [row for row in jdbc_rows(columns, "COLUMN_NAME", "TYPE_NAME") if row[0] != "returnValue"]
    assert described == [
        ("table", "text"),
        ("snapshot_id", "int8"),
        ("previous_snapshot_id", "int8"),
        ("current_snapshot_id", "int8"),
    ]
