"""Hive Metastore 2.3 and 4.0, shared with PyIceberg, with Spark, and with tables of other kinds."""

import struct
from dataclasses import replace

import pytest
from hive_metastore import ttypes
from pyiceberg.exceptions import NoSuchTableError
from thrift.Thrift import TType

from harness.calls import NO_RETENTION_CHECK, ago, system
from harness.hive import ALTER
from harness.lake import age, data_files, files_on_disk, local_path, rows
from harness.results import error_of
from harness.server import Server, check, data_source
from harness.services import free_port
from harness.spark import catalog_settings
from harness.tables import orphan
from harness.thrift_proxy import ThriftProxy
from harness.upkeep import CATALOG, Neglected, append, assert_succeeded, create, maintain

pytestmark = pytest.mark.hive

ORDERS = f"{CATALOG}.sales.orders"
INSERT = f"INSERT INTO {ORDERS} VALUES (7, 'west')"
INSERTED = {"id": 7, "region": "west"}
LIST = f"SELECT table_schema, table_name FROM information_schema.tables WHERE table_catalog = '{CATALOG}'"
ONE_VERSION = pytest.mark.parametrize("hive", ["hive4"], indirect=True)


@pytest.fixture(params=["hive2", "hive4"])
def hive(request):
    metastore = request.getfixturevalue(request.param)
    metastore.clear()
    return metastore


@pytest.fixture
def catalog(hive, tmp_path):
    return hive.catalog(tmp_path / "warehouse")


@pytest.fixture
def proxy(hive):
    with ThriftProxy(hive.port) as proxy:
        yield proxy


@pytest.fixture
def server(proxy, tmp_path):
    with Server(tmp_path / "server", source(proxy.uri, warehouse=f"file://{tmp_path}/warehouse")) as server:
        yield server


@pytest.fixture
def orders(catalog):
    return create(catalog, "sales", "orders")


def source(uri, properties=None, **keys):
    return data_source(CATALOG, properties, type="hive", uri=uri, **keys)


def listed(server):
    with server.connect(dbname=CATALOG) as connection:
        return {name for name in connection.execute(LIST) if name[0] in ("sales", "web")}


def add_entry(hive, name, kind, location=None, **fields):
    """A table of Hive's own in `sales`, or a view."""
    serde = ttypes.SerDeInfo(serializationLib="org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe")
    storage = ttypes.StorageDescriptor([ttypes.FieldSchema("id", "bigint")], location, serdeInfo=serde)
    fields = {"parameters": {"EXTERNAL": "TRUE"}, "partitionKeys": []} | fields
    with hive.client() as client:
        client.create_table(ttypes.Table(name, "sales", "ann", sd=storage, tableType=kind, **fields))
    return hive.entry("sales", name)


def test_pyicebergs_tables_are_listed_and_read_under_names_of_any_case(catalog, orders, server):
    append(orders, "north", 1, 2)
    create(catalog, "web", "events")

    assert listed(server) == {("sales", "orders"), ("web", "events")}
    assert server.sql(f"SELECT * FROM {ORDERS} ORDER BY id") == rows(orders)
    assert server.sql(f'SELECT * FROM {CATALOG}."Sales"."ORDERS" ORDER BY id') == rows(orders)
    assert error_of(server, f"SELECT * FROM {CATALOG}.sales.missing").sqlstate == "42P01"


def test_a_created_table_is_pyicebergs_too_and_a_drop_leaves_its_files(hive, catalog, server, tmp_path):
    definition = f"CREATE TABLE {ORDERS} (id bigint COMMENT 'the key', region text)"
    server.sql(f"CREATE SCHEMA {CATALOG}.sales", definition, INSERT)

    table, entry = catalog.load_table("sales.orders"), hive.entry("sales", "orders")
    assert local_path(table.location()) == tmp_path / "warehouse/sales.db/orders"
    assert local_path(entry.sd.location) == local_path(table.location())
    assert (entry.tableType, entry.parameters["EXTERNAL"]) == ("EXTERNAL_TABLE", "TRUE")
    columns = [(column.name, column.type, column.comment) for column in entry.sd.cols]
    assert columns == [("id", "bigint", "the key"), ("region", "string", None)]
    append(table, "north", 1)
    assert server.sql(f"SELECT * FROM {ORDERS} ORDER BY id") == [{"id": 1, "region": "north"}, INSERTED]
    assert error_of(server, definition).sqlstate == "42P07"

    files = files_on_disk(table.location())
    server.sql(f"DROP TABLE {ORDERS}")

    with pytest.raises(NoSuchTableError):
        catalog.load_table("sales.orders")
    assert files_on_disk(table.location()) == files


def test_a_table_with_a_column_of_each_type_is_accepted(catalog, orders, server):
    types = "boolean, int, real, double precision, numeric(9,2), date, time, timestamp, timestamptz, uuid"
    types = [*types.split(", "), "bytea", "int[]", "MAP<string, bigint>", "STRUCT<at: timestamptz>"]
    columns = ", ".join(f"c{index} {type}" for index, type in enumerate(types))

    server.sql(f"CREATE TABLE {CATALOG}.sales.wide ({columns})")

    assert len(catalog.load_table("sales.wide").schema().fields) == len(types)


@ONE_VERSION
def test_a_nested_schema_is_refused(catalog, orders, server):
    error = error_of(server, f"CREATE SCHEMA {CATALOG}.sales.north")

    assert "nested" in str(error).lower()
    assert sorted(catalog.list_namespaces()) == [("default",), ("sales",)]


def test_maintenance_keeps_what_pyiceberg_commits_meanwhile(hive, catalog, proxy, server):
    orders = Neglected.create(catalog)
    proxy.before("lock", lambda: orders.append(100))

    assert_succeeded(maintain(server))

    assert len(orders.rows) == 7
    orders.assert_rows_intact()
    assert len(data_files(orders.table)) == 3
    # The manifest list of the attempt that lost is an orphan, and only now old enough.
    assert_succeeded(maintain(server))
    orders.assert_maintained()
    assert hive.locks() == []
    orders.append(101)
    orders.assert_rows_intact()


def test_spark_commits_beside_a_compaction_and_finds_the_parameters_that_it_would_write(
    spark, hive2, tmp_path
):
    hive2.clear()
    for key, value in catalog_settings("in_hive", {"type": "hive", "uri": hive2.uri}).items():
        spark.conf.set(key, value)
    table = "in_hive.sales.orders"
    spark.sql(f"CREATE NAMESPACE in_hive.sales LOCATION 'file://{tmp_path}/sales'")
    spark.sql(f"CREATE TABLE {table} (id bigint) USING iceberg")
    for id in (1, 2):
        spark.sql(f"INSERT INTO {table} VALUES ({id})")

    with ThriftProxy(hive2.port) as proxy, Server(tmp_path / "server", source(proxy.uri)) as server:
        proxy.before("lock", lambda: spark.sql(f"INSERT INTO {table} VALUES (3)"))
        server.sql(system("rewrite_data_files", ORDERS, options={"rewrite-all": "true"}))
        ours = hive2.entry("sales", "orders").parameters
        # Java writes every parameter anew at each commit, and this one leaves the snapshot as it is.
        spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('comment' = 'by Spark')")
        theirs = hive2.entry("sales", "orders").parameters
        server.sql(f"CREATE TABLE {CATALOG}.sales.copy AS SELECT * FROM {ORDERS}")

    assert spark.sql(f"SELECT * FROM {table}.files").count() == 2
    for key in ("current-snapshot-id", "current-snapshot-timestamp-ms", "snapshot-count"):
        assert ours[key] == theirs[key], key
    assert [ours[key] for key in ("numFiles", "numRows", "totalSize")] == ["2", "3", theirs["totalSize"]]
    spark.sql("INSERT INTO in_hive.sales.copy VALUES (4)")
    assert sorted(row.id for row in spark.sql("SELECT * FROM in_hive.sales.copy").collect()) == [1, 2, 3, 4]


def test_a_commit_holds_the_lock_and_sends_the_expected_pointer(hive, orders, proxy, server):
    before, held = orders.metadata_location, []
    proxy.before(ALTER, lambda: held.extend(hive.locks()))

    server.sql(INSERT)

    (lock,) = held
    assert (lock.dbname, lock.tablename) == ("sales", "orders")
    assert (lock.type, lock.state) == (ttypes.LockType.EXCLUSIVE, ttypes.LockState.ACQUIRED)
    assert lock.agentInfo.startswith("icewright-")
    names = [call.name for call in proxy.calls]
    assert {"get_table_req", "heartbeat"} <= set(names[names.index("lock") : names.index(ALTER)])
    (alter,) = proxy.named(ALTER)
    context = alter.arguments.environment_context.properties
    assert context["expected_parameter_key"] == "metadata_location"
    assert context["expected_parameter_value"] == before
    assert hive.entry("sales", "orders").parameters["previous_metadata_location"] == before
    assert hive.locks() == []


def test_a_writer_that_takes_no_lock_loses_no_commit(hive, orders, proxy, server):
    empty = hive.entry("sales", "orders")
    append(orders, "north", 1)
    appended = hive.entry("sales", "orders")
    hive.alter(empty)
    proxy.before(ALTER, lambda: hive.alter(appended))

    server.sql(INSERT)

    assert rows(orders) == [{"id": 1, "region": "north"}, INSERTED]


@ONE_VERSION
@pytest.mark.parametrize(
    ("of_source", "of_table"),
    [({"iceberg.engine.hive.lock-enabled": "false"}, {}), ({}, {"engine.hive.lock-enabled": "false"})],
    ids=["source", "table"],
)
def test_with_locks_turned_off_the_expected_pointer_is_still_sent(
    catalog, proxy, tmp_path, of_source, of_table
):
    orders = create(catalog, "sales", "orders", properties=of_table)

    with Server(tmp_path / "server", source(proxy.uri, of_source)) as server:
        server.sql(INSERT)

    assert proxy.named("lock") == []
    (alter,) = proxy.named(ALTER)
    assert "expected_parameter_value" in alter.arguments.environment_context.properties
    assert rows(orders) == [INSERTED]


def test_a_commit_keeps_all_that_others_have_put_in_the_entry(hive, orders, server):
    entry = hive.entry("sales", "orders")
    entry.owner, entry.retention = "finance", 90
    entry.parameters |= {"governance.tier": "gold", "note": "día 注文"}
    entry.sd.cols[0].comment = "written in Hive"
    entry.sd.parameters = {"kept": "storage"}
    entry.sd.serdeInfo.parameters = {"kept": "serde"}
    hive.alter(entry)
    before = hive.entry("sales", "orders")

    server.sql(INSERT)

    after = hive.entry("sales", "orders")
    moving = {"metadata_location", "transient_lastDdlTime", "numFiles", "totalSize", "numFilesErasureCoded"}
    kept = {key: value for key, value in before.parameters.items() if key not in moving}
    assert {key: after.parameters.get(key) for key in kept} == kept
    assert after.parameters["current-snapshot-id"] == str(orders.refresh().metadata.current_snapshot_id)
    assert vars(after) | {"parameters": None} == vars(before) | {"parameters": None}


def test_a_field_of_a_later_hive_goes_back_as_it_came(orders, proxy, server):
    """Field 999 of the table is a struct, whose field 1 is a set that holds one double."""
    field = struct.pack("!bhbhbidb", TType.STRUCT, 999, TType.SET, 1, TType.DOUBLE, 1, 0.25, TType.STOP)
    result_then_table = struct.pack("!bhbh", TType.STRUCT, 0, TType.STRUCT, 1)

    def add_field(call, forward):
        reply = forward(call)
        assert reply.body.startswith(result_then_table)
        return replace(reply, body=reply.body.replace(result_then_table, result_then_table + field, 1))

    proxy.on("get_table_req", add_field, times=100)

    server.sql(INSERT)

    (alter,) = proxy.named(ALTER)
    assert field in alter.body
    assert rows(orders) == [INSERTED]


@ONE_VERSION
def test_table_properties_are_set_and_unset_in_the_entry_too(hive, orders, server):
    server.sql(f"ALTER TABLE {ORDERS} SET TBLPROPERTIES ('team' = 'sales')")
    assert hive.entry("sales", "orders").parameters["team"] == "sales"

    server.sql(f"ALTER TABLE {ORDERS} UNSET TBLPROPERTIES ('team')")
    assert "team" not in hive.entry("sales", "orders").parameters


@pytest.mark.parametrize("call", ["lock", ALTER, "unlock"])
def test_a_commit_lands_once_and_leaves_no_lock_though_a_reply_is_lost(hive, orders, proxy, server, call):
    proxy.drop_reply(call)

    server.sql(INSERT)

    assert rows(orders) == [INSERTED]
    assert len(proxy.named(ALTER)) == 1
    assert hive.locks() == []


def test_a_commit_with_no_reply_is_unknown_and_its_files_stay_for_when_it_lands(hive, orders, proxy, server):
    proxy.drop_request(ALTER)

    assert error_of(server, INSERT).sqlstate == "40003"

    assert (rows(orders), hive.locks()) == ([], [])
    (late,) = proxy.named(ALTER)
    hive.alter(late.arguments.new_tbl)
    assert rows(orders) == [INSERTED]


@ONE_VERSION
def test_the_second_uri_serves_while_the_first_is_down_and_is_told_the_user(orders, proxy, tmp_path):
    config = source(f"thrift://127.0.0.1:{free_port()},{proxy.uri}", {"ugi": "etl:lake"})

    with Server(tmp_path / "server", config) as server:
        server.sql(INSERT)

    assert rows(orders) == [INSERTED]
    login = proxy.calls[0]
    assert (login.name, login.arguments.user_name, login.arguments.group_names) == (
        "set_ugi",
        "etl",
        ["lake"],
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("hive.metastore.sasl.enabled", "true"),
        ("hive.kerberos-authentication", "true"),
        ("hive.metastore.kerberos.principal", "hive/_HOST@EXAMPLE.COM"),
    ],
)
def test_a_property_that_asks_for_kerberos_is_refused_by_name(hive2, tmp_path, key, value):
    result = check(tmp_path, source(hive2.uri, {key: value}))

    printed = result.stdout + result.stderr
    assert result.returncode != 0 and key in printed and "Kerberos" in printed, printed


def test_a_metastore_that_demands_sasl_is_said_to_need_kerberos(hive2, tmp_path):
    with Server(tmp_path, source(hive2.sasl_uri)) as server:
        assert "Kerberos" in str(error_of(server, f"SELECT * FROM {ORDERS}"))


def test_hives_own_tables_and_views_are_not_listed_and_never_touched(hive, catalog, server, tmp_path):
    orders = Neglected.create(catalog)
    folder = tmp_path / "warehouse/sales.db/legacy"
    entries = {
        "legacy": add_entry(hive, "legacy", "EXTERNAL_TABLE", f"file://{folder}"),
        "recent": add_entry(hive, "recent", "VIRTUAL_VIEW", viewOriginalText="SELECT 1", parameters={}),
    }
    (folder / "000000_0").write_text("1\n")
    age(folder)

    assert listed(server) == {("sales", "orders")}
    assert_succeeded(maintain(server))
    for name in entries:
        for verb in ("SELECT * FROM", "OPTIMIZE", "VACUUM", "DROP TABLE"):
            assert error_of(server, f"{verb} {CATALOG}.sales.{name}").sqlstate == "0A000"
        assert error_of(server, f"CREATE TABLE {CATALOG}.sales.{name} (id int)").sqlstate in (
            "42P07",
            "0A000",
        )

    orders.assert_maintained()
    assert {name: hive.entry("sales", name) for name in entries} == entries
    assert files_on_disk(folder) == {folder / "000000_0"}


def test_a_hive_table_inside_ours_stops_orphan_removal(hive, orders, server):
    theirs = orphan(orders, "legacy/000000_0")
    add_entry(hive, "legacy", "EXTERNAL_TABLE", f"file://{theirs.parent}")

    error = error_of(server, system("remove_orphan_files", ORDERS))

    assert error.sqlstate == "55000" and "legacy" in str(error), error
    assert theirs.exists()


def test_expiry_leaves_the_files_that_lie_in_a_hive_table(hive, catalog, server, tmp_path):
    folder = f"file://{tmp_path}/legacy"
    orders = create(catalog, "sales", "orders", properties={"write.data.path": folder})
    add_entry(hive, "legacy", "EXTERNAL_TABLE", folder)
    append(orders, "north", 1)
    (theirs,) = data_files(orders)
    orders.delete()

    server.sql(NO_RETENTION_CHECK, system("expire_snapshots", ORDERS, older_than=ago(seconds=0)))

    assert len(orders.refresh().snapshots()) == 1
    assert theirs.exists()
