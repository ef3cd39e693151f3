"""Each client gets from every Iceberg type the type and the values that it gets from PostgreSQL's.

A reader returns what it saw of each column, so that a failure names the column.
"""

import csv
import io

import pytest
import sqlalchemy

from clients.drivers import odbc_connection, psycopg_connection, sqlalchemy_engine
from clients.samples import SAMPLES
from harness.psql import psql

TABLES = [name for name in SAMPLES if name != "far_dates"]


def everything_in(table):
    return f"SELECT * FROM samples.{table} ORDER BY n"


def by_column(descriptions, rows):
    """As text, because NaN equals nothing, and a decimal equals one of another scale."""
    columns = zip(descriptions, *rows, strict=True)
    return {name: (*rest, *map(repr, values)) for (name, *rest), *values in columns}


def psql_reads(server, *statements):
    commands = [argument for statement in statements for argument in ("-c", statement)]
    done = psql(server, "--quiet", "--csv", "--pset=null=<null>", *commands)
    assert done.returncode == 0, done.stderr
    names, *rows = csv.reader(io.StringIO(done.stdout))
    return by_column(zip(names), rows)


@pytest.mark.parametrize("table", SAMPLES)
def test_psql_prints_what_it_prints_for_postgresql(icewright, twin, table):
    assert psql_reads(icewright, everything_in(table)) == psql_reads(twin, everything_in(table))


@pytest.mark.parametrize("zone", ["Europe/Madrid", "Asia/Kolkata", "America/St_Johns"])
def test_the_sessions_time_zone_moves_instants_and_not_wall_clocks(icewright, twin, zone):
    statements = f"SET TIME ZONE '{zone}'", "SELECT wall, instant FROM samples.scalars WHERE n < 3 ORDER BY n"
    assert psql_reads(icewright, *statements) == psql_reads(twin, *statements)


def test_a_cast_to_text_shows_all_nine_digits_of_a_nanosecond_timestamp(icewright):
    query = "SELECT wall_ns::text AS wall, instant_ns::text AS instant FROM samples.nanoseconds WHERE n = 0"
    (row,) = icewright.sql(query)
    assert "22:13:20.123456789" in row["wall"] and "22:13:20.123456789" in row["instant"]


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
@pytest.mark.parametrize("table", TABLES)
def test_psycopg_reads_what_it_reads_from_postgresql(icewright, twin, table, binary):
    def read(server):
        with psycopg_connection(server.port) as connection:
            cursor = connection.execute(everything_in(table), binary=binary)
            return by_column([(c.name, c.type_display) for c in cursor.description], cursor.fetchall())

    assert read(icewright) == read(twin)


def java_value(result, index):
    value = result.getObject(index)
    type = result.getMetaData().getColumnTypeName(index)
    if type.startswith("_") and value is not None:
        return list(value.getArray())
    if type == "time":
        # `java.sql.Time` has no microseconds.
        return result.getString(index)
    return value.toString() if hasattr(value, "toString") else value


@pytest.mark.parametrize("threshold", [0, -1], ids=["text", "binary"])
@pytest.mark.parametrize("table", SAMPLES)
def test_pgjdbc_reads_what_it_reads_from_postgresql(icewright, twin, jdbc, table, threshold):
    facts = ["ColumnLabel", "ColumnType", "ColumnTypeName", "ColumnClassName", "Precision", "Scale"]

    def read(server):
        with jdbc.connection(server.port, prepareThreshold=threshold) as connection:
            result = connection.prepareStatement(everything_in(table)).executeQuery()
            metadata, rows = result.getMetaData(), []
            indexes = range(1, metadata.getColumnCount() + 1)
            while result.next():
                rows.append([java_value(result, index) for index in indexes])
            return by_column([[getattr(metadata, f"get{fact}")(i) for fact in facts] for i in indexes], rows)

    assert read(icewright) == read(twin)


@pytest.mark.parametrize("table", TABLES)
def test_psqlodbc_reads_what_it_reads_from_postgresql(icewright, twin, table):
    def read(server):
        with odbc_connection(server.port) as connection:
            cursor = connection.execute(everything_in(table))
            # The size of unbounded text is the driver's guess.
            types = [
                (name, type, None if type is str else size, scale)
                for name, type, _, _, size, scale, _ in cursor.description
            ]
            return by_column(types, cursor.fetchall())

    assert read(icewright) == read(twin)


@pytest.mark.parametrize("table", TABLES)
def test_sqlalchemy_reflects_and_reads_what_it_does_from_postgresql(icewright, twin, table):
    def read(server):
        with sqlalchemy_engine(server.port) as engine, engine.connect() as connection:
            reflected = sqlalchemy.Table(table, sqlalchemy.MetaData(), schema="samples", autoload_with=engine)
            rows = connection.execute(reflected.select().order_by("n")).all()
            return by_column([(column.name, repr(column.type)) for column in reflected.columns], rows)

    assert read(icewright) == read(twin)
