"""Resource groups: making them, choosing one, and the memory that one allows."""

import pytest

from harness.calls import system
from harness.results import error_of, succeed
from harness.tables import CONTROL, NOTES, fragmented, notes
from policies.steering import ON, RUN, history

CREATE = "CALL system.create_resource_group('bulk', threads => 1, memory_mb => 2)"
DROP = "CALL system.drop_resource_group('bulk')"
GROUPS = "SELECT * FROM system.resource_groups WHERE name <> 'default'"
BULK = {"name": "bulk", "threads": 1, "memory_mb": 2, "cluster_url": None}


def test_a_group_survives_a_restart_and_stays_while_a_policy_uses_it(lake, serve):
    fragmented(lake)
    server = serve()
    assert server.sql(CREATE) == [BULK]
    server.sql(ON, "CALL system.set_policy('sales', resource_group => 'bulk')")
    server.kill()

    server = serve()
    assert server.sql(GROUPS) == [BULK]
    assert "2 files into 1" in succeed(server, RUN)
    assert error_of(server, CREATE).sqlstate == "42710"
    in_use = error_of(server, DROP)
    assert in_use.sqlstate == "55000" and "lake.sales" in str(in_use)
    assert server.sql("CALL system.reset_policy('sales')", DROP, GROUPS) == []


@pytest.mark.parametrize(
    ("statement", "sqlstate"),
    [
        ("CALL system.create_resource_group('default')", "42710"),
        ("CALL system.create_resource_group('')", "22023"),
        ("CALL system.create_resource_group('bulk', threads => 0)", "22023"),
        ("CALL system.create_resource_group('bulk', memory_mb => -1)", "22023"),
        ("CALL system.drop_resource_group('default')", "55000"),
        (DROP, "42704"),
        ("SET icewright.resource_group = 'bulk'", "42704"),
    ],
)
def test_a_bad_group_is_refused(idle_server, statement, sqlstate):
    assert error_of(idle_server, statement).sqlstate == sqlstate
    assert idle_server.sql(GROUPS) == []


def test_a_sort_swaps_in_a_small_group_and_only_in_the_session_that_chose_it(lake, server):
    lake.create(CONTROL, NOTES).append(notes(range(100_000)))
    sort = system(
        "rewrite_data_files", CONTROL, strategy="sort", sort_order="id DESC", options={"rewrite-all": "true"}
    )

    server.sql(CREATE, "SET icewright.resource_group = 'bulk'", sort)
    server.sql(sort)

    in_group, outside = (entry["details"] for entry in history(server))
    assert "Swapping: yes" in in_group and "Swapping: no" in outside
