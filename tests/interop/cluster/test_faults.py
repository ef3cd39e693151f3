"""Whatever becomes of a cluster, a table has each of its rows once."""

import signal

import psycopg
import pytest

from cluster.orders import FAR, REWRITE
from harness.background import Running, holding
from harness.lake import live_files, rows
from harness.proxy import Response, failing
from harness.results import error_of
from harness.services import free_port
from harness.tables import week_of_orders
from harness.waiting import wait_until
from policies.steering import history

WRITES = r"PUT .*\.parquet$"


@pytest.fixture
def table(lake):
    return week_of_orders(lake)


@pytest.fixture
def assert_unchanged(table, minio, bucket):
    """Nothing is committed, and unless told, no file is left behind."""
    version, keys = table.metadata_location, minio.keys(bucket)

    def check(but_for_orphans=False):
        assert table.refresh().metadata_location == version
        wait_until(lambda: minio.keys(bucket) >= keys if but_for_orphans else minio.keys(bucket) == keys)

    return check


def wait_until_both_write(store):
    wait_until(lambda: sum(request.method == "PUT" for request in store.requests) == 2)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_the_other_executor_takes_over_from_one_that_ends_mid_job(server, cluster, store, table, how):
    before, (ended, other) = rows(table), cluster.executors
    with holding(store, WRITES) as gate, Running(server, REWRITE, FAR) as job:
        wait_until_both_write(store)
        status = ended.stop(how)
        gate.open()
        (result,) = job.result()

    assert status == (0 if how == signal.SIGTERM else -how)
    assert rows(table) == before and len(live_files(table)) == 7
    assert other.bytes_read == result["rewritten_bytes_count"]


def test_an_executor_that_wakes_after_it_was_given_up_adds_no_row(server, cluster, store, table):
    before, (paused, _) = rows(table), cluster.executors
    with holding(store, WRITES) as gate, Running(server, REWRITE, FAR) as job:
        wait_until_both_write(store)
        paused.process.send_signal(signal.SIGSTOP)
        gate.open()
        wait_until(lambda: cluster.size == 1)
        paused.process.send_signal(signal.SIGCONT)
        job.result()

    assert rows(table) == before and len(live_files(table)) == 7


def test_losing_every_executor_is_a_clean_failure(server, cluster, store, assert_unchanged):
    with holding(store), Running(server, REWRITE, FAR) as job:
        wait_until(lambda: store.requests)
        for executor in cluster.executors:
            executor.stop()
        with pytest.raises(psycopg.Error, match=f"the cluster at {cluster.url}: it has no executor"):
            job.result()

    assert_unchanged()


def test_a_scheduler_that_dies_fails_the_job_and_its_executors_join_the_next(
    server, cluster, store, table, assert_unchanged
):
    before = rows(table)
    with holding(store) as gate, Running(server, REWRITE, FAR) as job:
        gate.wait_until_reached()
        cluster.scheduler.stop(signal.SIGKILL)
        with pytest.raises(psycopg.Error, match="cannot reach its scheduler"):
            job.result()
    assert_unchanged(but_for_orphans=True)

    cluster.start_scheduler()
    wait_until(lambda: cluster.size == 2)
    server.sql(FAR, REWRITE)

    assert rows(table) == before and len(live_files(table)) == 7


def test_an_unreachable_cluster_is_named(server, assert_unchanged):
    url = f"df://127.0.0.1:{free_port()}"

    error = error_of(
        server, f"CALL system.create_resource_group('far', cluster_url => '{url}')", FAR, REWRITE
    )

    assert error.sqlstate == "58000"
    assert f"the cluster at {url}: cannot reach its scheduler: Connection refused" in str(error)
    assert [entry["status"] for entry in history(server)] == [1]
    assert_unchanged()


def test_a_cancel_reaches_the_executors_and_leaves_no_file(server, cluster, store, table, assert_unchanged):
    last_day = r"GET .*2025-03-09/.*\.parquet$"
    with holding(store, last_day), Running(server, REWRITE, FAR) as job:
        job.notice("compact: 120 of 130 rows")
        job.connection.cancel_safe()
        with pytest.raises(psycopg.errors.QueryCanceled):
            job.result()
        wait_until(lambda: any("gave up a group" in executor.log for executor in cluster.executors))

    assert_unchanged()
    server.sql(FAR, REWRITE)
    assert len(live_files(table)) == 7


def test_an_executors_error_reaches_the_user(server, cluster, store, assert_unchanged):
    denied = Response(403, b"<Error><Code>AccessDenied</Code><Message>injected</Message></Error>")
    store.hook = failing(lambda request: request.method == "PUT", denied)

    error = error_of(server, FAR, REWRITE)

    assert error.sqlstate == "58030" and "AccessDenied" in str(error)
    assert_unchanged()


def test_files_that_an_executor_wrote_to_another_store_are_not_committed(
    server, cluster, store, assert_unchanged
):
    store.hook = failing(
        lambda request: request.method == "PUT", Response(200, headers={"etag": '"elsewhere"'})
    )

    assert "which the server does not find" in str(error_of(server, FAR, REWRITE))

    assert_unchanged()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('catalog = "lake"', 'catalog = "other"', 'config file: the catalog "lake" does not exist'),
        ('type = "sql"', 'type = "sql"\nread_only = true', "is read_only"),
    ],
)
def test_an_executors_own_config_holds(
    server, empty_cluster, executor_config, assert_unchanged, old, new, words
):
    empty_cluster.add_executors(executor_config.replace(old, new))

    assert words in str(error_of(server, FAR, REWRITE))

    assert_unchanged()
