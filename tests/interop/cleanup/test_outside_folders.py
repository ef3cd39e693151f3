"""Storage that no listing of the location frees: `write.*.path` folders, and old metadata files."""

import pytest

from cleanup.losses import nothing_removed, restore
from harness.calls import remove_orphans, sweep
from harness.lake import age, files_on_disk, local_path, reachable_files, rows
from harness.results import succeed
from harness.tables import CONTROL, fragmented

NAME = CONTROL.partition(".")[2]


def stray_in(folder):
    path = folder / "left-over"
    path.write_text("left by a failed write")
    age(path)
    return path


@pytest.mark.parametrize(
    ("key", "place"),
    [
        ("write.data.path", f"bulk/{NAME}"),
        ("write.data.path", f"bulk/sales/{NAME}/data"),
        ("write.metadata.path", f"fast/{NAME}/metadata"),
    ],
)
def test_an_orphan_goes_from_a_folder_that_is_the_tables_alone_and_can_be_restored(
    lake, server, tmp_path, key, place
):
    folder = tmp_path / place
    table = fragmented(lake, properties={key: f"file://{folder}"})
    before, stray, beside = rows(table), stray_in(folder), stray_in(folder.parent)
    age(folder)

    details = succeed(server, remove_orphans())

    assert (stray.exists(), beside.exists()) == (False, True)
    assert "not listed" not in details
    assert all(path.exists() for path in reachable_files(table)) and rows(table) == before
    assert restore(server) == (1, 0)
    assert stray.read_text() == "left by a failed write"


@pytest.mark.parametrize(
    ("key", "place"),
    [("write.data.path", "bulk"), ("write.data.path", f"bulk/{NAME}_old"), ("write.metadata.path", "fast")],
)
def test_a_folder_without_the_tables_name_is_said_not_to_be_listed(lake, server, tmp_path, key, place):
    folder = tmp_path / place
    inside = stray_in(local_path(fragmented(lake, files=1, properties={key: str(folder)}).location()))
    stray_in(folder)

    with nothing_removed(folder):
        details = succeed(server, remove_orphans())

    assert "not listed" in details
    assert not inside.exists()


@pytest.mark.parametrize("theirs", [f"bulk/{NAME}", f"bulk/{NAME}/guest", "bulk"])
def test_a_folder_that_another_table_overlaps_is_said_not_to_be_listed(lake, server, tmp_path, theirs):
    fragmented(lake, files=1, properties={"write.data.path": str(tmp_path / "bulk" / NAME)})
    fragmented(lake, "web.guest", files=1, properties={"write.data.path": str(tmp_path / theirs)})

    with nothing_removed(tmp_path / "bulk"):
        details = succeed(server, remove_orphans())

    assert "not listed" in details


def metadata_files(table):
    return {path for path in files_on_disk(table.location()) if path.name.endswith(".metadata.json")}


@pytest.mark.parametrize(
    "statement",
    [
        pytest.param(sweep("compact", "stats"), id="maintenance"),
        pytest.param(f"INSERT INTO {CONTROL} VALUES (100, 'new')", id="insert"),
        pytest.param(f"ALTER TABLE {CONTROL} SET TBLPROPERTIES ('owner' = 'me')", id="ddl"),
    ],
)
def test_a_commit_deletes_the_versions_that_leave_the_log_if_the_table_asks(lake, server, statement):
    properties = {
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": "2",
    }
    table = fragmented(lake, properties=properties)
    before = metadata_files(table)

    server.sql(statement)

    logged = [entry.metadata_file for entry in table.refresh().metadata.metadata_log]
    assert (
        metadata_files(table) == {local_path(file) for file in [*logged, table.metadata_location]} != before
    )
    assert len(logged) == 2


def test_a_commit_deletes_no_version_unless_the_table_asks(lake, server):
    table = fragmented(lake, properties={"write.metadata.previous-versions-max": "1"})

    with nothing_removed(table.location()):
        succeed(server, sweep("compact"))
