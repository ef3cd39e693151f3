"""A lock in Hive Metastore is waited for while its holder lives, and released once that has died."""

import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest
from hive_metastore.ttypes import LockState
from pyiceberg.table import Table

from harness.background import Running
from harness.hive import ALTER, Metastore
from harness.lake import rows
from harness.results import error_of
from harness.server import Server, data_source
from harness.thrift_proxy import ThriftProxy
from harness.upkeep import CATALOG, create
from harness.waiting import wait_until

ROW = {"id": 7, "region": "west"}
BOTH_VERSIONS = ["hive2", "hive4"]


@dataclass
class Site:
    """A table in a database of its own, and a server that reaches it through a proxy."""

    hive: Metastore
    database: str
    table: Table
    proxy: ThriftProxy
    server: Server

    @property
    def insert(self):
        return f"INSERT INTO {CATALOG}.{self.database}.orders VALUES (7, 'west')"

    def lock(self):
        return self.hive.lock(self.database, "orders", agent="nightly-load")

    def locks(self):
        return {lock.lockid: lock.state for lock in self.hive.locks(self.database)}

    def another_server(self):
        config = data_source(CATALOG, type="hive", uri=self.hive.uri)
        return Server(self.server.data_dir.with_name("another"), config)


@contextmanager
def site_in(hive: Metastore, folder: Path) -> Iterator[Site]:
    database = f"s{uuid.uuid4().hex}"
    table = create(hive.catalog(folder), database, "orders")
    with (
        ThriftProxy(hive.port) as proxy,
        Server(folder / "server", data_source(CATALOG, type="hive", uri=proxy.uri)) as server,
    ):
        yield Site(hive, database, table, proxy, server)


@pytest.fixture(params=BOTH_VERSIONS)
def site(request, tmp_path):
    with site_in(request.getfixturevalue(request.param), tmp_path) as site:
        yield site


def outlast_a_foreign_lock(site):
    lock, start = site.lock(), time.monotonic()
    error = error_of(site.server, site.insert)
    return lock, error, time.monotonic() - start


def succeed_a_killed_server(site):
    def kill(call, forward):
        site.server.kill()

    site.proxy.on(ALTER, kill)
    with pytest.raises(psycopg.OperationalError):
        site.server.sql(site.insert)
    left = site.locks()
    with site.another_server() as successor:
        successor.sql(site.insert)
    return left


def wait_behind_a_slow_server(site):
    """The first commit is held, with its lock, for longer than a dead server's lock would last."""
    with site.another_server() as second, ThreadPoolExecutor(1) as thread:
        seen = {}

        def dawdle():
            seen["before"] = site.locks()
            seen["second"] = thread.submit(second.sql, site.insert)
            time.sleep(22)
            seen["after"] = site.locks()

        site.proxy.before(ALTER, dawdle)
        site.server.sql(site.insert)
        seen["second"].result()
    return seen["before"], seen["after"]


@pytest.fixture(scope="module", autouse=True)
def long_waits(hive2, hive4, tmp_path_factory):
    """Each of these waits for 15 to 30 seconds, so all start at once, and the last tests judge them."""
    stories = [outlast_a_foreign_lock, succeed_a_killed_server, wait_behind_a_slow_server]
    with ExitStack() as sites, ThreadPoolExecutor(2 * len(stories)) as threads:
        started = {}
        for story in stories:
            for version, hive in zip(BOTH_VERSIONS, (hive2, hive4), strict=True):
                site = sites.enter_context(site_in(hive, tmp_path_factory.mktemp("locks")))
                started[story, version] = site, threads.submit(story, site)
        yield started


def test_a_commit_waits_for_a_foreign_lock_and_sends_heartbeats_meanwhile(site):
    theirs = site.lock()

    with ThreadPoolExecutor(1) as thread:
        commit = thread.submit(site.server.sql, site.insert)
        wait_until(lambda: site.proxy.named("heartbeat") or commit.done())
        locks = site.locks()
        site.hive.unlock(theirs)
        commit.result()

    ours = site.proxy.named("heartbeat")[0].arguments.ids.lockid
    assert locks == {theirs: LockState.ACQUIRED, ours: LockState.WAITING}
    assert (rows(site.table), site.locks()) == ([ROW], {})


def test_a_cancelled_wait_gives_up_its_place_in_the_queue(site):
    theirs = site.lock()

    with Running(site.server, site.insert) as commit:
        wait_until(lambda: site.proxy.named("check_lock"))
        commit.connection.cancel_safe()
        with pytest.raises(psycopg.errors.QueryCanceled):
            commit.result()

    wait_until(lambda: list(site.locks()) == [theirs])
    assert rows(site.table) == []


def test_a_foreign_lock_that_has_outlived_the_metastores_timeout_is_released(site):
    def one_second(call, forward):
        return call.answer(success="1s") if "txn.timeout" in call.arguments.name else forward(call)

    site.proxy.on("get_config_value", one_second, times=100)
    site.lock()

    site.server.sql(site.insert)

    assert (rows(site.table), site.locks()) == ([ROW], {})


def test_a_commit_whose_lock_was_taken_away_is_not_sent_without_one(site):
    held_at_commit = []
    site.proxy.before("heartbeat", lambda: [site.hive.unlock(lock) for lock in site.locks()])
    site.proxy.before(ALTER, lambda: held_at_commit.extend(site.locks().values()))

    site.server.sql(site.insert)

    assert held_at_commit == [LockState.ACQUIRED]
    assert (rows(site.table), site.locks()) == ([ROW], {})


@pytest.mark.parametrize("version", BOTH_VERSIONS)
def test_the_lock_of_a_killed_server_is_released_by_the_next(long_waits, version):
    site, story = long_waits[succeed_a_killed_server, version]

    assert list(story.result().values()) == [LockState.ACQUIRED]
    assert (rows(site.table), site.locks()) == ([ROW], {})


@pytest.mark.parametrize("version", BOTH_VERSIONS)
def test_heartbeats_keep_the_lock_of_a_slow_server_from_another(long_waits, version):
    site, story = long_waits[wait_behind_a_slow_server, version]

    before, after = story.result()

    assert len(before) == 1 and before.items() < after.items()
    assert (rows(site.table), site.locks()) == ([ROW, ROW], {})


@pytest.mark.parametrize("version", BOTH_VERSIONS)
def test_a_foreign_lock_that_stays_is_respected_and_its_holder_named(long_waits, version):
    site, story = long_waits[outlast_a_foreign_lock, version]

    theirs, error, seconds = story.result()

    assert error.sqlstate == "55P03" and "etl-7" in str(error), error
    assert seconds >= 30
    assert (rows(site.table), site.locks()) == ([], {theirs: LockState.ACQUIRED})
    assert site.proxy.named(ALTER) == []
