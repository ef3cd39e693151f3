"""An operation that keeps failing waits by itself, and a run that kills its server counts as a failure."""

import pytest

from harness.background import holding
from harness.lake import data_files, manifests, rows
from harness.results import statuses
from harness.tables import CONTROL, NOTES, fragmented, notes, snapshot_ids
from policies.steering import ON, RUN, history, policies

ORPHANS = f"operation = 'orphans' AND \"table\" = '{CONTROL.partition('.')[2]}'"


@pytest.mark.parametrize(
    ("operation", "parts"), [("compact", data_files), ("manifests", manifests), ("snapshots", snapshot_ids)]
)
def test_an_orphan_removal_that_is_always_refused_delays_no_other_operation(
    lake, server, clock, operation, parts
):
    table = fragmented(lake)
    lake.create("web.guest", NOTES, location=f"{table.location()}/guest")
    server.sql(
        f"CALL system.set_policy(operations => '{operation},orphans', snapshot_retention_days => 1)",
        "CALL system.set_policy('web', enabled => false)",
        ON,
    )
    for _ in range(6):
        clock.advance(days=1)
        assert statuses(server.sql(RUN)) == {CONTROL: 1}

    table.refresh().append(notes(range(100, 200)))
    assert len(parts(table)) > 1
    clock.advance(hours=1)
    server.sql(RUN)

    assert len(parts(table)) == 1
    assert len(history(server, ORPHANS)) == 6, "the operation that fails still waits"
    row = policies(server)[CONTROL]
    assert row["failures_in_a_row"] == 6 and "web.guest" in row["last_error"]


@pytest.fixture
def crash(storage, proxied_config, serve, clock):
    """Starts a server, and kills it while a policy's rewrite waits for one of these requests."""

    def crash(requests=r"GET .*\.parquet$"):
        with holding(storage, requests) as gate:
            server = serve(proxied_config, policy_seconds=1)
            server.sql(ON)
            gate.wait_until_reached()
            server.kill()
        # Past the lease, and short of the wait after a first failure.
        clock.advance(minutes=1)

    return crash


@pytest.mark.parametrize("requests", [r"GET .*\.parquet$", r"PUT .*\.parquet$"], ids=["reading", "writing"])
def test_a_table_whose_rewrite_killed_the_server_waits_and_holds_up_no_other(
    lake, crash, proxied_config, serve, clock, requests
):
    table = fragmented(lake)
    before = rows(table)
    crash(requests)
    fragmented(lake, "sales.other")
    server = serve(proxied_config)

    assert statuses(server.sql(RUN)) == {CONTROL: 1, "sales.other": 0}
    assert policies(server)[CONTROL]["failures_in_a_row"] == 1
    assert len(data_files(table)) == 2

    clock.advance(minutes=5)
    assert statuses(server.sql(RUN)) == {CONTROL: 0}
    assert (len(data_files(table)), rows(table)) == (1, before)
    assert policies(server)[CONTROL]["failures_in_a_row"] == 0


def test_the_wait_grows_with_each_crash(lake, crash, proxied_config, serve, clock):
    fragmented(lake)
    for _ in range(3):
        clock.advance(hours=1)
        crash()
        server = serve(proxied_config)
        assert statuses(server.sql(RUN)) == {CONTROL: 1}
        server.kill()
    server = serve(proxied_config)

    row = policies(server)[CONTROL]
    assert row["failures_in_a_row"] == 3 and row["last_error"]
    clock.advance(minutes=15)
    server.sql(RUN)
    assert len(data_files(lake.load(CONTROL))) == 2
