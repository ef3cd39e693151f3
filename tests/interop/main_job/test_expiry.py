"""Snapshot expiry: what goes, and each rule that makes something stay."""

from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from harness.calls import ago, expire, sweep, system
from harness.lake import data_files, files_on_disk, local_path, reachable_files, rows
from harness.results import error_of, succeed
from harness.tables import (
    CONTROL,
    DAY_MS,
    KEEP_3_SNAPSHOTS,
    KEEP_30_DAYS,
    NOTES,
    fragmented,
    neglected,
    notes,
    snapshot_ids,
    with_history,
)


@pytest.mark.parametrize(
    ("older_than_days", "retain_last", "kept"),
    [
        pytest.param(0, 3, 3, id="retain_last wins over the timestamp"),
        pytest.param(0, 10, 4, id="retain_last is more than there are"),
        pytest.param(25, 1, 2, id="younger snapshots stay beyond retain_last"),
        pytest.param(0, None, 1, id="the current snapshot stays however old"),
        pytest.param(None, 2, 2, id="retain_last with the default timestamp"),
    ],
)
def test_a_snapshot_goes_only_if_old_and_not_among_the_last(lake, server, older_than_days, retain_last, kept):
    table = with_history(lake, days=[40, 30, 20, 10])
    expected = {id: rows(table, snapshot_id=id) for id in snapshot_ids(table)[-kept:]}

    succeed(server, expire(None if older_than_days is None else ago(days=older_than_days), retain_last))

    assert {id: rows(table, snapshot_id=id) for id in snapshot_ids(table)} == expected
    assert [entry.snapshot_id for entry in table.history()] == list(expected)
    assert files_on_disk(table.location()) == reachable_files(table)


def test_10_01_2025_is_the_tenth_of_january(lake, server):
    table = fragmented(lake, files=4)
    days = [(1, 9), (1, 11), (9, 30), (10, 2)]
    lake.backdate(table, [datetime.now(UTC) - datetime(2025, *day, tzinfo=UTC) for day in days])
    before = snapshot_ids(table)

    succeed(server, expire("10-01-2025 12:13:14"))

    assert snapshot_ids(table) == before[1:]


def test_by_default_a_snapshot_stays_24_hours_after_it_stopped_being_current(lake, server):
    table = with_history(lake, days=[20, 10, 9, 0.9])
    before = snapshot_ids(table)

    assert "24 hours" in succeed(server, expire())
    assert snapshot_ids(table) == before[2:]

    succeed(server, expire(ago(days=5)))
    assert snapshot_ids(table) == before[3:]


def test_a_default_call_leaves_its_own_rewrite_ready_to_be_rolled_back(lake, server):
    table = neglected(lake)
    previous, before, old_files = snapshot_ids(table)[-1], rows(table), data_files(table)

    assert "24 hours" in succeed(server, sweep())

    table.refresh().manage_snapshots().rollback_to_snapshot(previous).commit()
    assert (data_files(table), rows(table)) == (old_files, before)


@pytest.mark.parametrize(
    ("properties", "explicit"),
    [(KEEP_30_DAYS, {"older_than": ago(days=5)}), (KEEP_3_SNAPSHOTS, {"retain_last": 1})],
    ids=["max-snapshot-age-ms", "min-snapshots-to-keep"],
)
@pytest.mark.parametrize("dialect", ["denodo", "spark"])
def test_only_an_explicit_argument_undercuts_the_tables_own_retention(
    lake, server, properties, explicit, dialect
):
    table = with_history(lake, days=[40, 25, 20, 10], properties=properties)
    before = snapshot_ids(table)

    def call(**arguments):
        return (
            expire(**arguments) if dialect == "denodo" else system("expire_snapshots", CONTROL, **arguments)
        )

    server.sql(call())
    assert snapshot_ids(table) == before[1:]

    server.sql(call(**explicit))
    assert snapshot_ids(table) == before[-1:]


def test_what_a_tag_or_a_branch_holds_outlives_compaction_and_expiry(lake, server, format_version):
    table = with_history(lake, days=[40, 30, 20, 10], properties=format_version)
    tagged, _, fork, _ = snapshot_ids(table)
    table.manage_snapshots().create_tag(tagged, "release").create_branch(fork, "audit").commit()
    table.append(notes([100]), branch="audit")
    refs = {name: ref for name, ref in table.refs().items() if name != "main"}
    before = {name: rows(table, snapshot_id=ref.snapshot_id) for name, ref in table.refs().items()}

    succeed(server, sweep())
    succeed(server, expire(ago(seconds=0)))

    after = table.refresh().refs()
    assert {name: after[name] for name in refs} == refs
    assert set(snapshot_ids(table)) == {ref.snapshot_id for ref in after.values()}
    assert {name: rows(table, snapshot_id=ref.snapshot_id) for name, ref in after.items()} == before
    assert files_on_disk(table.location()) == reachable_files(table)


def test_a_branchs_own_retention_holds_against_an_explicit_argument(lake, server):
    table = with_history(lake, days=[50, 40, 30, 20, 10])
    before = snapshot_ids(table)
    table.manage_snapshots().create_branch(before[2], "audit", min_snapshots_to_keep=2).commit()

    succeed(server, expire(ago(seconds=0), retain_last=1))

    assert snapshot_ids(table) == [before[1], before[2], before[4]]


def test_a_tag_past_its_own_age_limit_goes_with_its_snapshot(lake, server):
    table = with_history(lake, days=[40, 30, 10])
    first, second, current = snapshot_ids(table)
    tags = table.manage_snapshots().create_tag(first, "lapsed", max_ref_age_ms=35 * DAY_MS)
    tags.create_tag(second, "valid", max_ref_age_ms=35 * DAY_MS).commit()

    succeed(server, expire())

    assert snapshot_ids(table) == [second, current]
    assert set(table.refs()) == {"main", "valid"}


def test_with_gc_disabled_a_table_is_compacted_and_loses_no_file(lake, server):
    table = neglected(lake, properties={"gc.enabled": "false"})
    before = files_on_disk(table.location())

    assert "gc.enabled=false" in succeed(server, sweep())
    assert "gc.enabled=false" in succeed(server, expire(ago(seconds=0)))
    for procedure in ("expire_snapshots", "remove_orphan_files"):
        assert "gc.enabled" in str(error_of(server, system(procedure, CONTROL)))

    assert len(data_files(table)) == 1
    assert before < files_on_disk(table.location())


def test_expiry_deletes_no_file_while_another_entry_has_the_same_uuid(lake, server):
    table = fragmented(lake)
    twin = lake.catalog.register_table("sales.twin", table.metadata_location)
    files, before = files_on_disk(table.location()), rows(twin)
    succeed(server, sweep("compact"))

    (row,) = server.sql(expire(ago(seconds=0)))

    assert "sales.twin" in row["details"]
    assert files <= files_on_disk(table.location())
    assert rows(twin) == rows(table) == before


@pytest.mark.parametrize("allowed", [False, True])
def test_expiry_deletes_imported_files_only_if_the_table_allows_it(lake, server, tmp_path, allowed):
    imports = [tmp_path / f"import-{index}.parquet" for index in range(3)]
    for index, path in enumerate(imports):
        pq.write_table(notes([index]), path)
    properties = {"icewright.delete-external-files": "true"} if allowed else {}
    table = lake.create(CONTROL, NOTES, properties=properties)
    table.add_files([str(path) for path in imports])
    before = rows(table)
    succeed(server, sweep("compact"))

    details = succeed(server, expire(ago(seconds=0)))

    assert len(snapshot_ids(table)) == 1
    assert [path.exists() for path in imports] == [not allowed] * 3
    assert ("3 files outside" in details) == (not allowed), details
    assert rows(table) == before


def test_expire_snapshots_counts_the_files_that_it_deleted(lake, server):
    table = fragmented(lake, files=3)
    succeed(server, sweep("compact"))
    lists = {local_path(snapshot.manifest_list) for snapshot in table.refresh().snapshots()}
    before = files_on_disk(table.location())

    result = server.sql(system("expire_snapshots", CONTROL, older_than=ago(seconds=0)))

    deleted = before - files_on_disk(table.location())
    assert result == [
        {
            "deleted_data_files_count": 3,
            "deleted_position_delete_files_count": 0,
            "deleted_equality_delete_files_count": 0,
            "deleted_manifest_files_count": sum(path.suffix == ".avro" for path in deleted - lists),
            "deleted_manifest_lists_count": 3,
            "deleted_statistics_files_count": 0,
        }
    ]
    assert files_on_disk(table.location()) == reachable_files(table)


def test_snapshot_ids_are_exempt_from_the_age_rule_only(lake, server):
    table = fragmented(lake, files=4)
    tagged, young, recent, current = snapshot_ids(table)
    table.manage_snapshots().create_tag(tagged, "release").commit()

    for id, retain_last in [(tagged, 1), (current, 1), (recent, 2)]:
        server.sql(system("expire_snapshots", CONTROL, snapshot_ids=[id], retain_last=retain_last))
        assert any(str(id) in notice for notice in server.notices)
    server.sql(system("expire_snapshots", CONTROL, snapshot_ids=[young]))

    assert snapshot_ids(table) == [tagged, recent, current]
