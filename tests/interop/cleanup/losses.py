"""Tables from which a clean-up would take files, and what shows that it took none."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import psycopg
import pyarrow.parquet as pq
from pyiceberg.table import Table

from harness.calls import system
from harness.lake import Lake, age, files_with_trash, local_path, rows
from harness.results import error_of
from harness.server import Server
from harness.tables import CONTROL, fragmented, notes

EXPIRE = system("expire_snapshots", CONTROL)
REMOVE_ORPHANS = system("remove_orphan_files", CONTROL)
VACUUM = f"VACUUM {CONTROL}"


def overwritten(lake: Lake, properties: dict[str, str] | None = None) -> Table:
    """A control table whose snapshots are ten days old. Only the first reaches one of its two data files."""
    table = fragmented(lake, files=1, properties=properties)
    table.overwrite(notes([100]))
    lake.backdate(table, timedelta(days=10))
    return table


def old_parquet_file(table: Table, name: str, *ids: int) -> Path:
    """Rows that the table does not have, in a file of its location that is ten days old."""
    path = local_path(table.location()) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(notes(ids), path)
    age(path)
    return path


def rows_by_snapshot(table: Table) -> dict[int, list[dict[str, Any]]]:
    return {s.snapshot_id: rows(table, snapshot_id=s.snapshot_id) for s in table.refresh().snapshots()}


@contextmanager
def nothing_removed(folder: Path | str) -> Iterator[None]:
    """Ages every file under the folder. Each is still in its place afterwards."""
    age(folder)
    before = files_with_trash(folder)
    yield
    removed = before - files_with_trash(folder)
    assert not removed, f"removed: {sorted(map(str, removed))}"


def refusal(server: Server, statement: str) -> str:
    """The message with which a guard must stop the statement."""
    error = error_of(server, statement)
    assert error.sqlstate == "55000", error
    return str(error)


def attempt(server: Server, *statements: str) -> str:
    """The result or the error, as text, of a call that may do less than it was asked, or fail."""
    try:
        return str(server.sql(*statements))
    except psycopg.Error as error:
        assert error.sqlstate and not error.sqlstate.startswith("42"), error
        return str(error)


def trash(server: Server, table: str = CONTROL) -> list[dict[str, Any]]:
    return server.sql(f"SELECT * FROM {table}.trash ORDER BY removed_at, path")


def trashed(server: Server, table: str = CONTROL) -> set[Path]:
    return {local_path(row["path"]) for row in trash(server, table)}


def restore(server: Server, table: str = CONTROL, **arguments: object) -> tuple[int, int]:
    """How many files were restored, and how many skipped."""
    (row,) = server.sql(system("restore_files", table, **arguments))
    return row["restored_files_count"], row["skipped_files_count"]


def is_stored(content: bytes, folder: Path | str) -> bool:
    """Whether any file under the folder holds these bytes, be it in the trash."""
    return any(content in path.read_bytes() for path in files_with_trash(folder))
