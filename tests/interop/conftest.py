"""The services that tests share. Each starts when a test first asks for it, and stays to the end.

Tests keep apart by taking a database, a bucket or a namespace of their own.
"""

from collections.abc import Iterator

import pytest

from harness.services import Azurite, Minio, Postgres, RestCatalog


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
