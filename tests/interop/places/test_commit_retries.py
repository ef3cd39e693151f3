"""A commit that loses to other writers is tried again as the table's `commit.retry.*` properties say."""

import time
from itertools import pairwise

import pytest

from harness.proxy import Response
from harness.results import error_of
from harness.upkeep import CATALOG, append, create

CONFLICT = Response.error(409, "CommitFailedException", "another writer was first")
OPTIMIZE = f"OPTIMIZE {CATALOG}.sales.orders"


@pytest.fixture
def contested(serve, rest, gateway, rest_source):
    """A server whose next commits lose, and the list to which the time of each of those is added."""

    def start(losses, settings):
        properties = {f"commit.retry.{name}": str(value) for name, value in settings.items()}
        table = create(rest, "sales", "orders", properties=properties)
        for id in range(2):
            append(table, "north", id)
        times = []
        gateway.on_commit(lambda *_: times.append(time.monotonic()) or CONFLICT, losses)
        return serve(rest_source()), times

    return start


@pytest.mark.parametrize("retries", [0, 2])
def test_a_commit_is_given_up_after_the_tables_number_of_retries(contested, retries):
    server, times = contested(100, {"num-retries": retries, "min-wait-ms": 1})
    assert error_of(server, OPTIMIZE).sqlstate == "40001"
    assert len(times) == 1 + retries


def test_a_table_may_ask_for_many_retries_with_short_waits(contested, gateway):
    server, _ = contested(22, {"num-retries": 22, "min-wait-ms": 1, "max-wait-ms": 2})
    server.sql("SET statement_timeout = '15s'", OPTIMIZE)
    assert len(gateway.commits) == 23


def test_each_retry_waits_at_least_the_tables_least_time(contested):
    server, times = contested(100, {"num-retries": 2, "min-wait-ms": 300, "max-wait-ms": 300})
    assert error_of(server, OPTIMIZE).sqlstate == "40001"
    assert [later - earlier >= 0.3 for earlier, later in pairwise(times)] == [True, True]


def test_retries_end_when_the_tables_total_time_is_over(contested):
    waits = {"min-wait-ms": 100, "max-wait-ms": 100, "total-timeout-ms": 300}
    server, times = contested(100, {"num-retries": 50} | waits)
    assert error_of(server, OPTIMIZE).sqlstate == "40001"
    assert len(times) <= 5
