"""The benchmark's input tables: TPC-H lineitem, built once for each scale factor and cached."""

import shutil
import subprocess
import uuid
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import write_file
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table, WriteTask

from harness.delete_files import commit_deletes, equality_deletes, position_deletes
from harness.lake import Lake
from harness.tools import cache, program

PROPERTIES = {"write.parquet.compression-codec": "zstd", "write.parquet.compression-level": "3"}
FILES_PER_COMMIT = 100
KEY = ["l_orderkey", "l_linenumber"]

# Of every six source rows, one is deleted by its position and another by its key.
STRIDE, BY_POSITION, BY_KEY = 6, 0, 3


@dataclass(frozen=True)
class Workload:
    name: str
    files: int
    deletes: bool = False

    @property
    def kept_rows(self) -> str:
        """A DuckDB condition on the source file: the rows that the table holds."""
        return f"file_row_number % {STRIDE} NOT IN ({BY_POSITION}, {BY_KEY})" if self.deletes else "true"


WORKLOADS = {
    workload.name: workload
    for workload in (Workload("small", 2000), Workload("medium", 24), Workload("deletes", 24, deletes=True))
}


class Inputs:
    """The cached source rows and tables of one scale factor."""

    def __init__(self, scale_factor: float) -> None:
        self._scale_factor = scale_factor
        self._folder = cache() / "bench" / f"sf{scale_factor:g}"
        self._lake = Lake(self._folder)

    def source(self) -> Path:
        """The rows, as tpchgen wrote them."""
        path = self._folder / "lineitem.parquet"
        if not path.exists():
            options = [f"--scale-factor={self._scale_factor}", "--tables=lineitem", "--quiet"]
            subprocess.run(
                [program("tpchgen-cli"), "parquet", *options, f"--output-dir={self._folder}"], check=True
            )
        return path

    def table(self, workload: Workload) -> Table:
        """The workload's table. It gets its name only when complete, so a broken-off build starts over."""
        catalog, name, unfinished = self._lake.catalog, f"tpch.{workload.name}", "tpch.unfinished"
        if not catalog.table_exists(name):
            if catalog.table_exists(unfinished):
                catalog.drop_table(unfinished)
            folder = self._lake.warehouse / workload.name
            shutil.rmtree(folder, ignore_errors=True)
            rows = _read_source(self.source())
            table = self._lake.create(unfinished, rows.schema, properties=PROPERTIES, location=str(folder))
            _load(table, rows, workload)
            catalog.rename_table(unfinished, name)
        return self._lake.load(name)


def copy_table(original: Table, lake: Lake) -> Table:
    """A new table that shares the original's files, and writes its own in `lake`."""
    identity = uuid.uuid4()
    name = f"copy_{identity.hex}"
    folder = lake.warehouse / name
    changes = {"table_uuid": identity, "location": str(folder), "metadata_log": []}
    metadata_file = folder / "metadata" / f"00000-{identity}.metadata.json"
    metadata_file.parent.mkdir(parents=True)
    metadata_file.write_text(original.metadata.model_copy(update=changes).model_dump_json())
    lake.catalog.create_namespace_if_not_exists("tpch")
    return lake.catalog.register_table(f"tpch.{name}", str(metadata_file))


def _read_source(path: Path) -> pa.Table:
    """The rows with plain, nullable column types, as Spark's CREATE TABLE would declare them."""
    rows = pq.read_table(path)
    types = {f.name: pa.string() if pa.types.is_string_view(f.type) else f.type for f in rows.schema}
    return rows.cast(pa.schema(types))


def _load(table: Table, rows: pa.Table, workload: Workload) -> None:
    starts = [len(rows) * index // workload.files for index in range(workload.files + 1)]
    write_uuid = uuid.uuid4()
    tasks = (
        WriteTask(write_uuid, index, table.schema(), rows[start:end].combine_chunks().to_batches())
        for index, (start, end) in enumerate(pairwise(starts))
    )
    files = list(write_file(table.io, table.metadata, tasks))
    for first in range(0, len(files), FILES_PER_COMMIT):
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            for file in files[first : first + FILES_PER_COMMIT]:
                append.append_data_file(file)
    if workload.deletes:
        by_position = [_every_sixth(table, file, start) for file, start in zip(files, starts, strict=False)]
        commit_deletes(table, by_position)
        keys = rows.select(KEY).take(pa.array(range(BY_KEY, len(rows), STRIDE)))
        commit_deletes(table, [equality_deletes(table, keys)])


def _every_sixth(table: Table, file: DataFile, first_row: int) -> DataFile:
    positions = range((BY_POSITION - first_row) % STRIDE, file.record_count, STRIDE)
    return position_deletes(table, file, list(positions))
