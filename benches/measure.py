"""Times one engine on one workload, and checks every run."""

import math
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from pyiceberg.table import Table
from pyiceberg.transforms import IdentityTransform

from harness.lake import Lake, local_path
from harness.process import peak_rss_bytes

from .checks import Outcome, collect_output
from .engines import Engine
from .floor import floor_seconds
from .inputs import Original, copy_table
from .opens import count_opens
from .remote import Remote
from .results import Measurement
from .workloads import Workload

# A run counts as faster than those before it only below this share of their best time.
STILL_FALLING = 0.95


@dataclass(frozen=True)
class Trial:
    engine: Engine
    workload: Workload
    original: Original
    lake: Lake
    remote: Remote | None
    """If the table is on S3."""
    output_folder: Path
    """Keeps the data files that the last run wrote."""

    def measure(self, runs: int, max_warm_ups: int, give_up_seconds: float = math.inf) -> Measurement:
        """Runs until the time stops falling, and that run is the first of `runs` for the record.

        If no run so far has beaten `give_up_seconds`, it is also the last.
        """
        sizes = [file.stat().st_size for file in self._input_files()]
        measured = Measurement(self.engine.version, input_files=len(sizes), input_bytes=sum(sizes))
        warm_ups = measured.warm_up_seconds
        while len(measured.seconds) < runs and not measured.is_cut_short:
            seconds, best = self._run(measured), min(warm_ups, default=math.inf)
            is_warm = (
                bool(measured.seconds) or len(warm_ups) == max_warm_ups or seconds >= STILL_FALLING * best
            )
            (measured.seconds if is_warm else warm_ups).append(seconds)
            measured.is_cut_short = len(measured.seconds) == 1 < runs and min(best, seconds) > give_up_seconds
            label = f"run {len(measured.seconds)}" if is_warm else "warm-up"
            print(f"{self.workload.name}, {self.engine.name}, {label}: {seconds:.3f} s", file=sys.stderr)
        if self.engine.pid:
            measured.peak_rss_bytes = peak_rss_bytes(self.engine.pid)
        return measured

    def add_floor(self, measured: Measurement, runs: int) -> None:
        floor = floor_seconds(self._input_files(), self.output_folder.iterdir(), runs)
        measured.floor_inflate_seconds, measured.floor_deflate_seconds = floor

    def add_manifest_reads(self, measured: Measurement) -> None:
        """From one more run, which is not timed."""
        table = self._copy()
        opens = count_opens(local_path(table.location()) / "metadata", self._execute)
        self._check(table)
        measured.most_manifest_reads = max(n for name, n in opens.items() if name.endswith("-m0.avro"))
        measured.most_manifest_list_reads = max(n for name, n in opens.items() if name.startswith("snap-"))

    def _run(self, measured: Measurement) -> float:
        table = self._copy()
        start = time.perf_counter()
        self._execute()
        seconds = time.perf_counter() - start
        if self.remote:
            measured.requests = max(measured.requests, len(self.remote.link.requests))
        output = self._check(table)
        measured.output_files, measured.output_bytes = (
            len(output),
            sum(file.stat().st_size for file in output),
        )
        return seconds

    def _copy(self) -> Table:
        table = (self.remote.copy_table if self.remote else copy_table)(self.original, self.lake)
        if self.workload.sort_order:
            with table.update_sort_order() as order:
                for column in self.workload.sort_order:
                    order.asc(column, IdentityTransform())
        return table

    def _execute(self) -> None:
        for statement in self.workload.statements[self.engine.name]:
            self.engine.execute(statement)

    def _check(self, table: Table) -> list[Path]:
        table.refresh()
        output = collect_output(self.original, table, self.output_folder) if self.workload.rewrites else []
        for check in self.workload.checks_of(self.engine.name):
            check(Outcome(self.original, table, output))
        return output

    def _input_files(self) -> list[Path]:
        """Data and delete files."""
        names = self.original.files.difference(self.original.contents.orphans)
        return [self.original.place.folder / name for name in sorted(names) if name.startswith("data/")]
