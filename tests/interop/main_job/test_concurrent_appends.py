"""Writers win: a commit that loses the race is retried, and the work behind it is not done again."""

import pytest

from harness.background import Running, holding
from harness.calls import ago, expire, sweep
from harness.lake import data_files, manifests, rows
from harness.results import statuses, succeed
from harness.tables import CONTROL, fragmented, notes, snapshot_ids


def append_before_commits(storage, table, times):
    """The new metadata file is written after the last reload and before the swap, so each append wins."""
    remaining = list(range(100, 100 + times))

    def hook(request, forward):
        if request.method == "PUT" and request.path.endswith(".metadata.json") and remaining:
            table.refresh().append(notes([remaining.pop()]))
        return forward(request)

    storage.hook = hook
    return sorted(rows(table) + notes(remaining).to_pylist(), key=repr)


def written(storage, suffix):
    return {r.path for r in storage.requests if r.method in ("PUT", "POST") and r.path.endswith(suffix)}


def test_compaction_retries_its_commit_and_writes_its_output_once(
    lake, storage, proxied_server, format_version
):
    table = fragmented(lake, files=3, properties=format_version)
    old_files = data_files(table)
    expected = append_before_commits(storage, table, times=2)

    succeed(proxied_server, sweep("compact"))

    assert rows(table) == expected
    assert not old_files & data_files(table)
    assert len(written(storage, ".metadata.json")) == 3
    assert len(written(storage, ".parquet")) == 1


def test_a_manifest_rewrite_keeps_what_was_appended_meanwhile(lake, storage, proxied_server, format_version):
    table = fragmented(lake, files=4, properties=format_version)
    old_manifests = set(manifests(table))
    expected = append_before_commits(storage, table, times=2)

    succeed(proxied_server, sweep("manifests"))

    assert rows(table) == expected
    assert not old_manifests & set(manifests(table))


def test_expiry_keeps_what_was_appended_meanwhile(lake, storage, proxied_server):
    table = fragmented(lake, files=3)
    oldest = snapshot_ids(table)[0]
    expected = append_before_commits(storage, table, times=2)

    succeed(proxied_server, expire(ago(seconds=0)))

    assert rows(table) == expected
    assert oldest not in snapshot_ids(table)
    assert all(rows(table, snapshot_id=id) for id in snapshot_ids(table))


def test_statistics_stay_with_the_snapshot_that_they_describe(lake, storage, proxied_server):
    table = fragmented(lake)
    described = snapshot_ids(table)[-1]
    expected = append_before_commits(storage, table, times=1)

    succeed(proxied_server, sweep("stats"))

    assert rows(table) == expected
    assert [file.snapshot_id for file in table.metadata.statistics] == [described]


@pytest.mark.parametrize("condition", ["id = 3", "id < 10"], ids=["rewrites an input", "drops an input"])
def test_rows_deleted_during_a_rewrite_do_not_come_back(lake, storage, proxied_server, condition):
    table = fragmented(lake, files=3)
    with holding(storage) as gate, Running(proxied_server, sweep("compact")) as job:
        gate.wait_until_reached()
        table.delete(condition)
        expected = rows(table)
        gate.open()
        assert statuses(job.result()) == {CONTROL: 0}

    assert rows(table) == expected
    assert len(data_files(table)) == 1
