"""Orphan removal: what goes, and each guard that stops it."""

import shutil

import pytest

from harness.calls import NO_RETENTION_CHECK, ago, remove_orphans, sweep, system
from harness.lake import age, files_on_disk, local_path, reachable_files, rows
from harness.results import error_of, fail, statuses, succeed
from harness.tables import CONTROL, NOTES, break_metadata, fragmented, notes, orphan


def warnings_of(server):
    return [notice for notice in server.notices if notice.startswith("WARNING")]


def test_an_old_orphan_goes_and_a_young_one_and_old_live_files_stay(lake, server, format_version):
    table = fragmented(lake, properties=format_version)
    succeed(server, sweep("compact", "stats"))
    before = {s.snapshot_id: rows(table, snapshot_id=s.snapshot_id) for s in table.refresh().snapshots()}
    age(table.location())
    for name in ("data/day=1/a.parquet", "metadata/a-m0.avro", "at the top%20level"):
        orphan(table, name)
    young = orphan(table, "data/young.parquet", ago(days=2))

    succeed(server, remove_orphans())

    assert files_on_disk(table.location()) == reachable_files(table) | {young}
    assert {id: rows(table, snapshot_id=id) for id in before} == before
    assert warnings_of(server) == []


@pytest.mark.parametrize(("hours", "warnings"), [(73, 0), (71, 1), (25, 1)])
def test_a_threshold_under_3_days_is_obeyed_with_a_warning(lake, server, hours, warnings):
    table = fragmented(lake, files=1)
    older, newer = orphan(table, "a", ago(hours=hours + 0.5)), orphan(table, "b", ago(hours=hours - 0.5))

    succeed(server, remove_orphans(ago(hours=hours)))

    assert (older.exists(), newer.exists()) == (False, True)
    assert len(warnings_of(server)) == warnings


@pytest.mark.parametrize(
    "call",
    [
        sweep(remove_orphan_files_older_than=ago(hours=20)),
        system("remove_orphan_files", CONTROL, older_than=ago(hours=20)),
    ],
    ids=["denodo", "spark"],
)
def test_a_threshold_under_24_hours_is_refused_before_any_work(idle_server, call):
    error = error_of(idle_server, call)
    assert error.sqlstate == "22023"
    assert "older_than" in str(error) and "icewright.retention_check" in str(error)


def test_the_retention_check_is_turned_off_for_one_session_only(lake, server):
    stray = orphan(fragmented(lake, files=1), modified=ago(hours=2))

    succeed(server, NO_RETENTION_CHECK, remove_orphans(ago(hours=1)))

    assert not stray.exists()
    assert error_of(server, remove_orphans(ago(hours=1))).sqlstate == "22023"


def test_a_threshold_in_the_future_is_refused_even_with_the_check_off(idle_server):
    error = error_of(idle_server, NO_RETENTION_CHECK, remove_orphans(ago(hours=-1)))
    assert error.sqlstate == "22023" and "future" in str(error)


def test_only_the_tables_own_folder_is_listed(lake, server):
    table = fragmented(lake, files=1)
    neighbour = fragmented(lake, "sales.other", files=1)
    outside = [orphan(table, "../vdb_cache_orders_old/a"), orphan(table, "../b"), orphan(neighbour)]
    inside = orphan(table)

    succeed(server, remove_orphans())

    assert not inside.exists()
    assert all(path.exists() for path in outside)


def test_remove_orphan_files_names_each_file_and_a_dry_run_keeps_them(lake, server):
    table = fragmented(lake, files=1)
    strays = {orphan(table, "data/a"), orphan(table, "metadata/b")}

    for dry_run in (True, False):
        result = server.sql(system("remove_orphan_files", CONTROL, dry_run=dry_run))
        assert {local_path(row["orphan_file_location"]) for row in result} == strays
        assert [path.exists() for path in strays] == [dry_run] * 2


def test_a_location_argument_must_lie_inside_the_table(lake, server):
    table = fragmented(lake, files=1)
    chosen, other = orphan(table, "data/a"), orphan(table, "metadata/b")
    outside = orphan(table, "../vdb_cache_orders_old/c")

    for location in (
        f"{table.location()}_old",
        f"{table.location()}/../vdb_cache_orders_old",
        lake.warehouse,
    ):
        assert "location" in str(error_of(server, system("remove_orphan_files", CONTROL, location=location)))
    server.sql(system("remove_orphan_files", CONTROL, location=f"{table.location()}/data"))

    assert [path.exists() for path in (chosen, other, outside)] == [False, True, True]


@pytest.mark.parametrize(
    ("key", "folder"),
    [
        ("location", "sales/vdb_cache_orders"),
        ("location", "sales/vdb_cache_orders/nested"),
        ("location", "sales"),
        ("write.data.path", "sales/vdb_cache_orders/guest"),
        ("write.metadata.path", "sales/vdb_cache_orders/guest"),
    ],
)
def test_an_overlap_with_another_table_is_refused_and_names_it(lake, server, key, folder):
    table = fragmented(lake, files=1)
    # With no scheme, so that the two tables spell the same folder differently.
    place = str(lake.warehouse / folder)
    where = {"location": place} if key == "location" else {"properties": {key: place}}
    lake.create("web.intruder", NOTES, **where).append(notes([1]))
    orphan(table)
    age(lake.warehouse)
    before = files_on_disk(lake.warehouse)

    details = fail(server, remove_orphans())

    assert details.startswith("orphans failed") and "web.intruder" in details
    assert "web.intruder" in str(error_of(server, system("remove_orphan_files", CONTROL)))
    assert files_on_disk(lake.warehouse) == before


def test_metadata_of_another_table_uuid_is_refused_unless_the_table_overrides_that(lake, server):
    table, other = fragmented(lake, files=1), fragmented(lake, "web.elsewhere", files=1)
    foreign = orphan(table, f"metadata/{local_path(other.metadata_location).name}")
    shutil.copy(local_path(other.metadata_location), foreign)
    age(foreign)
    stray = orphan(table)

    assert foreign.name in fail(server, remove_orphans())
    assert foreign.exists() and stray.exists()

    table.transaction().set_properties({"icewright.ignore-foreign-metadata": "true"}).commit_transaction()
    succeed(server, remove_orphans())
    assert not stray.exists()


def test_a_table_that_does_not_load_blocks_only_its_neighbours(lake, server):
    near, far = fragmented(lake, "sales.vdb_cache_near"), fragmented(lake, "sales.vdb_cache_far")
    break_metadata(lake.create("web.broken", NOTES, location=f"{near.location()}/nested"))
    near_orphan, far_orphan = orphan(near), orphan(far)

    result = server.sql(remove_orphans())

    assert statuses(result) == {"sales.vdb_cache_near": 1, "sales.vdb_cache_far": 0}
    assert "web.broken" in next(row["details"] for row in result if row["status"])
    assert (near_orphan.exists(), far_orphan.exists()) == (True, False)
