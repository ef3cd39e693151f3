"""What the scheduler and the executors listen on, say and keep."""

import re
import socket
from pathlib import Path

import pytest

from cluster.orders import FAR, REWRITE
from harness.cluster import Cluster, Node
from harness.results import error_of
from harness.server import STOP_TIMEOUT_SECONDS
from harness.services import free_port
from harness.tables import week_of_orders

LISTENING, LOOPBACK = "0A", "0100007F"


def listening_hosts(node):
    process = Path(f"/proc/{node.process.pid}")
    sockets = {re.sub(r"\D", "", str(link.readlink())) for link in process.glob("fd/*") if link.is_socket()}
    lines = [line.split() for table in process.glob("net/tcp*") for line in table.read_text().splitlines()]
    return [line[1].partition(":")[0] for line in lines if line[3] == LISTENING and line[9] in sockets]


def failure_of(folder, *arguments):
    with Node(folder, arguments) as node:
        assert node.process.wait(STOP_TIMEOUT_SECONDS) == 1
        return node.log


def test_they_listen_on_loopback_and_end_cleanly(cluster):
    executor = cluster.executors[0]
    assert listening_hosts(cluster.scheduler) == [LOOPBACK] and listening_hosts(executor) == [LOOPBACK] * 2

    assert [executor.stop(), cluster.scheduler.stop()] == [0, 0]
    assert not list(executor.folder.glob("icewright-data/swap/*"))


def test_no_secret_is_in_a_log_or_an_executors_files(tmp_path, lake, server, executor_config, minio):
    week_of_orders(lake, properties={"s3.secret-access-key": minio.SECRET_KEY})
    with Cluster(tmp_path, env={"ICEWRIGHT_LOG": "icewright=trace,ballista=trace"}) as cluster:
        cluster.add_executors(executor_config)
        server.sql(f"CALL system.create_resource_group('far', cluster_url => '{cluster.url}')", FAR, REWRITE)

        kept = [*(tmp_path / "scheduler").rglob("*"), *(tmp_path / "executor-0").rglob("*")]
        kept = [path.read_bytes() for path in kept if path.is_file() and path.name != "config.toml"]
        assert len(kept) == 2 + 7, "two logs, and the answer for each group"
        assert not any(minio.SECRET_KEY.encode() in text for text in [*kept, server.log.encode()])


@pytest.mark.parametrize("url", ["df://user:hunter2@127.0.0.1", "127.0.0.1:50050", "https://127.0.0.1", ""])
def test_a_bad_url_is_refused_and_not_repeated(server, url):
    error = error_of(server, f"CALL system.create_resource_group('far', cluster_url => '{url}')")

    assert error.sqlstate == "22023" and "df://host:port" in str(error)
    assert "hunter2" not in str(error) + server.log


def test_an_executor_says_which_scheduler_it_cannot_reach(tmp_path):
    url = f"df://127.0.0.1:{free_port()}"

    assert f"cannot join the cluster at {url}" in failure_of(tmp_path, "executor", "--scheduler", url)


@pytest.mark.parametrize("command", ["scheduler", "executor"])
def test_a_port_that_is_taken_is_named(tmp_path, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"

        assert f"cannot listen on {address}" in failure_of(tmp_path, command, "--listen", address)
