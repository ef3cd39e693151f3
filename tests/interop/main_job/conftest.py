from collections.abc import Iterator

import pytest

from harness.lake import Lake
from harness.proxy import Proxy
from harness.server import Server, data_source
from main_job.tables import neglected, state_of


@pytest.fixture
def lake(tmp_path) -> Lake:
    return Lake(tmp_path / "data")


@pytest.fixture
def server(lake) -> Iterator[Server]:
    """A server with no config file, which shares its embedded catalog with `lake`."""
    with Server(lake.data_dir) as server:
        yield server


@pytest.fixture(params=["1", "2"], ids=["v1", "v2"])
def format_version(request) -> dict[str, str]:
    return {"format-version": request.param}


@pytest.fixture(scope="module")
def neglected_lake(tmp_path_factory) -> Iterator[tuple[Lake, Server]]:
    lake = Lake(tmp_path_factory.mktemp("neglected"))
    neglected(lake)
    with Server(lake.data_dir) as server:
        yield lake, server


@pytest.fixture
def idle_server(neglected_lake) -> Iterator[Server]:
    """A shared server whose one table needs every operation. The test fails if anything in it changes."""
    lake, server = neglected_lake
    before = state_of(lake)
    yield server
    assert state_of(lake) == before


@pytest.fixture
def configure(lake):
    """Makes the config of a data source that takes the embedded one's place, with these keys added."""

    def config(properties=None, **keys) -> str:
        names = {"database": "admin_denodo_mpp", "name": "embedded_mpp"}
        return data_source("lake", properties, **names, type="sql", uri=lake.uri, **keys)

    return config


@pytest.fixture
def storage(lake, minio, monkeypatch) -> Iterator[Proxy]:
    """Puts the lake's new tables on MinIO. PyIceberg reaches it directly, a server through this proxy."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    lake.catalog.properties.update(minio.properties, warehouse=f"s3://{minio.create_bucket()}")
    with Proxy(minio.uri) as proxy:
        yield proxy


@pytest.fixture
def proxied_config(configure, minio, storage) -> str:
    return configure(minio.properties | {"s3.endpoint": storage.uri})


@pytest.fixture
def proxied_server(lake, proxied_config) -> Iterator[Server]:
    with Server(lake.data_dir, proxied_config) as server:
        yield server
