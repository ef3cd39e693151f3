"""Whoever reads the state database cannot log in with what it holds."""

import pytest

from harness.server import PASSWORD, Server
from places.stored_logins import StateDatabase, salted_password


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_no_password_is_stored_in_a_form_that_logs_in(request, tmp_path, kind):
    uri = request.getfixturevalue("postgres").create_database() if kind == "postgresql" else None
    state, passwords = StateDatabase(tmp_path, uri), {"admin": PASSWORD, "ann": "created", "bob": "altered"}
    with Server(tmp_path, state.config) as server:
        server.sql(
            "CREATE USER ann PASSWORD 'created'",
            "CREATE USER bob PASSWORD 'first'",
            "ALTER USER bob PASSWORD 'altered'",
        )
        salted = {user: salted_password(server, user, password) for user, password in passwords.items()}
        for user, password in passwords.items():
            server.connect(user=user, password=password).close()

    assert b"ann" in state.contents()
    assert [user for user in passwords if state.holds_a_login(salted[user])] == []
