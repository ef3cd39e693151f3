"""A manifest rewrite regroups the entries, and changes none of them."""

from harness.calls import sweep, system
from harness.lake import manifests, rows
from harness.results import succeed
from harness.tables import CONTROL, fragmented, state_of, week_of_orders


def entries(table):
    return {
        entry.data_file.file_path: (entry.snapshot_id, entry.sequence_number, list(entry.data_file))
        for manifest in manifests(table)
        for entry in manifest.fetch_manifest_entry(table.io)
    }


def test_manifests_are_merged_with_every_entry_as_it_was(lake, server, format_version):
    table = week_of_orders(lake, batches=4, properties=format_version)
    sunday = "placed_at >= '2025-03-09T00:00:00+00:00'"
    before = entries(table), rows(table, sunday)

    result = server.sql(system("rewrite_manifests", CONTROL))

    assert result == [{"rewritten_manifests_count": 4, "added_manifests_count": 1}]
    assert (entries(table), rows(table, sunday)) == before
    assert [(m.added_files_count, m.existing_files_count) for m in manifests(table)] == [(0, 27)]
    summary = table.current_snapshot().summary
    assert (summary.operation.value, summary["total-data-files"]) == ("replace", "27")


def test_one_manifest_is_left_as_it_is(lake, server):
    fragmented(lake, files=1)
    before = state_of(lake)
    assert "nothing to do" in succeed(server, sweep("manifests"))
    assert state_of(lake) == before


def test_each_partition_spec_keeps_a_manifest_of_its_own(lake, server):
    table = fragmented(lake)
    table.update_spec().add_field("id", "truncate[10]").commit()
    for _ in range(2):
        table.append(table.scan("id = 1").to_arrow())
    before = entries(table)

    succeed(server, sweep("manifests"))

    assert sorted(manifest.partition_spec_id for manifest in manifests(table)) == [0, 1]
    assert entries(table) == before
