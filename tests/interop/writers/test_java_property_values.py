"""Every property value that Java takes works, and means what it means there."""

import json
from contextlib import suppress

import psycopg
import pyarrow.parquet as pq
import pytest

from harness.calls import system
from harness.lake import data_files, files_on_disk, local_path, rows
from harness.tables import CONTROL, fragmented, neglected, snapshot_ids
from writers.foreign import rewrite_all, sweep_harshly

CODEC, LEVEL = "write.parquet.compression-codec", "write.parquet.compression-level"
BLOOM = "write.parquet.bloom-filter-enabled.column.id"
TAKEN_BY_JAVA = {
    "a_level_that_the_codec_ignores": {CODEC: "SNAPPY", LEVEL: "default"},
    "a_gzip_level_by_name": {CODEC: "gzip", LEVEL: "BEST_SPEED"},
    "a_zstd_level_past_the_highest": {CODEC: "zstd", LEVEL: "23"},
    "a_double_with_a_suffix": {BLOOM: "TRUE", "write.parquet.bloom-filter-fpp.column.id": "0.05d"},
    "a_row_limit_that_only_pyiceberg_reads": {"write.parquet.row-group-limit": "0"},
    "no_snapshots_to_keep": {"history.expire.min-snapshots-to-keep": "0"},
    "a_negative_number_of_snapshots": {"history.expire.min-snapshots-to-keep": "-1"},
    "manifests_of_no_size": {"commit.manifest.target-size-bytes": "0"},
    "signs_and_zeros": {
        "write.parquet.page-size-bytes": "+04096",
        "write.target-file-size-bytes": "+0999999",
    },
}


def set_properties(table, properties):
    """In the metadata file itself, since PyIceberg is stricter than Java."""
    file = local_path(table.metadata_location)
    metadata = json.loads(file.read_text())
    file.write_text(json.dumps(metadata | {"properties": metadata["properties"] | properties}))


@pytest.mark.parametrize("properties", TAKEN_BY_JAVA.values(), ids=TAKEN_BY_JAVA)
def test_a_table_is_maintained_under_a_value_that_java_takes(lake, server, properties):
    table = neglected(lake)
    set_properties(table, properties)
    before, old = rows(table), snapshot_ids(table)

    server.sql(system("rewrite_manifests", CONTROL), rewrite_all(), system("expire_snapshots", CONTROL))

    assert len(data_files(table)) == 1
    assert not set(old) & set(snapshot_ids(table))
    assert rows(table) == before


@pytest.mark.parametrize("text", ["yes", "", " true"])
def test_a_boolean_is_false_unless_it_spells_true(lake, server, text):
    table = fragmented(lake)
    switches = ["write.object-storage.enabled", "write.parquet.stats-enabled.column.note", BLOOM]
    set_properties(table, dict.fromkeys(switches, text))

    server.sql(rewrite_all())

    (path,) = data_files(table)
    assert path.parent == local_path(table.location()) / "data"
    row_group = pq.read_metadata(path).row_group(0)
    assert row_group.column(0).bloom_filter_offset is None
    assert not row_group.column(1).is_stats_set


@pytest.mark.parametrize("text", ["yes", "true "])
def test_garbage_collection_is_off_unless_its_switch_spells_true(lake, server, text):
    table = neglected(lake)
    set_properties(table, {"gc.enabled": text})
    files, snapshots = files_on_disk(table.location()), set(snapshot_ids(table))

    sweep_harshly(server, table)
    with suppress(psycopg.DatabaseError):
        server.sql(system("expire_snapshots", CONTROL))

    assert len(data_files(table)) == 1
    assert snapshots <= set(snapshot_ids(table))
    assert files <= files_on_disk(table.location())
