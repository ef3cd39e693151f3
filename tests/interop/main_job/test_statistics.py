"""Table statistics: a Puffin file that other engines' planners can use, and that outlives maintenance."""

import struct

import pyarrow as pa
import pytest
from pyiceberg.table.puffin import PuffinFile

from harness.calls import ago, expire, remove_orphans, sweep, system
from harness.delete_files import commit_deletes, equality_deletes
from harness.lake import age, files_on_disk, local_path, reachable_files
from harness.results import succeed
from harness.tables import CONTROL, fragmented, ndv, notes, snapshot_ids, statistics_of

COMPACT_THETA_FAMILY = 3
# DataSketches stores a hash of its seed, and readers refuse any but the default seed's.
DEFAULT_SEED_HASH = 0x93CC


def test_each_column_gets_a_theta_sketch_and_a_sane_ndv(lake, server, format_version):
    def batch(ids):
        columns = {"id": ids, "city": [f"city {i % 50}" for i in ids], "flag": [i % 2 == 0 for i in ids]}
        return pa.table(columns | {"empty": pa.nulls(len(ids), pa.int32())})

    table = lake.create(CONTROL, batch(range(1)).schema, properties=format_version)
    table.append(batch(range(20_000)))
    table.append(batch(range(10_000, 30_000)))
    before = snapshot_ids(table)

    succeed(server, sweep("stats"))

    assert ndv(table) == {"id": pytest.approx(30_000, rel=0.05), "city": 50, "flag": 2, "empty": 0}
    assert snapshot_ids(table) == before
    registered, snapshot = statistics_of(table), table.current_snapshot()
    content = local_path(registered.statistics_path).read_bytes()
    assert registered.file_size_in_bytes == len(content)
    assert content[-registered.file_footer_size_in_bytes :].startswith(b"PFA1{")
    puffin = PuffinFile(content)
    for blob, listed in zip(puffin.footer.blobs, registered.blob_metadata, strict=True):
        assert blob.type == listed.type == "apache-datasketches-theta-v1"
        assert (blob.fields, blob.properties) == (listed.fields, listed.properties)
        assert (blob.snapshot_id, blob.sequence_number) == (snapshot.snapshot_id, snapshot.sequence_number)
        family, seed_hash = struct.unpack_from("<2xB3xH", puffin.get_blob_payload(blob))
        assert family == COMPACT_THETA_FAMILY
        assert seed_hash == DEFAULT_SEED_HASH or blob.properties["ndv"] == "0"


def test_deleted_rows_are_not_counted(lake, server):
    table = fragmented(lake)
    commit_deletes(table, [equality_deletes(table, pa.table({"id": range(5)}))])
    succeed(server, sweep("stats"))
    assert ndv(table) == {"id": 15, "note": 15}


@pytest.mark.parametrize("rewrite", ["compact", "manifests"])
def test_a_rewrite_carries_statistics_over_so_that_clean_up_leaves_them(lake, server, rewrite):
    table = fragmented(lake)
    succeed(server, sweep("stats"))

    succeed(server, sweep(rewrite))
    succeed(server, expire(ago(seconds=0)))
    age(table.location())
    succeed(server, remove_orphans())

    assert len(snapshot_ids(table)) == len(table.metadata.statistics) == 1
    assert ndv(table) == {"id": 20, "note": 20}
    assert local_path(statistics_of(table).statistics_path).exists()


def test_new_rows_get_new_statistics_and_expiry_deletes_the_old_file(lake, server):
    table = fragmented(lake)
    succeed(server, sweep("stats"))
    old = local_path(statistics_of(table).statistics_path)
    table.append(notes([100]))

    succeed(server, sweep("stats", "snapshots", remove_snapshots_older_than=ago(seconds=0)))

    assert ndv(table) == {"id": 21, "note": 21}
    assert not old.exists()
    assert files_on_disk(table.location()) == reachable_files(table)


def test_compute_table_stats_takes_a_snapshot_and_columns(lake, server):
    table = fragmented(lake)
    first = snapshot_ids(table)[0]

    result = server.sql(system("compute_table_stats", CONTROL, snapshot_id=first, columns=["note"]))

    assert result == [{"statistics_file": statistics_of(table, first).statistics_path}]
    assert ndv(table, first) == {"note": 10}
