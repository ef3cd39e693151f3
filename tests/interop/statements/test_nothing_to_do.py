"""A run that does nothing says why."""

import re

import pytest

from harness.calls import SWITCHES, sweep, system
from harness.lake import Lake
from harness.results import succeed
from harness.server import Server
from harness.tables import CONTROL, NOTES, fragmented, state_of
from statements.dialects import COMPACTIONS, DIALECTS, EXECUTE, expire, remove_orphans

REASON = r"nothing to do \((.+?)\)(?:;|$)"


def reasons(server, statement):
    server.sql(statement)
    return " ".join(reason for notice in server.notices for reason in re.findall(REASON, notice))


@pytest.fixture(scope="module")
def healthy_server(tmp_path_factory):
    """Its control table has one file and one snapshot, and `sales.empty` has none."""
    lake = Lake(tmp_path_factory.mktemp("healthy"))
    fragmented(lake, files=1)
    lake.create("sales.empty", NOTES)
    before = state_of(lake)
    with Server(lake.data_dir) as server:
        yield server
    assert state_of(lake) == before


@pytest.mark.parametrize(
    ("statement", "subject"),
    [
        *((statement, "file") for statement in COMPACTIONS.values()),
        *((expire(dialect), "snapshot") for dialect in DIALECTS),
        *((remove_orphans(dialect), "file") for dialect in DIALECTS),
        (system("rewrite_manifests", CONTROL), "manifest"),
        (f"{EXECUTE} optimize_manifests", "manifest"),
        (system("rewrite_position_delete_files", CONTROL), "delete"),
        (f"{EXECUTE} drop_extended_stats", "statistics"),
        ("OPTIMIZE sales.empty", "no "),
        ("ANALYZE sales.empty", "no snapshot"),
        (system("compute_table_stats", "sales.empty"), "no snapshot"),
        ("CALL COMPUTE_SOURCE_TABLE_STATS('sales', 'empty')", "no snapshot"),
    ],
)
def test_a_notice_gives_the_reason(healthy_server, statement, subject):
    assert subject in reasons(healthy_server, statement), healthy_server.notices


def test_a_sweep_gives_a_reason_for_each_operation(lake, server):
    fragmented(lake, files=1)
    succeed(server, sweep("stats"))

    details = succeed(server, sweep(*SWITCHES))

    assert len(set(re.findall(REASON, details))) == len(SWITCHES), details


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        (system("rewrite_data_files", CONTROL), "min-input-files"),
        (f"{EXECUTE} optimize WHERE id > 1000", "condition"),
        (f"{EXECUTE} optimize(file_size_threshold => '1B')", "too small"),
        (system("expire_snapshots", CONTROL, retain_last=3), "retain"),
        (expire("trino", hours=1000), "from before"),
        (remove_orphans("trino", hours=1000), "from before"),
    ],
)
def test_the_reason_names_the_argument_that_held_the_work_back(idle_server, statement, cause):
    assert cause in reasons(idle_server, statement), idle_server.notices


def test_a_run_that_does_something_gives_no_such_notice(lake, server):
    fragmented(lake)
    assert reasons(server, COMPACTIONS["trino"]) == ""
