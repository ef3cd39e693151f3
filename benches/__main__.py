"""Times table maintenance on Icewright and on a warm Trino and Spark, and prints the figures as Markdown.

Results are saved as they come. The report also shows those of earlier runs that this one did not replace.
"""

import argparse
import fcntl
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

from harness.lake import Lake

from .bounds import measure_bounds
from .chart import chart
from .cluster import measure_cluster
from .compare import Comparison
from .engines import PEERS
from .inputs import Inputs
from .remote import start_remote
from .report import markdown
from .results import Results
from .workloads import WORKLOADS, Workload


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    add("--peers", choices=["both", "trino", "spark", "none"], default="both", help="(default: both)")
    add("--scale-factor", type=float, default=1.0, help="of TPC-H, and of the other tables (default: 1)")
    add("--runs", type=int, default=5, help="measured runs of each engine (default: 5)")
    add("--max-warm-ups", type=int, default=10, help="even if the time still falls (default: 10)")
    add("--every-run", action="store_true", help="do not cut short a peer that is clearly the slower one")
    add("--ten-times", action="store_true", help="also time Icewright on ten times the data")
    add("--results", type=Path, metavar="JSON", help="(default: results.json, beside the cached inputs)")
    add("--chart", type=Path, metavar="SVG", help="(default: beside the results)")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--build", action="store_true", help="only build the inputs")
    instead("--redraw", action="store_true", help="only report the saved results")
    instead("--bounds", action="store_true", help="measure memory, idle cost and latency instead")
    instead("--cluster", action="store_true", help="measure two executors beside a local run instead")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if (arguments.bounds or arguments.cluster) and arguments.workloads:
        parser.error("--bounds and --cluster take no workloads")
    if arguments.runs < 1 or arguments.max_warm_ups < 0 or arguments.scale_factor <= 0:
        parser.error("--runs and --scale-factor must be positive, and --max-warm-ups not negative")
    return arguments


@contextmanager
def scratch_lake(inputs: Inputs) -> Iterator[Lake]:
    """Held by one benchmark at a time, since all of them work on the same copies."""
    with (inputs.folder.parent / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SystemExit("another benchmark is running") from None
        # On the disk that holds the input: /tmp may be in memory.
        with tempfile.TemporaryDirectory(dir=inputs.folder.parent) as scratch, redirect_stdout(sys.stderr):
            yield Lake(Path(scratch))


def build(arguments: argparse.Namespace, workloads: list[Workload]) -> None:
    for factor in (1, 10) if arguments.ten_times else (1,):
        for workload in workloads:
            Inputs(arguments.scale_factor * factor).table(workload.dataset, on_s3=workload.on_s3)


def compare(
    arguments: argparse.Namespace, workloads: list[Workload], inputs: Inputs, results: Results
) -> list[str]:
    """Returns the failures."""
    needs_s3 = any(workload.on_s3 for workload in workloads)
    with scratch_lake(inputs) as lake, start_remote() if needs_s3 else nullcontext() as remote:
        build(arguments, workloads)
        comparison = Comparison(
            inputs, lake, remote, results, arguments.runs, arguments.max_warm_ups, not arguments.every_run
        )
        # Icewright goes first, so that no JVM compiles or collects garbage beside it.
        for workload in workloads:
            comparison.time_icewright(workload)
            if arguments.ten_times:
                comparison.time_icewright(workload, ten_times=True)
        for peer in PEERS:
            if arguments.peers in ("both", peer.lower()):
                comparison.time_peer(peer, workloads)
        for workload in workloads:
            comparison.time_scans(workload)
        return comparison.failures


def main() -> None:
    arguments = parse_arguments()
    # As after Ctrl-C, the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    inputs = Inputs(arguments.scale_factor)
    workloads = [WORKLOADS[name] for name in arguments.workloads or WORKLOADS]
    if arguments.build:
        with scratch_lake(inputs):
            build(arguments, workloads)
    elif arguments.bounds:
        with scratch_lake(inputs) as lake:
            report = measure_bounds(inputs, lake)
        print(report)
    elif arguments.cluster:
        with scratch_lake(inputs) as lake, start_remote() as remote:
            report = measure_cluster(inputs, lake, remote, arguments.runs)
        print(report)
    else:
        results = Results(arguments.results or inputs.folder / "results.json")
        failures = [] if arguments.redraw else compare(arguments, workloads, inputs, results)
        print(markdown(results, workloads, arguments.scale_factor))
        svg = arguments.chart or results.path.with_suffix(".svg")
        svg.write_text(chart(results, workloads))
        print(f"results: {results.path}\nchart: {svg}", file=sys.stderr)
        if failures:
            raise SystemExit("\n".join(["failed:", *failures]))


if __name__ == "__main__":
    main()
