"""A rewrite of position deletes commits only when it leaves something better."""

import pytest

from harness.calls import system
from harness.delete_files import commit_deletes, position_deletes
from harness.lake import live_files, rows
from harness.tables import CONTROL, fragmented, state_of

REWRITE = system("rewrite_position_delete_files", CONTROL)


def with_deletes(lake, each, properties=None):
    """Five data files, with so many delete files each."""
    table = fragmented(lake, files=5, properties=properties)
    files = live_files(table)
    for position in range(each):
        commit_deletes(table, [position_deletes(table, file, [position]) for file in files])
    return table


def rewrite(server):
    (result,) = server.sql(REWRITE)
    return result["rewritten_delete_files_count"], result["added_delete_files_count"]


def test_one_delete_file_for_each_data_file_is_nothing_to_do(lake, server):
    with_deletes(lake, each=1)
    before = state_of(lake)

    assert [rewrite(server) for _ in range(3)] == [(0, 0)] * 3
    assert state_of(lake) == before


@pytest.mark.parametrize(("granularity", "outputs"), [("file", 5), ("partition", 1)])
def test_a_rewrite_leaves_nothing_for_the_next(lake, server, granularity, outputs):
    table = with_deletes(lake, each=2, properties={"write.delete.granularity": granularity})
    before = rows(table)

    assert rewrite(server) == (10, outputs)
    settled = state_of(lake)

    assert rewrite(server) == (0, 0)
    assert state_of(lake) == settled
    assert rows(table) == before
