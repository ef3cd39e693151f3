"""The weekly script of each dialect maintains a table, however an editor has saved it."""

import re
from datetime import timedelta

import pytest

from harness.lake import data_files, files_on_disk, reachable_files, rows
from harness.psql import psql
from harness.server import run
from harness.tables import WEEKLY, fragmented, orphan, snapshot_ids
from harness.tools import REPOSITORY
from statements.dialects import DIALECTS


def script_of(dialect):
    return REPOSITORY / "sql" / f"weekly_{dialect}.sql"


@pytest.fixture
def assert_maintained(lake):
    table = fragmented(lake, WEEKLY, files=5)
    lake.backdate(table, timedelta(days=10))
    orphan(table)
    before, expired = rows(table), set(snapshot_ids(table)[:-1])

    def check(done, dialect):
        assert done.returncode == 0, done.stderr
        assert (len(data_files(table)), rows(table)) == (1, before)
        assert not expired & set(snapshot_ids(table))
        assert files_on_disk(table.location()) == reachable_files(table)
        assert table.metadata.statistics or dialect == "delta"

    return check


@pytest.mark.parametrize("dialect", DIALECTS)
def test_psql_runs_the_script(server, assert_maintained, dialect):
    assert_maintained(psql(server, "-f", str(script_of(dialect))), dialect)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_run_takes_the_script_with_crlf_a_byte_order_mark_and_the_other_letter_case(
    lake, tmp_path, assert_maintained, dialect
):
    def swap_case(match):
        return match[0] if match[0].startswith("'") else match[0].swapcase()

    script = tmp_path / "weekly.sql"
    text = re.sub(r"--.*|'[^']*'|\w+", swap_case, script_of(dialect).read_text())
    script.write_text(text, encoding="utf-8-sig", newline="\r\n")

    assert_maintained(run(lake.data_dir, "-f", str(script)), dialect)
