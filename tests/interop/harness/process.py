"""What Linux reports about a running process."""

import re
from pathlib import Path


def peak_rss_bytes(pid: int) -> int:
    """The most memory that it has had resident, with the pages of its own executable."""
    match = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert match is not None
    return int(match[1]) * 1024


def is_at_rest(pid: int) -> bool:
    """Whether all of its threads sleep: none runs, waits for a core, or waits for the disk."""
    try:
        threads = [stat.read_text() for stat in Path(f"/proc/{pid}/task").glob("*/stat")]
    except (FileNotFoundError, ProcessLookupError):
        return False
    return all(stat.rpartition(") ")[2].startswith("S") for stat in threads)
