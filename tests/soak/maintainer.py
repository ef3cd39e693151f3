"""One life of a server: it is called over and over, until it is killed."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

import psycopg

from harness.calls import NO_RETENTION_CHECK, ago, sweep
from harness.lake import Lake
from harness.server import Server, data_source

# As in production, the orphan threshold must exceed the time between a writer's first file and its commit.
ORPHAN_AGE_SECONDS = 20


@dataclass
class Calls:
    """What the calls of all servers have answered."""

    succeeded: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    answers: SimpleQueue["Maintainer"] = field(default_factory=SimpleQueue)
    """The server behind each answer, in order."""


def server_of(lake: Lake, state_dir: Path) -> Server:
    """Servers with the same `state_dir` share their leases."""
    source = data_source("lake", database="admin_denodo_mpp", name="embedded_mpp", type="sql", uri=lake.uri)
    return Server(state_dir, f"lease_seconds = 1\n{source}")


def everything(orphan_age_seconds: float) -> str:
    """All five operations, keeping as little as is safe."""
    return sweep(
        compute_stats=True,
        remove_snapshots_older_than=ago(seconds=0),
        remove_orphan_files_older_than=ago(seconds=orphan_age_seconds),
    )


class Maintainer:
    def __init__(self, server: Server, calls: Calls, log: Path) -> None:
        self._server = server.__enter__()
        self._calls = calls
        self._log = log
        self._ended_by: psycopg.Error | None = None
        self._caller = threading.Thread(target=self._call_until_killed)
        self._caller.start()

    def kill(self) -> None:
        """Sends SIGKILL. Nothing else may have ended the calls before that."""
        ended_early = self._ended_by
        self._server.kill()
        self._caller.join()
        with self._log.open("a") as log:
            log.write(self._server.log)
        assert ended_early is None, f"a call ended before the kill: {ended_early}"
        assert "panicked" not in self._server.log, "a server panicked"

    def _call_until_killed(self) -> None:
        try:
            with self._server.connect() as connection:
                connection.execute(NO_RETENTION_CHECK)
                while True:
                    for *_, status, details in connection.execute(everything(ORPHAN_AGE_SECONDS).encode()):
                        if status == 0:
                            self._calls.succeeded += 1
                        else:
                            self._calls.failures[details] += 1
                    self._calls.answers.put(self)
        except psycopg.Error as error:
            self._ended_by = error
