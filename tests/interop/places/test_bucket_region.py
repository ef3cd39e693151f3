"""A bucket that is not in the configured region, and S3's two ways to say so."""

from dataclasses import replace

import pytest

from harness.upkeep import Neglected, assert_failed, assert_succeeded, maintain
from places.s3 import s3_error

REGION = "eu-west-1"
MOVED = replace(s3_error(301, "PermanentRedirect"), headers={"x-amz-bucket-region": REGION})
MALFORMED = s3_error(400, "AuthorizationHeaderMalformed", f"<Region>{REGION}</Region>")


@pytest.fixture
def server(serve, lake_source, keyless, keyring, closed_port):
    """A request that left the endpoint for the region's own would end at a closed port."""
    config = lake_source(keyless | keyring.lasting("user").properties())
    return serve(config, env={"HTTPS_PROXY": f"http://127.0.0.1:{closed_port}"})


@pytest.mark.parametrize("reply", [MOVED, MALFORMED], ids=["301", "400"])
def test_the_region_that_the_store_names_is_followed_and_remembered(server, s3_catalog, guard, reply):
    orders = Neglected.create(s3_catalog)
    guard.region, guard.wrong_region = REGION, reply

    assert_succeeded(maintain(server))

    orders.assert_maintained()
    assert len(guard.refused) == 1


def test_a_store_that_refuses_the_region_that_it_named_is_not_asked_for_ever(server, s3_catalog, guard):
    Neglected.create(s3_catalog)
    guard.region, guard.wrong_region = "nowhere", MALFORMED

    assert_failed(maintain(server), "AuthorizationHeaderMalformed")

    assert len(guard.refused) < 10
