"""Each type of catalog behind one interface: its config, another writer, and faults at the next commit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from pyarrow.fs import FileSelector
from pyiceberg.catalog import Catalog
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import Table

from catalogs.postgres_proxy import PostgresProxy
from harness import proxy, thrift_proxy
from harness.hive import ALTER
from harness.upkeep import create

Action = Callable[[], object]


class Races(Protocol):
    def before_commit(self, action: Action) -> None:
        """Runs `action` when the statement has done its work, and has not yet committed."""


@dataclass
class Subject:
    name: str
    config: str
    catalog: Catalog
    """PyIceberg's client, which no fault touches."""
    faults: Races
    warehouse: str | None = None
    """None where the catalog's server writes a new table's first file."""
    table_properties: dict[str, str] = field(default_factory=dict)

    def create(self) -> Table:
        """An empty `sales.orders`."""
        return create(self.catalog, "sales", "orders", properties=dict(self.table_properties))

    def files(self) -> set[str]:
        """All that are in the warehouse."""
        if self.warehouse is None:
            return set()
        io = self.catalog._load_file_io(location=self.warehouse)
        assert isinstance(io, PyArrowFileIO)
        scheme, authority, path = io.parse_location(self.warehouse)
        selector = FileSelector(path, recursive=True, allow_not_found=True)
        return {
            file.path for file in io.fs_by_scheme(scheme, authority).get_file_info(selector) if file.is_file
        }


@dataclass
class HttpFaults:
    """Of a REST catalog, or of Glue."""

    gateway: proxy.Proxy

    def before_commit(self, action: Action) -> None:
        self.gateway.before_commit(action)

    def lose_request(self, meanwhile: Action) -> None:
        def lose(request: proxy.Request, forward: proxy.Forward) -> None:
            meanwhile()

        self.gateway.on_commit(lose)

    def lose_reply(self, meanwhile: Action) -> None:
        def lose(request: proxy.Request, forward: proxy.Forward) -> None:
            assert forward(request).status == 200
            meanwhile()

        self.gateway.on_commit(lose)

    def false_conflict(self, meanwhile: Action) -> None:
        """Something on the way sends the commit twice, and the second reply comes back."""

        def send_twice(request: proxy.Request, forward: proxy.Forward) -> proxy.Response:
            first, second = forward(request), forward(request)
            assert first.status == 200 and second.status in (400, 409), (first, second)
            meanwhile()
            return second

        self.gateway.on_commit(send_twice)


@dataclass
class HiveFaults:
    """Another writer can commit only before the lock is taken, or after it is released."""

    gateway: thrift_proxy.ThriftProxy

    def before_commit(self, action: Action) -> None:
        self.gateway.before("lock", action)

    def lose_request(self, meanwhile: Action) -> None:
        def lose(call: thrift_proxy.Message, forward: thrift_proxy.Forward) -> None:
            meanwhile()

        self.gateway.on(ALTER, lose)

    def lose_reply(self, meanwhile: Action) -> None:
        self.gateway.drop_reply(ALTER)
        self._after_unlock(meanwhile)

    def false_conflict(self, meanwhile: Action) -> None:
        def send_twice(call: thrift_proxy.Message, forward: thrift_proxy.Forward) -> thrift_proxy.Message:
            forward(call)
            second = forward(call)
            assert b"has been modified" in second.body, second
            return second

        self.gateway.on(ALTER, send_twice)
        self._after_unlock(meanwhile)

    def _after_unlock(self, action: Action) -> None:
        def unlock(call: thrift_proxy.Message, forward: thrift_proxy.Forward) -> thrift_proxy.Message:
            reply = forward(call)
            action()
            return reply

        self.gateway.on("unlock", unlock)


@dataclass
class SqlFaults:
    gateway: PostgresProxy

    def before_commit(self, action: Action) -> None:
        self.gateway.before_begin.append(action)

    def lose_request(self, meanwhile: Action) -> None:
        self.gateway.instead_of_commit.append(lambda send: meanwhile())

    def lose_reply(self, meanwhile: Action) -> None:
        self.gateway.instead_of_commit.append(lambda send: (send(), meanwhile()))


@dataclass
class HadoopFaults:
    """The commit is a rename, which no proxy sees. So the data files go to S3, and their upload is held."""

    store: proxy.Proxy

    def before_commit(self, action: Action) -> None:
        waiting = [action]

        def hold(request: proxy.Request, forward: proxy.Forward) -> proxy.Response:
            if request.method == "PUT" and waiting:
                waiting.pop()()
            return forward(request)

        self.store.hook = hold
