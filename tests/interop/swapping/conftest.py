import pytest

from harness.embedded import *  # noqa: F403
from harness.server import Server
from swapping.large import LEAST_MEMORY, large_table


@pytest.fixture
def table(lake):
    return large_table(lake, "a")


@pytest.fixture
def small_server(lake, table):
    """An operator may hold 1 MiB."""
    with Server(lake.data_dir, LEAST_MEMORY) as server:
        yield server


@pytest.fixture
def folder(lake):
    return lake.data_dir / "swap"
