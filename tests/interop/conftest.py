"""The services that tests share. Each starts when a test first asks for it, and stays to the end.

Tests keep apart by taking a database, a bucket or a namespace of their own.
"""

import os
from collections.abc import Iterator

import pytest

from harness.services import Azurite, Minio, Postgres, RestCatalog

# The S3 clients of PyArrow and boto3 would otherwise ask a cloud's metadata address for their region.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

pytest.register_assert_rewrite("places")


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with Postgres() as service:
        yield service


@pytest.fixture(scope="session")
def minio() -> Iterator[Minio]:
    with Minio() as service:
        yield service


@pytest.fixture(scope="session")
def azurite() -> Iterator[Azurite]:
    with Azurite() as service:
        yield service


@pytest.fixture(scope="session")
def rest_catalog(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RestCatalog]:
    """Apache's REST catalog, with its warehouse on the local disk."""
    with RestCatalog(tmp_path_factory.mktemp("rest-warehouse")) as service:
        yield service
