"""The two things that a client does on a new connection: a login, and a cancel request."""

import socket
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg

from harness.server import Server
from harness.waiting import TIMEOUT_SECONDS, wait_until

PROTOCOL_3 = 3 << 16
ASKS_FOR_PASSWORD = ("", "")
ENDLESS_QUERY = "SELECT max(value % 7) FROM generate_series(1, 1000000000000)"


def first_answer(server: Server, **parameters: str) -> tuple[str, str]:
    """The SQLSTATE and message with which a login is refused: libpq keeps that SQLSTATE to itself."""
    pairs = {"user": "admin", "database": "lake"} | parameters
    body = "".join(f"{name}\0{value}\0" for name, value in pairs.items()).encode() + b"\0"
    with socket.create_connection(("127.0.0.1", server.port), TIMEOUT_SECONDS) as client:
        client.sendall(struct.pack("!ii", 8 + len(body), PROTOCOL_3) + body)
        with client.makefile("rb") as stream:
            kind, length = struct.unpack("!ci", stream.read(5))
            reply = stream.read(length - 4)
    if kind == b"R":
        return ASKS_FOR_PASSWORD
    fields = {field[:1]: field[1:] for field in reply.decode().split("\0")}
    return fields["C"], fields["M"]


def cancel(connection: psycopg.Connection[Any], send: Callable[[], object]) -> str | None:
    """The SQLSTATE of an endless query. A request that comes before it starts is lost, so `send` repeats."""
    connection.execute(f"SET statement_timeout = '{2 * TIMEOUT_SECONDS}s'".encode())
    with ThreadPoolExecutor(1) as thread:
        query = thread.submit(connection.execute, ENDLESS_QUERY.encode())
        wait_until(lambda: query.done() or send())
    error = query.exception()
    return error.sqlstate if isinstance(error, psycopg.Error) else None
