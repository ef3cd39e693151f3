"""Dremio 1 to 20 list a chunk's pages under the field id that Parquet later gave to bloom filters."""

import pyarrow.parquet as pq
import pytest

from harness.lake import data_files, rows
from harness.tables import CONTROL, NOTES, notes
from writers.footers import (
    BLOOM_FILTER_LENGTH,
    DICTIONARY_PAGE_OFFSET,
    I32,
    I64,
    LIST,
    SIZE_STATISTICS,
    STRUCT,
    edit_chunks,
)
from writers.foreign import append, rewrite_all, write

DATA_PAGE_HEADER = {1: (I32, 39), 2: (I32, 0), 3: (I32, 3), 4: (I32, 4)}
PAGE_HEADER = {1: (I32, 0), 2: (I32, 162), 3: (I32, 22), 5: (STRUCT, DATA_PAGE_HEADER)}
LISTED_PAGE = {1: (STRUCT, PAGE_HEADER), 2: (I64, 22)}


@pytest.mark.parametrize(
    ("pages", "dictionary"), [(1, False), (20, True)], ids=["one_plain_page", "many_dictionary_pages"]
)
def test_a_file_that_lists_its_pages_is_read_and_rewritten(lake, server, pages, dictionary):
    def as_dremio(chunk):
        chunk.pop(SIZE_STATISTICS, None)
        chunk.setdefault(DICTIONARY_PAGE_OFFSET, (I64, 0))
        chunk[BLOOM_FILTER_LENGTH] = LIST, (STRUCT, [LISTED_PAGE] * pages)

    table = lake.create(CONTROL, NOTES)
    for ids in (range(40), range(40, 80)):
        settings = {"use_dictionary": dictionary, "compression": "snappy", "row_group_size": 20}
        path = write(table, notes(ids).to_pydict(), **settings)
        edit_chunks(path, as_dremio)
        assert pq.read_table(path).to_pylist() == notes(ids).to_pylist()
        append(table, path)
    before = rows(table)

    assert sorted(server.sql(f"SELECT * FROM {CONTROL}"), key=repr) == before
    assert server.sql(f"SELECT id FROM {CONTROL} WHERE note = 'note 41'") == [{"id": 41}]
    server.sql(rewrite_all(verify="checksum"))

    assert len(data_files(table)) == 1
    assert rows(table) == before
