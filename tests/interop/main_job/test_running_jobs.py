"""A job while it runs: its rows and notices, every way to stop it, and the table's lease.

A gate in front of the storage holds the job in the middle of its compaction. A job that ends while the
gate is shut has been stopped, and has not merely finished.
"""

import os
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from harness.background import HANG_SECONDS, Running, holding
from harness.calls import sweep, system
from harness.cluster import Node
from harness.lake import data_files, rows
from harness.psql import start_psql
from harness.results import error_of, statuses, succeed
from harness.server import Server, run
from harness.tables import CONTROL, fragmented

COMPACT = sweep("compact")
WAITING = "waiting.*lease"


@pytest.fixture
def table(lake, storage):
    return fragmented(lake)


@pytest.fixture
def assert_untouched_and_free(table, proxied_server):
    """The stopped job has committed nothing and given up its lease."""
    pointer, before = table.metadata_location, rows(table)

    def check():
        # This needs the lease, and reads no data file.
        succeed(proxied_server, f"SET statement_timeout = '{HANG_SECONDS}s'", sweep("orphans"))
        assert (table.refresh().metadata_location, rows(table)) == (pointer, before)

    return check


@pytest.mark.parametrize("protocol", ["simple", "extended"])
def test_a_tables_row_arrives_while_another_table_is_still_at_work(
    lake, storage, table, proxied_server, protocol
):
    fragmented(lake, "sales.vdb_cache_slow")
    with proxied_server.connect() as connection:
        libpq = connection.pgconn
        libpq.nonblocking = 0
        with holding(storage, r"GET .*/vdb_cache_slow/.*\.parquet$"):
            if protocol == "simple":
                libpq.send_query(COMPACT.encode())
            else:
                libpq.send_query_params(COMPACT.encode(), [])
            libpq.set_single_row_mode()
            assert next_table(libpq) == b"vdb_cache_orders"
        assert next_table(libpq) == b"vdb_cache_slow"
        while libpq.get_result():
            pass


def next_table(libpq):
    """Waits in `select`, because `get_result` would block the proxy's threads too."""
    while libpq.is_busy():
        assert select.select([libpq.socket], [], [], HANG_SECONDS)[0]
        libpq.consume_input()
    return libpq.get_result().get_value(0, 2)


def test_long_work_sends_progress_whose_job_id_cancels_it(storage, proxied_server, assert_untouched_and_free):
    with holding(storage), Running(proxied_server, COMPACT) as job:
        job_id = job.notice(rf"job (\d+): .*{CONTROL}.*compact")[1]
        proxied_server.sql(f"CALL system.cancel_job({job_id})")
        with pytest.raises(psycopg.errors.QueryCanceled):
            job.result()
        assert_untouched_and_free()


def test_cancel_job_names_an_id_that_is_not_running(idle_server):
    assert "4711" in str(error_of(idle_server, "CALL system.cancel_job(4711)"))


@pytest.mark.parametrize(
    "call",
    [COMPACT, sweep("stats"), system("rewrite_data_files", CONTROL, options={"rewrite-all": "true"})],
    ids=["compact", "stats", "rewrite_data_files"],
)
def test_a_cancel_request_stops_the_job_and_the_session_goes_on(
    storage, table, proxied_server, assert_untouched_and_free, call
):
    with ExitStack() as held:
        gate = held.enter_context(holding(storage))
        with Running(proxied_server, call) as job:
            gate.wait_until_reached()
            job.connection.cancel_safe()
            with pytest.raises(psycopg.errors.QueryCanceled):
                job.result()
            assert_untouched_and_free()

            held.close()
            assert statuses(job.connection.execute(COMPACT).fetchall()) == {CONTROL: 0}
    assert len(data_files(table)) == 1


def test_statement_timeout_stops_the_job(storage, proxied_server, assert_untouched_and_free):
    with holding(storage):
        error = error_of(proxied_server, "SET statement_timeout = 300", COMPACT)
        assert error.sqlstate == "57014" and "timeout" in str(error)
        assert_untouched_and_free()


def test_ctrl_c_in_psql_stops_the_job(storage, proxied_server, assert_untouched_and_free):
    with holding(storage) as gate, start_psql(proxied_server, "-c", COMPACT) as client:
        gate.wait_until_reached()
        client.send_signal(signal.SIGINT)
        assert "ERROR" in client.communicate(timeout=HANG_SECONDS)[1]
        assert_untouched_and_free()


def test_a_lost_client_stops_the_job(storage, proxied_server, assert_untouched_and_free):
    with holding(storage) as gate, start_psql(proxied_server, "-c", COMPACT) as client:
        gate.wait_until_reached()
        client.kill()
        assert_untouched_and_free()


def test_sigterm_stops_the_job_and_frees_its_lease(lake, storage, proxied_config, assert_untouched_and_free):
    config = f"lease_seconds = 3600\n{proxied_config}"
    with Server(lake.data_dir, config) as server, holding(storage) as gate, Running(server, COMPACT) as job:
        gate.wait_until_reached()
        os.kill(server.pid, signal.SIGTERM)
        with pytest.raises(psycopg.OperationalError):
            job.result()
        assert_untouched_and_free()


def test_sigterm_ends_a_script_that_is_still_loading_a_table(tmp_path, lake, storage, table, proxied_config):
    (tmp_path / "run.toml").write_text(proxied_config)
    script = f"SELECT count(*) FROM {CONTROL}; CREATE SCHEMA too_late"
    arguments = [
        "run",
        "--data-dir",
        str(lake.data_dir),
        "--config",
        "run.toml",
        "--keep-going",
        "-c",
        script,
    ]
    with holding(storage, r"GET .*\.json$") as gate, Node(tmp_path, arguments) as process:
        gate.wait_until_reached()

        assert process.stop() == 1 and "cancelled" in process.log

    assert ("too_late",) not in lake.catalog.list_namespaces()


def test_a_job_in_another_process_waits_for_the_lease_and_says_so(
    lake, storage, table, proxied_config, proxied_server
):
    fragmented(lake, "sales.unrelated")
    with Server(lake.data_dir, proxied_config) as other_server:
        with holding(storage) as gate, Running(proxied_server, COMPACT) as first:
            gate.wait_until_reached()
            with Running(other_server, COMPACT) as second:
                second.notice(WAITING)
                assert other_server.sql(system("rewrite_manifests", "sales.unrelated"))
                assert other_server.sql(f"EXPLAIN {COMPACT}")
                gate.open()
                assert "2 files into 1" in first.result()[0]["details"]
                assert "nothing to do" in second.result()[0]["details"]
    assert len(table.refresh().snapshots()) == 3


def test_icewright_run_takes_the_same_lease(lake, storage, table, proxied_config, proxied_server):
    with ThreadPoolExecutor() as thread, holding(storage) as gate:
        command = thread.submit(run, lake.data_dir, "-c", COMPACT, config=proxied_config)
        gate.wait_until_reached()
        with Running(proxied_server, COMPACT) as waiting:
            waiting.notice(WAITING)
            gate.open()
            assert "nothing to do" in waiting.result()[0]["details"]
    assert "2 files into 1" in command.result().stdout


def test_a_job_that_waits_for_the_lease_can_be_cancelled_alone(storage, table, proxied_server):
    with holding(storage) as gate, Running(proxied_server, COMPACT) as first:
        gate.wait_until_reached()
        with Running(proxied_server, COMPACT) as second:
            second.notice(WAITING)
            second.connection.cancel_safe()
            with pytest.raises(psycopg.errors.QueryCanceled):
                second.result()
        gate.open()
        assert statuses(first.result()) == {CONTROL: 0}


def test_the_lease_of_a_killed_process_runs_out(lake, storage, proxied_config, assert_untouched_and_free):
    config = f"lease_seconds = 1\n{proxied_config}"
    with Server(lake.data_dir, config) as server, holding(storage) as gate, Running(server, COMPACT) as job:
        gate.wait_until_reached()
        os.kill(server.pid, signal.SIGKILL)
        with pytest.raises(psycopg.OperationalError):
            job.result()
        assert_untouched_and_free()
