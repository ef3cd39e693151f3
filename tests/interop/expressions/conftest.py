"""One server and one PostgreSQL database for all these tests, which keep apart by the names of tables."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, closing, redirect_stdout

import pytest

from expressions.engines import Engines
from expressions.verdicts import Judge
from harness.lake import Lake
from harness.server import Server


@pytest.fixture(scope="session")
def engines(postgres, tmp_path_factory) -> Iterator[Engines]:
    lake = Lake(tmp_path_factory.mktemp("expressions"))
    with ExitStack() as stack:
        server = stack.enter_context(Server(lake.data_dir))
        yield stack.enter_context(closing(Engines(postgres.create_database(), lake, server)))
        # The log has a line for each statement that failed, and would bury the report.
        with redirect_stdout(io.StringIO()):
            stack.close()
    print(*(line for line in server.log.splitlines() if " INFO " not in line), sep="\n")


@pytest.fixture(scope="session")
def judge(engines) -> Judge:
    return Judge(engines)
