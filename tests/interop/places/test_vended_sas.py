"""The catalog vends shared access signatures, which Azurite checks. Only data files are in Azurite."""

import base64
import hmac
from urllib.parse import urlencode

import pytest
from pyiceberg.catalog.rest import RestCatalog

from harness.lake import data_files
from harness.proxy import Proxy, once
from harness.services import Azurite
from harness.upkeep import CATALOG, Neglected, assert_succeeded, maintain
from places.hosted import vending
from places.keyring import SHORT_LIFE_SECONDS
from places.s3 import reads_data
from places.test_azure import catalog as azure_catalog  # noqa: F401
from places.test_azure import login  # noqa: F401

HOST = f"{Azurite.ACCOUNT}.dfs.core.windows.net"
WRONG_KEY = base64.b64encode(b"another key").decode()


def container_sas(container, expiration):
    """A service SAS. The fields that it leaves out are empty lines of the string to sign."""
    permissions, version = "racwdl", "2020-12-06"
    resource = f"/blob/{Azurite.ACCOUNT}/{container}"
    lines = [permissions, "", expiration, resource, "", "", "", version, "c", *[""] * 7]
    signature = hmac.digest(base64.b64decode(Azurite.KEY), "\n".join(lines).encode(), "sha256")
    fields = {"sp": permissions, "se": expiration, "sv": version, "sr": "c"}
    return urlencode(fields | {"sig": base64.b64encode(signature)})


@pytest.fixture
def warehouse(azure_catalog):  # noqa: F811
    return azure_catalog.properties["warehouse"]


@pytest.fixture
def orders(rest, java_catalog, azure_catalog, warehouse, tmp_path):  # noqa: F811
    access = {
        key: value for key, value in azure_catalog.properties.items() if key not in ("uri", "warehouse")
    }
    client = RestCatalog(CATALOG, uri=java_catalog.uri, **access)
    properties = {"write.data.path": f"{warehouse}/orders"}
    return Neglected.create(client, location=f"file://{tmp_path}/orders", properties=properties)


@pytest.fixture
def store(azurite):
    with Proxy(azurite.uri) as proxy:
        yield proxy


@pytest.fixture
def server(serve, rest_source, store):
    """It has an account key, which Azurite would refuse."""
    endpoint = {f"adls.connection-string.{Azurite.ACCOUNT}": f"{store.uri}/{Azurite.ACCOUNT}"}
    return serve(
        rest_source(endpoint | {"adls.account-name": Azurite.ACCOUNT, "adls.account-key": WRONG_KEY})
    )


@pytest.fixture
def sas_for(keyring, warehouse):
    def config(account):
        keys = keyring.temporary()
        container = warehouse.removeprefix("abfss://").partition("@")[0]
        return {
            f"adls.sas-token.{account}": container_sas(container, keys.expiration),
            f"adls.sas-token-expires-at-ms.{account}": keys.expires_at_ms,
        }

    return config


def test_a_vended_sas_beats_a_configured_account_key(server, orders, gateway, store, sas_for):
    gateway.hook = vending(lambda _: {"config": sas_for(Azurite.ACCOUNT)})

    assert_succeeded(maintain(server))

    orders.assert_rows_intact()
    assert len(data_files(orders.table)) == 2
    assert store.requests and not any("authorization" in request.headers for request in store.requests)


@pytest.mark.slow
def test_a_sas_that_expires_during_a_rewrite_is_renewed(
    server, orders, gateway, store, keyring, sas_for, warehouse
):
    # Azurite goes by its own clock, so it gets the request before the wait.
    wait = once(reads_data, keyring.outlive)

    def answer_late(request, forward):
        reply = forward(request)
        return wait(request, lambda _: reply)

    keyring.life_seconds = 2 * SHORT_LIFE_SECONDS
    store.hook = answer_late
    gateway.hook = vending(
        lambda _: {"storage-credentials": [{"prefix": warehouse, "config": sas_for(HOST)}]}
    )

    server.sql(f"OPTIMIZE {CATALOG}.sales.orders")

    orders.assert_rows_intact()
    assert len(data_files(orders.table)) == 2
    assert len({request.query["sig"] for request in store.requests}) > 1
