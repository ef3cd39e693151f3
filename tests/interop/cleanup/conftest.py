from collections.abc import Iterator

import pytest

from cleanup.s3 import Littered
from harness.embedded import *  # noqa: F403
from harness.server import Server
from policies.clock import Clock


@pytest.fixture
def clock(tmp_path) -> Clock:
    return Clock(tmp_path / "clock")


@pytest.fixture
def server(lake, clock) -> Iterator[Server]:
    """A server of the embedded lake, on the test's clock."""
    with Server(lake.data_dir, env=clock.environment) as server:
        yield server


@pytest.fixture
def littered(lake, minio, storage) -> Littered:
    return Littered(lake, minio)
