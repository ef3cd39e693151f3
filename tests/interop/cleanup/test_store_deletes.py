"""What a store is told when files are written and deleted, and what its answers to a delete mean."""

import pytest

from cleanup.s3 import is_bulk_delete, is_delete, of_everything, s3_error
from harness.calls import expire, remove_orphans, sweep
from harness.lake import rows
from harness.proxy import Response, failing
from harness.results import fail, succeed
from harness.server import Server, run
from harness.tables import fragmented, notes

DELETE_TAGS = {"s3.delete.tags.state": "deleted", "s3.delete.tags.by": "ice wright"}


each_operation = pytest.mark.parametrize("operation", [expire, remove_orphans])


@pytest.fixture
def serve(lake, configure, minio, storage):
    return lambda properties: Server(
        lake.data_dir, configure(minio.properties | {"s3.endpoint": storage.uri} | properties)
    )


@each_operation
def test_with_deletes_disabled_a_file_is_tagged_and_stays(littered, serve, operation):
    before = littered.keys()

    with serve({"s3.delete-enabled": "false"} | DELETE_TAGS) as server:
        succeed(server, *of_everything(operation))

    assert before - littered.keys() == set()
    assert littered.tags(littered.garbage[operation]) == {"state": "deleted", "by": "ice wright"}
    (task,) = littered.table.refresh().scan().plan_files()
    assert littered.tags(task.file.file_path.removeprefix(f"s3://{littered.bucket}/")) == {}


def test_with_deletes_disabled_and_no_tags_the_store_gets_no_delete(littered, serve, storage):
    before = littered.keys()

    with serve({"s3.delete-enabled": "false"}) as server:
        for operation in (expire, remove_orphans):
            server.sql(*of_everything(operation))

    assert before - littered.keys() == set()
    assert not any(map(is_delete, storage.requests))


def test_a_delete_tag_joins_the_tags_that_a_file_has(littered, serve, minio):
    key, before = littered.garbage[expire], littered.keys()
    owner = {"TagSet": [{"Key": "owner", "Value": "sales"}]}
    minio.client.put_object_tagging(Bucket=littered.bucket, Key=key, Tagging=owner)

    with serve({"s3.delete-enabled": "false", "s3.delete.tags.state": "deleted"}) as server:
        succeed(server, *of_everything(expire))

    assert before - littered.keys() == set()
    assert littered.tags(key) == {"owner": "sales", "state": "deleted"}


@pytest.mark.parametrize(
    ("key", "header", "value"),
    [
        ("s3.acl", "x-amz-acl", "bucket-owner-full-control"),
        ("s3.write.storage-class", "x-amz-storage-class", "REDUCED_REDUNDANCY"),
    ],
)
def test_every_new_file_asks_for_the_configured_acl_and_storage_class(
    lake, serve, storage, key, header, value
):
    fragmented(lake)

    with serve({key: value}) as server:
        succeed(server, sweep("compact", "stats"))

    assert {request.headers.get(header) for request in storage.requests if request.method == "PUT"} == {value}


def test_every_new_file_has_the_configured_tags(littered, serve):
    littered.table.append(notes([101]))
    before = littered.keys()

    with serve({"s3.write.tags.team": "a+b c", "s3.write.tags.tier": "hot"}) as server:
        succeed(server, sweep("compact", "stats"))

    written = littered.keys() - before
    assert written and all(littered.tags(key) == {"team": "a+b c", "tier": "hot"} for key in written)


@pytest.mark.parametrize("key", ["s3.delete-enabeld", "s3.write.tag.team", "adls.acount-name"])
def test_a_misspelt_storage_key_is_refused_at_the_start(lake, configure, key):
    result = run(lake.data_dir, "-c", "SELECT 1", config=configure({key: "false"}))

    assert result.returncode != 0 and key in result.stderr


def test_a_key_that_only_tunes_a_java_client_is_accepted(lake, configure):
    tuning = {
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "http-client.type": "apache",
        "s3.multipart.num-threads": "4",
        "s3.delete.num-threads": "4",
    }

    result = run(lake.data_dir, "-c", "SELECT 1", config=configure(tuning))

    assert result.returncode == 0, result.stderr


@each_operation
def test_a_store_that_answers_deletes_with_no_such_bucket_fails_the_table(
    littered, proxied_server, storage, operation
):
    storage.hook = failing(is_delete, s3_error(404, "NoSuchBucket"))

    fail(proxied_server, *of_everything(operation))

    assert littered.garbage[operation] in littered.keys()
    (history,) = proxied_server.sql("SELECT deleted_files FROM system.maintenance_history")
    assert not history["deleted_files"]


@pytest.mark.parametrize("reply", [Response(404), s3_error(404, "NoSuchKey")], ids=["bare", "no_such_key"])
def test_a_bulk_delete_that_gets_404_is_never_taken_for_done(littered, proxied_server, storage, reply):
    storage.hook = failing(is_bulk_delete, reply)

    (result,) = proxied_server.sql(*of_everything(expire))

    assert result["status"] == (littered.garbage[expire] in littered.keys()), result


@pytest.mark.parametrize(
    ("operation", "status", "code"),
    [
        (expire, 400, "InvalidRequest"),
        (remove_orphans, 405, "MethodNotAllowed"),
        (expire, 501, "NotImplemented"),
    ],
)
def test_a_store_that_refuses_bulk_deletes_gets_single_ones(
    littered, proxied_server, storage, operation, status, code
):
    before = rows(littered.table)
    storage.hook = failing(is_bulk_delete, s3_error(status, code))

    succeed(proxied_server, *of_everything(operation))

    assert littered.garbage[operation] not in littered.keys()
    assert rows(littered.table) == before
