"""A retention that the table states is honoured, whichever engine's property states it."""

import pytest

from cleanup.losses import EXPIRE, VACUUM, attempt, rows_by_snapshot
from harness.calls import expire
from harness.tables import CONTROL, DAY_MS, snapshot_ids, with_history

AGES_IN_DAYS = [40, 35, 25, 20, 15, 10]
ATHENA_30_DAYS = {"vacuum_max_snapshot_age_seconds": str(30 * 24 * 3600)}
ATHENA_4_SNAPSHOTS = {"vacuum_min_snapshots_to_keep": "4"}
CALLS = {
    "vacuum": VACUUM,
    "sweep": expire(),
    "spark": EXPIRE,
    "trino": f"ALTER TABLE {CONTROL} EXECUTE expire_snapshots",
}


@pytest.mark.parametrize("dialect", CALLS)
@pytest.mark.parametrize("properties", [ATHENA_30_DAYS, ATHENA_4_SNAPSHOTS], ids=["age", "count"])
def test_athenas_retention_holds_in_every_dialect(lake, server, properties, dialect):
    table = with_history(lake, AGES_IN_DAYS, properties)
    kept = snapshot_ids(table)[-4:]

    server.sql(CALLS[dialect])

    assert list(rows_by_snapshot(table)) == kept


@pytest.mark.parametrize(
    "properties",
    [
        pytest.param({"delta.deletedFileRetentionDuration": "interval 30 days"}, id="delta"),
        pytest.param({"snapshot.keep.duration": "30d"}, id="amoro_age"),
        pytest.param({"snapshot.keep.min.count": "4"}, id="amoro_count"),
        pytest.param(ATHENA_30_DAYS | {"history.expire.max-snapshot-age-ms": str(DAY_MS)}, id="two_ages"),
        pytest.param(ATHENA_4_SNAPSHOTS | {"history.expire.min-snapshots-to-keep": "2"}, id="two_counts"),
    ],
)
def test_the_longest_retention_in_any_spelling_holds(lake, server, properties):
    table = with_history(lake, AGES_IN_DAYS, properties)
    kept = snapshot_ids(table)[-4:]

    server.sql(VACUUM)

    assert snapshot_ids(table) == kept


def test_a_retention_that_cannot_be_read_expires_nothing_and_is_named(lake, server):
    table = with_history(lake, [20, 10], {"vacuum_max_snapshot_age_seconds": "a month"})

    answer = attempt(server, VACUUM)

    assert len(snapshot_ids(table)) == 2
    assert "vacuum_max_snapshot_age_seconds" in answer
