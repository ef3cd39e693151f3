"""Waits for what another process does in its own time."""

import time
from collections.abc import Callable

TIMEOUT_SECONDS = 30
POLL_SECONDS = 0.05


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not so after {TIMEOUT_SECONDS} seconds")
        time.sleep(POLL_SECONDS)
