"""A rewritten file obeys the table's `write.*` properties, and carries field ids and full metrics."""

import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.calls import ago, expire, remove_orphans, sweep, system
from harness.lake import age, data_files, live_files, local_path, manifests, rows
from harness.results import succeed
from harness.tables import CONTROL, NOTES, fragmented

KIB = 1024
LONG_TEXT = ["a" * 100 + "1", "z" * 100 + "2"]


@pytest.fixture
def compact(server):
    """Sets the properties only now, so that the input files do not obey them already."""

    def with_properties(table, properties):
        before = rows(table)
        table.transaction().set_properties(properties).commit_transaction()
        succeed(server, sweep("compact"))
        assert rows(table) == before
        return sorted(data_files(table))

    return with_properties


def incompressible(lake, files):
    """Each file holds 100 KiB."""
    table = lake.create(CONTROL, pa.schema({"blob": pa.binary()}))
    for _ in range(files):
        table.append(pa.table({"blob": [random.randbytes(100) for _ in range(KIB)]}))
    return table


@pytest.mark.parametrize("codec", ["zstd", "snappy", "gzip", "brotli", "lz4", "uncompressed"])
def test_the_codec_is_the_tables(lake, compact, codec):
    (path,) = compact(fragmented(lake), {"write.parquet.compression-codec": codec})
    assert pq.read_metadata(path).row_group(0).column(1).compression.lower().removesuffix("_raw") == codec


def test_the_compression_level_is_the_tables(lake, server):
    table = lake.create(CONTROL, NOTES)
    words = random.Random(1).choices(["maintains", "iceberg", "tables", "on", "all", "cores"], k=5020)
    table.append(pa.table([range(5000), [" ".join(words[i : i + 20]) for i in range(5000)]], schema=NOTES))

    def size_at(level):
        table.transaction().set_properties({"write.parquet.compression-level": level}).commit_transaction()
        server.sql(system("rewrite_data_files", CONTROL, options={"rewrite-all": "true"}))
        return live_files(table)[0].file_size_in_bytes

    assert size_at("15") < 0.9 * size_at("1")


def test_output_is_split_at_the_target_size_and_then_left_alone(lake, server, compact):
    table = incompressible(lake, files=12)

    paths = compact(table, {"write.target-file-size-bytes": str(400 * KIB)})

    assert 3 <= len(paths) <= 4
    assert all(path.stat().st_size < 1.25 * 400 * KIB for path in paths)
    assert "nothing to do" in succeed(server, sweep("compact"))


def test_row_groups_have_the_tables_size_and_their_offsets_are_recorded(lake, compact):
    table = incompressible(lake, files=8)

    (path,) = compact(table, {"write.parquet.row-group-size-bytes": str(200 * KIB)})

    footer = pq.read_metadata(path)
    chunks = [footer.row_group(index).column(0) for index in range(footer.num_row_groups)]
    assert 3 <= len(chunks) <= 6
    offsets = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    assert live_files(table)[0].split_offsets == offsets


def test_a_bloom_filter_is_written_for_the_chosen_column(lake, compact):
    (path,) = compact(fragmented(lake), {"write.parquet.bloom-filter-enabled.column.note": "true"})

    def excludes(column, value):
        query = "SELECT bloom_filter_excludes FROM parquet_bloom_probe(?, ?, ?)"
        return duckdb.execute(query, [str(path), column, value]).fetchall()[0][0]

    assert excludes("note", "note 3x")
    assert not excludes("note", "note 3")
    assert not excludes("id", 4711)


def test_by_default_a_file_has_field_ids_and_every_metric(lake, server):
    schema = pa.schema({"id": pa.int64(), "note": pa.string(), "score": pa.float64()})
    table = lake.create(CONTROL, schema)
    table.append(pa.table([[7, -2], LONG_TEXT, [float("nan"), 1.5]], schema=schema))
    table.append(pa.table([[None], [None], [2.5]], schema=schema))

    succeed(server, sweep("compact"))

    (file,) = live_files(table)
    path = local_path(file.file_path)
    assert [field.metadata[b"PARQUET:field_id"] for field in pq.read_schema(path)] == [b"1", b"2", b"3"]
    assert (file.record_count, file.file_size_in_bytes) == (3, path.stat().st_size)
    (metrics,) = table.inspect.files()["readable_metrics"].to_pylist()
    keys = ["value_count", "null_value_count", "lower_bound", "upper_bound"]
    assert {name: [column[key] for key in keys] for name, column in metrics.items()} == {
        "id": [3, 1, -2, 7],
        "note": [3, 1, "a" * 16, "z" * 15 + "{"],
        "score": [3, 0, 1.5, 2.5],
    }
    assert metrics["score"]["nan_value_count"] == 1
    assert all(column["column_size"] > 0 for column in metrics.values())


@pytest.mark.parametrize(
    ("mode", "count", "bounds"),
    [
        ("none", None, [None, None]),
        ("counts", 2, [None, None]),
        ("truncate(2)", 2, [b"aa", b"z{"]),
        ("full", 2, [text.encode() for text in LONG_TEXT]),
    ],
)
def test_a_columns_metrics_mode_beats_the_default_one(lake, compact, mode, count, bounds):
    table = lake.create(CONTROL, NOTES)
    for id, text in enumerate(LONG_TEXT):
        table.append(pa.table([[id], [text]], schema=NOTES))

    compact(table, {"write.metadata.metrics.default": "counts", "write.metadata.metrics.column.note": mode})

    (file,) = live_files(table)
    lower, upper = file.lower_bounds or {}, file.upper_bounds or {}
    assert (file.value_counts.get(2), [lower.get(2), upper.get(2)]) == (count, bounds)
    assert (file.value_counts.get(1), lower.get(1)) == (2, None)


def test_files_go_to_the_data_and_metadata_paths_and_expiry_frees_them_there(lake, server, compact, tmp_path):
    data, metadata = tmp_path / "elsewhere", tmp_path / "elsewhere-metadata"
    table = fragmented(lake, properties={"write.data.path": f"file://{data}"})

    (path,) = compact(table, {"write.metadata.path": f"file://{metadata}"})
    succeed(server, expire(ago(seconds=0)))

    assert list(data.iterdir()) == [path]
    written = [manifests(table)[0].manifest_path, table.current_snapshot().manifest_list]
    assert {local_path(location).parent for location in [*written, table.metadata_location]} == {metadata}


def test_the_metadata_log_is_cut_to_the_tables_length_and_orphan_removal_takes_the_rest(
    lake, server, compact
):
    table = fragmented(lake, files=3)

    compact(table, {"write.metadata.previous-versions-max": "2"})
    age(table.location())
    succeed(server, remove_orphans())

    logged = [entry.metadata_file for entry in table.metadata.metadata_log]
    assert len(logged) == 2
    on_disk = set(local_path(table.location()).glob("metadata/*.metadata.json"))
    assert on_disk == {local_path(location) for location in [*logged, table.metadata_location]}
