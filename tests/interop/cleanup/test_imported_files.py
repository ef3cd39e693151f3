"""With `add_files`, a table reaches files in the folder of another, which must spare them."""

from datetime import timedelta

import pytest

from cleanup.losses import EXPIRE, VACUUM, attempt, nothing_removed, old_parquet_file, rows_by_snapshot
from harness.calls import sweep
from harness.lake import Lake, data_files, local_path, manifests, rows
from harness.results import succeed
from harness.server import Server, data_source
from harness.tables import NOTES, fragmented, notes, orphan, snapshot_ids

IMPORTER = "web.importer"


def importing(lake, *files):
    table = lake.create(IMPORTER, NOTES)
    table.add_files([str(file) for file in files])
    return table


@pytest.mark.parametrize("scheme", ["", "file://"], ids=["bare", "uri"])
def test_an_imported_file_is_no_orphan_and_the_others_still_go(lake, server, scheme):
    table = fragmented(lake, files=1)
    imported, stray = old_parquet_file(table, "landing/a.parquet", 7), orphan(table)
    importer = importing(lake, f"{scheme}{imported}")

    succeed(server, sweep())

    assert (imported.exists(), stray.exists()) == (True, False)
    assert rows(importer) == notes([7]).to_pylist()


def test_a_file_that_only_an_old_snapshot_of_the_importer_reaches_stays(lake, server):
    imported = old_parquet_file(fragmented(lake, files=1), "data/a.parquet", 7)
    importer = importing(lake, imported)
    importer.overwrite(notes([8]))
    before = rows_by_snapshot(importer)

    succeed(server, sweep())

    assert imported.exists()
    assert rows_by_snapshot(importer) == before


def test_an_importer_in_another_data_source_counts(lake, configure, tmp_path):
    imported = old_parquet_file(fragmented(lake, files=1), "data/a.parquet", 7)
    other = Lake(tmp_path / "other", "other")
    importing(other, imported)

    with Server(lake.data_dir, configure() + data_source("other", type="sql", uri=other.uri)) as server:
        succeed(server, sweep())

    assert imported.exists()


@pytest.mark.parametrize("call", [sweep(), EXPIRE, VACUUM], ids=["sweep", "expiry", "vacuum"])
def test_expiry_spares_a_former_file_of_the_table_that_another_has_imported(lake, server, call):
    table = fragmented(lake)
    imported, other = data_files(table)
    importer = importing(lake, imported)
    before = rows(importer)
    succeed(server, sweep("compact"))
    lake.backdate(table, timedelta(days=10))

    server.sql(call)

    assert (imported.exists(), other.exists()) == (True, False)
    assert len(snapshot_ids(table)) == 1
    assert rows(importer) == before


def test_an_importer_whose_manifest_cannot_be_read_loses_nothing(lake, server):
    importer = importing(lake, old_parquet_file(fragmented(lake, files=1), "data/a.parquet", 7))
    manifest = local_path(manifests(importer)[0].manifest_path)
    manifest.write_bytes(manifest.read_bytes()[:100])

    with nothing_removed(lake.warehouse):
        answer = attempt(server, sweep())

    assert manifest.name in answer or IMPORTER in answer
