from collections.abc import Iterator

import pytest

from harness.glue import Glue, Moto
from harness.server import data_source
from harness.upkeep import CATALOG
from places.conftest import (  # noqa: F401
    bucket,
    gateway,
    java_catalog,
    jdbc_database,
    rest,
    rest_source,
    s3_properties,
    s3_proxy,
    serve,
)


@pytest.fixture(scope="session")
def moto() -> Iterator[Moto]:
    with Moto() as service:
        yield service


@pytest.fixture
def glue(moto) -> Iterator[Glue]:
    with Glue(moto) as service:
        yield service


@pytest.fixture
def glue_source(glue):
    """The config that reaches `glue`, with these properties and keys."""
    return lambda properties=None, **keys: data_source(
        CATALOG, glue.properties | (properties or {}), type="glue", **keys
    )
