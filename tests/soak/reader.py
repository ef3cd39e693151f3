"""Reads the soak's table by the spec's rules, because PyIceberg does not apply equality deletes."""

from collections import defaultdict
from dataclasses import dataclass

import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table import Table

from harness.lake import local_path


@dataclass(frozen=True)
class LiveFile:
    file: DataFile
    positions: dict[int, int]
    """The position of each row that no delete file deletes, by id."""


def payload(id: int) -> str:
    return f"row {id:012} of the soak"


def read_checked(table: Table, acknowledged: set[int], next_id: int) -> list[LiveFile]:
    """Reads the snapshot that `table` holds, which must have each acknowledged row once, and no other."""
    files = _read(table)
    check_ids([id for file in files for id in file.positions], acknowledged, next_id)
    return files


def check_ids(ids: list[int], acknowledged: set[int], next_id: int) -> None:
    found = set(ids)
    faults = {
        "lost": acknowledged - found,
        "revived": {id for id in found - acknowledged if id < next_id},
        "never acknowledged": {id for id in found if id >= next_id},
    }
    for fault, rows in faults.items():
        assert not rows, f"{len(rows)} rows were {fault}, such as id {min(rows)}"
    assert len(ids) == len(found), f"{len(ids) - len(found)} rows were doubled"


def _read(table: Table) -> list[LiveFile]:
    snapshot = table.current_snapshot()
    manifests = snapshot.manifests(table.io) if snapshot else []
    data = []
    # The highest sequence number that deletes each position of a file, and each id.
    by_position: dict[str, dict[int, int]] = defaultdict(dict)
    by_id: dict[int, int] = {}
    entries = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io)]
    for entry in sorted(entries, key=lambda entry: entry.sequence_number or 0):
        file, sequence_number = entry.data_file, entry.sequence_number or 0
        with local_path(file.file_path).open("rb") as stream:
            columns = pq.ParquetFile(stream).read(use_threads=False).to_pydict()
        if file.content == DataFileContent.DATA:
            assert columns["payload"] == list(map(payload, columns["id"])), (
                f"{file.file_path} has wrong values"
            )
            data.append((file, sequence_number, columns["id"]))
        elif file.content == DataFileContent.EQUALITY_DELETES:
            by_id |= dict.fromkeys(columns["id"], sequence_number)
        else:
            for path, position in zip(columns["file_path"], columns["pos"], strict=True):
                by_position[path][position] = sequence_number

    files = []
    for file, sequence_number, ids in data:
        assert len(set(ids)) == len(ids), f"{file.file_path} holds doubled rows"
        deleted = by_position[file.file_path]
        live = {
            id: position
            for position, id in enumerate(ids)
            if deleted.get(position, -1) < sequence_number and by_id.get(id, -1) <= sequence_number
        }
        files.append(LiveFile(file, live))
    return files
