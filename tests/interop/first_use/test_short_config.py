"""A data source needs only a catalog's name, a type and the URI that its other clients use."""

import json

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from harness.calls import CACHE_TABLES, ICEBERG_VIEWS
from harness.lake import Lake, data_files
from harness.results import statuses
from harness.server import Server, check
from harness.tables import NOTES, fragmented, notes


def source(uri, more=""):
    return f'[[data_source]]\ncatalog = "prod"\ntype = "sql"\nuri = {json.dumps(uri)}\n{more}'


@pytest.fixture(scope="module")
def prod(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("prod"), "prod")
    fragmented(lake, "sales.orders")
    return lake


@pytest.mark.parametrize(
    ("given", "names"),
    [("", "'prod', 'prod'"), ('database = "dw"', "'dw', 'prod'"), ('name = "ice"', "'prod', 'ice'")],
)
def test_database_and_name_default_to_the_catalog(tmp_path, prod, given, names):
    with Server(tmp_path, source(prod.uri, given)) as server:
        assert statuses(server.sql(f"CALL {ICEBERG_VIEWS}({names})")) == {"sales.orders": 0}
    assert len(data_files(prod.load("sales.orders"))) == 1


@pytest.mark.parametrize("procedure", [CACHE_TABLES, ICEBERG_VIEWS])
def test_a_sweep_that_finds_only_the_empty_embedded_lake_names_the_other_catalog(tmp_path, prod, procedure):
    with Server(tmp_path, source(prod.uri)) as server:
        assert server.sql(f"CALL {procedure}()") == []
        assert "CALL system.maintain('prod')" in " ".join(server.notices)


def test_a_sweep_of_an_embedded_lake_with_tables_gives_no_such_hint(lake, prod):
    fragmented(lake)
    with Server(lake.data_dir, source(prod.uri)) as server:
        assert len(server.sql(f"CALL {CACHE_TABLES}()")) == 1
        assert "prod" not in " ".join(server.notices)


@pytest.mark.parametrize("form", ["{}", "file:{}", "{}?busy_timeout=30000"])
def test_a_sqlite_catalog_is_reached_by_its_jdbc_uri(tmp_path, prod, form):
    done = check(tmp_path, source("jdbc:sqlite:" + form.format(prod.data_dir / "catalog.db")))
    assert done.returncode == 0, done
    assert "listed 1 table" in done.stdout


@pytest.mark.parametrize("login_is_in", ["properties", "uri"])
def test_a_postgresql_catalog_is_reached_by_its_jdbc_uri(tmp_path, postgres, login_is_in):
    uri = postgres.create_database()
    by_psycopg = uri.replace("postgres://", "postgresql+psycopg://")
    with SqlCatalog("prod", uri=by_psycopg, warehouse=f"file://{tmp_path}/warehouse") as catalog:
        catalog.create_namespace("sales")
        catalog.create_table("sales.orders", NOTES).append(notes([1]))
    jdbc = f"jdbc:postgresql://{uri.partition('@')[2]}"

    def with_password(password):
        if login_is_in == "uri":
            return check(tmp_path, source(f"{jdbc}?user={postgres.USER}&password={password}"))
        login = f'[data_source.properties]\njdbc.user = "{postgres.USER}"\njdbc.password = "{password}"'
        return check(tmp_path, source(jdbc, login))

    right, wrong = with_password(postgres.PASSWORD), with_password("mistyped")

    assert right.returncode == 0 and "listed 1 table" in right.stdout, right
    assert wrong.returncode == 1 and "password" in wrong.stdout, wrong
    assert "mistyped" not in wrong.stdout + wrong.stderr
