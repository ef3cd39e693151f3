"""A REST catalog and a store behind TLS, with certificates from an authority that the test makes."""

import ssl
import subprocess
import time

import pytest

from harness.proxy import Proxy
from harness.results import error_of
from harness.server import check
from harness.tools import program
from harness.upkeep import CATALOG, Neglected, assert_succeeded, create, maintain
from places.hosted import TokenGate

SELECT = f"SELECT * FROM {CATALOG}.sales.orders"


def certify(folder, name, *options):
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = [program("openssl"), "req", "-x509", "-nodes", "-subj", f"/CN={name}", *options]
    elliptic = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    subprocess.run([*command, *elliptic, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """The path of its certificate. Its key lies beside it."""
    cert, _ = certify(tmp_path_factory.mktemp("authority"), "authority")
    return cert


def context_for(authority, address):
    extensions = ["-addext", f"subjectAltName=IP:{address}", "-addext", "basicConstraints=CA:FALSE"]
    issuer = ["-CA", authority, "-CAkey", authority.with_suffix(".key")]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certify(authority.parent, address, *issuer, *extensions))
    return context


@pytest.fixture(scope="module")
def tls(authority):
    return context_for(authority, "127.0.0.1")


@pytest.fixture
def catalog(java_catalog, rest, tls):
    with Proxy(java_catalog.uri, TokenGate(), tls=tls) as proxy:
        yield proxy


@pytest.fixture
def store(minio, tls):
    with Proxy(minio.uri, tls=tls) as proxy:
        yield proxy


def assert_distrusted_at_once(serve, source):
    server = serve(f"retry_seconds = 60\n{source}")
    start = time.monotonic()

    error = error_of(server, SELECT)

    assert time.monotonic() - start < 5
    assert "certificate" in str(error)
    return error


@pytest.mark.parametrize("way", ["ssl.cabundle", "SSL_CERT_FILE"])
def test_catalog_token_endpoint_and_store_are_trusted_by_a_bundle(
    serve, rest, rest_source, minio, bucket, catalog, store, authority, tmp_path, way
):
    orders = Neglected.create(rest, location=f"s3://{bucket}/orders")
    bundle = tmp_path / "bundle.pem"
    bundle.write_text(certify(tmp_path, "unrelated")[0].read_text() + authority.read_text())
    properties = minio.properties | {"s3.endpoint": store.uri, "credential": TokenGate.CREDENTIAL}
    # Tags are put by requests of their own.
    properties |= {"s3.write.tags.team": "lake", "s3.delete.tags.state": "deleted"}
    environment = {}
    (properties if way == "ssl.cabundle" else environment)[way] = str(bundle)

    assert_succeeded(maintain(serve(rest_source(properties, uri=catalog.uri), env=environment)))

    orders.assert_maintained()
    assert catalog.commits and store.requests


def test_without_the_bundle_the_catalog_gets_no_secret_and_the_error_says_what_to_set(
    serve, rest_source, catalog
):
    error = assert_distrusted_at_once(
        serve, rest_source({"credential": TokenGate.CREDENTIAL}, uri=catalog.uri)
    )

    assert "ssl.cabundle" in str(error)
    assert catalog.requests == []


def test_without_the_bundle_the_store_is_not_trusted(serve, s3_catalog, lake_source, minio, store):
    create(s3_catalog, "sales", "orders")

    error = assert_distrusted_at_once(serve, lake_source(minio.properties | {"s3.endpoint": store.uri}))

    assert "ssl.cabundle" in str(error)
    assert store.requests == []


def test_the_bundle_does_not_excuse_a_certificate_for_another_host(
    serve, s3_catalog, lake_source, minio, authority
):
    create(s3_catalog, "sales", "orders")

    with Proxy(minio.uri, tls=context_for(authority, "127.0.0.2")) as store:
        properties = {"s3.endpoint": store.uri, "ssl.cabundle": str(authority)}
        assert_distrusted_at_once(serve, lake_source(minio.properties | properties))

    assert store.requests == []


@pytest.mark.parametrize("content", [None, "no certificate"], ids=["missing", "not_pem"])
def test_a_bundle_that_cannot_be_used_is_named(s3_catalog, lake_source, minio, store, tmp_path, content):
    create(s3_catalog, "sales", "orders")
    bundle = tmp_path / "bundle.pem"
    if content:
        bundle.write_text(content)
    properties = {"s3.endpoint": store.uri, "ssl.cabundle": str(bundle)}

    done = check(tmp_path / "data", lake_source(minio.properties | properties))

    assert done.returncode != 0 and str(bundle) in done.stdout + done.stderr
