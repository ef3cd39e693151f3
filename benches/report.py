"""The benchmark's figures as Markdown, with the hardware and versions that they belong to."""

import os
import platform
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from .measure import Measurement
from .workloads import PROPERTIES

MIB = 1024 * 1024
HEADINGS = ["workload", "input", "Icewright", "output", "peak RSS"]
SPARK_HEADINGS = ["Spark", "Spark's output", "speed-up", "output ÷ Spark's"]


@dataclass
class Result:
    workload: str
    input_files: int
    input_bytes: int
    icewright: Measurement
    peak_rss_bytes: int
    spark: Measurement | None = None


def markdown(results: list[Result], scale_factor: float, iceberg_version: str | None) -> str:
    """`iceberg_version` is that of Spark's runtime, or None if Spark did not run."""
    headings = HEADINGS + (SPARK_HEADINGS if iceberg_version else [])
    table = [headings, ["---"] * len(headings), *map(_cells, results)]
    codec = " level ".join(PROPERTIES.values())
    runs = len(results[0].icewright.seconds)
    notes = [
        f"TPC-H lineitem at scale factor {scale_factor:g}, {codec}. "
        f"Times are the median (and range) of {runs} warm runs.",
        "DuckDB checked the rows of each run's output against the source.",
        f"Hardware: {_hardware()}.",
    ]
    if iceberg_version:
        notes.append(f"Spark {version('pyspark')} with Iceberg {iceberg_version}, local[{cores()}].")
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in table), "", *notes])


def cores() -> int:
    return len(os.sched_getaffinity(0))


def _cells(result: Result) -> list[str]:
    ours, spark = result.icewright, result.spark
    cells = [
        result.workload,
        _size(result.input_files, result.input_bytes),
        _time(ours),
        _size(ours.output_files, ours.output_bytes),
        f"{result.peak_rss_bytes / MIB:.0f} MiB",
    ]
    if spark:
        cells += [
            _time(spark),
            _size(spark.output_files, spark.output_bytes),
            f"{spark.median_seconds / ours.median_seconds:.1f}×",
            f"{ours.output_bytes / spark.output_bytes:.2f}",
        ]
    return cells


def _time(measured: Measurement) -> str:
    return f"{measured.median_seconds:.2f} s ({min(measured.seconds):.2f}–{max(measured.seconds):.2f})"


def _size(files: int, size_bytes: int) -> str:
    return f"{files:,} {'file' if files == 1 else 'files'}, {size_bytes / MIB:.1f} MiB"


def _hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1024**3
    return f"{model[1] if model else platform.machine()}, {cores()} cores, {memory_gib:.0f} GiB, local disk"
