"""Only processes that share its secret join a cluster, and without one a cluster stays on loopback."""

from contextlib import ExitStack

import pyarrow as pa
import pytest
from pyarrow import flight

from cluster.orders import FAR, REWRITE
from harness.cluster import Cluster, Node
from harness.lake import live_files, rows
from harness.outcomes import outcome_of
from harness.server import Server, data_source
from harness.services import free_port, is_listening
from harness.tables import week_of_orders
from harness.waiting import TIMEOUT_SECONDS, wait_until

VARIABLE = "ICEWRIGHT_CLUSTER_SECRET"
SECRET = "the-clusters-secret-for-tests-0123456789"
RIGHT = {VARIABLE: SECRET}
WRONG = pytest.mark.parametrize(
    "env", [{}, {VARIABLE: SECRET[::-1]}, {VARIABLE: SECRET[:-1]}], ids=["none", "another", "a prefix"]
)


@pytest.fixture
def guarded(tmp_path):
    env = RIGHT | {"ICEWRIGHT_LOG": "icewright=trace,ballista=trace"}
    with Cluster(tmp_path, "--executor-timeout", "5", env=env) as cluster:
        yield cluster


@pytest.fixture
def serve(tmp_path, lake, minio, guarded):
    """Starts a server in this environment. Its resource group `far` is the cluster."""
    config = "embedded = false\n" + data_source("lake", minio.properties, type="sql", uri=lake.uri)
    with ExitStack() as stack:

        def start(env):
            server = stack.enter_context(Server(tmp_path / "server", config, env))
            server.sql(f"CALL system.create_resource_group('far', cluster_url => '{guarded.url}')")
            return server

        yield start


def two_free_ports():
    """An executor takes a port and the next."""
    while (port := free_port()) + 1 != free_port():
        pass
    return port


@pytest.mark.parametrize("env", [{}, {VARIABLE: ""}], ids=["unset", "empty"])
@pytest.mark.parametrize("command", ["scheduler", "executor"])
def test_without_a_secret_nothing_listens_beyond_loopback(tmp_path, command, env):
    with Cluster(tmp_path) as cluster:
        port, flags = two_free_ports(), ["--scheduler", cluster.url] if command == "executor" else []
        with Node(tmp_path / "open", [command, "--listen", f"0.0.0.0:{port}", *flags], env) as node:
            wait_until(lambda: node.process.poll() is not None or is_listening(f"127.0.0.1:{port}"))

            assert node.process.poll() == 1
            assert VARIABLE in node.log


def test_processes_that_share_the_secret_rewrite_a_table_and_never_show_it(
    lake, guarded, executor_config, serve
):
    table, server = week_of_orders(lake), serve(RIGHT)
    before = rows(table)
    guarded.add_executors(executor_config)

    server.sql(FAR, REWRITE)

    (executor,) = guarded.executors
    assert rows(table) == before and len(live_files(table)) == 7 and executor.bytes_read
    groups = server.sql("SELECT * FROM system.resource_groups")
    assert SECRET not in f"{server.log}{guarded.scheduler.log}{executor.log}{groups}"


@WRONG
def test_a_server_without_the_secret_is_refused(lake, guarded, executor_config, serve, store, env):
    table, server = week_of_orders(lake, batches=1), serve(env)
    version = table.metadata_location
    guarded.add_executors(executor_config)

    with server.connect() as connection:
        assert outcome_of(connection, FAR, REWRITE) is not None

    assert table.refresh().metadata_location == version and not store.requests


@WRONG
def test_an_executor_without_the_secret_gets_no_work(tmp_path, lake, guarded, executor_config, serve, env):
    table, server = week_of_orders(lake, batches=1), serve(RIGHT)
    config = tmp_path / "stranger.toml"
    config.write_text(executor_config)
    arguments = ["executor", "--scheduler", guarded.url, "--config", str(config)]

    with Node(tmp_path / "stranger", arguments, env) as stranger:
        wait_until(lambda: stranger.process.poll() is not None or guarded.size)
        assert (stranger.process.poll(), guarded.size) == (1, 0)

    guarded.add_executors(executor_config)
    server.sql(FAR, REWRITE)
    assert len(live_files(table)) == 6 and stranger.bytes_read == 0


def test_an_executor_refuses_a_direct_call_without_the_secret(guarded, executor_config):
    """One of its two ports serves the files of its answers, by Arrow Flight."""
    first = two_free_ports()
    guarded.add_executors(executor_config, "--listen", f"127.0.0.1:{first}")

    def error_at(port):
        direct = [("grpc.enable_http_proxy", 0)]
        with flight.connect(f"grpc://127.0.0.1:{port}", generic_options=direct) as client:
            with pytest.raises(pa.ArrowException) as raised:
                client.do_get(flight.Ticket(b""), flight.FlightCallOptions(TIMEOUT_SECONDS)).read_all()
        return raised.type

    errors = {error_at(port) for port in (first, first + 1)} - {pa.ArrowNotImplementedError}
    assert errors and errors <= {flight.FlightUnauthenticatedError, flight.FlightUnauthorizedError}
