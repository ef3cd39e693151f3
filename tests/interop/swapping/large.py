"""Tables of over ten times the least memory limit, and what the server says and shows of its swapping."""

import re
from pathlib import Path

import duckdb
import pyarrow as pa
from pyiceberg.table import Table

from harness.lake import Lake
from harness.server import Server
from harness.waiting import wait_until

MIB = 2**20
ROWS, FILES = 40_000, 4
LEAST_MEMORY = "[swap]\nmax_node_memory_mb = 1\n"
SORT = "SELECT * FROM big.a ORDER BY pad"
JOIN = "SELECT a.pad, b.pad FROM big.a JOIN big.b ON a.k = b.k"
AGGREGATION = "SELECT pad, count(*) FROM big.a GROUP BY pad"
OPERATORS = {"SortExec": SORT, "HashJoinExec": JOIN, "AggregateExec": AGGREGATION}
HOLD_SORT = f"BEGIN; DECLARE c CURSOR FOR {SORT}; FETCH 1 FROM c"
"""Stops in the last merge, with its files on disk."""


def large_rows(name: str) -> pa.Table:
    """`k` repeats, is sometimes NULL, and has values in only one of `a` and `b`. `hot` is skewed in `a`."""
    key, hot = ("i % 30011", "if(i % 10 = 0, i, 1)") if name == "a" else ("i * 7 % 35023 + 5000", "i")
    query = f"""
        SELECT i AS id, if(i % 13 = 0, NULL, {key}) AS k, {hot} AS hot, i % 3 AS g,
               repeat(md5((i % 39000)::text), 9) AS pad
        FROM range({ROWS}) AS t(i)
    """
    with duckdb.connect() as connection:
        rows = connection.sql(query).to_arrow_table()
    assert rows["pad"].nbytes > 10 * MIB
    return rows


def large_table(lake: Lake, name: str) -> Table:
    rows = large_rows(name)
    table = lake.create(f"big.{name}", rows.schema)
    for start in range(0, ROWS, ROWS // FILES):
        table.append(rows.slice(start, ROWS // FILES))
    return table


def swapped(server: Server, *statements: str) -> dict[str, dict[str, int]]:
    """The figures of each operator that swaps under `EXPLAIN ANALYZE` of the last statement."""
    *first, query = statements
    plan = "\n".join(
        str(cell) for row in server.sql(*first, f"EXPLAIN ANALYZE {query}") for cell in row.values()
    )
    assert re.search("Swapping: (yes|no)", plan), plan
    return {
        operator: {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", figures)}
        for operator, figures in re.findall(r"(\w+Exec)\b.*Swapping: yes \((.*?)\)", plan)
    }


def is_used_and_empty(folder: Path) -> bool:
    """The server makes the folder when it first swaps. A failed query's other threads end after its error."""
    wait_until(lambda: not folder.is_dir() or not any(folder.iterdir()))
    return folder.is_dir()
