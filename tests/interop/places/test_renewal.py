"""Jobs that last longer than the keys that the catalog vends for them."""

import threading
import time

import pytest

from harness.background import HANG_SECONDS, Running
from harness.lake import data_files, reachable_files
from harness.proxy import Proxy, Response, failing, once
from harness.results import error_of
from harness.services import free_port
from harness.upkeep import CATALOG, Neglected, assert_succeeded, maintain, stored_files
from places.hosted import is_load, vending
from places.keyring import SHORT_LIFE_SECONDS
from places.s3 import GuardedS3, reads_data, s3_error, writes_data, writes_manifest

OPTIMIZE = f"OPTIMIZE {CATALOG}.sales.orders"
OUTAGE_SECONDS = 30


def with_expiry(keys):
    return keys.properties() | {"s3.session-token-expires-at-ms": keys.expires_at_ms}


@pytest.fixture
def orders(rest, bucket):
    return Neglected.create(rest, location=f"s3://{bucket}/orders")


@pytest.fixture
def server(serve, rest_source, keyless):
    return serve(rest_source(keyless))


@pytest.mark.slow
@pytest.mark.parametrize(
    "field",
    [
        pytest.param(lambda _, config: {"config": config}, id="config"),
        pytest.param(
            lambda prefix, config: {"storage-credentials": [{"prefix": prefix, "config": config}]},
            id="storage_credentials",
        ),
    ],
)
def test_keys_are_renewed_by_their_stated_time_and_the_store_never_sees_an_expired_one(
    server, orders, gateway, guard, keyring, field
):
    keyring.life_seconds = SHORT_LIFE_SECONDS
    gateway.hook = vending(lambda location: field(location, with_expiry(keyring.temporary())))
    guard.inner = once(reads_data, keyring.outlive)

    assert_succeeded(maintain(server))

    orders.assert_maintained()
    assert guard.outlived and guard.refused == []


def test_keys_with_an_hour_to_live_cost_no_more_loads_than_keys_with_no_end(
    serve, rest, rest_source, keyless, bucket, gateway, guard, keyring
):
    def loads_of_a_compaction(name, properties_of):
        Neglected.create(rest, "sales", name, location=f"s3://{bucket}/{name}")
        gateway.hook = vending(lambda _: {"config": properties_of(keyring.temporary())})
        gateway.requests.clear()
        serve(rest_source(keyless)).sql(f"OPTIMIZE {CATALOG}.sales.{name}")
        return len(list(filter(is_load, gateway.requests)))

    assert loads_of_a_compaction("a", with_expiry) == loads_of_a_compaction(
        "b", lambda keys: keys.properties()
    )


def test_keys_with_no_stated_time_are_renewed_whichever_request_meets_expired_token(
    server, orders, gateway, s3_proxy, guard, keyring
):
    kinds = set()

    def expire_at_each_new_kind(request, forward):
        kind = "COPY" if "x-amz-copy-source" in request.headers else request.method
        kind = "LIST" if "list-type" in request.query else kind
        if kind not in kinds:
            kinds.add(kind)
            guard.keys_of(request).is_expired = True
        return guard(request, forward)

    gateway.hook = vending(lambda _: {"config": keyring.temporary().properties()})
    s3_proxy.hook = expire_at_each_new_kind

    assert_succeeded(maintain(server))

    orders.assert_maintained()
    # The answer to HEAD has no body, so it is a bare 400.
    assert kinds >= {"GET", "HEAD", "PUT", "LIST", "COPY", "POST"}


def test_a_store_that_calls_every_key_expired_is_not_asked_for_ever(
    server, orders, gateway, s3_proxy, keyring
):
    gateway.hook = vending(lambda _: {"config": keyring.temporary().properties()})
    s3_proxy.hook = lambda *_: s3_error(400, "ExpiredToken")

    assert "ExpiredToken" in str(error_of(server, OPTIMIZE))

    assert len(keyring.by_id) < 10


def test_a_renewal_that_the_catalog_denies_ends_the_job_with_its_answer(
    server, orders, gateway, guard, keyring
):
    def revoke():
        gateway.hook = failing(is_load, Response.error(403, "ForbiddenException", "the grant is revoked"))
        for keys in keyring.by_id.values():
            keys.is_expired = True

    gateway.hook = vending(lambda _: {"config": keyring.temporary().properties()})
    guard.inner = once(reads_data, revoke)

    assert "the grant is revoked" in str(error_of(server, OPTIMIZE))

    assert gateway.commits == []
    assert stored_files(orders.table) == orders.files


@pytest.mark.slow
def test_a_compaction_outlives_three_sets_of_keys_and_an_outage_of_catalog_and_store_and_commits_once(
    serve, java_catalog, minio, orders, keyring, rest_source
):
    """One set ends while it reads, one while it writes, and one in the outage, when none can be renewed."""
    has_rewritten, is_out = threading.Event(), threading.Event()

    def meet_the_outage(request, forward):
        if not writes_manifest(request) or is_out.is_set():
            return forward(request)
        has_rewritten.set()
        assert is_out.wait(HANG_SECONDS)
        return None

    keyring.life_seconds = SHORT_LIFE_SECONDS
    guard = GuardedS3(
        keyring, once(reads_data, keyring.outlive, once(writes_data, keyring.outlive, meet_the_outage))
    )
    vendor = vending(lambda _: {"config": with_expiry(keyring.temporary())})

    with (
        Proxy(java_catalog.uri, vendor, free_port()) as catalog,
        Proxy(minio.uri, guard, free_port()) as store,
    ):
        source = rest_source({"s3.endpoint": store.uri, "s3.region": minio.REGION}, uri=catalog.uri)
        with Running(serve(f"retry_seconds = 90\n{source}"), OPTIMIZE) as compaction:
            assert has_rewritten.wait(HANG_SECONDS)
            with catalog.outage(), store.outage():
                is_out.set()
                time.sleep(OUTAGE_SECONDS)
                keyring.outlive()
            compaction.result()

    assert len(guard.outlived) >= 3
    assert len(catalog.commits) == 1
    assert len(list(filter(writes_data, store.requests))) == 1
    orders.assert_rows_intact()
    assert len(data_files(orders.table)) == 2
    assert len(orders.table.snapshots()) == len(orders.snapshots) + 1
    assert stored_files(orders.table) == {"orphan.parquet"} | {p.name for p in reachable_files(orders.table)}
