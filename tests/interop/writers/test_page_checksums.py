"""A page that fails its CRC still decodes, to other values. Those are never returned and never committed."""

import random

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.lake import data_files
from harness.results import error_of
from harness.tables import CONTROL
from writers.foreign import append, rewrite_all, write

CORRUPT = "XX001"
# The fewest rows that make a row group worth copying.
COPIED_ROWS = 100_000
LAYOUTS = {
    "plain": (100, {"compression": "none", "use_dictionary": False}),
    "zstd": (100, {"use_dictionary": False}),
    "dictionary": (100, {}),
    "v2": (100, {"use_dictionary": False, "data_page_version": "2.0"}),
    "copied": (COPIED_ROWS, {"use_dictionary": False}),
}


def checksummed(lake, layout):
    """A table of two files, and their values. These are random, so zstd stores their bytes as they are."""
    table = lake.create(CONTROL, pa.schema({"n": pa.int64()}))
    (count, settings), draw = LAYOUTS[layout], random.Random(0)
    values = [[draw.getrandbits(64) - 2**63 for _ in range(count)] for _ in range(2)]
    paths = [write(table, {"n": each}, write_page_checksum=True, **settings) for each in values]
    append(table, *paths)
    return table, paths, values


def damaged(lake, layout):
    table, (path, _), (values, _) = checksummed(lake, layout)
    content = bytearray(path.read_bytes())
    content[content.index(values[50].to_bytes(8, "little", signed=True))] ^= 1
    path.write_bytes(content)
    assert pq.read_table(path)["n"][50].as_py() == values[50] ^ 1
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(path, page_checksum_verification=True)
    return table, path


@pytest.mark.parametrize("verify", ["none", "checksum"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_rewrite_fails_on_a_damaged_page_or_leaves_its_file(lake, server, layout, verify):
    table, path = damaged(lake, layout)

    try:
        server.sql(rewrite_all(verify=verify))
        said = "\n".join(server.notices)
    except psycopg.Error as error:
        assert error.sqlstate == CORRUPT, error
        said = str(error)

    assert path in data_files(table), said
    assert path.name in said


@pytest.mark.parametrize("layout", ["plain", "zstd", "dictionary"])
def test_a_query_fails_on_a_damaged_page(lake, server, layout):
    damaged(lake, layout)

    assert error_of(server, f"SELECT n FROM {CONTROL}").sqlstate == CORRUPT


@pytest.mark.parametrize("layout", ["zstd", "v2", "copied"])
def test_sound_pages_pass_their_checksums_before_and_after_a_rewrite(lake, server, layout):
    table, _, values = checksummed(lake, layout)

    server.sql(rewrite_all(verify="checksum"))

    (path,) = data_files(table)
    stored = pq.read_table(path, page_checksum_verification=True)["n"].to_pylist()
    assert sorted(stored) == sorted(values[0] + values[1])
