"""An HTTP proxy on loopback, through which a test watches and disturbs Icewright's requests.

A hook is called with each request and a function that forwards it, and returns the reply. It may
forward late, twice or never, and may return None to close the connection with no reply:

    def lose_the_reply(request, forward):
        forward(request)
        return None

    proxy.on_commit(lose_the_reply)
"""

import json
import re
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

FORWARD_TIMEOUT_SECONDS = 120
HOP_BY_HOP_HEADERS = {"connection", "keep-alive", "transfer-encoding", "expect"}


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    """The path and query, escaped as they were sent."""
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes = b""

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def is_table(self) -> bool:
        """Whether it addresses one table of a REST catalog."""
        return re.search(r"/namespaces/[^/]+/tables/[^/]+$", self.path) is not None

    @property
    def is_commit(self) -> bool:
        return self.method == "POST" and self.is_table

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_json(cls, value: object, status: int = 200) -> Self:
        return cls(status, json.dumps(value).encode(), {"content-type": "application/json"})

    @classmethod
    def error(cls, status: int, kind: str = "ServiceFailureException", message: str = "injected") -> Self:
        """An error in the form that the REST catalog specification gives."""
        return cls.of_json({"error": {"message": message, "type": kind, "code": status}}, status)

    def json(self) -> Any:
        return json.loads(self.body)


Forward = Callable[[Request], Response]
Hook = Callable[[Request, Forward], Response | None]


def pass_through(request: Request, forward: Forward) -> Response:
    return forward(request)


def failing(when: Callable[[Request], bool], reply: Response | None, times: int = 2**31) -> Hook:
    """Gives `reply` to the first `times` requests that match, without forwarding them."""
    turns = threading.Semaphore(times)
    return lambda request, forward: reply if when(request) and turns.acquire(False) else forward(request)


def once(when: Callable[[Request], bool], action: Callable[[], object], inner: Hook = pass_through) -> Hook:
    """Holds the first request that matches while `action` runs."""
    turn = threading.Semaphore()

    def hook(request: Request, forward: Forward) -> Response | None:
        if when(request) and turn.acquire(blocking=False):
            action()
        return inner(request, forward)

    return hook


class Proxy:
    """Listens at `uri`, in front of `upstream`. `hook` may be replaced at any time.

    An exception in a hook is raised again when the proxy's `with` block ends.
    With `tls` it speaks HTTPS to its clients.
    """

    def __init__(
        self, upstream: str, hook: Hook = pass_through, port: int = 0, tls: ssl.SSLContext | None = None
    ) -> None:
        self.hook = hook
        self.requests: list[Request] = []
        self._upstream = urlsplit(upstream).netloc
        self._failures: list[BaseException] = []
        self._port = port
        self._tls = tls
        self._is_down = False

    def __enter__(self) -> Self:
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), _handler(self._answer))
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        self.uri = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        if self._failures:
            raise self._failures[0]

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Nothing listens: new connections are refused, and open ones break at their next request."""
        assert self._port, "another socket could take this port meanwhile: give the proxy a `free_port()`"
        self._is_down = True
        self._server.shutdown()
        self._server.server_close()
        try:
            yield
        finally:
            self._is_down = False
            self.__enter__()

    @property
    def commits(self) -> list[Request]:
        return [request for request in self.requests if request.is_commit]

    def on_commit(self, hook: Hook, times: int = 1) -> None:
        """Gives the next `times` commits to `hook`. Other requests go on as before."""
        previous, turns = self.hook, threading.Semaphore(times)

        def choose(request: Request, forward: Forward) -> Response | None:
            chosen = hook if request.is_commit and turns.acquire(blocking=False) else previous
            return chosen(request, forward)

        self.hook = choose

    def before_commit(self, action: Callable[[], object], times: int = 1) -> None:
        """Holds the next commit while `action` runs: the job has planned, and not yet committed."""

        def hold(request: Request, forward: Forward) -> Response:
            action()
            return forward(request)

        self.on_commit(hold, times)

    def forward(self, request: Request) -> Response:
        """Sends a request upstream. `Host` is kept, because a signature may cover it."""
        headers = _without(request.headers, "accept-encoding", "content-length")
        connection = HTTPConnection(self._upstream, timeout=FORWARD_TIMEOUT_SECONDS)
        try:
            connection.request(request.method, request.target, request.body or None, headers)
            reply = connection.getresponse()
            return Response(reply.status, reply.read(), {k.lower(): v for k, v in reply.getheaders()})
        finally:
            connection.close()

    def _answer(self, request: Request) -> Response | None:
        if self._is_down:
            return None
        self.requests.append(request)
        try:
            return self.hook(request, self.forward)
        except BaseException as failure:
            self._failures.append(failure)
            return None


def _without(headers: dict[str, str], *names: str) -> dict[str, str]:
    return {k: v for k, v in headers.items() if k not in HOP_BY_HOP_HEADERS and k not in names}


def _handler(answer: Callable[[Request], Response | None]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = self.rfile.read(int(headers.get("content-length", 0)))
            response = answer(Request(self.command, self.path, headers, body))
            if response is None:
                self.close_connection = True
                return
            # The reply to HEAD gives the length of a body that it does not carry.
            stated = response.headers.get("content-length", "0")
            length = stated if self.command == "HEAD" else str(len(response.body))
            try:
                self.send_response_only(response.status)
                for name, value in (_without(response.headers) | {"content-length": length}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else response.body)
            except ConnectionError:
                self.close_connection = True

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = relay

    return Handler
