"""One corrupt file holds up only its own partition, and shows in the table's health until it is mended."""

from collections import Counter
from contextlib import suppress

import psycopg
import pytest

from harness.calls import sweep, system
from harness.lake import data_files, rows
from harness.results import fail, succeed
from harness.tables import CONTROL, week_of_orders

HEALTH = "SELECT failures_in_a_row, problem FROM system.table_health"
DAMAGES = {
    "cut_short": lambda content: content[: len(content) // 2],
    "overwritten_pages": lambda content: content[:4] + b"\xff" * 100 + content[104:],
}


def with_a_corrupt_file(lake, damage="cut_short"):
    """Seven partitions of several files. Returns the table, the corrupt file and what it held."""
    table = week_of_orders(lake, batches=3)
    path = min(data_files(table))
    content = path.read_bytes()
    path.write_bytes(DAMAGES[damage](content))
    return table, path, content


@pytest.mark.parametrize("damage", DAMAGES)
def test_the_sound_partitions_are_compacted_beside_a_corrupt_file(lake, server, damage):
    table, corrupt, content = with_a_corrupt_file(lake, damage)
    first = table.metadata.current_snapshot_id

    details = fail(server, sweep("compact"))

    files = data_files(table)
    sound = Counter(path.parent for path in files if path.parent != corrupt.parent)
    assert list(sound.values()) == [1] * 6, details
    assert corrupt in files and corrupt.name in details
    corrupt.write_bytes(content)
    assert rows(table) == rows(table, snapshot_id=first)


def test_health_names_the_corrupt_file_until_it_is_mended(lake, server):
    _, corrupt, content = with_a_corrupt_file(lake)

    fail(server, sweep("compact"))
    server.sql(system("expire_snapshots", CONTROL))
    (health,) = server.sql(HEALTH)
    assert corrupt.name in (health["problem"] or "")

    corrupt.write_bytes(content)
    succeed(server, sweep("compact"))
    assert server.sql(HEALTH) == [{"failures_in_a_row": 0, "problem": None}]


@pytest.mark.parametrize(
    ("compact", "expire"),
    [
        (f"ALTER TABLE {CONTROL} EXECUTE optimize", f"ALTER TABLE {CONTROL} EXECUTE expire_snapshots"),
        (sweep("compact"), system("expire_snapshots", CONTROL)),
    ],
    ids=["trino", "denodo_and_spark"],
)
def test_failures_keep_rising_though_another_operation_succeeds(lake, server, compact, expire):
    with_a_corrupt_file(lake)
    failures = []

    for _ in range(3):
        with suppress(psycopg.errors.DataCorrupted):
            server.sql(compact)
        server.sql(expire)
        failures += [health["failures_in_a_row"] for health in server.sql(HEALTH)]

    assert failures == [1, 2, 3]
