"""Which tests share a pytest process, and which start first."""

from pathlib import Path

import pytest

INTEROP = Path(__file__).resolve().parents[1]

# Two JVMs, because one would still be at work when the other processes had finished.
BESIDE_DIFFERENTIAL = {"hazards/test_splice.py", "hazards/test_memory.py"}
# Their `conftest.py` builds what all their files use. Elsewhere a group is one file.
WHOLE_FOLDERS = {"catalogs", "clients", "differential", "expressions", "hazards", "limits", "places"}
LONGEST_FIRST = [
    "hazards",
    "differential",
    "catalogs",
    "places",
    "limits",
    "expressions",
    "clients",
    "swapping/test_answers.py",
    "policies/test_week.py",
    "swapping/test_settings.py",
    "writers/test_decoded_sizes.py",
    "cluster/test_faults.py",
    "shortcuts/test_skipping.py",
]


def group_of(test: pytest.Item) -> str:
    """One process runs all of a group, so its fixtures are built once."""
    file = test.path.resolve().relative_to(INTEROP)
    if file.as_posix() in BESIDE_DIFFERENTIAL:
        return "differential"
    return file.parts[0] if file.parts[0] in WHOLE_FOLDERS else file.as_posix()


def turn_of(test: pytest.Item) -> int:
    group = group_of(test)
    return LONGEST_FIRST.index(group) if group in LONGEST_FIRST else len(LONGEST_FIRST)
