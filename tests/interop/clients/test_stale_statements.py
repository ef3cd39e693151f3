"""A prepared statement never returns a changed table's values under the columns that it first described."""

import psycopg
import pyarrow as pa
import pytest
from pyiceberg.types import LongType, StringType

from clients.drivers import jdbc_rows

ROW = {"id": 1, "first": "Ada", "last": "Lovelace"}
PEOPLE = pa.schema({"id": pa.int32(), "first": pa.string(), "last": pa.string()})
EVERYTHING = "SELECT * FROM hr.people"
CHANGES = {
    "moved": lambda update: update.move_before("last", "first"),
    "renamed": lambda update: update.rename_column("first", "given"),
    "added": lambda update: update.add_column("title", StringType()),
    "dropped": lambda update: update.delete_column("first"),
    "widened": lambda update: update.update_column("id", LongType()),
}
# From the fifth execution on, pgjdbc prepares a named statement and no longer asks for its columns.
EXECUTIONS = 7


@pytest.fixture
def table(lake):
    table = lake.create("hr.people", PEOPLE)
    table.append(pa.Table.from_pylist([ROW], PEOPLE))
    return table


def change(table, how):
    with table.update_schema() as update:
        CHANGES[how](update)


@pytest.mark.parametrize("how", CHANGES)
def test_a_statement_whose_columns_changed_is_refused_as_in_postgresql(server, table, how):
    with server.connect() as connection:
        assert connection.execute(EVERYTHING, prepare=True).fetchall() == [tuple(ROW.values())]
        change(table, how)

        with pytest.raises(psycopg.errors.FeatureNotSupported, match="cached plan") as raised:
            connection.execute(EVERYTHING, prepare=True)

        assert raised.value.diag.source_function == "RevalidateCachedQuery"
        anew = connection.execute(f"{EVERYTHING} WHERE true", prepare=True)
        assert [column.name for column in anew.description] == table.schema().column_names


def test_a_statement_whose_result_keeps_its_columns_goes_on(server, table):
    query = "SELECT first, last FROM hr.people WHERE id = %s"
    with server.connect() as connection:
        assert connection.execute(query, [1], prepare=True).fetchall() == [("Ada", "Lovelace")]
        change(table, "moved")
        change(table, "added")

        assert connection.execute(query, [1], prepare=True).fetchall() == [("Ada", "Lovelace")]


def test_jdbc_prepares_again_by_itself_and_reads_each_value_under_its_name(server, table, jdbc):
    with jdbc.connection(server.port) as connection:
        statement = connection.prepareStatement(EVERYTHING)
        for _ in range(EXECUTIONS):
            assert jdbc_rows(statement.executeQuery(), "first", "last") == [("Ada", "Lovelace")]
        change(table, "moved")

        assert jdbc_rows(statement.executeQuery(), "first", "last") == [("Ada", "Lovelace")]
