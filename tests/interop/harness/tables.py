"""The tables that the tests start from, and ways to see what a call did to them."""

import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.statistics import StatisticsFile
from pyiceberg.transforms import DayTransform
from pyiceberg.types import DecimalType, LongType, NestedField, StringType, TimestamptzType
from sqlalchemy import text

from harness.calls import ago
from harness.lake import Lake, files_on_disk, local_path

CONTROL = "sales.vdb_cache_orders"
WEEKLY = "sales.orders"
"""The table that the weekly scripts in `sql/` maintain."""
NOTES = pa.schema({"id": pa.int64(), "note": pa.string()})
ORDERS = Schema(
    NestedField(1, "id", LongType(), required=True),
    NestedField(2, "placed_at", TimestamptzType()),
    NestedField(3, "customer", StringType()),
    NestedField(4, "amount", DecimalType(9, 2)),
)
BY_DAY = PartitionSpec(PartitionField(2, 1000, DayTransform(), "placed_at_day"))
MONDAY = datetime(2025, 3, 3, tzinfo=UTC)
DAY_MS = 24 * 3600 * 1000
KEEP_30_DAYS = {"history.expire.max-snapshot-age-ms": str(30 * DAY_MS)}
KEEP_3_SNAPSHOTS = {"history.expire.min-snapshots-to-keep": "3"}


def notes(ids: Iterable[int]) -> pa.Table:
    return pa.Table.from_pylist([{"id": i, "note": f"note {i}"} for i in ids], NOTES)


def fragmented(
    lake: Lake, name: str = CONTROL, files: int = 2, properties: dict[str, str] | None = None
) -> Table:
    """A table with a snapshot, a manifest and ten rows for each of its files."""
    table = lake.create(name, NOTES, properties=properties)
    for index in range(files):
        table.append(notes(range(index * 10, index * 10 + 10)))
    return table


def with_history(lake: Lake, days: Sequence[float], properties: dict[str, str] | None = None) -> Table:
    """A control table with a snapshot of each of these ages, oldest first."""
    table = fragmented(lake, files=len(days), properties=properties)
    lake.backdate(table, [timedelta(days=age) for age in days])
    return table


def neglected(lake: Lake, name: str = CONTROL, properties: dict[str, str] | None = None) -> Table:
    """A table on which every operation has work to do with its default arguments."""
    table = fragmented(lake, name, files=3, properties=properties)
    lake.backdate(table, timedelta(days=10))
    orphan(table)
    return table


def week_of_orders(
    lake: Lake, batches: int = 2, writers: int = 1, properties: dict[str, str] | None = None
) -> Table:
    """In each micro-batch each writer adds a file to each of 7 days, but the very last misses Sunday."""
    table = lake.create(CONTROL, ORDERS, BY_DAY, properties)
    for batch in range(batches):
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            for writer in range(batch * writers, (batch + 1) * writers):
                days = 6 if writer == batches * writers - 1 else 7
                orders = [_order(i) for i in range(writer * 70, writer * 70 + 70) if i % 7 < days]
                arrow = pa.Table.from_pylist(orders, table.schema().as_arrow())
                for file in _dataframe_to_data_files(table.metadata, arrow, table.io):
                    append.append_data_file(file)
    return table


def _order(number: int) -> dict[str, object]:
    return {
        "id": number,
        "placed_at": MONDAY + timedelta(days=number % 7, seconds=number * 997 % 86400),
        "customer": f"customer {number % 23}" if number % 11 else None,
        "amount": Decimal(number * 37 % 10000) / 100,
    }


def orphan(table: Table, name: str = "data/orphan.parquet", modified: datetime | None = None) -> Path:
    """A file that no snapshot names, ten days old unless told. `name` is relative to the table."""
    path = (local_path(table.location()) / name).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("left by a failed write")
    at = (modified or ago(days=10)).timestamp()
    os.utime(path, (at, at))
    return path


def break_metadata(table: Table) -> None:
    local_path(table.refresh().metadata_location).write_text("{ not JSON")


def snapshot_ids(table: Table) -> list[int]:
    """Oldest first."""
    snapshots = sorted(table.refresh().snapshots(), key=lambda snapshot: snapshot.timestamp_ms)
    return [snapshot.snapshot_id for snapshot in snapshots]


def statistics_of(table: Table, snapshot_id: int | None = None) -> StatisticsFile:
    metadata = table.refresh().metadata
    (file,) = (
        f for f in metadata.statistics if f.snapshot_id == (snapshot_id or metadata.current_snapshot_id)
    )
    return file


def ndv(table: Table, snapshot_id: int | None = None) -> dict[str | None, int]:
    """The number of distinct values that the statistics give for each column."""
    blobs, name_of = statistics_of(table, snapshot_id).blob_metadata, table.schema().find_column_name
    return {name_of(blob.fields[0]): int((blob.properties or {})["ndv"]) for blob in blobs}


def state_of(lake: Lake, table: Table | None = None) -> tuple[set[str], set[Path]]:
    """What any commit, write or deletion would change: in the whole lake, or under one table."""
    folder = table.location() if table else str(lake.warehouse)
    with lake.catalog.engine.connect() as connection:
        pointers = set(connection.scalars(text("SELECT metadata_location FROM iceberg_tables")))
    return {p for p in pointers if not table or p.startswith(f"{folder}/")}, files_on_disk(folder)
