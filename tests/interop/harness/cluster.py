"""Runs `icewright scheduler` and `icewright executor`, on free ports of 127.0.0.1."""

import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from harness.server import STOP_TIMEOUT_SECONDS, environment
from harness.services import free_port, is_listening
from harness.tools import icewright
from harness.waiting import wait_until


class Node:
    """A process of the binary, with all that it prints in a file of `folder`."""

    def __init__(self, folder: Path, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [str(icewright()), *arguments], cwd=folder, env=environment(env), stdout=log, stderr=log
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)
        # pytest shows this only when the test fails.
        print(self.log)

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    @property
    def bytes_read(self) -> int:
        """The size of the data files that it has rewritten."""
        return sum(map(int, re.findall(r"rewrote a group .* bytes=(\d+)", self.log)))

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(STOP_TIMEOUT_SECONDS)


class Cluster(ExitStack):
    """A scheduler with these flags, and the executors that are added to it."""

    def __init__(self, folder: Path, *flags: str, env: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"df://{self.address}"
        self.executors: list[Node] = []
        self._folder, self._flags, self._env = folder, flags, env
        self.start_scheduler()

    def start_scheduler(self) -> None:
        arguments = ["scheduler", "--listen", self.address, *self._flags]
        self.scheduler = self.enter_context(Node(self._folder / "scheduler", arguments, self._env))
        wait_until(lambda: is_listening(self.address))

    @property
    def size(self) -> int:
        """The executors that the scheduler knows."""
        return int(["0", *re.findall(r"has changed executors=(\d+)", self.scheduler.log)][-1])

    def add_executors(self, config: str, *flags: str, count: int = 1) -> None:
        wanted = self.size + count
        for _ in range(count):
            folder = self._folder / f"executor-{len(self.executors)}"
            folder.mkdir()
            (folder / "config.toml").write_text(f"retry_seconds = 1\n{config}")
            arguments = ["executor", "--scheduler", self.url, "--config", "config.toml", *flags]
            self.executors.append(self.enter_context(Node(folder, arguments, self._env)))
        wait_until(lambda: self.size == wanted)
