"""Puts files in a table as another writer would have, with whatever its manifest entry is to say."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import Table
from pyiceberg.typedef import Record

from harness.calls import NO_RETENTION_CHECK, SWITCHES, ago, sweep, system
from harness.lake import age, local_path
from harness.server import Server
from harness.tables import CONTROL


def new_path(table: Table, extension: str = "parquet") -> Path:
    folder = local_path(table.location()) / "data"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{uuid.uuid4()}.{extension}"


def write(table: Table, rows: Mapping[str, Any] | pa.Table, **settings: Any) -> Path:
    """Plain columns get the table's types and field ids. An Arrow table is written as it is."""
    if not isinstance(rows, pa.Table):
        rows = pa.table(rows, schema=table.schema().as_arrow())
    path = new_path(table)
    pq.write_table(rows, path, **({"compression": "zstd", "store_schema": False} | settings))
    return path


def append(table: Table, *paths: Path, **entry: Any) -> None:
    """One commit to an unpartitioned table, without metrics. `entry` overrides what is true of the files."""
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as commit:
        for path in paths:
            is_parquet = path.suffix == ".parquet"
            truth: dict[str, Any] = {
                "content": DataFileContent.DATA,
                "file_path": f"file://{path}",
                "file_format": FileFormat.PARQUET if is_parquet else FileFormat.AVRO,
                "partition": Record(),
                "record_count": pq.read_metadata(path).num_rows if is_parquet else None,
                "file_size_in_bytes": path.stat().st_size,
            }
            commit.append_data_file(DataFile.from_args(**(truth | entry)))


def rewrite_all(name: str = CONTROL, **options: str) -> str:
    return system("rewrite_data_files", name, options={"rewrite-all": "true", **options})


def sweep_harshly(server: Server, table: Table, *operations: str) -> tuple[int, str]:
    """One snapshot stays and every orphan is old enough. Returns the status and the details."""
    age(table.location())
    call = sweep(
        *(operations or SWITCHES),
        remove_snapshots_older_than=ago(seconds=-60),
        remove_snapshots_retain_last=1,
    )
    (row,) = server.sql(NO_RETENTION_CHECK, call)
    return row["status"], row["details"]
