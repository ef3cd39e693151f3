"""A cluster leaves what the server itself would."""

from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg.manifest import DataFileContent
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.transforms import IdentityTransform

from cluster.orders import ALL, FAR, files_by_partition
from harness.calls import system
from harness.delete_files import commit_deletes, equality_deletes, position_deletes
from harness.lake import live_files, rows
from harness.results import succeed
from harness.tables import CONTROL, NOTES, ORDERS, notes, week_of_orders
from policies.steering import ON, RUN, history

TWIN = "sales.twin"


def delete_some(table):
    """Position and equality deletes in each partition, and equality deletes that apply to all of them."""
    files = live_files(table)
    keys = pa.table({"id": range(0, 140, 5)})
    by_partition = {repr(file.partition): file.partition for file in files}.values()
    deletes = [position_deletes(table, file, [1, 2]) for file in files]
    commit_deletes(table, deletes + [equality_deletes(table, keys, partition) for partition in by_partition])
    with table.update_spec() as spec:
        spec.remove_field("placed_at_day")
    everywhere = equality_deletes(table, pa.table({"customer": ["customer 3"]}))
    everywhere.spec_id = table.spec().spec_id
    commit_deletes(table, [everywhere])
    with table.update_spec() as spec:
        spec.add_field("placed_at", "day", "placed_at_day")


def descriptions(table):
    """All that a manifest says of each data file, but its path."""
    plain = "partition record_count file_size_in_bytes sort_order_id".split()
    maps = "value_counts null_value_counts lower_bounds upper_bounds".split()
    return sorted(
        repr([getattr(file, name) for name in plain] + [dict(getattr(file, name)) for name in maps])
        for file in live_files(table)
        if file.content == DataFileContent.DATA
    )


@pytest.mark.parametrize(
    ("deletes", "arguments"),
    [
        (False, {}),
        (False, {"sort_order": "customer DESC NULLS LAST, id"}),
        (False, {"sort_order": "zorder(id, amount)"}),
        (True, {}),
    ],
    ids=["bin-pack", "sort", "zorder", "deletes"],
)
def test_the_files_are_those_of_a_local_run_and_both_executors_work(
    lake, server, cluster, deletes, arguments
):
    properties = {
        "write.parquet.compression-codec": "gzip",
        "write.metadata.metrics.column.customer": "counts",
    }
    table = week_of_orders(lake, properties=properties)
    before = rows(table)
    if deletes:
        delete_some(table)
    twin = lake.catalog.register_table(TWIN, table.metadata_location)

    far = server.sql(FAR, system("rewrite_data_files", CONTROL, options=ALL, **arguments))
    read = [executor.bytes_read for executor in cluster.executors]
    near = server.sql(system("rewrite_data_files", TWIN, options=ALL, **arguments))

    assert far == near and far[0]["added_data_files_count"] == 7
    assert files_by_partition(table) == files_by_partition(twin)
    assert descriptions(table) == descriptions(twin)
    assert all(read) and sum(read) == far[0]["rewritten_bytes_count"]
    assert len({entry["details"] for entry in history(server)}) == 1
    left = sum(len(file) for files in files_by_partition(table).values() for file in files)
    assert 0 < left < len(before) - 50 if deletes else rows(table) == before


def test_rows_move_to_the_partitions_of_another_spec(lake, server, cluster):
    table = lake.create(
        CONTROL, ORDERS, PartitionSpec(PartitionField(3, 1000, IdentityTransform(), "customer"))
    )
    orders = [
        {"id": i, "customer": ["é/ü", None][i % 2], "amount": Decimal(i % 3 - 1) / 4} for i in range(12)
    ]
    table.append(pa.Table.from_pylist(orders, table.schema().as_arrow()))
    with table.update_spec() as spec:
        spec.add_identity("amount")
    before = rows(table)

    server.sql(FAR, system("rewrite_data_files", CONTROL, options=ALL | {"output-spec-id": 1}))

    assert rows(table) == before
    partitions = {(file.partition[0], file.partition[1]) for file in live_files(table)}
    assert partitions == {(order["customer"], order["amount"]) for order in orders}


def test_a_policy_sends_its_compaction_to_the_cluster(lake, server, cluster):
    table = week_of_orders(lake, batches=5)
    before = rows(table)

    details = succeed(server, ON, "CALL system.set_policy('sales', resource_group => 'far')", RUN)

    assert "34 files into 7" in details and rows(table) == before
    (entry,) = history(server, "operation = 'compact'")
    assert entry["read_bytes"] == sum(executor.bytes_read for executor in cluster.executors)


def test_a_groups_memory_holds_on_its_executors(lake, server, cluster):
    table = lake.create(CONTROL, NOTES)
    table.append(notes(range(100_000)))
    server.sql(f"CALL system.create_resource_group('small', memory_mb => 2, cluster_url => '{cluster.url}')")
    sort = system("rewrite_data_files", CONTROL, sort_order="id DESC", options=ALL)

    server.sql("SET icewright.resource_group = small", sort, FAR, sort)

    in_small, in_far = (entry["details"] for entry in history(server))
    assert "Swapping: yes" in in_small and "Swapping: no" in in_far
    assert table.refresh().scan().to_arrow()["id"].to_pylist() == list(reversed(range(100_000)))


def test_a_group_keeps_its_cluster_over_a_restart(server, empty_cluster):
    server.stop()
    with server:
        (group,) = server.sql("SELECT threads, cluster_url FROM system.resource_groups WHERE name = 'far'")
    assert group == {"threads": 64, "cluster_url": empty_cluster.url}
