"""Edits a Parquet footer, which is in Thrift's compact protocol, into what PyArrow would never write."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

TRUE, FALSE, I16, I32, I64, BINARY, LIST, STRUCT = 1, 2, 4, 5, 6, 8, 9, 12
LONG_LIST = 15

Struct = dict[int, tuple[int, Any]]
"""Each field's type and value, by its id. A list's value is its elements' type and the elements."""

# Fields of `FileMetaData`, `RowGroup` and `ColumnChunk`.
ROW_GROUPS, COLUMNS, META_DATA = 4, 1, 3
# Fields of `ColumnMetaData`.
DICTIONARY_PAGE_OFFSET, BLOOM_FILTER_LENGTH, SIZE_STATISTICS = 11, 15, 16


def edit_chunks(path: Path, edit: Callable[[Struct], object]) -> None:
    """Lets `edit` change the `ColumnMetaData` of each column chunk."""
    content = path.read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = _read(io.BytesIO(content[start:]), STRUCT)
    for row_group in footer[ROW_GROUPS][1][1]:
        for chunk in row_group[COLUMNS][1][1]:
            edit(chunk[META_DATA][1])
    encoded = _encode(STRUCT, footer)
    path.write_bytes(content[:start] + encoded + len(encoded).to_bytes(4, "little") + b"PAR1")


def _read(source: io.BytesIO, type: int) -> Any:
    if type in (TRUE, FALSE):
        return None
    if type in (I16, I32, I64):
        zigzag = _read_varint(source)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if type == BINARY:
        return source.read(_read_varint(source))
    if type == LIST:
        size, element = divmod(source.read(1)[0], 16)
        size = _read_varint(source) if size == LONG_LIST else size
        return element, [_read(source, element) for _ in range(size)]
    assert type == STRUCT, f"the Thrift type {type} is not handled"
    fields: Struct = {}
    id = 0
    while header := source.read(1)[0]:
        step, of_field = divmod(header, 16)
        id = id + step if step else _read(source, I16)
        fields[id] = of_field, _read(source, of_field)
    return fields


def _read_varint(source: io.BytesIO) -> int:
    more, low = divmod(source.read(1)[0], 128)
    return low + (_read_varint(source) << 7 if more else 0)


def _encode(type: int, value: Any) -> bytes:
    if type in (TRUE, FALSE):
        return b""
    if type in (I16, I32, I64):
        return _varint((value << 1) ^ (value >> 63))
    if type == BINARY:
        return _varint(len(value)) + bytes(value)
    if type == LIST:
        element, items = value
        header = bytes([min(len(items), LONG_LIST) * 16 + element])
        size = _varint(len(items)) if len(items) >= LONG_LIST else b""
        return header + size + b"".join(_encode(element, item) for item in items)
    encoded, last = b"", 0
    for id, (of_field, field) in sorted(value.items()):
        step, last = id - last, id
        encoded += bytes([step * 16 + of_field]) if step < 16 else bytes([of_field]) + _encode(I16, id)
        encoded += _encode(of_field, field)
    return encoded + b"\0"


def _varint(number: int) -> bytes:
    high, low = divmod(number, 128)
    return bytes([low + 128]) + _varint(high) if high else bytes([low])
