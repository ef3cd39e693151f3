"""A restarted stream looks for its last commit, so expiry holds that commit, but not for ever."""

from datetime import timedelta

import pytest

from cleanup.losses import EXPIRE, VACUUM
from harness.calls import expire, sweep
from harness.results import succeed
from harness.tables import CONTROL, NOTES, notes, snapshot_ids

JOB, NEXT_JOB, THIRD_JOB = ("a1" * 16, "b2" * 16, "c3" * 16)
OPERATOR, OTHER_OPERATOR = ("d4" * 16, "e5" * 16)
BATCH: dict[str, str] = {}


def flink(job, checkpoint=1, operator=OPERATOR):
    return {
        "flink.job-id": job,
        "flink.operator-id": operator,
        "flink.max-committed-checkpoint-id": str(checkpoint),
    }


def spark(job, epoch=1):
    return {"spark.sql.streaming.queryId": job, "spark.sql.streaming.epochId": str(epoch)}


def kafka(job, offset=1):
    return {f"kafka.connect.offsets.control-iceberg.{job}": f'{{"0":{offset}}}'}


each_stream = pytest.mark.parametrize("stream", [flink, spark, kafka])


def written(lake, commits, properties=None):
    """`commits` has the summary of each commit by its age in days. Returns the table and its snapshots."""
    table = lake.create(CONTROL, NOTES, properties=properties)
    for id, summary in enumerate(commits.values()):
        table.append(notes([id]), snapshot_properties=summary)
    lake.backdate(table, [timedelta(days=days) for days in commits])
    return table, snapshot_ids(table)


def problem(server):
    (health,) = server.sql("SELECT problem FROM system.table_health")
    return health["problem"]


@pytest.mark.parametrize("call", [expire(), EXPIRE, VACUUM], ids=["sweep", "expiry", "vacuum"])
def test_sparks_last_epoch_is_found_after_compaction_and_expiry(lake, server, call):
    table, snapshots = written(lake, {3 - epoch: spark(JOB, epoch) for epoch in range(3)})
    succeed(server, sweep("compact"))
    lake.backdate(table, timedelta(days=10))

    server.sql(call)

    assert snapshot_ids(table)[:-1] == snapshots[-1:]


def test_each_of_two_spark_queries_keeps_its_last_epoch(lake, server):
    table, snapshots = written(lake, {14: spark(JOB, 0), 13: spark(JOB), 12: spark(NEXT_JOB), 11: BATCH})

    succeed(server, expire())

    assert snapshot_ids(table) == snapshots[1:]


@pytest.mark.parametrize(
    ("commits", "first_kept"),
    [
        pytest.param({14: flink(JOB), 13: flink(NEXT_JOB), 12: flink(NEXT_JOB, 2)}, 2, id="once"),
        pytest.param({14: flink(JOB), 13: flink(NEXT_JOB), 12: flink(THIRD_JOB), 11: BATCH}, 2, id="twice"),
        pytest.param(
            {14: flink(JOB), 13: flink(JOB, 1, OTHER_OPERATOR), 12: flink(NEXT_JOB), 11: BATCH},
            1,
            id="one_of_two_operators",
        ),
    ],
)
def test_a_flink_job_is_let_go_once_a_later_one_with_its_operator_has_committed(
    lake, server, commits, first_kept
):
    table, snapshots = written(lake, commits)

    succeed(server, expire())

    assert snapshot_ids(table) == snapshots[first_kept:]


def test_a_later_flink_job_with_another_operator_releases_nothing(lake, server):
    table, snapshots = written(lake, {14: BATCH, 13: flink(JOB), 12: flink(NEXT_JOB, 1, OTHER_OPERATOR)})

    succeed(server, expire())

    assert snapshot_ids(table) == snapshots[1:]


@each_stream
def test_a_stopped_stream_is_held_for_30_days_after_its_last_commit(lake, server, clock, stream):
    table, snapshots = written(lake, {40: stream(JOB, 1), 29: stream(JOB, 2), 20: BATCH, 10: BATCH})

    succeed(server, expire())
    assert snapshot_ids(table) == snapshots[1:]

    clock.advance(days=2)
    succeed(server, expire())
    assert snapshot_ids(table) == snapshots[-1:]


@pytest.mark.parametrize(("stream", "days", "first_kept"), [(flink, 7, 2), (spark, 60, 0), (kafka, 45, 2)])
def test_the_table_says_how_long_a_stream_is_held(lake, server, stream, days, first_kept):
    properties = {"icewright.stream-checkpoint-days": str(days)}
    last_commit = 10 if days < 30 else 50
    table, snapshots = written(lake, {last_commit: stream(JOB), 9: BATCH, 8: BATCH}, properties)

    succeed(server, expire())

    assert snapshot_ids(table) == snapshots[first_kept:]


@each_stream
def test_the_result_and_the_health_name_a_stream_only_while_it_holds_snapshots_back(
    lake, server, clock, stream
):
    written(lake, {20: stream(JOB), 15: BATCH, 10: BATCH})

    assert JOB in succeed(server, expire())
    assert JOB in problem(server)

    clock.advance(days=11)
    assert problem(server) is None
    assert JOB not in succeed(server, expire())


def test_a_running_stream_is_no_problem(lake, server):
    table, snapshots = written(lake, {20: flink(JOB), 10: flink(JOB, 2), 0: flink(JOB, 3)})

    assert problem(server) is None
    assert JOB not in succeed(server, expire())
    assert snapshot_ids(table) == snapshots[1:]
