"""`icewright check` says what works and what does not, and changes nothing."""

import re

import pytest

from harness.proxy import Response, failing
from harness.server import check, data_source, run
from harness.upkeep import CATALOG, Neglected, append, create

PROBE = "_icewright_check-"
S3_DENIED = Response(403, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>")
FORBIDDEN = Response.error(403, "ForbiddenException", "no such grant")


def is_read_of(ending):
    return lambda request: request.method in ("GET", "HEAD") and request.path.endswith(ending)


def is_copy(request):
    return "x-amz-copy-source" in request.headers


def is_write(request):
    return request.method == "PUT" and not is_copy(request)


def is_delete(request):
    return request.method == "DELETE" or "delete" in request.query


DENIALS = {
    "list": (lambda request: "list-type" in request.query, "list", "s3:ListBucket"),
    "read_anything": (is_read_of((".json", ".avro", ".parquet")), "read", "s3:GetObject"),
    "read_manifests": (is_read_of(".avro"), "read", "s3:GetObject"),
    "read_data": (is_read_of(".parquet"), "read", "s3:GetObject"),
    "write": (is_write, "write", "s3:PutObject"),
    "copy": (is_copy, "copy", "s3:PutObject"),
    "delete": (is_delete, "delete", "s3:DeleteObject"),
}


def line_of(done, catalog):
    (line,) = re.findall(rf"^(?:ok|FAILED) +{catalog}\b.*", done.stdout, re.MULTILINE)
    return line


@pytest.fixture
def orders(rest, bucket):
    table = create(rest, "sales", "orders", location=f"s3://{bucket}/orders")
    append(table, "north", 1)
    return table


def test_check_of_a_read_only_source_sends_only_reads(
    tmp_path, orders, gateway, rest_source, s3_proxy, s3_properties
):
    done = check(tmp_path, rest_source(s3_properties, read_only=True))

    assert done.returncode == 0, done
    assert line_of(done, CATALOG).startswith("ok")
    assert any(request.path.endswith(".parquet") for request in s3_proxy.requests)
    assert {request.method for request in gateway.requests + s3_proxy.requests} <= {"GET", "HEAD"}


def test_check_tries_each_kind_of_request_and_leaves_no_file_and_no_commit(
    tmp_path, orders, gateway, rest_source, minio, bucket, s3_proxy, s3_properties
):
    before = minio.keys_with_trash(bucket), orders.metadata_location

    done = check(tmp_path, rest_source(s3_properties))

    assert done.returncode == 0, done
    assert line_of(done, CATALOG).startswith("ok")
    assert gateway.commits
    assert [name for name, (kind, *_) in DENIALS.items() if not any(map(kind, s3_proxy.requests))] == []
    changes = [request for request in s3_proxy.requests if request.method not in ("GET", "HEAD")]
    assert all(PROBE in request.path + request.body.decode() for request in changes)
    assert (minio.keys_with_trash(bucket), orders.refresh().metadata_location) == before


@pytest.mark.parametrize(("kind", "action", "permission"), DENIALS.values(), ids=DENIALS)
def test_check_names_the_permission_that_the_store_denies_and_leaves_nothing(
    tmp_path, s3_catalog, lake_source, minio, bucket, s3_proxy, s3_properties, kind, action, permission
):
    table = create(s3_catalog, "sales", "orders")
    append(table, "north", 1)
    before = minio.keys_with_trash(bucket), table.metadata_location
    s3_proxy.hook = failing(kind, S3_DENIED)

    done = check(tmp_path, lake_source(s3_properties))

    line = line_of(done, CATALOG)
    assert done.returncode == 1 and line.startswith("FAILED"), done
    assert f"cannot {action}" in line and permission in line and "sales.orders" in line, line
    assert (minio.keys_with_trash(bucket), table.refresh().metadata_location) == before


def test_check_fails_when_the_catalog_denies_commits(
    tmp_path, orders, gateway, rest_source, minio, bucket, s3_properties
):
    before = minio.keys_with_trash(bucket)
    gateway.hook = failing(lambda request: request.is_commit, FORBIDDEN)

    done = check(tmp_path, rest_source(s3_properties))

    assert done.returncode == 1
    assert "cannot commit" in line_of(done, CATALOG) and "no such grant" in line_of(done, CATALOG)
    assert minio.keys_with_trash(bucket) == before


def test_check_fails_when_the_catalog_denies_loads(tmp_path, rest, gateway, rest_source):
    create(rest, "sales", "orders")
    gateway.hook = failing(lambda request: request.is_table, FORBIDDEN)

    done = check(tmp_path, rest_source())

    assert done.returncode == 1
    assert "sales.orders" in line_of(done, CATALOG) and "no such grant" in line_of(done, CATALOG)


def test_check_mentions_a_schema_that_it_may_not_list_and_passes(tmp_path, rest, gateway, rest_source):
    create(rest, "sales", "orders")
    create(rest, "payroll", "salaries")
    gateway.hook = failing(lambda request: "/namespaces/payroll/" in request.path, FORBIDDEN)

    done = check(tmp_path, rest_source())

    assert done.returncode == 0, done
    assert "payroll" in done.stdout


def test_check_tries_a_table_of_each_schema(tmp_path, s3_catalog, lake_source, s3_proxy, s3_properties):
    for schema in ("app", "web"):
        create(s3_catalog, schema, "events")
    s3_proxy.hook = failing(lambda request: is_write(request) and "/web" in request.path, S3_DENIED)

    done = check(tmp_path, lake_source(s3_properties))

    assert done.returncode == 1
    assert "cannot write" in line_of(done, CATALOG) and "web.events" in line_of(done, CATALOG)


@pytest.mark.parametrize("declared", ["in the config", "by a property"])
def test_check_writes_nothing_in_a_shortcut(tmp_path, s3_catalog, lake, s3_proxy, s3_properties, declared):
    in_config = declared == "in the config"
    create(s3_catalog, "sales", "linked", properties={} if in_config else {"icewright.shortcut": "true"})
    shortcuts = ["sales.*"] if in_config else []

    done = check(tmp_path, data_source(CATALOG, s3_properties, type="sql", uri=lake.uri, shortcuts=shortcuts))

    assert done.returncode == 0, done
    assert {request.method for request in s3_proxy.requests} <= {"GET", "HEAD"}


def test_check_sends_no_delete_to_a_store_whose_deletes_are_turned_off(
    tmp_path, s3_catalog, lake_source, minio, bucket, s3_proxy, s3_properties
):
    create(s3_catalog, "sales", "orders")
    before = minio.keys_with_trash(bucket)

    done = check(tmp_path, lake_source(s3_properties | {"s3.delete-enabled": "false"}))

    assert done.returncode == 0, done
    assert not any(map(is_delete, s3_proxy.requests))
    assert minio.keys_with_trash(bucket) == before


def test_check_leaves_a_local_table_and_its_sql_catalog_as_they_were(tmp_path, lake, lake_source):
    table = Neglected.create(lake.catalog).table
    before = set(lake.warehouse.rglob("*")), table.metadata_location

    done = check(tmp_path, lake_source())

    assert done.returncode == 0, done
    assert (set(lake.warehouse.rglob("*")), table.refresh().metadata_location) == before


def test_check_fails_on_a_sql_catalog_that_it_may_only_read(tmp_path, lake):
    create(lake.catalog, "sales", "orders")

    done = check(tmp_path, data_source(CATALOG, type="sql", uri=f"{lake.uri}?mode=ro"))

    assert done.returncode == 1
    assert "cannot commit" in line_of(done, CATALOG)


def test_check_goes_on_after_a_data_source_that_fails(tmp_path, lake, lake_source, closed_port):
    Neglected.create(lake.catalog)
    down = data_source("down", type="rest", uri=f"http://127.0.0.1:{closed_port}")

    done = check(tmp_path, down + lake_source())

    assert done.returncode == 1
    assert line_of(done, "down").startswith("FAILED")
    assert "refused" in line_of(done, "down")
    assert line_of(done, CATALOG).startswith("ok")


def test_check_fails_when_the_catalog_answers_and_the_store_does_not(
    tmp_path, rest, rest_source, minio, bucket
):
    Neglected.create(rest, location=f"s3://{bucket}/orders")

    done = check(tmp_path, rest_source(minio.properties | {"s3.secret-access-key": "wrong"}))

    assert done.returncode == 1
    assert line_of(done, CATALOG).startswith("FAILED")
    assert "SignatureDoesNotMatch" in done.stdout


def test_check_fails_on_a_database_that_holds_no_catalog(tmp_path, postgres):
    done = check(tmp_path, data_source(CATALOG, type="sql", uri=postgres.create_database()))

    assert done.returncode == 1
    assert "iceberg_tables" in line_of(done, CATALOG)


def test_check_passes_an_empty_catalog(tmp_path, rest_source):
    done = check(tmp_path, rest_source())

    assert done.returncode == 0, done
    assert line_of(done, CATALOG).startswith("ok")


def test_check_points_at_the_name_of_a_sql_catalog_that_has_no_table(tmp_path, lake):
    Neglected.create(lake.catalog)

    run(tmp_path, "-c", "SELECT 1")

    done = check(tmp_path, data_source("mistyped", type="sql", uri=lake.uri))

    assert "no table is in a catalog named mistyped" in line_of(done, "mistyped")
    assert "listed 0 tables" in line_of(done, "lake")
