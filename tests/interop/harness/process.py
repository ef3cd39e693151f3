"""What Linux reports about a running process."""

import os
import re
from pathlib import Path


def peak_rss_bytes(pid: int) -> int:
    """The most memory that it has had resident, with the pages of its own executable."""
    return _status_bytes(pid, "VmHWM")


def mapped_file_bytes(pid: int) -> int:
    """The resident pages of its executable and libraries."""
    return _status_bytes(pid, "RssFile")


def cpu_seconds(pid: int) -> float:
    """The user and system time of all its threads, past and present."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def is_at_rest(pid: int) -> bool:
    """Whether all of its threads sleep: none runs, waits for a core, or waits for the disk."""
    try:
        threads = [stat.read_text() for stat in Path(f"/proc/{pid}/task").glob("*/stat")]
    except (FileNotFoundError, ProcessLookupError):
        return False
    return all(stat.rpartition(") ")[2].startswith("S") for stat in threads)


def _status_bytes(pid: int, field: str) -> int:
    match = re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert match is not None
    return int(match[1]) * 1024
