"""Reads the page headers of a Parquet file, which PyArrow does not show."""

import io
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from writers.footers import STRUCT, _read

# Values of `PageType`, and the field of `PageHeader` that has each kind's own header.
V1, DICTIONARY, V2 = 0, 2, 3
OWN_HEADER = {V1: 5, DICTIONARY: 7, V2: 8}


@dataclass(frozen=True)
class Page:
    kind: int
    values: int
    uncompressed_bytes: int


def pages(path: Path) -> dict[str, list[Page]]:
    """By each column's path, through all row groups."""
    footer, content = pq.read_metadata(path), io.BytesIO(path.read_bytes())
    found: dict[str, list[Page]] = {}
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            start = content.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
            while content.tell() < start + chunk.total_compressed_size:
                header = {id: value for id, (_, value) in _read(content, STRUCT).items()}
                kind, uncompressed, compressed = header[1], header[2], header[3]
                page = Page(kind, header[OWN_HEADER[kind]][1][1], uncompressed)
                found.setdefault(chunk.path_in_schema, []).append(page)
                content.seek(compressed, io.SEEK_CUR)
    return found
