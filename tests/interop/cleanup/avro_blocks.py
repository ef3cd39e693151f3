"""Takes Avro files apart, so that a test can damage one in a way that leaves it valid."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pyiceberg.avro.codecs import AvroCompressionCodec
from pyiceberg.avro.decoder import new_decoder
from pyiceberg.manifest import read_manifest_list, write_manifest_list
from pyiceberg.table import Table

from harness.lake import local_path

SYNC_BYTES = 16
DEFLATE, UNCOMPRESSED = b"\x14avro.codec\x0edeflate", b"\x14avro.codec\x08null"
MANIFEST_LENGTH = 1
"""The position of that field in an entry of a manifest list."""


@dataclass
class Container:
    header: bytes
    blocks: list[bytes]
    """Each has its count of records, its length, and its content."""
    sync: bytes

    @classmethod
    def of(cls, content: bytes) -> Self:
        sync = content[-SYNC_BYTES:]
        header, *blocks, _ = content.split(sync)
        return cls(header, blocks, sync)

    def __bytes__(self) -> bytes:
        return b"".join(part + self.sync for part in [self.header, *self.blocks])


def without_block(content: bytes, index: int) -> bytes:
    container = Container.of(content)
    del container.blocks[index]
    return bytes(container)


def lay_out(table: Table, codec: AvroCompressionCodec) -> None:
    """Rewrites the table's Avro files in place, with a block for each entry, as large files have several."""
    for snapshot in table.refresh().snapshots():
        manifests = list(read_manifest_list(table.io.new_input(snapshot.manifest_list)))
        for manifest in manifests:
            path = local_path(manifest.manifest_path)
            if codec == "null":
                _decompress(path)
            manifest[MANIFEST_LENGTH] = path.stat().st_size
        output = table.io.new_output(snapshot.manifest_list)
        lineage = snapshot.snapshot_id, snapshot.parent_snapshot_id, snapshot.sequence_number
        with write_manifest_list(table.format_version, output, *lineage, codec) as writer:
            for manifest in manifests:
                writer.add_manifests([manifest])


def _decompress(path: Path) -> None:
    container = Container.of(path.read_bytes())
    if DEFLATE not in container.header:
        return
    container.header = container.header.replace(DEFLATE, UNCOMPRESSED)
    for index, block in enumerate(container.blocks):
        decoder = new_decoder(block)
        count, content = decoder.read_int(), zlib.decompress(decoder.read_bytes(), -zlib.MAX_WBITS)
        container.blocks[index] = _long(count) + _long(len(content)) + content
    path.write_bytes(bytes(container))


def _long(natural: int) -> bytes:
    rest, encoded = natural << 1, bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])
