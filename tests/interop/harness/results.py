"""Reads what the server answered."""

import re
from typing import Any

import psycopg

from harness.calls import SWITCHES
from harness.server import Server


def succeed(server: Server, *statements: str) -> str:
    """Runs a Denodo procedure over one table, which must get status 0, and returns its details."""
    return _details(server.sql(*statements), status=0)


def fail(server: Server, *statements: str) -> str:
    """The same, for a table that must get status 1."""
    return _details(server.sql(*statements), status=1)


def _details(result: list[dict[str, Any]], status: int) -> str:
    assert [row["status"] for row in result] == [status], result
    return str(result[0]["details"])


def error_of(server: Server, *statements: str) -> psycopg.Error:
    """The ERROR that the statements must end in."""
    try:
        result = server.sql(*statements)
    except psycopg.Error as error:
        assert error.sqlstate, f"the connection failed: {error}"
        return error
    raise AssertionError(f"no error, but {result}")


def statuses(result: list[dict[str, Any]]) -> dict[str, int]:
    by_table = {f"{row['schema']}.{row['table']}": row["status"] for row in result}
    assert len(by_table) == len(result), f"a table has two rows: {result}"
    return by_table


def operations_in(details: str) -> list[str]:
    return re.findall(rf"(?:^|; )({'|'.join(SWITCHES)})(?: failed)?:", details)
