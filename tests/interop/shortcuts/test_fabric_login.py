"""With no token in the config, Fabric's comes from the data source's service principal."""

from contextlib import ExitStack

import pytest

from harness.calls import sweep
from harness.server import Server, check
from harness.tables import CONTROL, neglected
from harness.waiting import wait_until
from shortcuts.authority import PRINCIPAL, SECRET, Authority
from shortcuts.evidence import skipped, untouched
from shortcuts.fabric import TOKEN, error


@pytest.fixture
def authority(fabric):
    with Authority(fabric) as authority:
        yield authority


@pytest.fixture
def tokenless(fabric):
    return fabric.config.replace(f'token = "{TOKEN}"\n', "")


@pytest.fixture
def serve(lake, configure, fabric, tokenless, authority):
    """A server whose one table is a shortcut. No secret may reach its log."""
    fabric.shortcuts = [f"Tables/{CONTROL.replace('.', '/')}"]
    servers = []

    def start(properties=PRINCIPAL, section=tokenless, host=authority.uri):
        config = configure(properties) + section
        servers.append(stack.enter_context(Server(lake.data_dir, config, {"AZURE_AUTHORITY_HOST": host})))
        return servers[-1]

    with untouched(neglected(lake)), ExitStack() as stack:
        yield start
    assert not any(secret in server.log for server in servers for secret in (SECRET, *authority.issued))


def test_one_token_serves_many_statements(serve, authority):
    server = serve()

    assert skipped(server.sql(sweep())) == skipped(server.sql(sweep())) == {CONTROL}

    assert len(authority.issued) == 1


def test_the_authority_in_the_properties_beats_the_environments(serve, fabric, authority):
    with Authority(fabric) as other:
        server = serve(PRINCIPAL | {"adls.authority-host": f"{authority.uri}/"}, host=other.uri)

        assert skipped(server.sql(sweep())) == {CONTROL}

    assert other.requests == []


def test_a_token_is_replaced_when_its_time_is_up_without_being_refused(serve, authority):
    authority.lifetime_seconds = 1
    server = serve()

    wait_until(lambda: skipped(server.sql(sweep())) == {CONTROL} and len(authority.issued) > 1)


def test_a_token_that_fabric_refuses_is_replaced_within_the_statement(serve, fabric, authority):
    server = serve()
    server.sql(sweep())
    fabric.token = "revoked"

    assert skipped(server.sql(sweep())) == {CONTROL}

    assert len(authority.issued) == 2


def test_a_fabric_that_refuses_every_token_is_not_asked_for_ever(serve, fabric, authority):
    fabric.hook = lambda *_: error(401, "Unauthorized")

    (row,) = serve().sql(sweep())

    assert row["status"] == 1 and "401" in row["details"]
    assert len(authority.issued) == 2


def test_a_wrong_secret_stops_maintenance_with_the_authoritys_answer(serve, fabric):
    (row,) = serve(PRINCIPAL | {"adls.client-secret": "mistyped"}).sql(sweep())

    assert row["status"] == 1 and "invalid_client" in row["details"]
    assert fabric.requests == []


def test_a_token_in_the_config_beats_the_principal(serve, fabric, authority):
    assert skipped(serve(section=fabric.config).sql(sweep())) == {CONTROL}

    assert authority.requests == []


def test_with_neither_token_nor_principal_the_error_says_what_to_set(lake, configure, tokenless, authority):
    on_loopback = dict.fromkeys(("AZURE_AUTHORITY_HOST", "IDENTITY_ENDPOINT"), authority.uri)

    done = check(lake.data_dir, configure() + tokenless, on_loopback)

    assert done.returncode != 0 and "adls.client-" in done.stdout + done.stderr
