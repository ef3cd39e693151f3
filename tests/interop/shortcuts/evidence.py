"""What shows that a table was left alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyiceberg.table import Table

from harness.lake import files_on_disk


@contextmanager
def untouched(*tables: Table) -> Iterator[None]:
    """The catalog's pointer, and the name, time and bytes of every file, are the same afterwards."""
    before = [_contents(table) for table in tables]
    yield
    assert [_contents(table) for table in tables] == before


def _contents(table: Table) -> tuple[str, dict[Path, tuple[int, bytes]]]:
    files = {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files_on_disk(table.location())}
    return table.refresh().metadata_location, files


def skipped(result: list[dict[str, Any]]) -> set[str]:
    """The shortcuts in a sweep's result, in which nothing may have failed."""
    assert {row["status"] for row in result} == {0}, result
    rows = [row for row in result if row["details"].startswith("skipped: shortcut")]
    return {f"{row['schema']}.{row['table']}" for row in rows}
