"""How two executors share a compaction, and what it costs beside a local one."""

import statistics
from contextlib import redirect_stdout
from io import StringIO

from harness.calls import system
from harness.cluster import Cluster
from harness.lake import Lake
from harness.process import cpu_seconds
from harness.server import Server, data_source

from .bounds import Figure, tabulate
from .checks import Outcome, collect_output, same_rows
from .datasets import small
from .inputs import TABLE, Inputs
from .remote import Remote
from .report import MIB

GROUPS, EXECUTORS = 16, 2
FAIR_SHARES, CPU_BOUND = (0.4, 0.6), 1.2


def measure_cluster(inputs: Inputs, lake: Lake, remote: Remote, runs: int) -> str:
    """Local and cluster runs take turns, after one of each to warm up. MinIO is reached with no delay."""
    original = inputs.table(small, on_s3=True)
    size = sum(file.stat().st_size for file in (original.place.folder / "data").rglob("*.parquet"))
    # A little more than a share, so that no small group is left over.
    options = {"max-file-group-size-bytes": size // GROUPS * 102 // 100}
    config = "embedded = false\n" + data_source("lake", remote.minio.properties, type="sql", uri=lake.uri)
    cpu: dict[str, list[float]] = {"default": [], "cluster": []}
    shares: list[float] = []
    with (
        redirect_stdout(StringIO()),
        Server(lake.data_dir, config) as server,
        Cluster(lake.data_dir) as cluster,
    ):
        cluster.add_executors(config, "--tasks", "1", count=EXECUTORS)
        server.sql(f"CALL system.create_resource_group('cluster', cluster_url => '{cluster.url}')")
        nodes = [cluster.scheduler, *cluster.executors]
        for group in list(cpu) * (runs + 1):
            table = remote.copy_table(original, lake)
            pids = [server.pid, *(node.process.pid for node in nodes if group == "cluster")]
            seconds, read = sum(map(cpu_seconds, pids)), cluster.executors[0].bytes_read
            server.sql(
                f"SET icewright.resource_group = '{group}'",
                system("rewrite_data_files", TABLE, options=options),
            )
            cpu[group].append(sum(map(cpu_seconds, pids)) - seconds)
            if group == "cluster":
                shares.append((cluster.executors[0].bytes_read - read) / size)
            same_rows(Outcome(original, table, collect_output(original, table, lake.data_dir / "output")))

    near, far = (statistics.median(seconds[1:]) for seconds in cpu.values())
    least, most = FAIR_SHARES
    return tabulate(
        [
            Figure(
                "The first executor's share of the bytes, over all runs",
                f"{min(shares):.0%} to {max(shares):.0%}",
                f"{least:.0%} to {most:.0%}",
                least <= min(shares) and max(shares) <= most,
            ),
            Figure("CPU time of a local run", f"{near:.2f} s"),
            Figure(
                "CPU time of the server, the scheduler and both executors",
                f"{far:.2f} s, {far / near:.2f}× local",
                f"{CPU_BOUND}×",
                far <= CPU_BOUND * near,
            ),
            Figure("Input for each core-second of the cluster", f"{size / MIB / far:.0f} MiB"),
        ]
    )
