"""What becomes of a statement, or of a connection, that the server may refuse or end."""

import os
import socket
from typing import Any

import psycopg

from harness.watchdog import PROMPT_SECONDS


def outcome_of(connection: psycopg.Connection[Any], *statements: str, prepare: bool = False) -> str | None:
    """None if all succeed. Else the first error's SQLSTATE, or its text if the server sent none."""
    try:
        for statement in statements:
            connection.execute(statement.encode(), prepare=prepare)
    except psycopg.Error as error:
        return error.sqlstate or str(error)
    return None


def last_words(connection: psycopg.Connection[Any]) -> bytes | None:
    """Sends nothing, and reads until the server hangs up. None if it falls silent and keeps the line open."""
    received = bytearray()
    with socket.socket(fileno=os.dup(connection.fileno())) as line:
        line.settimeout(PROMPT_SECONDS)
        try:
            while chunk := line.recv(1 << 16):
                received += chunk
        except TimeoutError:
            return None
        except ConnectionResetError:
            pass
    return bytes(received)
