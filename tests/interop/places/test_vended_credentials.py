"""The catalog hands out temporary keys that MinIO honours for one table only."""

import json

import pytest

from harness.upkeep import Neglected, assert_failed, assert_succeeded, maintain
from places.hosted import amending_loads

WRONG = {"s3.access-key-id": "wrong", "s3.secret-access-key": "wrong", "s3.session-token": "wrong"}


@pytest.fixture
def keys_for(minio, bucket):
    sts = minio.client_of("sts")

    def keys_for(location):
        folder = location.removeprefix(f"s3://{bucket}/")
        objects = {"Action": ["s3:*"], "Resource": [f"arn:aws:s3:::{bucket}/{folder}/*"]}
        listing = {
            "Action": ["s3:ListBucket"],
            "Resource": [f"arn:aws:s3:::{bucket}"],
            "Condition": {"StringLike": {"s3:prefix": [f"{folder}/*"]}},
        }
        statements = [{"Effect": "Allow"} | statement for statement in (objects, listing)]
        policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
        role = sts.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="test", Policy=policy)
        return {
            "s3.access-key-id": role["Credentials"]["AccessKeyId"],
            "s3.secret-access-key": role["Credentials"]["SecretAccessKey"],
            "s3.session-token": role["Credentials"]["SessionToken"],
        }

    return keys_for


@pytest.fixture
def server(serve, minio, rest_source):
    """It knows where MinIO is, and has no key that MinIO accepts."""
    return serve(rest_source({"s3.endpoint": minio.uri, "s3.region": minio.REGION} | WRONG))


@pytest.fixture
def orders(rest, bucket):
    return Neglected.create(rest, location=f"s3://{bucket}/orders")


def test_each_table_is_maintained_with_the_keys_in_its_own_config(
    server, orders, rest, bucket, gateway, keys_for
):
    returns = Neglected.create(rest, "sales", "returns", location=f"s3://{bucket}/returns")
    gateway.hook = amending_loads(lambda location: {"config": keys_for(location)})

    assert_succeeded(maintain(server), 2)

    orders.assert_maintained()
    returns.assert_maintained()
    loads = [request for request in gateway.requests if request.is_table and request.method == "GET"]
    # A neighbour's folders are looked up without asking for its keys.
    asked = {load.headers.get("x-iceberg-access-delegation") for load in loads}
    assert asked == {"vended-credentials,remote-signing", None}


@pytest.mark.parametrize("kind", ["temporary", "lasting"])
def test_the_storage_credential_with_the_longest_prefix_wins(server, orders, gateway, keys_for, minio, kind):
    def credentials(location):
        right = keys_for(location) if kind == "temporary" else minio.properties
        by_prefix = {"s3": WRONG, f"{location}/": right, f"{location}-archive/": WRONG}
        listed = [{"prefix": prefix, "config": keys} for prefix, keys in by_prefix.items()]
        return {"config": WRONG, "storage-credentials": listed}

    gateway.hook = amending_loads(credentials)

    assert_succeeded(maintain(server))

    orders.assert_maintained()


def test_keys_for_another_table_give_status_1_and_the_next_call_gets_new_ones(
    server, orders, gateway, keys_for
):
    gateway.hook = amending_loads(lambda location: {"config": keys_for(f"{location}-archive")})
    assert_failed(maintain(server), "AccessDenied")
    orders.assert_nothing_deleted()

    gateway.hook = amending_loads(lambda location: {"config": keys_for(location)})
    assert_succeeded(maintain(server))
    orders.assert_maintained()
