"""Ends a server that freezes or eats the machine's memory, so that its test fails and the rest can run."""

import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.server import Server

MEMORY_CAP_BYTES = 2 << 30
# Far more than a prompt answer takes on a busy machine, and less than a wait of 30 seconds for a lock.
PROMPT_SECONDS = 15
POLL_SECONDS = 0.01


def resident_bytes(pid: int) -> int:
    """0 once the process has ended."""
    try:
        match = re.search(r"VmRSS:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return int(match[1]) * 1024 if match else 0


@contextmanager
def watched(server: Server, seconds: float = PROMPT_SECONDS) -> Iterator[None]:
    """Kills the server, and fails, if the block lasts longer or the server passes the cap on memory.

    `ulimit -v` would not do as the cap: it counts the threads' large stacks, which are never touched.
    """
    deadline, done = time.monotonic() + seconds, threading.Event()
    process = os.pidfd_open(server.pid)
    verdicts: list[str] = []

    def watch() -> None:
        while not verdicts:
            if done.wait(POLL_SECONDS):
                return
            if resident_bytes(server.pid) > MEMORY_CAP_BYTES:
                verdicts.append(f"the server took over {MEMORY_CAP_BYTES >> 20} MiB")
            elif time.monotonic() > deadline:
                verdicts.append(f"the server was not done after {seconds} seconds")
        if resident_bytes(server.pid):
            signal.pidfd_send_signal(process, signal.SIGKILL)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        os.close(process)
        if verdicts:
            raise AssertionError(verdicts[0])
