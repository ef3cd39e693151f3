"""Each file in examples/config is a config that the binary accepts, and starting on it contacts nothing."""

import re
import select
import socket

import pytest

from harness.server import run
from harness.tools import REPOSITORY

EXAMPLES = sorted((REPOSITORY / "examples" / "config").glob("*.toml"))
assert EXAMPLES


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_is_accepted_and_nothing_is_contacted(tmp_path, example):
    config = example.read_text()
    with socket.create_server(("127.0.0.1", 0)) as trap:
        # Every host that comes from the environment is the trap, and so is the proxy for all the others.
        address = f"127.0.0.1:{trap.getsockname()[1]}"
        environment = dict.fromkeys(re.findall(r"\$\{(\w+)\}", config), address)
        environment |= {"ALL_PROXY": f"http://{address}", "NO_PROXY": "", "no_proxy": ""}

        done = run(tmp_path, "--format", "json", "-c", "SELECT 1 AS one", config=config, env=environment)

        assert select.select([trap], [], [], 0)[0] == []
    assert done.returncode == 0, done.stderr
    assert done.stdout.replace(" ", "") == '{"one":1}\n'
