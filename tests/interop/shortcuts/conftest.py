from collections.abc import Iterator

import pytest

from harness.embedded import *  # noqa: F403
from shortcuts.fabric import Fabric


@pytest.fixture
def fabric() -> Iterator[Fabric]:
    with Fabric() as fabric:
        yield fabric
