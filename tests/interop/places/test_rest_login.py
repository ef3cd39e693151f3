"""Passwords, bearer tokens, OAuth2 and Signature Version 4, checked by a gateway before Apache's fixture."""

import base64

import pytest
from botocore.credentials import Credentials

from harness.proxy import Proxy, Response, failing
from harness.upkeep import CATALOG, Neglected, assert_failed, assert_succeeded, create, maintain
from harness.waiting import wait_until
from places.hosted import UNAUTHORIZED, TokenGate, amending_loads, configured, signed_with, under_prefix

COUNT = f"SELECT count(*) AS n FROM {CATALOG}.sales.orders"
OAUTH2 = {"credential": TokenGate.CREDENTIAL}
SIGV4 = {"rest.sigv4-enabled": "true", "rest.signing-region": "eu-west-1", "rest.signing-name": "glue"}
PASSWORD = "pass:wörd for tests"
BASIC = {"rest.auth.type": "basic", "rest.auth.basic.username": "ice", "rest.auth.basic.password": PASSWORD}


@pytest.fixture
def gate(gateway):
    gateway.hook = TokenGate()
    return gateway.hook


def test_a_bearer_token_and_extra_headers_go_with_every_request(serve, rest, gateway, gate, rest_source):
    orders = Neglected.create(rest)
    gate.valid.add("static-token")

    assert_succeeded(maintain(serve(rest_source({"token": "static-token", "header.X-Realm": "north"}))))

    orders.assert_maintained()
    assert gate.refused == []
    assert {request.headers.get("x-realm") for request in gateway.requests} == {"north"}


def test_a_header_that_the_catalogs_config_asks_for_is_sent(serve, rest, gateway, rest_source):
    create(rest, "sales", "orders")
    gateway.hook = configured(overrides={"header.X-Realm": "north"})

    assert_succeeded(maintain(serve(rest_source())))

    assert {request.headers.get("x-realm") for request in gateway.requests[1:]} == {"north"}


def test_a_token_in_a_load_result_is_used_for_the_commit(serve, rest, gateway, rest_source):
    Neglected.create(rest)
    gateway.hook = amending_loads(lambda _: {"config": {"token": "for-the-table"}})

    assert_succeeded(maintain(serve(rest_source({"token": "for-the-catalog"}))))

    assert {commit.headers["authorization"] for commit in gateway.commits} == {"Bearer for-the-table"}


def test_a_wrong_bearer_token_gives_status_1_with_the_catalogs_answer(serve, gate, rest_source):
    assert_failed(maintain(serve(rest_source({"token": "wrong"}))), "401", "not authorized")


def test_one_oauth2_token_serves_a_whole_job(serve, rest, gateway, gate, rest_source):
    orders = Neglected.create(rest)

    assert_succeeded(maintain(serve(rest_source(OAUTH2 | {"header.X-Realm": "north"}))))

    orders.assert_maintained()
    assert {request.headers.get("x-realm") for request in gateway.requests} == {"north"}
    assert [grant["scope"] for grant in gate.grants] == ["catalog"]
    assert gate.refused == []


def test_the_client_secret_goes_only_to_the_oauth2_server(serve, rest, gateway, gate, rest_source):
    create(rest, "sales", "orders")
    gate.path = "/realms/lake/token"

    with Proxy(gateway.uri, gate) as issuer:
        properties = OAUTH2 | {"oauth2-server-uri": issuer.uri + gate.path, "scope": "PRINCIPAL_ROLE:ALL"}
        assert_succeeded(maintain(serve(rest_source(properties))))

    assert [grant["scope"] for grant in gate.grants] == ["PRINCIPAL_ROLE:ALL"]
    assert not any(b"client_secret" in request.body for request in gateway.requests)


@pytest.mark.parametrize("lifetime", [1, "1"], ids=["number", "string"])
def test_a_token_is_replaced_when_its_time_is_up_without_being_refused(
    serve, rest, gate, rest_source, lifetime
):
    create(rest, "sales", "orders")
    gate.lifetime_seconds = lifetime
    server = serve(rest_source(OAUTH2))
    server.sql(COUNT)
    issued = len(gate.grants)

    wait_until(lambda: server.sql(COUNT) and len(gate.grants) > issued)

    assert gate.refused == []


@pytest.mark.parametrize("status", [401, 419])
def test_a_token_revoked_just_before_a_commit_is_replaced(serve, rest, gateway, gate, rest_source, status):
    orders = Neglected.create(rest)
    gate.refusal = Response.error(status, "NotAuthorizedException", "the token has expired")

    def revoke(request, forward):
        gate.valid.clear()
        return gate(request, forward)

    gateway.on_commit(revoke)

    assert_succeeded(maintain(serve(rest_source(OAUTH2))))

    orders.assert_maintained()
    assert (len(gate.grants), len(gate.refused)) == (2, 1)


def test_a_catalog_that_refuses_every_token_is_not_asked_for_ever(serve, gateway, gate, rest_source):
    gateway.hook = lambda request, _: gate(request, lambda _: gate.refusal)

    assert_failed(maintain(serve(rest_source(OAUTH2))), "401")

    assert len(gate.grants) == 2


def test_a_wrong_client_secret_gives_status_1_with_the_issuers_answer(serve, gate, rest_source):
    assert_failed(maintain(serve(rest_source({"credential": "icewright:wrong"}))), "invalid_client")


def test_botocore_agrees_with_every_signature(serve, rest, gateway, rest_source):
    # An escaped prefix and odd names test the canonical path; nesting and paging, the canonical query.
    orders = Neglected.create(rest, "été a+b", "sales", "big orders")
    bucket = "arn:aws:s3tables:eu-west-1:123456789012:bucket/lake"
    prefix = bucket.replace(":", "%3A").replace("/", "%2F")
    catalog = under_prefix(prefix, configured(overrides={"prefix": prefix}))
    gateway.hook = signed_with(Credentials("key", "secret", "session"), "s3tables", "eu-west-1", catalog)
    properties = SIGV4 | {
        "rest.signing-name": "s3tables",
        "rest.access-key-id": "key",
        "rest.secret-access-key": "secret",
        "rest.session-token": "session",
        "rest-page-size": "1",
    }

    assert_succeeded(maintain(serve(rest_source(properties, warehouse=bucket))))

    orders.assert_maintained()


def test_the_signing_key_may_come_from_the_environment(serve, rest, gateway, rest_source):
    create(rest, "sales", "orders")
    gateway.hook = signed_with(Credentials("key", "secret"), "glue", "eu-west-1")
    environment = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}

    assert_succeeded(maintain(serve(rest_source(SIGV4), env=environment)))


def test_a_wrong_signing_key_gives_status_1_with_the_gateways_answer(serve, gateway, rest_source):
    gateway.hook = signed_with(Credentials("key", "secret"), "glue", "eu-west-1")
    properties = SIGV4 | {"rest.access-key-id": "key", "rest.secret-access-key": "wrong"}

    assert_failed(maintain(serve(rest_source(properties))), "403", "the signature does not match")


def test_a_basic_login_goes_with_every_request(serve, rest, gateway, rest_source):
    orders = Neglected.create(rest)
    login = f"Basic {base64.b64encode(f'ice:{PASSWORD}'.encode()).decode()}"
    gateway.hook = failing(lambda request: request.headers.get("authorization") != login, UNAUTHORIZED)

    assert_succeeded(maintain(serve(rest_source(BASIC))))

    orders.assert_maintained()


def test_a_refused_basic_login_gives_status_1_and_is_not_shown(serve, gateway, rest_source):
    def quote_it(request, _):
        return Response.error(401, "NotAuthorizedException", f"{request.headers['authorization']} {PASSWORD}")

    gateway.hook = quote_it
    server = serve(rest_source(BASIC))

    results = maintain(server)

    assert_failed(results, "401")
    for secret in (PASSWORD, gateway.requests[0].headers["authorization"].removeprefix("Basic ")):
        assert secret not in results[0]["details"] + server.log


def after_an_open_config(hook, **settings):
    config = configured(**settings)
    return lambda request, forward: (config if request.path == "/v1/config" else hook)(request, forward)


def test_a_token_that_the_catalogs_config_overrides_is_used_afterwards(serve, rest, gateway, rest_source):
    create(rest, "sales", "orders")
    gateway.hook = after_an_open_config(TokenGate({"theirs"}), overrides={"token": "theirs"})

    assert_succeeded(maintain(serve(rest_source({"token": "ours"}))))


def test_signing_that_the_catalogs_config_turns_on_is_used_afterwards(serve, rest, gateway, rest_source):
    create(rest, "sales", "orders")
    signed = signed_with(Credentials("key", "secret"), "glue", "eu-west-1")
    gateway.hook = after_an_open_config(signed, defaults=SIGV4)

    assert_succeeded(
        maintain(serve(rest_source({"rest.access-key-id": "key", "rest.secret-access-key": "secret"})))
    )


def test_the_token_endpoint_and_scope_of_the_catalogs_config_are_used_afterwards(
    serve, rest, gateway, rest_source
):
    create(rest, "sales", "orders")
    first, later = TokenGate(), TokenGate(path="/realms/lake/token")
    opening = configured(defaults={"oauth2-server-uri": gateway.uri + later.path, "scope": "lake"})

    def route(request, forward):
        if request.path in (first.path, "/v1/config"):
            return first(request, lambda admitted: opening(admitted, forward))
        return later(request, forward)

    gateway.hook = route

    assert_succeeded(maintain(serve(rest_source(OAUTH2))))

    assert [grant["scope"] for grant in later.grants] == ["lake"]
