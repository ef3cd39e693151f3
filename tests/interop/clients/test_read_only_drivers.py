"""A driver's own switch for a read-only connection guards the tables."""

from contextlib import closing

import pytest
from py4j.protocol import Py4JJavaError

from clients.drivers import jdbc_rows, psycopg_connection
from harness.outcomes import outcome_of
from harness.tables import CONTROL, fragmented, state_of

COUNT = f"SELECT count(*) FROM {CONTROL}"
DROP = f"DROP TABLE {CONTROL}"


def test_psycopgs_read_only_refuses_a_change_until_it_is_turned_off(lake, server):
    fragmented(lake)
    before = state_of(lake)
    with closing(psycopg_connection(server.port)) as connection:
        connection.read_only = True
        assert connection.execute(COUNT).fetchall() == [(20,)]
        assert outcome_of(connection, DROP) == "25006"
        assert state_of(lake) == before

        connection.rollback()
        connection.read_only = False
        assert outcome_of(connection, f"OPTIMIZE {CONTROL}") is None


@pytest.mark.parametrize(("mode", "autocommit"), [("transaction", False), ("always", True)])
def test_jdbcs_set_read_only_refuses_a_change(lake, server, jdbc, mode, autocommit):
    fragmented(lake)
    before = state_of(lake)
    with jdbc.connection(server.port, readOnlyMode=mode) as connection:
        connection.setAutoCommit(autocommit)
        connection.setReadOnly(True)
        assert jdbc_rows(connection.createStatement().executeQuery(COUNT)) == [("20",)]

        with pytest.raises(Py4JJavaError) as raised:
            connection.createStatement().execute(DROP)

        assert raised.value.java_exception.getSQLState() == "25006"
    assert state_of(lake) == before
