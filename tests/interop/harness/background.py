"""Stops a job at a known point, so that a test can act while it runs and never has to guess at timing."""

import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, Self

from psycopg.rows import dict_row

from harness.proxy import Forward, Proxy, Request, Response, pass_through
from harness.server import Server

# Only a failing test waits this long. It is less than the time after which the server gives up on a request.
HANG_SECONDS = 25


class Gate:
    """Holds the storage requests whose method and path match a pattern."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._reached = threading.Event()
        self._opened = threading.Event()

    def __call__(self, request: Request, forward: Forward) -> Response:
        if re.search(self._pattern, f"{request.method} {request.path}"):
            self._reached.set()
            assert self._opened.wait(HANG_SECONDS), "the test never got as far as opening the gate"
        return forward(request)

    def wait_until_reached(self) -> None:
        assert self._reached.wait(HANG_SECONDS), f"no request matched {self._pattern}"

    def open(self) -> None:
        self._opened.set()


@contextmanager
def holding(storage: Proxy, pattern: str = r"GET .*\.parquet$") -> Iterator[Gate]:
    """By default a job stops at its first read of a data file: it has the lease and a plan."""
    storage.hook = gate = Gate(pattern)
    try:
        yield gate
    finally:
        storage.hook = pass_through
        gate.open()


class Running:
    """A statement on its own connection and thread, after the `setting` of its session."""

    def __init__(self, server: Server, statement: str, setting: str = "") -> None:
        self.connection = server.connect(row_factory=dict_row)
        if setting:
            self.connection.execute(setting.encode())
        self._statement = statement
        self._notices: SimpleQueue[str] = SimpleQueue()
        self.connection.add_notice_handler(lambda notice: self._notices.put(notice.message_primary or ""))

    def __enter__(self) -> Self:
        self._thread = ThreadPoolExecutor(1)
        self._rows = self._thread.submit(lambda: self.connection.execute(self._statement.encode()).fetchall())
        return self

    def __exit__(self, *_: object) -> None:
        if not self._rows.done():
            self.connection.cancel_safe()
        self._thread.shutdown()
        self.connection.close()

    def notice(self, pattern: str) -> re.Match[str]:
        """Waits for the next notice that matches."""
        while not (match := re.search(pattern, self._notices.get(timeout=HANG_SECONDS))):
            pass
        return match

    def result(self) -> list[dict[str, Any]]:
        return self._rows.result(HANG_SECONDS)
