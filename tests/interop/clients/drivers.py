"""Connects each driver, as `admin`, to the database `lake` on a port: Icewright's or its twin's."""

import ctypes
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg
import sqlalchemy
from py4j.java_gateway import JavaGateway

from harness.server import PASSWORD
from harness.tools import jar, odbc_library, program

JVM_OPTIONS = ["-Duser.timezone=UTC", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def psycopg_connection(port: int, **settings: Any) -> psycopg.Connection[Any]:
    """With the driver's defaults, so in a transaction."""
    return psycopg.connect(_url("postgresql", port), **settings)


@contextmanager
def sqlalchemy_engine(port: int) -> Iterator[sqlalchemy.Engine]:
    engine = sqlalchemy.create_engine(_url("postgresql+psycopg", port))
    try:
        yield engine
    finally:
        engine.dispose()


def odbc_connection(port: int, **attributes: object) -> closing[Any]:
    # pyodbc links to unixODBC, which is not where the loader looks.
    ctypes.CDLL(str(odbc_library("libodbc.so.2")))
    import pyodbc

    pyodbc.pooling = False
    address = {"Server": "127.0.0.1", "Port": port, "Database": "lake", "Uid": "admin", "Pwd": PASSWORD}
    settings = {"Driver": odbc_library("psqlodbcw.so"), **address, **attributes}
    return closing(pyodbc.connect(";".join(f"{key}={value}" for key, value in settings.items())))


class Jdbc:
    """A JVM with pgjdbc. Its objects are used from Python as they are from Java."""

    def __init__(self) -> None:
        self.gateway = JavaGateway.launch_gateway(
            classpath=str(jar("postgresql")),
            java_path=str(program("java")),
            javaopts=JVM_OPTIONS,
            die_on_exit=True,
            enable_auth=True,
        )
        self.java = self.gateway.jvm.java

    def connection(self, port: int, **properties: object) -> closing[Any]:
        query = "&".join(f"{key}={value}" for key, value in properties.items())
        url = f"jdbc:postgresql://127.0.0.1:{port}/lake?{query}"
        return closing(self.java.sql.DriverManager.getConnection(url, "admin", PASSWORD))

    def close(self) -> None:
        self.gateway.shutdown()


def jdbc_rows(result: Any, *labels: str) -> list[tuple[str | None, ...]]:
    """The rest of a `ResultSet` as text: these columns, or else all."""
    columns = labels or range(1, result.getMetaData().getColumnCount() + 1)
    rows = []
    while result.next():
        rows.append(tuple(result.getString(column) for column in columns))
    return rows


def _url(scheme: str, port: int) -> str:
    return f"{scheme}://admin:{PASSWORD}@127.0.0.1:{port}/lake"
