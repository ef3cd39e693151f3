"""Counts how often each file of a folder is opened, with Linux's inotify."""

import ctypes
import os
import select
import struct
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

IN_CLOSE_NOWRITE, IN_OPEN, IN_Q_OVERFLOW = 0x10, 0x20, 0x4000
EVENT = struct.Struct("iIII")


def count_opens(folder: Path, action: Callable[[], object]) -> Counter[str]:
    libc = ctypes.CDLL(None, use_errno=True)
    opens: Counter[str] = Counter()
    with open(libc.inotify_init(), "rb", buffering=0) as events, ThreadPoolExecutor(1) as thread:
        # The kernel merges equal events that follow each other. The closes keep two opens apart.
        if libc.inotify_add_watch(events.fileno(), bytes(folder), IN_OPEN | IN_CLOSE_NOWRITE) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), folder)
        running = thread.submit(action)
        while True:
            was_done = running.done()
            if select.select([events], [], [], 0.05)[0]:
                opens.update(_opened(events.read(1 << 20)))
            elif was_done:
                running.result()
                return opens


def _opened(events: bytes) -> list[str]:
    names, offset = [], 0
    while offset < len(events):
        _, mask, _, length = EVENT.unpack_from(events, offset)
        offset += EVENT.size + length
        if mask & IN_Q_OVERFLOW:
            raise OSError("inotify lost events: raise fs.inotify.max_queued_events")
        if mask & IN_OPEN:
            names.append(events[offset - length : offset].rstrip(b"\0").decode())
    return names
