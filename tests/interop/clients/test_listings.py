"""Every client's listing follows the catalog as other engines change it, and outlives a broken table."""

import pytest
from pyiceberg.types import StringType
from sqlalchemy import inspect

from clients.drivers import jdbc_rows, odbc_connection, psycopg_connection, sqlalchemy_engine
from harness.lake import local_path
from harness.psql import psql
from harness.tables import break_metadata, fragmented


def through_psql(server, _):
    def fields(command, index):
        done = psql(server, "--tuples-only", "-c", command)
        assert done.returncode == 0, done.stderr
        return [line.split("|")[index] for line in done.stdout.splitlines()]

    yield lambda: {name: fields(rf"\d web.{name}", 0) for name in fields(r"\dt+ web.*", 1)}


def through_pgjdbc(server, request):
    with request.getfixturevalue("jdbc").connection(server.port) as connection:
        metadata = connection.getMetaData()
        yield lambda: grouped(
            jdbc_rows(metadata.getTables(None, "web", "%", None), "TABLE_NAME"),
            jdbc_rows(metadata.getColumns(None, "web", "%", "%"), "TABLE_NAME", "COLUMN_NAME"),
        )


def through_psqlodbc(server, _):
    with odbc_connection(server.port) as connection:
        cursor = connection.cursor()
        yield lambda: grouped(
            [(row.table_name,) for row in cursor.tables(schema="web")],
            [(row.table_name, row.column_name) for row in cursor.columns(schema="web")],
        )


def through_sqlalchemy(server, _):
    def listing():
        columns = inspect(connection).get_multi_columns("web")
        return {table: [column["name"] for column in each] for (_, table), each in columns.items()}

    with sqlalchemy_engine(server.port) as engine, engine.connect() as connection:
        yield listing


def through_information_schema(server, _):
    tables = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'web'"
    columns = (
        "SELECT table_name, column_name FROM information_schema.columns"
        " WHERE table_schema = 'web' ORDER BY ordinal_position"
    )
    # Prepared, so that a plan which holds an old listing would show.
    with psycopg_connection(server.port, prepare_threshold=0) as connection:
        yield lambda: grouped(connection.execute(tables).fetchall(), connection.execute(columns).fetchall())


def grouped(tables, columns):
    return {name: [column for table, column in columns if table == name] for (name,) in tables}


@pytest.fixture(
    params=[through_psql, through_pgjdbc, through_psqlodbc, through_sqlalchemy, through_information_schema]
)
def listing(request, server):
    """Gives the columns of each table in the schema `web`. A driver keeps its connection between calls."""
    yield from request.param(server, request)


def test_another_engines_changes_are_visible_at_once(lake, listing):
    assert listing() == {}

    table = fragmented(lake, "web.clicks", files=0)
    assert listing() == {"clicks": ["id", "note"]}

    table.update_schema().add_column("page", StringType()).delete_column("note").commit()
    assert listing() == {"clicks": ["id", "page"]}

    lake.catalog.rename_table("web.clicks", "web.visits")
    assert listing() == {"visits": ["id", "page"]}

    lake.catalog.drop_table("web.visits")
    assert listing() == {}


def test_a_broken_table_is_listed_without_columns_beside_the_sound_ones(lake, listing):
    fragmented(lake, "web.sound", files=0)
    break_metadata(fragmented(lake, "web.corrupt", files=0))
    local_path(fragmented(lake, "web.lost", files=0).metadata_location).unlink()

    assert listing() == {"corrupt": [], "lost": [], "sound": ["id", "note"]}
