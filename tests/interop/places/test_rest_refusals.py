"""The 400s of hosted catalogs: Polaris with no keys to vend, and S3 Tables, which drops only by purge."""

import pytest

from harness.proxy import Response, failing
from harness.results import error_of
from harness.upkeep import CATALOG, Neglected, assert_failed, assert_succeeded, create, maintain
from places.hosted import asks_for_keys, is_load

NO_STS = Response.error(
    400, "IllegalArgumentException", "credential vending was requested, but none is available"
)


def test_a_table_whose_keys_cannot_be_vended_is_maintained_with_the_configured_ones(
    serve, rest, gateway, rest_source, minio, bucket
):
    orders = Neglected.create(rest, location=f"s3://{bucket}/orders")
    gateway.hook = failing(lambda request: is_load(request) and asks_for_keys(request), NO_STS)

    assert_succeeded(maintain(serve(rest_source(minio.properties))))

    orders.assert_maintained()


def test_a_table_is_created_in_a_catalog_that_cannot_vend(serve, rest, gateway, rest_source):
    def would_return_keys(request):
        creates = request.method == "POST" and request.path.endswith("/tables")
        return asks_for_keys(request) and (creates or is_load(request))

    rest.create_namespace("sales")
    gateway.hook = failing(would_return_keys, NO_STS)

    serve(rest_source()).sql(f"CREATE TABLE {CATALOG}.sales.orders (id bigint)")

    assert rest.list_tables("sales") == [("sales", "orders")]


def test_a_400_that_has_another_cause_is_reported(serve, rest, gateway, rest_source):
    create(rest, "sales", "orders")
    gateway.hook = failing(is_load, Response.error(400, "BadRequestException", "the table is archived"))

    assert_failed(maintain(serve(rest_source())), "400", "the table is archived")


@pytest.mark.parametrize(
    "message",
    [
        "DropTable operation failed. S3 Tables only supports dropping tables with purge enabled.",
        "S3 managed Iceberg table must be dropped with purge enabled",
    ],
    ids=["only_supports", "must_be"],
)
def test_a_drop_that_needs_a_purge_is_refused_and_none_is_asked_for(
    serve, rest, gateway, rest_source, message
):
    create(rest, "sales", "orders")
    gateway.hook = failing(
        lambda r: r.method == "DELETE", Response.error(400, "BadRequestException", message)
    )

    error = error_of(serve(rest_source()), f"DROP TABLE {CATALOG}.sales.orders")

    assert error.sqlstate == "0A000" and "purge" in str(error)
    assert [r.query for r in gateway.requests if r.method == "DELETE"] == [{"purgeRequested": "false"}]
