"""psql's backslash commands and scripts. `main_job` has Ctrl-C during a job."""

import signal

import pytest

from clients.twins import AWKWARD_TABLE, TABLES
from harness.background import HANG_SECONDS, holding
from harness.lake import Lake, data_files
from harness.psql import psql, start_psql
from harness.server import Server, data_source
from harness.tables import CONTROL, fragmented


def printed(server, *args):
    done = psql(server, *args)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def listed(server, command):
    return [line.split("|") for line in printed(server, "--tuples-only", "-c", command).splitlines()]


def test_l_lists_the_catalogs_and_c_moves_to_one(lake, tmp_path):
    other = Lake(tmp_path / "other", "other")
    fragmented(lake, "sales.here", files=0)
    fragmented(other, "sales.there", files=0)
    config = (
        f"{data_source('lake', type='sql', uri=lake.uri)}{data_source('other', type='sql', uri=other.uri)}"
    )
    with Server(lake.data_dir, config) as server:
        assert [row[0] for row in listed(server, r"\l")] == ["lake", "other"]
        tables = printed(server, "-c", r"\c other", "-c", r"\dt")
    assert "there" in tables and "|here" not in tables


def test_dn_lists_the_schemas_with_or_without_tables(icewright):
    schemas = {row[0] for row in listed(icewright, r"\dn")}
    assert schemas - {"public", "system"} == {"sales", "samples", "vacant"}


@pytest.mark.parametrize("command", [r"\dt", r"\d", r"\dt+"])
def test_the_tables_of_every_schema_are_listed_without_a_search_path(icewright, command):
    rows = [row for row in listed(icewright, command) if row[0] != "system"]
    assert [tuple(row[:3]) for row in rows] == sorted((*table, "table") for table in TABLES)


def test_a_search_path_or_a_pattern_narrows_the_listing(icewright):
    in_sales = printed(icewright, "--tuples-only", "--quiet", "-c", "SET search_path = sales", "-c", r"\dt")
    assert [line.split("|")[1] for line in in_sales.splitlines()] == [AWKWARD_TABLE, "orders"]
    assert [row[1] for row in listed(icewright, r"\dt samples.s*")] == ["scalars"]


def test_dt_plus_shows_the_tables_comment(icewright):
    assert [row[-1] for row in listed(icewright, r"\dt+ sales.orders")] == ["One row an order"]


@pytest.mark.parametrize("pattern", ["sales.orders", f'sales."{AWKWARD_TABLE}"', "samples.*"])
def test_d_describes_a_table_as_it_does_in_postgresql(icewright, twin, pattern):
    assert printed(icewright, "-c", rf"\d {pattern}") == printed(twin, "-c", rf"\d {pattern}")


def test_d_plus_shows_the_columns_comments(icewright):
    columns = {row[0]: row[-1] for row in listed(icewright, r"\d+ orders") if len(row) > 1}
    assert columns == {"id": "The order's number", "placed_at": "", "customer": "", "amount": ""}


def test_d_says_when_there_is_no_such_table(icewright):
    assert "Did not find any relation" in psql(icewright, "-c", r"\d sales.missing").stderr


def test_df_lists_every_procedure_with_its_arguments_and_result(icewright):
    functions = {name: rest for _, name, *rest in listed(icewright, r"\df")}
    declared = {
        row["name"].lower().rpartition(".")[2] for row in icewright.sql("SELECT * FROM system.procedures")
    }
    assert set(functions) == declared

    result, arguments, _ = functions["rewrite_manifests"]
    assert result == "TABLE(rewritten_manifests_count integer, added_manifests_count integer)"
    assert "table" in arguments and "spec_id integer" in arguments
    assert [row[:2] for row in listed(icewright, r"\df system.anc*")] == [["system", "ancestors_of"]]


def test_du_lists_the_users_and_marks_the_administrators(server):
    server.sql("CREATE USER ann PASSWORD 'a password for ann'")
    assert {row[0]: "Superuser" in row[1] for row in listed(server, r"\du")} == {"admin": True, "ann": False}


def test_a_script_stops_at_its_first_error_and_names_the_line(lake, server, tmp_path):
    before, after = fragmented(lake, "sales.before"), fragmented(lake, "sales.after")
    script = tmp_path / "script.sql"
    script.write_text(
        "\\set schema sales\n"
        "OPTIMIZE :schema.before; -- a comment; with a semicolon\n"
        "OPTIMIZE :schema.missing;\n"
        "OPTIMIZE :schema.after;\n"
    )

    done = psql(server, "-f", str(script), "-v", "ON_ERROR_STOP=1")

    assert done.returncode == 3 and "script.sql:3: ERROR" in done.stderr
    assert (len(data_files(before)), len(data_files(after))) == (1, 2)

    assert psql(server, "-f", str(script), "-v", "ON_ERROR_STOP=0").returncode == 0
    assert len(data_files(after)) == 1


def test_ctrl_c_stops_a_query(lake, storage, proxied_server):
    fragmented(lake)
    arguments = ["-v", "VERBOSITY=sqlstate", "-c", f"SELECT * FROM {CONTROL}"]
    with holding(storage) as gate, start_psql(proxied_server, *arguments) as client:
        gate.wait_until_reached()
        client.send_signal(signal.SIGINT)
        assert "ERROR:  57014" in client.communicate(timeout=HANG_SECONDS)[1]
