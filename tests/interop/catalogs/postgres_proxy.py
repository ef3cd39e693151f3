"""A proxy on loopback, through which a test disturbs the transactions of a SQL catalog."""

import select
import socket
import threading
from collections.abc import Callable
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Self

Send = Callable[[], object]


class PostgresProxy:
    """Listens on `port`. An exception in a hook is raised again when the `with` block ends."""

    def __init__(self, upstream_port: int) -> None:
        self.before_begin: list[Callable[[], object]] = []
        """Each runs once, before the next transaction begins."""
        self.instead_of_commit: list[Callable[[Send], object]] = []
        """Each gets a function that sends the next `COMMIT`. The client gets no reply."""
        self._upstream_port = upstream_port
        self._failures: list[BaseException] = []

    def __enter__(self) -> Self:
        relay, failures = self._relay, self._failures

        class Handler(BaseRequestHandler):
            def handle(self) -> None:
                try:
                    relay(self.request)
                except ConnectionError:
                    pass
                except BaseException as failure:
                    failures.append(failure)

        self._server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        if self._failures:
            raise self._failures[0]

    def _relay(self, client: socket.socket) -> None:
        with socket.create_connection(("127.0.0.1", self._upstream_port)) as server:
            while True:
                (sender, *_), _, _ = select.select([client, server], [], [])
                if not (chunk := sender.recv(1 << 16)):
                    return
                if sender is server:
                    client.sendall(chunk)
                elif not self._pass_on(chunk, server):
                    return

    def _pass_on(self, chunk: bytes, server: socket.socket) -> bool:
        """Returns whether the connection stays. A short message comes whole in one chunk."""

        def commit() -> None:
            server.sendall(chunk)
            assert b"COMMIT" in server.recv(1 << 16)

        if b"BEGIN" in chunk and self.before_begin:
            self.before_begin.pop()()
        if b"COMMIT\0" in chunk and self.instead_of_commit:
            self.instead_of_commit.pop()(commit)
            return False
        server.sendall(chunk)
        return True
