"""Nessie over REST. The server has no keys: Nessie signs each of its requests to MinIO."""

import pytest

from harness.calls import NO_RETENTION_CHECK, ago, system
from harness.lake import data_files, rows
from harness.outcomes import outcome_of
from harness.proxy import Proxy, Response, failing
from harness.results import error_of
from harness.server import Server, data_source
from harness.upkeep import CATALOG, Neglected, assert_succeeded, incompressible, maintain

ORDERS = f"{CATALOG}.sales.orders"
COMPACT = system("rewrite_data_files", ORDERS, options={"min-input-files": "2"})
INSERT = f"INSERT INTO {ORDERS} VALUES (7, 'west')"
INSERTED = {"id": 7, "region": "west"}
FALSE_CONFLICT = Response.error(409, "CommitFailedException")
REPLIES = pytest.mark.parametrize("reply", [FALSE_CONFLICT, None], ids=["false_409", "lost_reply"])


@pytest.fixture
def catalog(nessie):
    nessie.clear()
    return nessie.catalog()


@pytest.fixture
def orders(catalog):
    return Neglected.create(catalog)


@pytest.fixture
def proxy(nessie):
    with Proxy(nessie.uri) as proxy:
        yield proxy


@pytest.fixture
def server(proxy, tmp_path):
    with Server(tmp_path, data_source(CATALOG, type="rest", uri=f"{proxy.uri}/iceberg")) as server:
        yield server


def is_signing(request):
    return "/s3sign/" in request.path or "/s3-sign/" in request.path


def signed(proxy):
    """The requests to MinIO that Nessie was asked to sign."""
    return [request.json() for request in proxy.requests if is_signing(request)]


def deletions(proxy):
    return [asked for asked in signed(proxy) if asked["method"] == "DELETE" or "?delete" in asked["uri"]]


def hide_the_outcome(proxy, orders, reply):
    """The commit lands, and another writer's follows. Nessie then shows only that one's snapshot."""

    def hook(request, forward):
        assert forward(request).status == 200
        orders.append(100)
        return reply

    proxy.on_commit(hook)


def test_a_compaction_commits_and_pyiceberg_reads_the_same_rows(orders, proxy, server):
    server.sql(COMPACT)

    orders.assert_rows_intact()
    assert len(data_files(orders.table)) == 2
    assert sorted(server.sql(f"SELECT * FROM {ORDERS}"), key=repr) == orders.rows
    assert {"GET", "PUT"} <= {asked["method"] for asked in signed(proxy)}


def test_each_part_of_a_large_upload_is_signed(catalog, proxy, server):
    blobs = incompressible(catalog, 6 << 20)
    before = rows(blobs)

    server.sql(system("rewrite_data_files", f"{CATALOG}.sales.blobs", options={"rewrite-all": "true"}))

    assert len(data_files(blobs)) == 1 and rows(blobs) == before
    assert any("partNumber=2" in asked["uri"] for asked in signed(proxy))


def test_a_compaction_keeps_what_another_writer_commits_meanwhile(orders, proxy, server):
    proxy.before_commit(lambda: orders.append(100))

    server.sql(COMPACT)

    assert len(orders.rows) == 7
    orders.assert_rows_intact()
    assert len(data_files(orders.table)) == 3


def test_a_created_table_takes_rows_and_a_drop_leaves_its_objects(nessie, minio, catalog, server):
    server.sql(f"CREATE SCHEMA {CATALOG}.sales", f"CREATE TABLE {ORDERS} (id bigint, region text)", INSERT)
    assert rows(catalog.load_table("sales.orders")) == [INSERTED]
    keys = minio.keys(nessie.bucket)

    server.sql(f"DROP TABLE {ORDERS}")

    assert (catalog.list_tables("sales"), minio.keys(nessie.bucket)) == ([], keys)


@pytest.mark.parametrize("gc", ["false", "true"])
def test_no_maintenance_deletes_an_object(nessie, minio, catalog, proxy, server, gc):
    properties = {
        "gc.enabled": gc,
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": "1",
    }
    orders = Neglected.create(catalog, properties=properties)
    keys = minio.keys(nessie.bucket)

    assert_succeeded(maintain(server))
    assert_succeeded(server.sql(f"CALL system.maintain('{CATALOG}')"))
    for procedure in ("expire_snapshots", "remove_orphan_files"):
        error = error_of(server, NO_RETENTION_CHECK, system(procedure, ORDERS, older_than=ago(seconds=0)))
        assert error.sqlstate == "55000", error

    assert keys < minio.keys(nessie.bucket) == minio.keys_with_trash(nessie.bucket)
    assert deletions(proxy) == []
    orders.assert_rows_intact()
    assert len(data_files(orders.table)) == 2


@REPLIES
def test_an_insert_whose_outcome_is_hidden_lands_once(orders, proxy, server, reply):
    hide_the_outcome(proxy, orders, reply)

    with server.connect() as connection:
        # Any other error would tell the client that it may send the rows again.
        assert outcome_of(connection, INSERT) in (None, "40003")

    assert rows(orders.table) == sorted([*orders.rows, INSERTED], key=repr)
    assert deletions(proxy) == []


@REPLIES
def test_a_compaction_whose_outcome_is_hidden_duplicates_no_row(orders, proxy, server, reply):
    hide_the_outcome(proxy, orders, reply)

    with server.connect() as connection:
        assert outcome_of(connection, COMPACT) in (None, "40003")

    orders.assert_rows_intact()
    assert len(data_files(orders.table)) == 3
    assert deletions(proxy) == []


def test_a_refusal_to_sign_fails_the_statement_and_changes_nothing(orders, proxy, server):
    def is_signing_a_write(request):
        return is_signing(request) and request.json()["method"] == "PUT"

    proxy.hook = failing(is_signing_a_write, Response.error(403, "ForbiddenException", "not for this role"))

    assert "not for this role" in str(error_of(server, COMPACT))

    assert proxy.commits == []
    orders.assert_rows_intact()
