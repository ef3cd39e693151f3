import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack

import psycopg
import pytest
from pyiceberg.catalog.rest import RestCatalog as RestClient
from pyiceberg.catalog.sql import SqlCatalog

from harness.lake import Lake
from harness.proxy import Proxy
from harness.server import Server, data_source
from harness.services import RestCatalog
from harness.upkeep import CATALOG
from places.keyring import Keyring
from places.s3 import GuardedS3


@pytest.fixture
def serve(tmp_path_factory):
    """Starts a server on a config's text. It runs to the end of the test."""
    with ExitStack() as servers:
        yield lambda config, **options: servers.enter_context(
            Server(tmp_path_factory.mktemp("server"), config, **options)
        )


@pytest.fixture
def closed_port() -> Iterator[int]:
    """A port that refuses connections. It stays bound, so that nothing else takes it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def lake(tmp_path) -> Lake:
    return Lake(tmp_path / "lake", CATALOG)


@pytest.fixture
def lake_source(lake):
    """The config of `lake`, with these properties."""
    return lambda properties=None: data_source(CATALOG, properties, type="sql", uri=lake.uri)


@pytest.fixture
def bucket(minio) -> str:
    return minio.create_bucket()


@pytest.fixture
def s3_catalog(lake, minio, bucket):
    """The catalog of `lake`, with its warehouse in MinIO."""
    return SqlCatalog(CATALOG, uri=lake.uri, warehouse=f"s3://{bucket}/warehouse", **minio.properties)


@pytest.fixture
def s3_proxy(minio) -> Iterator[Proxy]:
    with Proxy(minio.uri) as proxy:
        yield proxy


@pytest.fixture
def s3_properties(minio, s3_proxy) -> dict[str, str]:
    """They reach MinIO through `s3_proxy`."""
    return minio.properties | {"s3.endpoint": s3_proxy.uri}


@pytest.fixture
def keyring() -> Keyring:
    return Keyring()


@pytest.fixture
def guard(s3_proxy, keyring) -> GuardedS3:
    """Makes `s3_proxy` admit the keys of `keyring`, and no others."""
    s3_proxy.hook = GuardedS3(keyring)
    return s3_proxy.hook


@pytest.fixture
def keyless(s3_proxy, minio) -> dict[str, str]:
    """Properties that say where `s3_proxy` is, and hold no key."""
    return {"s3.endpoint": s3_proxy.uri, "s3.region": minio.REGION}


@pytest.fixture(scope="session")
def jdbc_database(postgres) -> str:
    """The database in which Java's JDBC catalog keeps the tables of `java_catalog`."""
    return postgres.create_database()


@pytest.fixture(scope="session")
def java_catalog(postgres, jdbc_database, minio, tmp_path_factory) -> Iterator[RestCatalog]:
    """Apache's REST catalog. A table is on the local disk, unless it is given a location in MinIO."""
    properties = minio.properties | {
        "catalog.name": CATALOG,
        "uri": f"jdbc:postgresql://{jdbc_database.partition('@')[2]}",
        "jdbc.user": postgres.USER,
        "jdbc.password": postgres.PASSWORD,
        "io-impl": "org.apache.iceberg.io.ResolvingFileIO",
        "http-client.type": "urlconnection",
    }
    with RestCatalog(tmp_path_factory.mktemp("unused"), properties) as service:
        yield service


@pytest.fixture
def rest(java_catalog, jdbc_database, minio, tmp_path) -> RestClient:
    """PyIceberg's client of `java_catalog`, which is emptied first, as a sweep takes every table."""
    with psycopg.connect(jdbc_database) as connection:
        connection.execute("TRUNCATE iceberg_tables, iceberg_namespace_properties")

    class Client(RestClient):
        def create_table(self, identifier, schema, location=None, **options):
            location = location or f"file://{tmp_path}/{uuid.uuid4().hex}"
            return super().create_table(identifier, schema, location, **options)

    return Client(CATALOG, uri=java_catalog.uri, **minio.properties)


@pytest.fixture
def gateway(java_catalog, rest) -> Iterator[Proxy]:
    """In front of `java_catalog`. Hooks add what hosted catalogs have and Apache's fixture lacks."""
    with Proxy(java_catalog.uri) as proxy:
        yield proxy


@pytest.fixture
def rest_source(gateway):
    """The config that reaches `java_catalog` through `gateway`, with these properties and keys."""
    return lambda properties=None, **keys: data_source(
        CATALOG, properties, **{"type": "rest", "uri": gateway.uri} | keys
    )
