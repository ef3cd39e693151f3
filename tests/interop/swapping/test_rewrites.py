"""Sorted writes of over ten times the memory limit."""

import pyarrow.parquet as pq
import pytest
from pyiceberg.transforms import IdentityTransform

from harness.calls import system
from harness.lake import data_files
from harness.results import error_of
from harness.tables import state_of
from swapping.large import is_used_and_empty, large_rows

REWRITE = system("rewrite_data_files", "big.a", sort_order="pad, id DESC", options={"rewrite-all": True})
ORDER = [("pad", "ascending"), ("id", "descending")]


def details(server):
    (row,) = server.sql("SELECT details FROM system.maintenance_history")
    return row["details"]


def assert_one_sorted_file(table):
    (path,) = data_files(table)
    expected = large_rows("a").sort_by(ORDER)
    assert pq.read_table(path).cast(expected.schema).equals(expected)


def test_a_sorted_rewrite_swaps_and_keeps_every_row(small_server, table, folder):
    small_server.sql(REWRITE)

    assert any("Swapping: yes" in notice for notice in small_server.notices)
    assert "Swapping: yes" in details(small_server)
    assert_one_sorted_file(table)
    assert is_used_and_empty(folder)


@pytest.mark.parametrize(
    "override",
    [
        "ALTER TABLE big.a SET TBLPROPERTIES ('icewright.swap.max_node_memory_mb' = '100')",
        "SET swap.max_node_memory_mb = 100",
        "ALTER SYSTEM SET swap.max_node_memory_mb = 100",
    ],
)
def test_an_override_keeps_a_rewrite_in_memory(small_server, table, folder, override):
    small_server.sql(override, REWRITE)

    assert "Swapping: no" in details(small_server)
    assert_one_sorted_file(table)
    assert not folder.exists()


def test_a_rewrite_past_the_disk_limit_changes_nothing(lake, small_server, folder):
    before = state_of(lake)

    assert error_of(small_server, "ALTER SYSTEM SET swap.max_disk_mb = 2", REWRITE).sqlstate == "53100"

    assert state_of(lake) == before
    assert is_used_and_empty(folder)


def test_an_insert_into_a_sorted_table_swaps(lake, small_server, table, folder):
    target = lake.create("big.sorted", table.schema())
    with target.update_sort_order() as order:
        order.asc("pad", IdentityTransform()).desc("id", IdentityTransform())

    small_server.sql("INSERT INTO big.sorted SELECT * FROM big.a")

    assert_one_sorted_file(target)
    assert is_used_and_empty(folder)
