"""Times one engine's compaction of a workload, and checks what it wrote."""

import shutil
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import duckdb
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table import Table

from harness.lake import Lake, live_files, local_path

from .workloads import Inputs, Workload, copy_table

MAX_WARM_UP_RUNS = 3
# A run counts as faster than the one before it only below this share of its time.
STILL_FALLING = 0.95


@dataclass(frozen=True)
class Engine:
    name: str
    execute: Callable[[str], object]


@dataclass(frozen=True)
class Measurement:
    seconds: list[float]
    output_files: int
    output_bytes: int

    @property
    def median_seconds(self) -> float:
        return statistics.median(self.seconds)


def measure(engine: Engine, workload: Workload, inputs: Inputs, lake: Lake, runs: int) -> Measurement:
    """Compacts fresh copies: until the time stops falling, and then `runs` times for the record."""
    original = inputs.table(workload)
    source = f"read_parquet('{inputs.source()}', file_row_number = true)"
    expected = _checksum(original, source, workload.kept_rows)
    seconds: list[float] = []
    warm_ups = 0
    while len(seconds) < warm_ups + runs:
        table = copy_table(original, lake)
        call = f"CALL lake.system.rewrite_data_files(table => '{'.'.join(table.name())}')"
        start = time.perf_counter()
        engine.execute(call)
        seconds.append(time.perf_counter() - start)
        print(f"{workload.name}, {engine.name}, run {len(seconds)}: {seconds[-1]:.2f} s", file=sys.stderr)

        output = live_data_files(table)
        if not all(local_path(file.file_path).is_relative_to(table.location()) for file in output):
            raise SystemExit(f"{engine.name} left input files of `{workload.name}` as they were")
        paths = [str(local_path(file.file_path)) for file in output]
        if (found := _checksum(table, f"read_parquet({paths})")) != expected:
            raise SystemExit(f"{engine.name}, `{workload.name}`: (rows, checksum) is {found}, not {expected}")
        lake.catalog.drop_table(table.name())
        shutil.rmtree(table.location())

        falling = len(seconds) == 1 or seconds[-1] < STILL_FALLING * seconds[-2]
        if falling and warm_ups == len(seconds) - 1 and warm_ups < MAX_WARM_UP_RUNS:
            warm_ups += 1
    return Measurement(seconds[warm_ups:], len(output), sum(file.file_size_in_bytes for file in output))


def live_data_files(table: Table) -> list[DataFile]:
    return [file for file in live_files(table) if file.content == DataFileContent.DATA]


def _checksum(table: Table, relation: str, condition: str = "true") -> object:
    """The number of rows, and a sum of their hashes that does not depend on their order."""
    columns = ", ".join(field.name for field in table.schema().fields)
    with duckdb.connect() as connection:
        query = f"SELECT count(*), sum(hash({columns})) FROM {relation} WHERE {condition}"
        return connection.execute(query).fetchone()
