"""`system.procedures`, `system.jobs` and `system.table_health`."""

import psycopg
import pytest

from harness.background import Running, holding
from harness.calls import CACHE_TABLES, ago, expire, sweep, system
from harness.delete_files import commit_deletes, position_deletes
from harness.lake import Lake, files_on_disk, live_files, local_path, manifests
from harness.results import fail, succeed
from harness.server import Server, data_source
from harness.tables import CONTROL, NOTES, break_metadata, fragmented, neglected, notes
from statements.dialects import COMPACTIONS


def health(server):
    return {(row["catalog"], row["table"]): row for row in server.sql("SELECT * FROM system.table_health")}


def health_of_control(server):
    return health(server)["lake", "vdb_cache_orders"]


def test_procedures_gives_the_arguments_and_the_columns_that_a_call_has(idle_server):
    query = "SELECT * FROM system.procedures WHERE dialect IN ('Spark', 'Denodo')"
    listed = {row["name"]: row for row in idle_server.sql(query)}

    assert "remove_snapshots_retain_last" in listed[CACHE_TABLES]["arguments"]
    assert not listed.pop("system.ancestors_of")["changes_tables"]
    with idle_server.connect() as connection:
        for name, row in listed.items():
            columns = connection.execute(f"SELECT * FROM {name}() LIMIT 0").description
            assert row["description"] and all(column.name in row["result"] for column in columns), name


def test_jobs_shows_running_work_with_the_id_that_cancels_it(lake, storage, proxied_server):
    fragmented(lake)
    statement, started = COMPACTIONS["delta"], ago(seconds=1)

    with holding(storage) as gate, Running(proxied_server, statement) as running:
        gate.wait_until_reached()
        (job,) = proxied_server.sql("SELECT * FROM system.jobs")
        proxied_server.sql(f"CALL system.cancel_job({job['id']})")
        with pytest.raises(psycopg.errors.QueryCanceled):
            running.result()

    assert list(job) == ["id", "user", "statement", "started_at", "table", "progress"]
    assert (job["user"], job["statement"].split()[0], job["table"]) == (
        "admin",
        "OPTIMIZE",
        f"lake.{CONTROL}",
    )
    assert job["started_at"] > started and "compact" in job["progress"]
    assert proxied_server.sql("SELECT * FROM system.jobs") == []


def test_health_counts_files_and_its_next_call_makes_the_table_healthy(lake, server):
    table = fragmented(lake, "web.Page Views", files=6)
    commit_deletes(table, [position_deletes(table, live_files(table)[0], [0])])

    (before,) = health(server).values()
    assert list(before.items())[:8] == [
        ("catalog", "lake"),
        ("schema", "web"),
        ("table", "Page Views"),
        ("files", 6),
        ("small_files", 6),
        ("delete_files", 1),
        ("manifests", 7),
        ("snapshots", 7),
    ]
    assert (before["last_success"], before["failures_in_a_row"], before["problem"]) == (None, 0, None)

    server.sql(before["next_call"])

    (after,) = health(server).values()
    assert (after["files"], after["delete_files"], after["next_call"]) == (1, 0, None)


def test_reclaimable_bytes_are_those_that_a_default_expiry_then_deletes(lake, server):
    table = neglected(lake)
    sizes = {path: path.stat().st_size for path in files_on_disk(table.location())}

    reclaimable = health_of_control(server)["reclaimable_bytes"]
    succeed(server, expire())

    assert reclaimable == sum(size for path, size in sizes.items() if not path.exists()) > 0
    assert health_of_control(server)["reclaimable_bytes"] == 0


def test_failures_are_counted_across_dialects_and_restarts_until_a_success(lake):
    manifest = local_path(manifests(fragmented(lake))[0].manifest_path)
    content, started = manifest.read_bytes(), ago(seconds=1)

    with Server(lake.data_dir) as server:
        manifest.write_text("not Avro")
        fail(server, sweep("compact"))
        with pytest.raises(psycopg.Error):
            server.sql(system("rewrite_data_files", CONTROL))
        manifest.write_bytes(content)

    with Server(lake.data_dir) as server:
        server.sql(f"EXPLAIN {COMPACTIONS['trino']}")
        failing = health_of_control(server)
        server.sql(COMPACTIONS["trino"])
        mended = health_of_control(server)

    assert (failing["failures_in_a_row"], failing["last_success"]) == (2, None)
    assert mended["failures_in_a_row"] == 0 and mended["last_success"] > started


def test_health_lists_every_data_source_and_new_empty_and_broken_tables(lake, tmp_path):
    other = Lake(tmp_path / "other", "other")
    broken = fragmented(lake, "sales.broken", files=1)
    break_metadata(broken)

    with Server(lake.data_dir, data_source("other", type="sql", uri=other.uri)) as server:
        assert list(health(server)) == [("lake", "broken")]
        lake.create("sales.empty", NOTES)
        other.create("web.new", NOTES).append(notes([1]))
        result = health(server)

    assert {name: row["files"] for name, row in result.items()} == {
        ("lake", "broken"): None,
        ("lake", "empty"): 0,
        ("other", "new"): 1,
    }
    assert local_path(broken.metadata_location).name in result["lake", "broken"]["problem"]
    assert result["lake", "empty"]["next_call"] is result["other", "new"]["next_call"] is None
