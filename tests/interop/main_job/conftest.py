import pytest

from harness.embedded import *  # noqa: F403


@pytest.fixture(params=["1", "2"], ids=["v1", "v2"])
def format_version(request) -> dict[str, str]:
    return {"format-version": request.param}
