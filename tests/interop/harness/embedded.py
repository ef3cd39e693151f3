"""Fixtures around the embedded lake. A folder's `conftest.py` imports them all."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import pytest

from harness.lake import Lake
from harness.proxy import Proxy
from harness.server import Server, data_source
from harness.services import Minio
from harness.tables import neglected, state_of


@pytest.fixture
def lake(tmp_path: Path) -> Lake:
    return Lake(tmp_path / "data")


@pytest.fixture
def server(lake: Lake) -> Iterator[Server]:
    """A server with no config file, which shares its embedded catalog with `lake`."""
    with Server(lake.data_dir) as server:
        yield server


@pytest.fixture(scope="module")
def neglected_lake(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Lake, Server]]:
    lake = Lake(tmp_path_factory.mktemp("neglected"))
    neglected(lake)
    with Server(lake.data_dir) as server:
        yield lake, server


@pytest.fixture
def idle_server(neglected_lake: tuple[Lake, Server]) -> Iterator[Server]:
    """A shared server whose one table needs every operation. The test fails if anything in it changes."""
    lake, server = neglected_lake
    before = state_of(lake)
    yield server
    assert state_of(lake) == before


@pytest.fixture
def configure(lake: Lake) -> Callable[..., str]:
    """Makes the config of a data source that takes the embedded one's place, with these keys added."""

    def config(properties: Mapping[str, str] | None = None, **keys: object) -> str:
        names = {"database": "admin_denodo_mpp", "name": "embedded_mpp"}
        return data_source("lake", properties, **names, type="sql", uri=lake.uri, **keys)

    return config


@pytest.fixture
def storage(lake: Lake, minio: Minio) -> Iterator[Proxy]:
    """Puts the lake's new tables on MinIO. PyIceberg reaches it directly, a server through this proxy."""
    lake.catalog.properties.update(minio.properties, warehouse=f"s3://{minio.create_bucket()}")
    with Proxy(minio.uri) as proxy:
        yield proxy


@pytest.fixture
def proxied_config(configure: Callable[..., str], minio: Minio, storage: Proxy) -> str:
    return configure(minio.properties | {"s3.endpoint": storage.uri})


@pytest.fixture
def proxied_server(lake: Lake, proxied_config: str) -> Iterator[Server]:
    with Server(lake.data_dir, proxied_config) as server:
        yield server
