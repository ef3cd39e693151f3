"""A lake in MinIO, a server, and clusters. Only the executors reach the store through `store`."""

from collections.abc import Iterator

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from harness.cluster import Cluster
from harness.lake import Lake
from harness.proxy import Proxy
from harness.server import Server, data_source


@pytest.fixture
def bucket(minio) -> str:
    return minio.create_bucket()


@pytest.fixture
def lake(tmp_path, minio, bucket) -> Lake:
    lake = Lake(tmp_path / "lake")
    lake.catalog = SqlCatalog("lake", uri=lake.uri, warehouse=f"s3://{bucket}/warehouse", **minio.properties)
    return lake


@pytest.fixture
def server(tmp_path, lake, minio) -> Iterator[Server]:
    config = "embedded = false\n" + data_source("lake", minio.properties, type="sql", uri=lake.uri)
    with Server(tmp_path / "server", f"policy_seconds = 0\n{config}") as server:
        yield server


@pytest.fixture
def store(minio) -> Iterator[Proxy]:
    with Proxy(minio.uri) as proxy:
        yield proxy


@pytest.fixture
def executor_config(minio, store) -> str:
    """Its catalog does not exist: an executor needs a SQL catalog's storage properties alone."""
    properties = minio.properties | {"s3.endpoint": store.uri}
    return "embedded = false\n" + data_source(
        "lake", properties, type="sql", uri="sqlite:////nowhere/catalog.db"
    )


@pytest.fixture
def empty_cluster(tmp_path, server) -> Iterator[Cluster]:
    """That of the resource group `far`."""
    with Cluster(tmp_path, "--executor-timeout", "5") as cluster:
        server.sql(f"CALL system.create_resource_group('far', cluster_url => '{cluster.url}')")
        yield cluster


@pytest.fixture
def cluster(empty_cluster, executor_config) -> Cluster:
    empty_cluster.add_executors(executor_config, "--tasks", "1", count=2)
    return empty_cluster
