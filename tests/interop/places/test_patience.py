"""A catalog or a store that is unavailable or throttles is waited for, up to `retry_seconds`."""

import time
from contextlib import contextmanager
from dataclasses import replace

import psycopg
import pytest

from harness.background import Running
from harness.lake import data_files, reachable_files
from harness.proxy import Response, failing, pass_through
from harness.results import error_of
from harness.server import data_source
from harness.upkeep import CATALOG, Neglected, create, stored_files
from harness.waiting import wait_until
from places.hosted import is_load
from places.s3 import reads_data, s3_error, writes_data

OPTIMIZE = f"OPTIMIZE {CATALOG}.sales.orders"
UNAVAILABLE = Response.error(503, "ServiceUnavailableException")
SLOW_DOWN = s3_error(503, "SlowDown")
LONG_PATIENCE = 60
# Far below that, and far above what a busy machine needs.
AT_ONCE_SECONDS = 5


def is_commit(request):
    return request.is_commit


def throttled(seconds):
    return replace(Response.error(429, "TooManyRequestsException"), headers={"retry-after": str(seconds)})


class Spell:
    """From the first request that matches, and for `seconds`, all that match get `reply`."""

    def __init__(self, when, reply, seconds):
        self._when, self._reply, self._seconds = when, reply, seconds
        self.refused_at = []

    def __call__(self, request, forward):
        now = time.monotonic()
        if not self._when(request) or (self.refused_at and now >= self.refused_at[0] + self._seconds):
            return forward(request)
        self.refused_at.append(now)
        return self._reply


@contextmanager
def taking(at_least=0.0, at_most=AT_ONCE_SECONDS):
    start = time.monotonic()
    yield
    assert at_least <= time.monotonic() - start <= at_most


@pytest.fixture
def orders(rest, bucket):
    """One conflict would fail its commit."""
    return Neglected.create(
        rest, location=f"s3://{bucket}/orders", properties={"commit.retry.num-retries": "0"}
    )


@pytest.fixture
def waiting(serve, rest_source, s3_properties):
    return lambda seconds: serve(f"retry_seconds = {seconds}\n{rest_source(s3_properties)}")


@pytest.fixture
def proxies(gateway, s3_proxy):
    return {"catalog": gateway, "store": s3_proxy}


def assert_compacted_once(orders):
    orders.assert_rows_intact()
    assert len(data_files(orders.table)) == 2
    assert len(orders.table.snapshots()) == len(orders.snapshots) + 1
    assert stored_files(orders.table) == {"orphan.parquet"} | {p.name for p in reachable_files(orders.table)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "when", "reply"),
    [
        pytest.param("catalog", is_load, UNAVAILABLE, id="load"),
        pytest.param("catalog", is_commit, UNAVAILABLE, id="commit"),
        pytest.param("store", reads_data, SLOW_DOWN, id="read"),
        pytest.param("store", writes_data, SLOW_DOWN, id="write"),
    ],
)
def test_two_seconds_of_503_are_waited_out(waiting, orders, proxies, gateway, place, when, reply):
    proxies[place].hook = spell = Spell(when, reply, seconds=2)

    waiting(LONG_PATIENCE).sql(OPTIMIZE)

    assert_compacted_once(orders)
    assert len({commit.body for commit in gateway.commits}) == 1
    assert 0 < len(spell.refused_at) < 40, "the waits must grow"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "when"),
    [("catalog", is_load), ("catalog", is_commit), ("store", writes_data)],
    ids=["load", "commit", "write"],
)
def test_nothing_is_sent_again_before_retry_after(waiting, orders, proxies, place, when):
    proxies[place].hook = spell = Spell(when, throttled(1), seconds=1)

    waiting(LONG_PATIENCE).sql(OPTIMIZE)

    assert_compacted_once(orders)
    assert len(spell.refused_at) == 1


def test_a_throttled_commit_is_sent_again_unchanged_and_is_no_conflict(waiting, orders, gateway):
    gateway.hook = failing(is_commit, throttled(0), times=3)

    waiting(LONG_PATIENCE).sql(OPTIMIZE)

    assert_compacted_once(orders)
    assert [commit.body for commit in gateway.commits] == [gateway.commits[0].body] * 4


def test_a_commit_that_lands_late_after_a_503_does_not_land_twice(waiting, orders, gateway):
    def land_the_first_one_now(request, forward):
        assert forward(gateway.commits[0]).status == 200
        return forward(request)

    gateway.on_commit(land_the_first_one_now)
    gateway.on_commit(lambda *_: UNAVAILABLE)

    waiting(LONG_PATIENCE).sql(OPTIMIZE)

    assert_compacted_once(orders)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "reply", "sqlstate"), [("catalog", UNAVAILABLE, "58000"), ("store", SLOW_DOWN, "58030")]
)
def test_patience_ends_after_retry_seconds_and_is_not_spent_again_until_the_host_has_answered(
    waiting, orders, proxies, place, reply, sqlstate
):
    server = waiting(4)
    server.sql(f"SELECT * FROM {CATALOG}.sales.orders")
    proxies[place].hook = lambda *_: reply

    with taking(at_least=3, at_most=4 + AT_ONCE_SECONDS):
        error = error_of(server, OPTIMIZE)
    assert error.sqlstate == sqlstate and "503" in str(error)

    with taking(at_most=3):
        assert error_of(server, OPTIMIZE).sqlstate == sqlstate

    proxies[place].hook = pass_through
    server.sql(OPTIMIZE)
    assert_compacted_once(orders)


def test_a_commit_that_gets_only_503_is_unknown_and_keeps_its_files(waiting, orders, gateway):
    gateway.hook = failing(is_commit, UNAVAILABLE)

    assert error_of(waiting(1), OPTIMIZE).sqlstate == "40003"

    assert gateway.forward(gateway.commits[0]).status == 200
    assert_compacted_once(orders)


@pytest.mark.parametrize(
    ("patience", "reply"),
    [
        pytest.param(1, Response.error(429, "TooManyRequestsException"), id="to_the_end"),
        pytest.param(LONG_PATIENCE, throttled(3600), id="for_an_hour"),
    ],
)
def test_a_commit_that_stays_throttled_blames_no_other_writer_and_leaves_no_file(
    waiting, orders, gateway, patience, reply
):
    gateway.hook = failing(is_commit, reply)
    server = waiting(patience)

    with taking(at_most=1 + AT_ONCE_SECONDS):
        error = error_of(server, OPTIMIZE)

    assert error.sqlstate == "58000" and "429" in str(error) and "writer" not in str(error)
    assert stored_files(orders.table) == orders.files


def test_a_500_gets_three_retries(waiting, rest, gateway):
    create(rest, "sales", "orders")
    gateway.hook = failing(is_load, Response.error(500))

    assert "500" in str(error_of(waiting(LONG_PATIENCE), OPTIMIZE))

    assert len(list(filter(is_load, gateway.requests))) == 4


def test_a_host_that_has_never_answered_is_not_waited_for(serve, lake_source, s3_catalog, minio, closed_port):
    create(s3_catalog, "sales", "orders")
    typo = f"http://127.0.0.1:{closed_port}"

    for source in (
        data_source(CATALOG, type="rest", uri=typo),
        lake_source(minio.properties | {"s3.endpoint": typo}),
    ):
        server = serve(f"retry_seconds = {LONG_PATIENCE}\n{source}")
        with taking():
            assert "refused" in str(error_of(server, OPTIMIZE))


@pytest.mark.parametrize(
    ("place", "when"),
    [("catalog", is_load), ("catalog", is_commit), ("store", reads_data), ("store", writes_data)],
    ids=["load", "commit", "read", "write"],
)
def test_a_cancel_ends_the_wait_and_leaves_no_file(waiting, orders, proxies, place, when):
    proxies[place].hook = spell = Spell(when, throttled(30), seconds=30)

    with Running(waiting(LONG_PATIENCE), OPTIMIZE) as compaction:
        wait_until(lambda: spell.refused_at)
        with taking(), pytest.raises(psycopg.errors.QueryCanceled):
            compaction.connection.cancel_safe()
            compaction.result()

    wait_until(lambda: stored_files(orders.table) == orders.files)
    assert len(orders.table.refresh().snapshots()) == len(orders.snapshots)
