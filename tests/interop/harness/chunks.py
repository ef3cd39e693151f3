"""Asks for a result in chunks, so that the client never holds all of it."""

from psycopg.pq.abc import PGconn

PROTOCOLS = ["simple", "extended"]


def send(libpq: PGconn, protocol: str, statement: str) -> None:
    """The simple protocol's rows come as text, and the extended one's as binary."""
    libpq.nonblocking = 0
    if protocol == "simple":
        libpq.send_query(statement.encode())
    else:
        libpq.send_query_params(statement.encode(), [], result_format=1)
    libpq.set_chunked_rows_mode(100_000)
