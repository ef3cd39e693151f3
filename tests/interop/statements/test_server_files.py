"""No statement, even an administrator's, reads or writes a file outside the warehouse."""

import pyarrow.parquet as pq
import pytest

from harness.calls import system
from harness.lake import Lake, age, files_on_disk, local_path, rows
from harness.results import error_of
from harness.server import Server
from harness.tables import CONTROL, fragmented, notes, state_of

SECRET = "not for SQL to read"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def lake(folder):
    lake = Lake(folder / "data")
    fragmented(lake, files=1)
    return lake


@pytest.fixture(scope="module")
def foreign(folder):
    """A table of another lake. Private files lie beside it."""
    table = fragmented(Lake(folder / "outside"), files=1)
    (folder / "outside" / "private.csv").write_text(f"note\n{SECRET}\n")
    pq.write_table(notes([1]), folder / "outside" / "private.parquet")
    age(folder / "outside")
    return table


@pytest.fixture(scope="module")
def shared_server(lake):
    with Server(lake.data_dir) as server:
        yield server


@pytest.fixture
def server(shared_server, folder, lake, foreign):
    """The test fails if anything outside the warehouse changes, but for the server's own databases."""

    def outside():
        paths = (p for p in files_on_disk(folder) if lake.warehouse not in p.parents and ".db" not in p.name)
        return {path: path.read_bytes() for path in paths}

    before = outside()
    yield shared_server
    assert outside() == before


PATH_PROPERTIES = [
    "write.data.path",
    "write.metadata.path",
    "write.object-storage.path",
    "write.folder-storage.path",
]


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM '{outside}/private.csv'",
        'SELECT * FROM "file://{outside}/private.parquet"',
        "SELECT * FROM parquet.`{outside}/private.parquet`",
        "SELECT * FROM read_csv('{outside}/private.csv')",
        "SELECT * FROM parquet_metadata('{outside}/private.parquet')",
        "SELECT pg_read_file('{outside}/private.csv')",
        f"COPY {CONTROL} FROM '{{outside}}/private.csv'",
        f"COPY {CONTROL} TO '{{outside}}/copy.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{outside}/copy.csv'",
        "INSERT OVERWRITE LOCAL DIRECTORY '{outside}/copy' SELECT 1",
        "CREATE EXTERNAL TABLE sales.t STORED AS CSV LOCATION '{outside}/private.csv'",
        "CREATE TABLE sales.t (id bigint) LOCATION '{outside}/t'",
        "CREATE TABLE sales.t WITH (location = '{outside}/t') AS SELECT 1 AS id",
        "CREATE SCHEMA web WITH (location = '{outside}/web')",
        f"ALTER TABLE {CONTROL} SET LOCATION '{{outside}}'",
        *(
            f"CREATE TABLE sales.t TBLPROPERTIES ('{key}' = '{{outside}}') AS SELECT 1 AS id"
            for key in PATH_PROPERTIES
        ),
        *(f"ALTER TABLE {CONTROL} SET TBLPROPERTIES ('{key}' = '{{outside}}')" for key in PATH_PROPERTIES),
        "SET datafusion.runtime.temp_directory = '{outside}'",
        "VACUUM '{outside}'",
        "VACUUM '../../outside/warehouse/sales/vdb_cache_orders'",
        system("remove_orphan_files", CONTROL, location="{outside}"),
        system("remove_orphan_files", CONTROL, file_list_view="{outside}/private.parquet"),
        f"OPTIMIZE {CONTROL} WHERE note IN (SELECT note FROM '{{outside}}/private.csv')",
    ],
)
def test_a_statement_that_names_a_file_is_refused(server, lake, folder, statement):
    before = state_of(lake)
    error = error_of(server, statement.format(outside=folder / "outside"))
    assert SECRET not in str(error) and error.sqlstate != "XX000"
    assert state_of(lake) == before


def test_register_table_takes_a_file_only_from_inside_the_warehouse(server, lake, folder, foreign):
    metadata = local_path(foreign.metadata_location)
    climbing = f"{lake.warehouse}/../../{metadata.relative_to(folder)}"

    for path in (metadata, f"file:{metadata}", folder / "outside" / "private.csv", folder / "missing.json"):
        assert error_of(server, system("register_table", "sales.t", metadata_file=path)).sqlstate == "42501"
    assert error_of(server, system("register_table", "sales.t", metadata_file=climbing)).sqlstate in (
        "42501",
        "22023",
    )

    own = lake.load(CONTROL)
    server.sql(system("register_table", "sales.twin", metadata_file=own.metadata_location))
    assert rows(lake.load("sales.twin")) == rows(own)


@pytest.mark.parametrize("name", ["..", "../../../outside/t", "{outside}/t"])
def test_the_name_of_a_table_is_no_path(server, lake, folder, name):
    name = name.format(outside=folder / "outside")

    server.sql(f'CREATE TABLE sales."{name}" AS SELECT 1 AS id')

    assert (
        local_path(lake.catalog.load_table(("sales", name)).location()).resolve().parent
        == lake.warehouse / "sales"
    )


def test_the_name_of_a_schema_is_no_path(server, lake, folder):
    name = str(folder / "outside")

    server.sql(f'CREATE SCHEMA "{name}"', f'CREATE TABLE "{name}".t AS SELECT 1 AS id')

    assert lake.warehouse in local_path(lake.catalog.load_table((name, "t")).location()).resolve().parents


def test_a_partition_value_or_name_is_no_path(server, lake):
    column, value = "../../../../../outside/", "/../../../../../../outside/x"

    server.sql(f"""CREATE TABLE sales.paths PARTITIONED BY ("{column}") AS SELECT '{value}' AS "{column}" """)

    table = lake.load("sales.paths")
    assert [list(row.values()) for row in rows(table)] == [[value]]
    assert len(files_on_disk(f"{table.location()}/data")) == 1


def test_a_file_list_cannot_point_orphan_removal_outside_the_table(server, lake, folder):
    table, private = fragmented(lake, "sales.listed", files=1), folder / "outside" / "private.csv"
    server.sql(
        f"CREATE TABLE sales.inventory AS SELECT file_path, now() - interval '10 days' AS last_modified FROM"
        f" (VALUES ('{private}'), ('{table.location()}/../../../../outside/private.csv')) AS f (file_path)"
    )

    assert server.sql(system("remove_orphan_files", "sales.listed", file_list_view="sales.inventory")) == []
