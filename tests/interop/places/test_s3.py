"""Tables in MinIO. A proxy in front of it counts and fails Icewright's requests."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.lake import data_files, live_files, rows
from harness.proxy import Response, failing
from harness.upkeep import (
    CATALOG,
    Neglected,
    append,
    assert_failed,
    assert_succeeded,
    create,
    incompressible,
    maintain,
    stored_files,
)
from harness.waiting import wait_until
from places.s3 import is_bulk_delete, s3_error

# Three such files make one that needs two parts of 16 MiB.
LARGE_FILE_BYTES = 6 << 20
# The first, three quick retries, and what fits in the second for which the tests' servers are patient.
ATTEMPTS = range(4, 8)


@pytest.fixture
def server(serve, lake_source, s3_properties):
    return serve(lake_source(s3_properties))


def test_new_files_are_named_as_they_are_stored_when_a_folder_has_a_double_slash(server, s3_catalog, bucket):
    orders = Neglected.create(s3_catalog)
    with orders.table.transaction() as change:
        change.set_properties({"write.data.path": f"s3://{bucket}//new//data//"})

    assert_succeeded(maintain(server))

    orders.assert_rows_intact()
    paths = [file.file_path for file in live_files(orders.table)]
    assert any(path.startswith(f"s3://{bucket}/new/data/region=north/") for path in paths), paths


@pytest.mark.parametrize("scheme", ["s3", "s3a"])
def test_all_five_operations_run(server, s3_catalog, bucket, scheme):
    orders = Neglected.create(s3_catalog, location=f"{scheme}://{bucket}/orders")

    assert_succeeded(maintain(server))

    orders.assert_maintained()
    assert sorted(server.sql(f"SELECT * FROM {CATALOG}.sales.orders"), key=repr) == orders.rows


def test_keys_and_endpoint_may_come_from_the_environment(serve, lake_source, s3_catalog, minio):
    orders = Neglected.create(s3_catalog)
    environment = {
        "AWS_ACCESS_KEY_ID": minio.ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": minio.SECRET_KEY,
        "AWS_ENDPOINT_URL": minio.uri,
        "AWS_ALLOW_HTTP": "true",
    }

    assert_succeeded(maintain(serve(lake_source(), env=environment)))

    orders.assert_maintained()


def test_keys_with_escaped_partition_values_are_not_taken_for_orphans(server, s3_catalog):
    orders = Neglected.create(s3_catalog)
    for id, region in enumerate(["a/b c+d%20é", "a/b c+d%20é", "x&y=<z>?#"], start=100):
        append(orders.table, region, id)
    orders.rows = rows(orders.table)

    assert_succeeded(maintain(server))

    orders.assert_maintained()


def test_a_folder_whose_name_starts_with_the_tables_is_not_its_own(server, s3_catalog, minio, bucket):
    Neglected.create(s3_catalog, location=f"s3://{bucket}/orders")
    minio.client.put_object(Bucket=bucket, Key="orders_2024/data/kept.parquet", Body=b"kept")

    assert_succeeded(maintain(server))

    assert "orders_2024/data/kept.parquet" in minio.keys(bucket)


@pytest.mark.slow
def test_a_large_file_goes_up_in_parts_and_a_failed_part_is_sent_again(server, s3_catalog, s3_proxy):
    table = incompressible(s3_catalog, LARGE_FILE_BYTES)
    before = rows(table)
    s3_proxy.hook = failing(lambda r: r.query.get("partNumber") == "2", s3_error(503, "SlowDown"), times=1)

    assert_succeeded(maintain(server))

    assert len(data_files(table)) == 1
    assert rows(table) == before
    parts = Counter(r.query["partNumber"] for r in s3_proxy.requests if "partNumber" in r.query)
    assert parts == {"1": 1, "2": 2}


@pytest.mark.parametrize("part", ["1", "2"])
def test_an_upload_that_fails_is_aborted(server, s3_catalog, s3_proxy, minio, bucket, part):
    table = incompressible(s3_catalog, LARGE_FILE_BYTES)
    files = stored_files(table)
    s3_proxy.hook = failing(lambda r: r.query.get("partNumber") == part, s3_error(403, "AccessDenied"))

    assert_failed(maintain(server), "AccessDenied")

    assert stored_files(table) == files
    # The abort may follow the result.
    wait_until(lambda: not minio.client.list_multipart_uploads(Bucket=bucket).get("Uploads"))


def test_an_upload_that_may_not_be_aborted_is_named_in_the_log(server, s3_catalog, s3_proxy, minio, bucket):
    incompressible(s3_catalog, LARGE_FILE_BYTES)
    s3_proxy.hook = failing(
        lambda r: r.query.get("partNumber") == "2" or (r.method == "DELETE" and "uploadId" in r.query),
        s3_error(403, "AccessDenied"),
    )

    assert_failed(maintain(server), "AccessDenied")

    (upload,) = {(r.path, r.query["uploadId"]) for r in s3_proxy.requests if "uploadId" in r.query}
    words = ("WARN", "abort", *upload)
    wait_until(lambda: any(all(word in line for word in words) for line in server.log.splitlines()))
    assert len(minio.client.list_multipart_uploads(Bucket=bucket)["Uploads"]) == 1


@pytest.mark.slow
def test_orphans_past_one_listing_page_go_in_bulk(server, s3_catalog, s3_proxy, minio, bucket):
    table = create(s3_catalog, "sales", "orders", location=f"s3://{bucket}/orders")
    needed = stored_files(table)
    keys = [f"orders/data/{n}.parquet" for n in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: minio.client.put_object(Bucket=bucket, Key=key, Body=b"x"), keys))

    assert_succeeded(maintain(server))

    assert stored_files(table) == needed
    assert len([request for request in s3_proxy.requests if is_bulk_delete(request)]) == 2
    assert not any(request.method == "DELETE" for request in s3_proxy.requests)


def test_a_key_that_a_bulk_delete_refuses_gives_status_1(server, s3_catalog, s3_proxy, minio, bucket):
    create(s3_catalog, "sales", "orders", location=f"s3://{bucket}/orders")
    minio.client.put_object(Bucket=bucket, Key="orders/data/locked.parquet", Body=b"x")
    # S3 answers 200, and lists the keys that it did not delete.
    refusal = "<Key>orders/data/locked.parquet</Key><Code>AccessDenied</Code><Message>locked</Message>"
    body = f"<DeleteResult><Error>{refusal}</Error></DeleteResult>"
    in_bulk = failing(is_bulk_delete, Response(200, body.encode()))
    alone = failing(lambda request: request.method == "DELETE", s3_error(403, "AccessDenied"))
    s3_proxy.hook = lambda request, forward: (alone if request.method == "DELETE" else in_bulk)(
        request, forward
    )

    assert_failed(maintain(server), "orphans failed", "locked.parquet", "AccessDenied")


def test_a_failed_listing_gives_status_1_and_keeps_the_orphan(server, s3_catalog, s3_proxy):
    orders = Neglected.create(s3_catalog)
    s3_proxy.hook = failing(lambda request: "list-type" in request.query, s3_error(403, "AccessDenied"))

    assert_failed(maintain(server), "cannot list", "AccessDenied")

    orders.assert_rows_intact()
    assert "orphan.parquet" in stored_files(orders.table)


@pytest.mark.slow
def test_a_job_survives_a_first_failure_of_every_request(server, s3_catalog, s3_proxy):
    orders = Neglected.create(s3_catalog)
    seen = set()

    def is_new(request):
        key = (request.method, request.target)
        return key not in seen and not seen.add(key)

    s3_proxy.hook = failing(is_new, s3_error(503, "SlowDown"))

    assert_succeeded(maintain(server))

    orders.assert_maintained()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "status", "code"), [("GET", 503, "SlowDown"), ("PUT", 507, "XMinioStorageFull")]
)
def test_retries_are_bounded_and_then_nothing_is_deleted(server, s3_catalog, s3_proxy, method, status, code):
    orders = Neglected.create(s3_catalog)

    def is_affected(request):
        return request.method == method and request.path.endswith(".parquet")

    s3_proxy.hook = failing(is_affected, s3_error(status, code))

    assert_failed(maintain(server), "compact failed", str(status))

    attempts = Counter(request.target for request in s3_proxy.requests if is_affected(request))
    assert max(attempts.values()) in ATTEMPTS
    orders.assert_nothing_deleted()


def test_new_files_ask_for_the_configured_encryption(serve, lake_source, s3_catalog, s3_proxy, s3_properties):
    Neglected.create(s3_catalog)
    # This MinIO has no key service, so the test can see only what is asked.
    s3_proxy.hook = failing(lambda request: request.method == "PUT", s3_error(400, "KMS.NotFoundException"))
    server = serve(lake_source(s3_properties | {"s3.sse.type": "kms", "s3.sse.key": "alias/lake"}))

    assert_failed(maintain(server), "KMS.NotFoundException")

    header = "x-amz-server-side-encryption"
    writes = [request.headers for request in s3_proxy.requests if request.method == "PUT"]
    assert {(sent[header], sent[f"{header}-aws-kms-key-id"]) for sent in writes} == {
        ("aws:kms", "alias/lake")
    }
