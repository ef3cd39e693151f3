"""One server and its PostgreSQL twin for the tests that only read. The others take `lake` and `server`."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from clients.drivers import Jdbc
from clients.twins import Twin, create_twin, fill_lake
from harness.embedded import *  # noqa: F403
from harness.lake import Lake
from harness.server import Server


@pytest.fixture(scope="session")
def icewright(tmp_path_factory) -> Iterator[Server]:
    lake = Lake(tmp_path_factory.mktemp("clients"))
    fill_lake(lake)
    with Server(lake.data_dir) as server:
        yield server


@pytest.fixture(scope="session")
def twin(postgres) -> Twin:
    return create_twin(postgres)


@pytest.fixture(scope="session")
def jdbc() -> Iterator[Jdbc]:
    with closing(Jdbc()) as jdbc:
        yield jdbc
