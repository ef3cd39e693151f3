"""TLS, judged by libpq with `sslmode=verify-full` against a certificate that the test makes."""

import subprocess

import psycopg
import pytest

from harness.server import Server
from harness.tools import program
from statements.connecting import cancel, first_answer


def certify(folder, *algorithm):
    """A self-signed certificate for 127.0.0.1, and its key."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    subject = ["-subj", "/CN=Icewright test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [program("openssl"), "req", "-x509", "-nodes", "-newkey", *algorithm, *subject]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


@pytest.fixture(scope="module")
def rsa(tmp_path_factory):
    return certify(tmp_path_factory.mktemp("rsa"), "rsa:2048")


@pytest.fixture(scope="module")
def elliptic(tmp_path_factory):
    return certify(tmp_path_factory.mktemp("elliptic"), "ec", "-pkeyopt", "ec_paramgen_curve:P-256")


def tls(cert, key, required=False):
    return f'[tls]\ncert = "{cert}"\nkey = "{key}"\n' + ("required = true\n" if required else "")


def verified(server, cert):
    return server.connect(sslmode="verify-full", sslrootcert=str(cert))


def test_without_a_certificate_a_client_that_needs_tls_is_told_there_is_none(idle_server):
    with pytest.raises(psycopg.OperationalError, match="does not support SSL"):
        idle_server.connect(sslmode="require")


def test_with_a_certificate_a_client_may_choose(tmp_path, rsa, elliptic):
    with Server(tmp_path, tls(*rsa)) as server:
        with pytest.raises(psycopg.OperationalError, match="certificate verify failed"):
            verified(server, elliptic[0])
        with verified(server, rsa[0]) as secure, server.connect(sslmode="disable") as plain:
            assert (secure.pgconn.ssl_in_use, plain.pgconn.ssl_in_use) == (True, False)
            for connection in (secure, plain):
                assert len(connection.execute("SELECT * FROM generate_series(1, 50000)").fetchall()) == 50_000


def test_when_tls_is_required_a_plain_client_is_refused_before_it_sends_a_password(tmp_path, elliptic):
    with Server(tmp_path, tls(*elliptic, required=True)) as server:
        sqlstate, message = first_answer(server)
        assert sqlstate == "28000" and "TLS" in message
        with verified(server, elliptic[0]) as connection:
            assert connection.execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize("encrypted", [True, False], ids=["over TLS", "plain, as older drivers send it"])
def test_when_tls_is_required_a_cancel_request_still_works(tmp_path, elliptic, encrypted):
    with (
        Server(tmp_path, tls(*elliptic, required=True)) as server,
        verified(server, elliptic[0]) as connection,
    ):
        send = connection.cancel_safe if encrypted else connection.cancel
        assert cancel(connection, send) == "57014"


def test_a_certificate_that_cannot_be_used_stops_the_start_and_is_named(tmp_path, rsa, elliptic):
    (cert, key), missing = rsa, tmp_path / "missing.pem"

    for files, named in [((missing, key), missing), ((cert, cert), cert), ((cert, elliptic[1]), "key")]:
        with pytest.raises(RuntimeError, match=f"(?s)did not start.*{named}"), Server(tmp_path, tls(*files)):
            pass
