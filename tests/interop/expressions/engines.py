"""Sends one statement to PostgreSQL and to Icewright, through libpq alone, and keeps what they answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import pq

from expressions.dataset import SIZES, create_iceberg_table, fill_postgres
from expressions.trees import Statement
from harness.lake import Lake
from harness.server import Server

Connection = psycopg.Connection[Any]
LOST = "lost"
"""In place of a SQLSTATE, when the connection ended."""


@dataclass(frozen=True)
class Answer:
    """Rows in text format with the OIDs of their types, or an error."""

    types: tuple[int, ...] = ()
    rows: tuple[tuple[bytes | None, ...], ...] = ()
    sqlstate: str = ""
    message: str = ""

    @property
    def is_data_exception(self) -> bool:
        """PostgreSQL files the cast of a numeric NaN or infinity to an integer as an unsupported feature."""
        return self.sqlstate.startswith("22") or self.message.startswith(
            ("cannot convert NaN to", "cannot convert infinity to")
        )


class Engine:
    """Keeps a connection for each time zone."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._connections: dict[str, Connection] = {}
        self._schemas: dict[Connection, str] = {}

    def connection(self, zone: str) -> Connection:
        if zone not in self._connections or self._connections[zone].closed:
            connection = self._connections[zone] = self._connect()
            connection.execute(f"SET TIME ZONE '{zone}'".encode())
            connection.execute("SET statement_timeout = '60s'")
        return self._connections[zone]

    def ask(self, statement: Statement, schema: str = "public") -> Answer:
        connection = self.connection(statement.zone)
        if self._schemas.get(connection) != schema:
            connection.execute(f"SET search_path = {schema}".encode(), prepare=False)
            self._schemas[connection] = schema
        if parameters := statement.parameters:
            result = connection.pgconn.exec_params(
                statement.sql.encode(),
                [parameter.data for parameter in parameters],
                [parameter.oid for parameter in parameters],
                [int(parameter.binary) for parameter in parameters],
            )
        else:
            result = connection.pgconn.exec_(statement.sql.encode())

        if result.status != pq.ExecStatus.TUPLES_OK:
            sqlstate = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode()
            message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
            if not sqlstate or connection.closed:
                connection.close()
                sqlstate = LOST
            return Answer(sqlstate=sqlstate, message=" ".join(message.decode().split()))
        columns = range(result.nfields)
        rows = (tuple(result.get_value(row, column) for column in columns) for row in range(result.ntuples))
        return Answer(tuple(map(result.ftype, columns)), tuple(rows))

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()


class Engines:
    """Both engines, with the tables of `dataset`. An Iceberg layout is written when it is first asked for."""

    def __init__(self, postgres_uri: str, lake: Lake, server: Server) -> None:
        self.lake = lake
        self.server = server
        self.postgres = Engine(lambda: psycopg.connect(postgres_uri, autocommit=True))
        self.icewright = Engine(server.connect)
        self._written: set[str] = set()
        connection = self.postgres.connection("UTC")
        assert connection.execute("SELECT 'B' < 'a'").fetchone() == (True,), 'the collation must be "C"'
        fill_postgres(connection)

    def theirs(self, statement: Statement) -> Answer:
        return self.postgres.ask(statement)

    def ours(self, statement: Statement, layout: str) -> Answer:
        if layout not in self._written:
            for table in SIZES:
                create_iceberg_table(self.lake, layout, table)
            self._written.add(layout)
        return self.icewright.ask(statement, layout)

    def close(self) -> None:
        self.postgres.close()
        self.icewright.close()
