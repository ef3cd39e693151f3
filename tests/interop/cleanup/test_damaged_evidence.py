"""Metadata that is damaged and still parses would make live files look like garbage."""

from datetime import timedelta

import pytest

from cleanup.avro_blocks import lay_out, without_block
from cleanup.losses import EXPIRE, REMOVE_ORPHANS, attempt, nothing_removed, refusal
from harness.calls import remove_orphans, sweep
from harness.delete_files import commit_deletes, position_deletes
from harness.lake import age, data_files, live_files, local_path, manifests, rows
from harness.results import fail, succeed
from harness.tables import CONTROL, NOTES, fragmented, notes, orphan, statistics_of

FLINK_JOB = "a1" * 16


def misname(file, within):
    """Flips one bit of the file's name where `within` holds it, and returns the name that results."""
    name, content = file.name.encode(), within.read_bytes()
    flipped = name[:-1] + bytes([name[-1] ^ 1])
    assert name in content
    within.write_bytes(content.replace(name, flipped))
    return flipped.decode()


def newest_manifest(table):
    return local_path(manifests(table)[0].manifest_path)


def test_a_data_file_whose_path_has_a_flipped_bit_outlasts_a_sweep(lake, server):
    table = fragmented(lake, files=1)
    lay_out(table, "null")
    (file,) = data_files(table)
    missing = misname(file, newest_manifest(table))

    with nothing_removed(lake.warehouse):
        (result,) = server.sql(sweep())

    assert result["status"] == 1 and missing in result["details"], result
    assert missing in refusal(server, REMOVE_ORPHANS)


def test_a_delete_file_whose_path_has_a_flipped_bit_is_no_orphan(lake, server):
    table = fragmented(lake, files=1)
    deletes = position_deletes(table, live_files(table)[0], [0])
    commit_deletes(table, [deletes])
    lay_out(table, "null")
    missing = misname(local_path(deletes.file_path), newest_manifest(table))

    with nothing_removed(lake.warehouse):
        assert missing in refusal(server, REMOVE_ORPHANS)


def test_a_statistics_file_whose_path_has_a_flipped_bit_is_no_orphan(lake, server):
    table = fragmented(lake, files=1)
    succeed(server, sweep("stats"))
    misname(local_path(statistics_of(table).statistics_path), local_path(table.metadata_location))

    with nothing_removed(lake.warehouse):
        attempt(server, REMOVE_ORPHANS)


def test_expiry_keeps_a_file_that_the_current_manifest_misnames_and_an_old_one_names(lake, server):
    table = fragmented(lake)
    succeed(server, sweep("manifests"))
    lake.backdate(table, timedelta(days=10))
    lay_out(table, "null")
    file = min(data_files(table))
    misname(file, newest_manifest(table))

    attempt(server, EXPIRE)

    assert file.exists()


def test_a_live_file_that_was_moved_within_the_location_stops_orphan_removal(lake, server):
    table = fragmented(lake, files=1)
    (file,) = data_files(table)
    file.rename(file.with_suffix(".moved"))

    with nothing_removed(lake.warehouse):
        assert file.name in refusal(server, REMOVE_ORPHANS)


def test_a_logged_metadata_file_that_is_gone_stops_nothing(lake, server):
    table = fragmented(lake)
    local_path(table.metadata.metadata_log[0].metadata_file).unlink()
    stray = orphan(table)

    succeed(server, remove_orphans())

    assert not stray.exists()


@pytest.mark.parametrize("block", [0, -1], ids=["first", "last"])
@pytest.mark.parametrize("call", [EXPIRE, REMOVE_ORPHANS], ids=["expiry", "orphans"])
def test_a_manifest_list_that_has_lost_a_block_stops_the_removal_of_what_it_named(lake, server, call, block):
    table = fragmented(lake, files=3)
    lake.backdate(table, timedelta(days=10))
    if call == REMOVE_ORPHANS:
        server.sql(EXPIRE)
    lay_out(table, "deflate")
    before, damaged = rows(table), local_path(table.current_snapshot().manifest_list)
    files, whole = data_files(table), damaged.read_bytes()
    damaged.write_bytes(without_block(whole, block))
    age(lake.warehouse)

    answer = attempt(server, call) + attempt(server, REMOVE_ORPHANS)

    assert all(file.exists() for file in files)
    assert damaged.name in answer + "".join(server.notices)
    damaged.write_bytes(whole)
    assert rows(table) == before


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda content: content[:-30], id="truncated"),
        pytest.param(lambda content: content[:-60] + b"\xff" * 40 + content[-20:], id="scrambled"),
        pytest.param(lambda content: b"\0" + content[1:], id="no_magic"),
    ],
)
def test_a_damaged_manifest_of_a_pending_flink_checkpoint_stops_orphan_removal(lake, server, damage):
    table = lake.create(CONTROL, NOTES)
    checkpoint = {"flink.job-id": FLINK_JOB, "flink.max-committed-checkpoint-id": "7"}
    table.append(notes([1]), snapshot_properties=checkpoint)
    folder = local_path(table.location()) / "metadata"
    committed = set(folder.glob("*.avro"))
    table.transaction().append(notes([2]))
    (manifest_list,) = set(folder.glob("snap-*.avro")) - committed
    manifest_list.unlink()
    (manifest,) = set(folder.glob("*.avro")) - committed
    pending = manifest.rename(folder / f"{FLINK_JOB}-{'b2' * 16}-00000-0-8-00001.avro")
    pending.write_bytes(damage(pending.read_bytes()))

    with nothing_removed(lake.warehouse):
        attempt(server, remove_orphans())

    assert pending.name in fail(server, remove_orphans())
