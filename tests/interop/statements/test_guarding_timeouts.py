"""`idle_in_transaction_session_timeout` and `lock_timeout` do what they do in PostgreSQL."""

import time
from contextlib import closing

import pytest

from harness.background import Running, holding
from harness.calls import system
from harness.lake import data_files
from harness.outcomes import last_words, outcome_of
from harness.tables import CONTROL, fragmented
from harness.watchdog import PROMPT_SECONDS

IDLE = "idle_in_transaction_session_timeout"


@pytest.mark.parametrize(
    ("options", "statements"),
    [
        pytest.param("", f"SET {IDLE} = '300ms'; BEGIN", id="set"),
        pytest.param("", f"BEGIN; SET LOCAL {IDLE} = 300; DECLARE c CURSOR FOR SELECT 1", id="set local"),
        pytest.param(f"-c {IDLE}=300", "BEGIN; SELECT 1", id="start-up option"),
    ],
)
def test_a_connection_that_idles_in_a_transaction_is_ended(idle_server, options, statements):
    with closing(idle_server.connect(options=options)) as connection:
        connection.execute(statements)

        assert b"C25P03\0" in (last_words(connection) or b"")


def test_a_connection_may_idle_outside_a_transaction(idle_server):
    with idle_server.connect() as connection:
        connection.execute(f"SET {IDLE} = '300ms'; BEGIN; COMMIT")
        time.sleep(1)

        assert connection.execute(f"SHOW {IDLE}").fetchall() == [("300ms",)]


@pytest.mark.parametrize(
    "statement", [f"OPTIMIZE {CONTROL}", f"VACUUM {CONTROL}", system("rewrite_manifests", CONTROL)]
)
def test_lock_timeout_bounds_the_wait_for_a_lease_and_spares_its_holder(
    lake, storage, proxied_server, statement
):
    table, timeout = fragmented(lake), "SET lock_timeout = '200ms'"
    with holding(storage) as gate, Running(proxied_server, f"OPTIMIZE {CONTROL}", timeout) as holder:
        gate.wait_until_reached()
        with proxied_server.connect(options=f"-c statement_timeout={PROMPT_SECONDS}s") as waiter:
            assert outcome_of(waiter, timeout, statement) == "55P03"

            gate.open()
            assert holder.result() and len(data_files(table)) == 1
            assert outcome_of(waiter, statement) is None
