"""Starts each engine on the same catalog, `lake`. `s3` has Iceberg's storage properties, or is empty."""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from harness import tools
from harness.lake import Lake
from harness.server import STATIC_CREDENTIALS, Server, data_source
from harness.spark import embedded_catalog, start_spark

from .machine import cores
from .trino import Trino

ICEWRIGHT, TRINO, SPARK = "Icewright", "Trino", "Spark"
HEAP_MIB = 6144
"""Of each peer, and also what Icewright's sorts may hold."""


@dataclass(frozen=True)
class Engine:
    name: str
    version: str
    execute: Callable[[str], object]
    pid: int | None = None
    """Only Icewright's process is watched."""


@contextmanager
def icewright(lake: Lake, s3: Mapping[str, str], *, sorts: bool) -> Iterator[Engine]:
    names = {"database": "admin_denodo_mpp", "name": "embedded_mpp"}
    config = f"swap.max_node_memory_mb = {HEAP_MIB}\n" if sorts else ""
    config += data_source("lake", s3, **names, type="sql", uri=lake.uri) if s3 else ""
    version = subprocess.check_output([tools.icewright(), "--version"], text=True).split()[-1]
    with Server(lake.data_dir, config, {"ICEWRIGHT_LOG": "warn"}) as server, server.connect() as connection:
        yield Engine(ICEWRIGHT, version, lambda sql: connection.execute(sql.encode()).fetchall(), server.pid)


@contextmanager
def trino(lake: Lake, s3: Mapping[str, str]) -> Iterator[Engine]:
    with Trino(lake, HEAP_MIB, s3) as server:
        yield Engine(TRINO, server.sql("SELECT version()")[0][0].removesuffix("-dirty"), server.sql)


@contextmanager
def spark(lake: Lake, s3: Mapping[str, str]) -> Iterator[Engine]:
    os.environ.update(STATIC_CREDENTIALS)
    catalog = embedded_catalog(lake.data_dir) | {"io-impl": "org.apache.iceberg.io.ResolvingFileIO", **s3}
    with start_spark(
        {"lake": catalog},
        cores=cores(),
        memory=f"{HEAP_MIB}m",
        scratch=lake.data_dir / "spark",
        extra_jars=["iceberg-aws-bundle"],
    ) as session:
        iceberg = session.sql("SELECT lake.system.iceberg_version()").collect()[0][0]
        yield Engine(
            SPARK, f"{session.version} with Iceberg {iceberg}", lambda sql: session.sql(sql).collect()
        )


# Spark is last because its JVM lives as long as this process.
PEERS = {TRINO: trino, SPARK: spark}
