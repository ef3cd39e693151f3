from contextlib import ExitStack

import pytest

from harness.embedded import *  # noqa: F403
from harness.server import Server
from policies.clock import Clock


@pytest.fixture
def clock(tmp_path) -> Clock:
    return Clock(tmp_path / "clock")


@pytest.fixture
def serve(lake, clock):
    """Starts a server on the test's clock. Unless `policy_seconds` is given, only a call runs policies."""
    with ExitStack() as servers:

        def start(config="", policy_seconds=0, data_dir=lake.data_dir):
            config = f'policy_seconds = {policy_seconds}\nhttp_listen = "127.0.0.1:0"\n{config}'
            return servers.enter_context(Server(data_dir, config, clock.environment))

        yield start


@pytest.fixture
def server(serve) -> Server:
    return serve()
