"""Times `rewrite_data_files` on Icewright and on a warm Spark, and prints the figures as Markdown."""

import argparse
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from harness.lake import Lake
from harness.process import peak_rss_bytes
from harness.server import Server
from harness.spark import embedded_catalog, start_spark
from harness.tools import cache

from .measure import Engine, live_data_files, measure
from .report import Result, cores, markdown
from .workloads import WORKLOADS, Inputs, Workload

SPARK_HEAP = "6g"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--scale-factor", type=float, default=1.0, help="of TPC-H (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="measured runs of each engine (default: 3)")
    parser.add_argument("--no-spark", action="store_true", help="time only Icewright")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    return arguments


def time_icewright(workload: Workload, inputs: Inputs, lake: Lake, runs: int) -> Result:
    """Each workload has its own server, so that the peak memory is its own."""
    files = live_data_files(inputs.table(workload))
    with Server(lake.data_dir) as server, server.connect() as connection:
        engine = Engine("Icewright", lambda call: connection.execute(call.encode()).fetchall())
        measured = measure(engine, workload, inputs, lake, runs)
        input_bytes = sum(file.file_size_in_bytes for file in files)
        return Result(workload.name, len(files), input_bytes, measured, peak_rss_bytes(server.pid))


def time_spark(results: list[Result], inputs: Inputs, lake: Lake, runs: int) -> str:
    """Adds Spark's figures to the results, and returns the version of its Iceberg runtime."""
    catalogs = {"lake": embedded_catalog(lake.data_dir)}
    with start_spark(catalogs, cores=cores(), memory=SPARK_HEAP, scratch=lake.data_dir / "spark") as spark:
        engine = Engine("Spark", lambda call: spark.sql(call).collect())
        for result in results:
            result.spark = measure(engine, WORKLOADS[result.workload], inputs, lake, runs)
        return str(spark.sql("SELECT lake.system.iceberg_version()").collect()[0][0])


def main() -> None:
    arguments = parse_arguments()
    inputs = Inputs(arguments.scale_factor)
    # The output goes to the disk that holds the input: /tmp may be in memory.
    with tempfile.TemporaryDirectory(dir=cache() / "bench") as scratch, redirect_stdout(sys.stderr):
        lake = Lake(Path(scratch))
        workloads = [WORKLOADS[name] for name in arguments.workloads or WORKLOADS]
        # Icewright goes first, so that no JVM compiles or collects garbage beside it.
        results = [time_icewright(workload, inputs, lake, arguments.runs) for workload in workloads]
        iceberg_version = None if arguments.no_spark else time_spark(results, inputs, lake, arguments.runs)
    print(markdown(results, arguments.scale_factor, iceberg_version))


if __name__ == "__main__":
    main()
