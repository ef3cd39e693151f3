"""The catalog signs each S3 request, by botocore, and MinIO checks the signature."""

import pytest

from harness.lake import data_files, rows
from harness.proxy import Proxy, Response, failing
from harness.upkeep import (
    CATALOG,
    Neglected,
    append,
    assert_failed,
    assert_succeeded,
    incompressible,
    maintain,
)
from places.hosted import TokenGate, amending_loads
from places.remote_signer import RemoteSigner
from places.s3 import is_bulk_delete

ENABLED = {"s3.remote-signing-enabled": "true"}
SELECT = f"SELECT * FROM {CATALOG}.sales.orders"


@pytest.fixture
def signer(bucket):
    return RemoteSigner(f"s3://{bucket}/orders")


@pytest.fixture
def orders(rest, signer):
    return Neglected.create(rest, location=signer.location)


def catalog_of(signer, config):
    """It gives each table this config, and has the signer among its routes."""
    loads = amending_loads(lambda _: {"config": config})
    return lambda request, forward: signer(request, lambda other: loads(other, forward))


def test_reads_writes_listings_copies_and_deletes_are_signed_with_the_catalogs_login(
    serve, orders, gateway, rest_source, keyless, s3_proxy, signer
):
    for id in (100, 101):
        append(orders.table, "a/b c+d%20é", id)
    orders.rows = rows(orders.table)
    gate, catalog = TokenGate(), catalog_of(signer, ENABLED)
    gateway.hook = lambda request, forward: gate(request, lambda admitted: catalog(admitted, forward))

    assert_succeeded(maintain(serve(rest_source(keyless | {"credential": gate.CREDENTIAL}))))

    orders.assert_maintained()
    assert gate.refused == []
    assert any(map(is_bulk_delete, signer.signed))
    assert any("list-type" in request.query for request in signer.signed)
    assert any("x-amz-copy-source" in request.headers for request in signer.signed)
    assert not any(request.method == "DELETE" for request in s3_proxy.requests)


@pytest.mark.parametrize(
    ("switch", "prefix"),
    [(ENABLED, "s3.signer"), (ENABLED, "signer"), ({"s3.signer": "S3V4RestSigner"}, "s3.signer")],
)
def test_the_signer_may_be_at_another_address(
    serve, orders, gateway, rest_source, keyless, signer, switch, prefix
):
    signer.path = "/base/v1/main/s3sign/orders"

    with Proxy(gateway.uri, signer) as elsewhere:
        address = {f"{prefix}.uri": f"{elsewhere.uri}/base/", f"{prefix}.endpoint": "v1/main/s3sign/orders"}
        gateway.hook = amending_loads(lambda _: {"config": switch | address})

        assert sorted(serve(rest_source(keyless)).sql(SELECT), key=repr) == orders.rows


@pytest.mark.slow
def test_each_part_of_a_large_file_is_signed(serve, rest, gateway, rest_source, keyless, signer):
    table = incompressible(rest, 6 << 20, location=signer.location)
    before = rows(table)
    gateway.hook = catalog_of(signer, ENABLED)

    serve(rest_source(keyless)).sql(f"OPTIMIZE {CATALOG}.sales.blobs")

    assert len(data_files(table)) == 1
    assert rows(table) == before
    assert {request.query.get("partNumber") for request in signer.signed} == {None, "1", "2"}
    assert not any(request.body for request in signer.signed if request.method == "PUT")


def test_with_keys_at_hand_the_signer_is_not_asked(
    serve, orders, gateway, rest_source, s3_properties, signer
):
    gateway.hook = catalog_of(signer, ENABLED)

    assert sorted(serve(rest_source(s3_properties)).sql(SELECT), key=repr) == orders.rows

    assert signer.signed == []


def test_a_signer_that_is_unavailable_is_asked_again(serve, orders, gateway, rest_source, keyless, signer):
    catalog = catalog_of(signer, ENABLED)
    unavailable = failing(lambda request: request.path == signer.path, Response.error(503), times=2)
    gateway.hook = lambda request, forward: unavailable(request, lambda passed: catalog(passed, forward))

    assert sorted(serve(f"retry_seconds = 20\n{rest_source(keyless)}").sql(SELECT), key=repr) == orders.rows


def test_a_signer_that_refuses_gives_status_1_with_its_answer(
    serve, orders, gateway, rest_source, keyless, s3_proxy, signer
):
    signer.location += "-archive"
    gateway.hook = catalog_of(signer, ENABLED)

    assert_failed(maintain(serve(rest_source(keyless))), "403", "outside the table's location")

    assert s3_proxy.requests == []
